"""Runs that are killed again and again, that crowd one machine, or that go on for long."""

import json
import os
import random
import re
import signal
import statistics
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import runs
from conftest import ROOT
from PIL import Image
from runs import digest, train
from standin import Run, needs_standin

SIGNALS = (signal.SIGKILL, signal.SIGTERM, signal.SIGINT)


def assert_same_run(out, reference):
    assert runs.untimed(out) == runs.untimed(reference)
    assert digest(out) == digest(reference) and digest(out, "best") == digest(reference, "best")


def write_strips(folder, longest, squares):
    """Images of 32 pixels by each multiple of 32, lying and standing, and more of 32 by 32.
    Gives the number of shapes."""
    sizes = {size for n in range(32, longest + 1, 32) for size in [(n, 32), (32, n)]}
    images, boxes = [], []
    for number, (width, height) in enumerate(sorted(sizes) + [(32, 32)] * squares, 1):
        name = f"{number}.{'jpg' if number % 2 else 'png'}"
        image = Image.new("RGB", (width, height), (number % 256, 90, 200))
        image.paste((250, 20, 20), (4, 6, 24, 28))
        image.save(folder / name)
        images.append({"id": number, "file_name": name, "width": width, "height": height})
        boxes.append({"id": number, "image_id": number, "category_id": 1, "bbox": [4, 6, 20, 22]})
    for split, count in [("train", len(images)), ("val", 4)]:
        coco = {"images": images[:count], "annotations": boxes[:count]}
        coco["categories"] = [{"id": 1, "name": "block"}]
        (folder / f"{split}.json").write_text(json.dumps(coco))
    return len(sizes)


class Killer:
    """Starts a run over and over, and sends each a signal at a moment that the seed picks."""

    MOMENTS = ("start", "step", "step", "save", "save", "evaluation")

    def __init__(self, mtrain, settings, reference, seed):
        self.mtrain, self.settings = mtrain, settings
        self.random = random.Random(seed)
        self.step_seconds = min(line["step_seconds"] for line in runs.steps(reference))
        self.evaluated = {line["step"] for line in runs.lines(reference) if "ap" in line}
        self.kills = Counter()

    @staticmethod
    def newest_step(out):
        try:
            return runs.lines(out)[-1]["step"]
        except (FileNotFoundError, IndexError, ValueError):  # also while it is being cut back
            return 0

    def wait_for(self, moment, process, out):
        logged, leftovers = self.newest_step(out), set(out.glob("*.partial"))
        reached = {
            "start": lambda: True,
            "step": lambda: self.newest_step(out) > logged,
            "save": lambda: any(
                path not in leftovers and size_of(path) > 1
                for path in out.glob("*.safetensors.*.partial")
            ),
            "evaluation": lambda: logged < self.newest_step(out) in self.evaluated,
        }[moment]
        deadline = time.monotonic() + 600
        while process.poll() is None and not reached():
            assert time.monotonic() < deadline
            time.sleep(0.0005)

    def run_once(self, out):
        """Says whether the run ended by itself."""
        stop = SIGNALS[self.kills.total() % len(SIGNALS)]
        moment, cpus = self.random.choice(self.MOMENTS), self.random.randint(1, 4)
        delay = self.random.random() * self.step_seconds * {"start": 10, "save": 0}.get(moment, 2)
        with runs.start(self.mtrain, out, *self.settings, cpus=cpus, flags=["--resume"]) as process:
            try:
                self.wait_for(moment, process, out)
                time.sleep(delay)
                process.send_signal(stop)
                log = process.communicate(timeout=600)[1]
            finally:
                process.kill()
        assert process.returncode in (0, -stop, 128 + stop), log
        assert "damaged" not in log and "missing" not in log, log
        if process.returncode:
            self.kills[stop.name, moment] += 1
        return process.returncode == 0


def size_of(path):
    try:
        return path.stat().st_size
    except FileNotFoundError:
        return 0


