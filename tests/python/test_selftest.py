"""`mtrain devices`, `mtrain selftest` and scripts/gpu-check: with no GPU, and on the stand-in."""

import json
import os
import re

import pytest
from conftest import ROOT, runner
from standin import MUTANT, needs_standin, run_standin

NO_GPU = "no NVIDIA driver found|no CUDA back end|shows no GPU"
HIDDEN = {**os.environ, "CUDA_VISIBLE_DEVICES": ""}
OPS = set(re.findall(r'\[MT_OP_\w+\] = \{"(\w+)"', (ROOT / "src/ops/op.c").read_text()))
CONVS = {"conv", "conv_data_grad", "conv_filter_grad"}


def devices(*arguments, **machine):
    return json.loads(run_standin("devices", "--json", *arguments, **machine).stdout)


def selftest(*arguments, **machine):
    return json.loads(run_standin("selftest", "--quick", "--json", *arguments, **machine).stdout)


def failures(report):
    return {(c["group"], c["name"]): c for c in report["checks"] if not c["passed"]}


def contexts(trace):
    calls = (line.split("\t") for line in trace.read_text().splitlines())
    return {int(call[1]) for call in calls if call[3] == "context"}


# ---- The real program, with no GPU ----


def test_devices_says_why_there_is_no_gpu(mtrain):
    cpu, absence = mtrain("devices", env=HIDDEN).stdout.splitlines()
    assert re.match(r"cpu +\d+ cores?; .* free; fp32", cpu)
    assert re.search(NO_GPU, absence)
    found = json.loads(mtrain("devices", "--json", env=HIDDEN).stdout)
    assert found["gpus"] == found["links"] == []
    assert found["no_gpu"] in absence


@pytest.mark.parametrize("arguments", ["selftest", "devices --gpus 0", "--cfg demo.ini --gpus 0"])
def test_asking_for_a_gpu_exits_2(mtrain, tmp_path, arguments):
    run = mtrain(*arguments.split(), status=2, env=HIDDEN, cwd=tmp_path)
    assert re.search(NO_GPU, run.stderr)
    assert run.stdout == ""
    assert not list(tmp_path.iterdir())


def test_with_no_flag_training_takes_the_cpu_and_says_so(mtrain, tmp_path):
    flags = "--cfg demo.ini --set train.steps=1 --set train.batch=4 --set eval.every=never"
    run = mtrain(*flags.split(), env=HIDDEN, cwd=tmp_path)
    assert re.search(f"Using 1 CPU replica, as there is no GPU to use: .*({NO_GPU})", run.stderr)
    assert (tmp_path / "runs/demo/last.safetensors").exists()


def test_gpu_check_records_what_it_cannot_do_and_goes_on(tmp_path):
    gpu_check = runner(ROOT / "scripts/gpu-check")
    gpu_check("selftest", "profile", "--out", "here", status=1, cwd=tmp_path)
    report = (tmp_path / "here/report.md").read_text()
    assert "| selftest | not possible here |" in report
    assert "| profile | not possible here |" in report
    assert "| train | not run |" in report
    assert report.count("the build stage comes first") == 2
    assert "unknown stage" in gpu_check("bulid", status=2).stderr


# ---- mtrain devices on the stand-in ----


@needs_standin
def test_devices_lists_each_card_and_goes_past_one_that_is_too_old():
    found = devices(gpus=3, arch="75,52,90", memory=1 << 30)
    assert [card["precisions"] for card in found["gpus"]] == [
        ["fp32", "fp16"],
        [],
        ["fp32", "bf16", "fp16"],
    ]
    assert "not supported" in found["gpus"][1]["problem"]
    assert "sm_75" in found["gpus"][0]["details"]
    assert 0 < found["gpus"][2]["free_memory"] <= found["gpus"][2]["memory"] == 1 << 30
    assert {(link["from"], link["to"]) for link in found["links"]} == {(0, 2), (2, 0)}


