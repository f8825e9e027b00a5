"""Steps that are not finite, unreadable images, early stopping, and the ends of a run."""

import json
import os
import re
import shlex
import shutil
import signal
import subprocess

import numpy as np
import pytest
import runs
from runs import digest, spoil, train
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

PLAIN = ("model.norm=frozen", "train.optimizer=sgd", "train.micro_batch=1", "train.precision=fp32")
DIVERGING = (*PLAIN, "train.lr=1000", "train.clip_norm=0", "train.warmup=0")


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def advice(log, start):
    return shlex.split(log.split(start)[1].splitlines()[0])


# ---- Steps that are not finite ----


def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(mtrain, tmp_path):
    log = train(mtrain, tmp_path, *DIVERGING, "checkpoint.every=1", status=1).stderr
    step = int(re.search(r"error: step (\d+) on cpu \d: .*loss_\w+.*\(images: \S", log)[1])
    assert len(runs.steps(tmp_path)) == step - 1
    for path in tmp_path.glob("*.safetensors"):
        assert all(np.isfinite(tensor).all() for tensor in load_file(path).values())

    command = [*advice(log, "To find the first bad op: "), "--cpus", "1", "--json"]
    replayed = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    assert replayed["found"] and replayed["step"] == step
    assert replayed["images"] in log


def test_a_bounded_number_of_steps_is_skipped_alike_on_any_count(mtrain, tmp_path):
    settings = (*DIVERGING, "train.skip_nonfinite=3", "train.steps=20", "checkpoint.every=1")
    for cpus in (1, 3):
        log = train(mtrain, tmp_path / str(cpus), *settings, cpus=cpus, status=1).stderr
        assert log.count("skipping it") == 3 and "(3 of the 3 that train.skip_nonfinite" in log
    assert digest(tmp_path / "1") == digest(tmp_path / "3")
    skipped = [line["step"] for line in runs.steps(tmp_path / "1") if line.get("skipped")]
    assert len(skipped) == 3

    # Neither weights nor moments move in such a step, and the count outlives a resume.
    out = tmp_path / "parts"
    train(mtrain, out, *settings, "train.schedule=constant", f"train.steps={skipped[0]}")
    before = load_file(out / f"step-{skipped[0] - 1:08}.safetensors")
    after = load_file(out / "last.safetensors")
    assert all(np.array_equal(tensor, after[name]) for name, tensor in before.items())
    log = train(mtrain, out, *settings, "train.schedule=constant", flags=["--resume"], status=1)
    assert log.stderr.count("skipping it") == 2


def test_a_replay_finds_the_layer_that_overflows(mtrain, tmp_path):
    train(mtrain, tmp_path / "sound", *PLAIN, "train.steps=1")
    tensors = load_file(tmp_path / "sound/last.safetensors")
    tensors = {name: t for name, t in tensors.items() if not name.startswith("optimizer")}
    # The first layer's output stays within fp32; the second's cannot.
    tensors["roi_heads.box_head.fc6.bias"][:] = 1e30
    tensors["roi_heads.box_head.fc7.weight"][:] = 1e30
    save_file(tensors, tmp_path / "in.safetensors")
    flags = ["--weights", tmp_path / "in.safetensors"]
    assert (
        "step 1 on cpu 0" in train(mtrain, tmp_path / "run", *PLAIN, flags=flags, status=1).stderr
    )

    before = {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}
    report = mtrain("replay", "--run", tmp_path / "run", "--cpus", 2).stdout
    assert "Step 1, micro-batch 0" in report and "The first bad op is conv" in report
    assert re.search(r"fc7\.weight \S+ up to 1e\+30", report), report
    assert before == {path: path.read_bytes() for path in (tmp_path / "run").iterdir()}

    log = mtrain("replay", "--run", tmp_path / "sound", status=2).stderr
    assert "failed.safetensors is missing" in log
    other = ("--cpus", 1, "--set", "data.builtin_train=9")
    assert "other data" in mtrain("replay", "--run", tmp_path / "run", *other, status=2).stderr


