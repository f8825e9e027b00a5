"""The benchmark harness: its arithmetic, its control of processes and its reports."""

import itertools
import json
import math
import subprocess
import sys
import time
import xml.etree.ElementTree as ElementTree
from pathlib import Path
from types import SimpleNamespace

import pytest
from harness import charts, numbers, processes, report, training, tuning
from harness.modes import Mode, Tuning

SCRIPT = Path(__file__).resolve().parents[2] / "bench" / "run.py"
HOSTILE = '<script>&"]]>\x1b[31m\x00'
SVG = "{http://www.w3.org/2000/svg}"


def test_spread_and_paired_ratio():
    assert numbers.spread([4, 1, 9, 2]) == {
        "median": 3,
        "low": 1,
        "high": 9,
        "values": [4, 1, 9, 2],
    }
    # The machine slows down fourfold in the second round, which a pair does not notice.
    assert numbers.paired_ratio([8, 2, 6], [4, 1, 2], 0.5)["values"] == [1, 1, 1.5]


@pytest.mark.parametrize("power", [0, 1, 2])
def test_growth_exponent(power):
    sizes = [1, 2, 5, 10]
    assert numbers.growth_exponent(sizes, [3 * n**power for n in sizes]) == pytest.approx(power)


def test_figures_have_three_digits():
    values = [0, 0.012345, 0.9996, 12.34, 123456.7, 3e-16, -2.5, math.nan]
    expected = ["0", "0.0123", "1.00", "12.3", "123,457", "3e-16", "-2.50", "nan"]
    assert list(map(numbers.figure, values)) == expected


@pytest.mark.parametrize("pause", [0.5, 30])
def test_a_pause_leaves_only_the_wait_that_it_fell_in(pause):
    step = {"step_seconds": 2 + pause, "data_seconds": 0.25, "reduce_seconds": 0.125 + pause}
    steps = [{"step_seconds": 0.25}, step, {"step_seconds": 2}]
    assert training.remove_pause(steps, pause)
    assert [each["step_seconds"] for each in steps] == [0.25, 2, 2]
    assert (step["data_seconds"], step["reduce_seconds"]) == (0.25, 0.125)


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)


def state(pid):
    return processes.read_proc(f"{pid}/stat").rpartition(")")[2].strip()[:1]


def test_memory_of_a_tree_counts_shared_pages_once(tmp_path):
    program = """
import os, time
shared = b"s" * (64 << 20)
os.fork() or os.fork()
if not os.fork(): os.setsid()
own = b"o" * (16 << 20)
os.write(1, b".")
time.sleep(600)
"""
    tree = processes.Tree(tmp_path / "log")
    tree.start([sys.executable, "-S", "-c", program], {})
    try:
        wait_until(lambda: tree.check() or tree.log.read_text() == "." * 6)
        pids = tree.pids()
        tree.sample_memory()
    finally:
        tree.close()
    assert len(pids) == 6
    assert 64 + 6 * 16 <= tree.peak_bytes / 2**20 < 2 * 64 + 6 * 16
    wait_until(lambda: all(state(pid) in ("", "Z") for pid in pids))


# Logs as a trainer does, by the clock, and notes each of its starts.
TRAINER = """
import json, os, sys, time
os.mkdir(sys.argv[1])
print(os.getpid(), file=open(sys.argv[2], "a"), flush=True)
print("cpu 1.5 GB for the model and 250 MB for activations", flush=True)
start = time.monotonic()
while True:
    time.sleep(0.01)
    now = time.monotonic()
    line, start = {"loss": 1, "step_seconds": now - start, "ended": now}, now
    print(json.dumps(line), file=open(sys.argv[1] + "/metrics.jsonl", "a"), flush=True)
"""


def entrant(name, folder, program=TRAINER):
    command = [sys.executable, "-S", "-c", program]
    return training.Entrant(Mode(name, 4, lambda out: [([*command, out, folder / name], {})]))


def fake_bench(folder, gpus=(), **options):
    options = SimpleNamespace(warmup=1, turn=0.03, **options)
    return SimpleNamespace(scratch=folder, gpus=gpus, options=options)


def starts(folder, name):
    return [int(pid) for pid in (folder / name).read_text().split()]