@needs_standin
@pytest.mark.parametrize(
    ("peers", "state"), [("direct", "direct"), ("none", "host"), ("zeros", "wrong")]
)
def test_devices_tests_the_links_of_the_listed_cards_alone(tmp_path, peers, state):
    run = run_standin("devices", "--gpus", "3,1", peers=peers, trace=tmp_path / "trace")
    assert re.search(rf"to +3 +1\ngpu 3 +- +{state}\ngpu 1 +{state} +-\n", run.stdout)
    assert contexts(tmp_path / "trace") == {1, 3}


# ---- mtrain selftest on the stand-in ----


@needs_standin
def test_selftest_passes_every_op_in_every_precision(tmp_path, monkeypatch):
    (tmp_path / "temporary").mkdir()
    monkeypatch.setenv("TMPDIR", str(tmp_path / "temporary"))
    report = selftest("--gpus", "2,1", trace=tmp_path / "trace")
    assert report["passed"]
    assert not failures(report)
    assert CONVS < OPS
    expected = {f"gpu {gpu} {name}": OPS for gpu in (2, 1) for name in ("fp32", "bf16", "fp16")}
    expected |= {f"gpu {gpu} tf32": CONVS for gpu in (2, 1)}
    expected["links"] = {"gpu 1 to gpu 2", "gpu 2 to gpu 1"}
    expected["training bf16"] = {"losses on 2", "bytes on 2,2", "bytes on 2,1"}
    checked = {}
    for check in report["checks"]:
        checked.setdefault(check["group"], set()).add(check["name"])
        assert check["cases"] > 0
        assert check["error"] <= check["limit"]
    assert checked == expected
    assert contexts(tmp_path / "trace") == {1, 2}
    assert not list((tmp_path / "temporary").iterdir())


@needs_standin
@pytest.mark.skipif(not MUTANT.exists(), reason=f"{MUTANT} was not built")
def test_selftest_names_the_ops_that_compute_wrongly():
    report = selftest(gpus=1, arch=75, mutant="swapped_strides", status=1)
    wrong = {key: check for key, check in failures(report).items() if key[0].startswith("gpu")}
    assert not report["passed"]
    assert set(wrong) == {(f"gpu 0 {name}", op) for name in ("fp32", "fp16") for op in CONVS}
    # JSON has null for an infinite error, as when part of an output is never written.
    assert all(c["error"] is None or c["error"] > 10 * c["limit"] for c in wrong.values())


# With too little memory the ops fail at once, which keeps these tests short.
@needs_standin
def test_selftest_reports_failing_devices_and_wrong_links():
    run = run_standin("selftest", gpus=2, arch=75, peers="zeros", memory=2200000, status=1)
    assert re.match(r"mtrain \S+ self-test\nbuild .*\nsystem .*\ncpu .*\ngpu 0 .*sm_75", run.stdout)
    assert re.search(r"gpu 1 fp16 +the other ops .* FAILED .*out of memory", run.stdout)
    assert re.search(r"links +gpu 0 to gpu 1 .* FAILED +direct copies deliver wrong", run.stdout)
    assert re.search(r"training .* FAILED .*not enough memory", run.stdout)
    assert re.search(r"\nFAILED: \d+ of \d+ checks passed", run.stdout)


@needs_standin
@pytest.mark.long
@pytest.mark.parametrize(
    ("machine", "failed"),
    [
        ({"peers": "stall"}, {("links", "all"), ("training", "all")}),
        ({"peers": "zeros"}, {("links", "gpu 0 to gpu 1"), ("links", "gpu 1 to gpu 0")}),
        ({"mutant": "dropped_gradients"}, {("training fp16", "bytes on all")}),
        ({"fail": "cudaLaunchKernel:300", "gpus": 1}, {("gpu 0 fp16", "the other ops")}),
    ],
)
def test_selftest_blames_the_fault_and_nothing_else(machine, failed):
    assert set(failures(selftest(**{"gpus": 2, "arch": 75, **machine}, status=1))) == failed