def test_a_replay_says_when_the_step_is_finite(mtrain, tmp_path):
    train(mtrain, tmp_path, "train.steps=2")
    (tmp_path / "last.safetensors").rename(tmp_path / "failed.safetensors")
    assert "Step 3 is finite" in mtrain("replay", "--run", tmp_path, "--cpus", 1).stdout


# ---- Unreadable images ----


SMALL_STEPS = ("train.batch=2", "train.micro_batch=1", "train.steps=12")


def test_an_unreadable_image_saves_and_stops_and_the_run_resumes(mtrain, tmp_path):
    data = ["--data", runs.write_photos(tmp_path / "data")]
    train(mtrain, tmp_path / "whole", *SMALL_STEPS, flags=data)

    stopped_at = []
    for image in sorted((tmp_path / "data/train").glob("*.jpg"))[:3]:
        out, whole = tmp_path / image.stem, spoil(image)
        log = train(mtrain, out, *SMALL_STEPS, flags=data, status=2).stderr
        assert image.name in log and "--set data.skip_unreadable=1" in log
        stopped_at.append(len(runs.steps(out)))
        image.write_bytes(whole)
        if stopped_at[-1]:
            assert int(metadata(out / "last.safetensors")["mtrain.step"]) == stopped_at[-1]
            subprocess.run(advice(log, "To resume: "), check=True, capture_output=True)
            assert digest(out) == digest(tmp_path / "whole")
    assert max(stopped_at) > 0


def test_skips_are_the_same_on_any_count_named_once_and_counted(mtrain, tmp_path):
    data = ["--data", runs.write_photos(tmp_path / "data")]
    for name in ("train/1.jpg", "train/4.jpg", "val/0.jpg"):
        spoil(tmp_path / "data" / name)
    settings = (*SMALL_STEPS, "train.schedule=constant", "train.warmup=0", "eval.every=6")
    settings += ("data.skip_unreadable=2",)
    for name, flags in {"one": ["--cpus", 1], "ranks": ["--ranks", 2, "--cpus", 1]}.items():
        log = mtrain(*runs.arguments(tmp_path / name, settings), *data, *flags).stderr
        assert [log.count(n) for n in ("train/1.jpg", "train/4.jpg", "val/0.jpg")] == [1, 1, 1]
        assert "2 in training and 1 in validation" in log

    parts = tmp_path / "parts"
    train(mtrain, parts, *settings, "train.steps=6", flags=data)
    log = train(mtrain, parts, *settings, flags=[*data, "--resume"], cpus=3).stderr
    assert "train/" not in log and "2 in training" in log
    assert digest(tmp_path / "one") == digest(tmp_path / "ranks") == digest(parts)

    one = ("data.skip_unreadable=1",)
    log = train(mtrain, tmp_path / "few", *settings, *one, flags=data, status=2).stderr
    assert "That makes 2 unreadable images" in log


def test_an_unreadable_validation_image_loses_no_step(mtrain, tmp_path):
    data = ["--data", runs.write_photos(tmp_path / "data")]
    spoil(tmp_path / "data/val/1.jpg")
    out = tmp_path / "run"
    assert (
        "val/1.jpg" in train(mtrain, out, *SMALL_STEPS, "eval.every=5", flags=data, status=2).stderr
    )
    assert metadata(out / "last.safetensors")["mtrain.step"] == "5"

    evaluate = ("eval", "--weights", out / "last.safetensors", "--cpus", 1, *data)
    assert "val/1.jpg" in mtrain(*evaluate, status=2).stderr
    assert "skipping it" in mtrain(*evaluate, "--set", "data.skip_unreadable=1").stderr


# ---- Early stopping ----


def expected_stop(values, patience, min_gain):
    """The number of evaluations made, by the rule of Keras's EarlyStopping."""
    best, waited = -np.inf, 0
    for count, value in enumerate(values, 1):
        best, waited = (value, 0) if value - min_gain > best else (best, waited + 1)
        if waited >= patience:
            return count
    return len(values)


EVALUATED = ("train.steps=24", "train.batch=4", "eval.every=2", "eval.metric=ap50")


@pytest.fixture(scope="module")
def unstopped(mtrain, tmp_path_factory):
    out = tmp_path_factory.mktemp("unstopped")
    train(mtrain, out, *EVALUATED)
    return out