@pytest.mark.parametrize(
    ("kills", "patience"), [(8, 4), pytest.param(100, 12, marks=pytest.mark.long)]
)
def test_a_run_killed_at_random_moments_ends_with_the_same_bytes(mtrain, tmp_path, kills, patience):
    write_strips(tmp_path, longest=96, squares=2)
    settings = (
        *(f"data.path={tmp_path}", "data.min_size=32,48", "model.norm=frozen", "train.batch=4"),
        *("train.micro_batch=1", "train.steps=1000", "train.schedule=constant", "train.warmup=5"),
        *("checkpoint.every=6", "eval.every=4", f"eval.patience={patience}", "eval.min_gain=0.02"),
    )
    whole = tmp_path / "whole"
    train(mtrain, whole, *settings)
    assert 4 * patience < len(runs.steps(whole)) < 1000

    # A run may end before the kills do; the next one takes the rest.
    killer = Killer(mtrain, settings, whole, seed=kills)
    for number in range(10 * kills):
        out, ended = tmp_path / str(number), False
        while not ended and killer.kills.total() < kills:
            ended = killer.run_once(out)
        train(mtrain, out, *settings, cpus=3, flags=["--resume"])
        assert_same_run(out, whole)
        assert not any(out.glob("*.partial"))
        if killer.kills.total() == kills:
            break
    print(f"{number + 1} runs of {len(runs.steps(whole))} steps:", sorted(killer.kills.items()))
    assert killer.kills.total() == kills


def alone_and_at_once(run, tmp_path):
    """`run(folder, seed)` trains on devices that all four runs share."""
    seeds = range(4)
    for seed in seeds:
        run(tmp_path / f"alone-{seed}", seed)
    with ThreadPoolExecutor(len(seeds)) as pool:
        list(pool.map(lambda seed: run(tmp_path / f"crowded-{seed}", seed), seeds))
    for seed in seeds:
        assert_same_run(tmp_path / f"crowded-{seed}", tmp_path / f"alone-{seed}")
    assert len({digest(tmp_path / f"alone-{seed}") for seed in seeds}) == len(seeds)


def test_four_runs_at_once_give_the_bytes_of_each_alone(mtrain, tmp_path):
    settings = ("train.steps=6", "checkpoint.every=2", "eval.every=3")
    alone_and_at_once(
        lambda out, seed: train(mtrain, out, *settings, f"train.seed={seed}"), tmp_path
    )


@needs_standin
def test_four_runs_at_once_on_the_stand_in_gpus(tmp_path):
    settings = {"model.freeze": 4, "train.batch": 2, "data.builtin_val": 2, "eval.every": 2}
    alone_and_at_once(
        lambda out, seed: Run(out, "--gpus 0,1", {**settings, "train.seed": seed}), tmp_path
    )


def resources(process):
    folder = Path(f"/proc/{process.pid}")
    status = dict(line.split(":", 1) for line in (folder / "status").read_text().splitlines())
    return {
        "megabytes": int(status["RssAnon"].split()[0]) / 1000,
        "descriptors": len(os.listdir(folder / "fd")),
        "threads": int(status["Threads"]),
        "mappings": (folder / "maps").read_text().count("\n"),
    }


@pytest.mark.long
def test_memory_and_descriptors_stay_flat(mtrain, tmp_path):
    steps, longest, out = 50_000, 832, tmp_path / "run"
    cached = re.search(r"MT_CACHED_PROGRAMS = (\d+)", (ROOT / "src/train/replica.h").read_text())
    assert write_strips(tmp_path, longest, squares=150) > int(cached[1])
    settings = (
        *("train.steps=100000000", "train.schedule=constant", "train.warmup=0", "train.lr=0.0001"),
        *("train.batch=1", "train.micro_batch=1", "model.freeze=5", "model.norm=frozen"),
        *("data.min_size=32", f"data.max_size={longest}", "data.pad_to=32", "data.loaders=1"),
        *("checkpoint.every=250", "eval.every=500"),
    )
    tenths, step = [[] for _ in range(10)], 0
    with runs.start(mtrain, out, *settings, cpus=1, flags=["--data", tmp_path]) as process:
        try:
            runs.wait_for_step(process, out, 1)
            threading.Thread(target=process.stderr.read).start()
            with (out / "metrics.jsonl").open() as metrics:
                while step < steps:
                    assert process.poll() is None
                    tenths[step * 10 // steps].append(resources(process))
                    time.sleep(0.2)
                    step += metrics.read().count('"loss":')
        finally:
            process.kill()

    # Medians, because a save or an evaluation holds more for a moment. Caches fill at first.
    for name, slack in {"megabytes": 2, "descriptors": 0, "threads": 0, "mappings": 100}.items():
        medians = [statistics.median_low(sample[name] for sample in tenth) for tenth in tenths]
        print(name, medians)
        assert max(medians[5:]) <= max(medians[1:5]) + slack, name