def test_entrants_take_turns_and_are_not_charged_for_the_others(tmp_path, monkeypatch):
    monkeypatch.setattr(training, "available_bytes", lambda: 1 << 40)
    a, b = entrant("a", tmp_path), entrant("b", tmp_path)
    began = time.monotonic()
    with training.Contest(fake_bench(tmp_path)) as contest:
        contest.rounds([a, b], 2)
        (pid,) = starts(tmp_path, "a")
        wait_until(lambda: state(pid) == "T")
        time.sleep(0.3)
        contest.rounds([a, b], 2)
    elapsed = time.monotonic() - began - 0.3
    assert state(pid) == ""
    order = sorted((turn[-1]["ended"], each.label) for each in (a, b) for turn in each.turns)
    assert "".join(label for _, label in order) == "abbaabba"
    charged = sum(step["step_seconds"] for step in itertools.chain(*a.turns, *b.turns))
    assert 8 * 0.03 <= charged < elapsed
    assert a.device_bytes == 1.75e9


@pytest.mark.parametrize("gpus, available", [(["0"], 1 << 40), ([], 0)])
def test_entrants_start_anew_when_they_cannot_stay(tmp_path, monkeypatch, gpus, available):
    monkeypatch.setattr(training, "available_bytes", lambda: available)
    a, b = entrant("a", tmp_path), entrant("b", tmp_path)
    with training.Contest(fake_bench(tmp_path, gpus)) as contest:
        for each in (a, b, a):
            contest.turn(each)
    assert len(starts(tmp_path, "a")) == len(a.turns) == 2


def test_a_failing_entrant_says_why_and_the_others_go_on(tmp_path):
    good, bad = entrant("good", tmp_path), entrant("bad", tmp_path, "raise SystemExit('no card')")
    with training.Contest(fake_bench(tmp_path)) as contest:
        contest.rounds([bad, good], 2)
    assert "status 1:\nno card" in bad.failure
    assert (len(bad.turns), len(good.turns)) == (0, 2)


def test_the_search_keeps_what_is_faster_and_survives_what_fails(tmp_path, monkeypatch):
    def peer(_bench, _library, _work, settings, _ranks):
        seconds = (2 if settings.channels_last else 1) * (1 if settings.fused else 3)
        program = TRAINER.replace("now - start", str(seconds))
        return entrant("peer", tmp_path, "1 / 0" if settings.compile else program).mode

    monkeypatch.setattr(tuning.modes, "peer", peer)
    bench = fake_bench(tmp_path, ["0"], search=["compile", "channels_last", "fused"])
    assert tuning.search(bench, "", None, True, Tuning()) == Tuning(channels_last=False)


def test_reports_keep_text_as_text(tmp_path):
    rate = numbers.spread([2.0, 4.0, 8.0])
    section = report.Section("s", HOSTILE, failures=[HOSTILE])
    section.rows = [{"mode": HOSTILE, "images_per_second": rate, "first_loss": math.nan}]
    section.charts["bars"] = charts.bars(HOSTILE, {HOSTILE: rate, "b": numbers.spread([1.0])})
    section.charts["lines"] = charts.lines(HOSTILE, HOSTILE, {HOSTILE: {1: 0.3, 8: 2.1}})
    report.save(section, tmp_path, {})

    stored = json.loads((tmp_path / "s.json").read_text(), parse_constant=pytest.fail)
    assert stored["version"] == 1
    assert stored["rows"] == [{"mode": HOSTILE, "images_per_second": rate, "first_loss": None}]
    table = (tmp_path / "s.md").read_text()
    assert "4.00 (2.00 to 8.00)" in table and "\x1b" not in table
    drawn = {name: ElementTree.parse(tmp_path / f"s-{name}.svg") for name in section.charts}
    for chart in drawn.values():
        assert '<script>&"]]>\ufffd[31m\ufffd' in [text.text for text in chart.iter(f"{SVG}text")]
    _, first, second = (float(bar.get("width")) for bar in drawn["bars"].iter(f"{SVG}rect"))
    assert first == pytest.approx(4 * second, abs=0.5)