def ap50s(out):
    return [line["ap50"] for line in runs.lines(out) if "ap" in line]


def test_the_best_weights_follow_the_metric(unstopped):
    values, best = ap50s(unstopped), metadata(unstopped / "best.safetensors")
    assert float(best["mtrain.ap"]) == max(values)
    assert int(best["mtrain.step"]) == 2 * (1 + values.index(max(values)))


@pytest.mark.parametrize(("patience", "min_gain"), [(1, 0), (2, 0.01), (3, 1)])
def test_early_stopping_follows_its_rule(mtrain, unstopped, tmp_path, patience, min_gain):
    values = ap50s(unstopped)
    count = expected_stop(values, patience, min_gain)
    rule = (f"eval.patience={patience}", f"eval.min_gain={min_gain}")
    log = train(mtrain, tmp_path, *EVALUATED, *rule, cpus=3).stderr
    assert ap50s(tmp_path) == values[:count]
    assert ("Stopping early" in log) == (count < len(values))
    assert int(metadata(tmp_path / "last.safetensors")["mtrain.step"]) == 2 * count


def test_patience_outlives_a_resume_and_can_be_raised(mtrain, tmp_path):
    def run(name, patience):
        rule = (f"eval.patience={patience}", "eval.min_gain=1")
        train(mtrain, tmp_path / name, *EVALUATED, *rule, flags=["--resume"])
        return len(runs.steps(tmp_path / name))

    assert [run("parts", 2), run("parts", 2), run("parts", 4), run("whole", 4)] == [6, 6, 10, 10]
    assert digest(tmp_path / "parts") == digest(tmp_path / "whole")
    assert runs.untimed(tmp_path / "parts") == runs.untimed(tmp_path / "whole")


def test_a_new_period_still_counts_the_evaluation_at_the_checkpoint(mtrain, tmp_path):
    rule = (*EVALUATED, "eval.patience=1", "eval.min_gain=1")
    train(mtrain, tmp_path, *rule)
    train(mtrain, tmp_path, *rule, "eval.every=3", flags=["--resume"])
    assert len(runs.steps(tmp_path)) == 4


def test_other_validation_data_starts_the_best_and_the_patience_anew(mtrain, tmp_path):
    rule = (*EVALUATED, "eval.patience=1", "eval.min_gain=1")
    train(mtrain, tmp_path, *rule)
    before = metadata(tmp_path / "best.safetensors")["mtrain.validation"]
    log = train(mtrain, tmp_path, *rule, "data.builtin_val=2", flags=["--resume"]).stderr
    assert log.count("the validation data has changed") == 2
    assert len(runs.steps(tmp_path)) == 6
    assert metadata(tmp_path / "best.safetensors")["mtrain.validation"] != before


# ---- The ends of a run ----


@pytest.mark.parametrize("evaluated", [True, False])
def test_resuming_after_the_last_step_only_evaluates(mtrain, unstopped, tmp_path, evaluated):
    out = shutil.copytree(unstopped, tmp_path / "run")
    if not evaluated:
        lines = (out / "metrics.jsonl").read_text().splitlines(keepends=True)
        (out / "metrics.jsonl").write_text("".join(lines[:-1]))
    result = train(mtrain, out, *EVALUATED, flags=["--resume", "--json"], timeout=120)
    assert json.loads(result.stdout)["ap50"] == ap50s(unstopped)[-1]
    assert digest(out) == digest(unstopped) and runs.untimed(out) == runs.untimed(unstopped)


def test_a_stop_before_overwriting_does_not_offer_the_old_run(mtrain, unstopped, tmp_path):
    out = shutil.copytree(unstopped, tmp_path / "run")

    def stop_already_pending():
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGTERM})
        os.kill(os.getpid(), signal.SIGTERM)

    options = {"status": 128 + signal.SIGTERM, "preexec_fn": stop_already_pending}
    slow_start = "data.builtin_train=200000"
    log = train(mtrain, out, slow_start, flags=["--overwrite"], **options).stderr
    assert "To resume" not in log and digest(out) == digest(unstopped)
