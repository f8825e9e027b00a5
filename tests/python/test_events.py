"""The event files, read by TensorBoard, against metrics.jsonl."""

import numpy as np
import runs
from runs import train
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

SETTINGS = ("train.batch=2", "data.builtin_val=2", "train.schedule=constant", "train.warmup=0")


def assert_mirrors(reader, out):
    expected = {}
    for line in runs.lines(out):
        step, time = line.pop("step"), line.pop("unix_seconds")
        del line["epoch"]
        if "loss" in line:
            line["images_per_second"] = 2 / line["step_seconds"]
        for name, value in line.items():
            series = expected.setdefault(f"{'val' if 'ap' in line else 'train'}/{name}", [])
            series.append((step, time, np.float32(np.nan if value is None else value)))
    reader.Reload()
    ours = {
        tag: [(e.step, e.wall_time, e.value) for e in reader.Scalars(tag)]
        for tag in reader.Tags()["scalars"]
        if reader.Scalars(tag)
    }
    assert {"train/loss", "train/loss_classifier", "train/lr"} <= ours.keys()
    np.testing.assert_equal(ours, expected)


def test_after_a_run_a_resume_from_earlier_and_an_overwrite(mtrain, tmp_path):
    foreign = tmp_path / "events.out.tfevents.1.host"
    foreign.touch()
    watching = EventAccumulator(str(tmp_path))

    def run(*settings, flags=()):
        train(mtrain, tmp_path, *SETTINGS, *settings, cpus=1, flags=flags)
        sizes = [path.stat().st_size for path in sorted(tmp_path.glob("events*.mtrain"))]
        assert foreign.exists() and sizes[:-1] == [0] * len(flags)
        assert_mirrors(EventAccumulator(str(tmp_path)), tmp_path)
        assert_mirrors(watching, tmp_path)

    run("train.steps=8", "eval.every=2", "checkpoint.every=4")
    assert [e.step for e in watching.Scalars("val/f1")] == [2, 4, 6, 8]
    (tmp_path / "step-00000004.safetensors").replace(tmp_path / "last.safetensors")
    run("train.steps=5", "eval.every=2", flags=["--resume"])
    assert [e.step for e in watching.Scalars("val/ap")] == [2, 4, 5]
    run("train.steps=2", flags=["--overwrite"])
    assert [e.step for e in watching.Scalars("train/loss")] == [1, 2]