@pytest.fixture
def harness(mtrain, tmp_path):
    def run(*arguments, status=0):
        tools = ["--build", mtrain.program.parent, "--python", sys.executable]
        folders = ["--cache", tmp_path / "cache", "--out", tmp_path]
        command = [sys.executable, SCRIPT, *tools, *folders, "--repeats=1", *arguments]
        result = subprocess.run(command, capture_output=True, text=True, timeout=1800)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    return run


def rows(folder, name):
    return json.loads((folder / f"{name}.json").read_text())["rows"]


@pytest.mark.parametrize("word", ["sped", "--cpus=0", "--gpus=a", "--turn=nan", "--search=x"])
def test_bad_usage_is_named(harness, word):
    assert repr(word.rpartition("=")[2]) in harness(word, status=2).stderr


def test_evaluation_and_growth(harness, tmp_path):
    harness("eval", "growth", "--scale=0.002", "--growth=2,5")
    scorers = rows(tmp_path, "eval")
    assert [row["mode"] for row in scorers] == ["mtrain", "faster-coco-eval", "pycocotools"]
    assert 0.1 < scorers[0]["ap"] < 0.9
    counts = [(row["mode"], row["objects"]) for row in rows(tmp_path, "growth")]
    assert counts == [("mtrain", 3440), ("mtrain", 8600), ("pycocotools", 3440)]


@pytest.mark.long
def test_workers_share_proposals_and_detectron2s_processes_do_not(harness, tmp_path):
    harness("proposals", "--scale=0.01", "--replicas=1,3")
    boxes = 1180 * 2000
    each = {
        (row["mode"], row["replicas"]): row["proposal_bytes"] / boxes
        for row in rows(tmp_path, "proposals")
    }
    for mode in ("mtrain threads, own file", "mtrain processes, own file"):
        assert each[mode, 1] >= 8 and each[mode, 3] < 2 * 8
    assert each["Detectron2's way, pickle", 3] >= 3 * 20


@pytest.mark.long
def test_runs_share_features_and_keep_to_a_budget(harness, tmp_path):
    harness("features", "--scale=0.05", "--turn=0.2")
    size = 250 * 14 * 14 * 2048 * 4
    alone, both, budgeted = rows(tmp_path, "features-memory")
    assert size <= alone["feature_bytes"] == both["feature_bytes"] < 1.01 * size
    assert both["host_bytes"] - alone["host_bytes"] < size
    assert size / 5 < budgeted["feature_bytes"] <= size / 4
    assert len(rows(tmp_path, "features-rate")) == 6


@pytest.mark.long
def test_every_mode_trains_a_tiny_model(harness, tmp_path):
    small = ["--model=tiny", "--sizes=64", "--scale=0.001", "--turn=0.2", "--replicas=1,2"]
    harness("speed", "memory", "loader", "mosaic", *small, "--search=whole_batch")
    modes = ["mtrain threads", "mtrain processes", "torchvision DDP"]
    speed = {row["mode"]: row for row in rows(tmp_path, "speed-64")}
    assert {*modes, "torchvision one process"} < speed.keys()
    for mode in modes:
        assert speed[mode]["scaling_efficiency"] > 0
        assert 0 <= speed[mode]["reduce_seconds"] < speed[mode]["step_seconds"]["high"]
    assert speed[modes[0]]["later_loss"] == speed[modes[1]]["later_loss"]
    assert [row["mode"] for row in rows(tmp_path, "memory")][:4] == [modes[0], *modes]
    assert len(rows(tmp_path, "loader-64")) == len(rows(tmp_path, "mosaic-64")) == 4


@pytest.mark.long
def test_single_stage_detectors_are_timed_beside_pytorch(harness, tmp_path):
    harness("single-stage", "--model=tiny", "--sizes=64", "--turn=0.2", "--search=none")
    peers = ["PyTorch DDP", "PyTorch one process"]
    for name, ours, batch in (
        ("yolov3_tiny", ["mtrain", "mtrain, no cache"], 16),
        ("ssh", ["mtrain"], 2),
    ):
        table = rows(tmp_path, f"single-stage-{name}")
        assert [(row["mode"], row["batch"]) for row in table] == [(m, batch) for m in ours + peers]
        assert all(0 <= row["data_wait"] < 1 for row in table)
