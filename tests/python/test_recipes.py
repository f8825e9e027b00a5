"""The shipped configs, as users run them."""

import json

import pytest
import runs


def test_res50_fpn_says_when_it_uses_the_built_in_set(mtrain, tmp_path):
    settings = ["train.steps=1", "train.batch=2", "data.min_size=128", "eval.every=never"]
    log = mtrain(*runs.arguments(tmp_path, settings, "res50_fpn.ini"), "--cpus", 2).stderr
    assert "built-in set" in log and "265 tensors loaded" in log
    (tmp_path / "last.safetensors").unlink()


@pytest.mark.long
def test_the_demo_learns(mtrain, tmp_path):
    report = mtrain("--cfg", "demo.ini", "--out", tmp_path, "--cpus", 2, "--json").stdout
    assert json.loads(report)["ap50"] >= 0.8


@pytest.mark.long
def test_the_demo_learns_as_well_on_the_cheaper_wires(mtrain, tmp_path):
    ap50 = {}
    for wire in ("exact", "16bit", "1bit"):
        out = tmp_path / wire
        command = runs.arguments(out, [f"ranks.wire={wire}"], "demo.ini")
        report = json.loads(mtrain(*command, "--ranks", 2, "--cpus", 1, "--json").stdout)
        ap50[wire] = report["ap50"]
        print(wire, report["ap"], report["ap50"], runs.steps(out)[-1]["sent_bytes"])
    assert ap50["exact"] >= 0.8
    assert min(ap50.values()) >= ap50["exact"] - 0.03


@pytest.mark.long
def test_the_coco_recipe_runs_on_coco_data(mtrain, shared_data, tmp_path):
    settings = ["train.steps=1", "train.batch=4", "eval.every=never"]
    flags = ("--data", shared_data("facade-coco"), "--weights", "hf:timm/resnet50.a1_in1k")
    mtrain(*runs.arguments(tmp_path, settings, "res50_fpn_coco_1x.ini"), *flags, "--cpus", 2)
    assert runs.steps(tmp_path)[0]["lr"] == pytest.approx(0.02 * 0.001)
    (tmp_path / "last.safetensors").unlink()


@pytest.mark.long
def test_res50_fpn_gives_the_same_bytes_on_1_to_4_replicas_and_after_resuming(
    mtrain, shared_data, tmp_path
):
    def train(name, cpus, steps, *flags):
        settings = [f"train.steps={steps}", "train.batch=4", "data.min_size=240"]
        settings += ["train.schedule=constant", "train.warmup=0", "eval.every=never"]
        command = runs.arguments(tmp_path / name, settings, "res50_fpn.ini")
        mtrain(*command, "--data", shared_data("bccd"), "--cpus", cpus, *flags)
        return runs.digest(tmp_path / name)

    expected = train("whole", 1, 3)
    assert all(train("whole", cpus, 3, "--overwrite") == expected for cpus in (2, 3, 4))
    assert train("parts", 3, 2) != expected
    assert train("parts", 2, 3, "--resume") == expected
    for checkpoint in tmp_path.glob("*/last.safetensors"):
        checkpoint.unlink()
