"""Runs mtrain on the stand-in CUDA runtime, and reads what the run leaves behind."""

import json
import os
from collections import Counter, namedtuple
from pathlib import Path

import pytest
from conftest import BUILD, runner

PROGRAM = BUILD / "tools" / "mtrain-standin"
MUTANT = BUILD / "tools" / "mtrain-mutant"
needs_standin = pytest.mark.skipif(not PROGRAM.exists(), reason=f"{PROGRAM} was not built")

# The schedule does not depend on the run's length, so a short run can be resumed as a longer one.
TINY = {
    "model.width": 8,
    "model.fpn_channels": 8,
    "model.norm": "frozen",
    "rpn.sizes": "8,16,32,64,128",
    "rpn.samples": 16,
    "rpn.pre_nms_train": 30,
    "rpn.post_nms_train": 30,
    "rpn.pre_nms_test": 20,
    "rpn.post_nms_test": 20,
    "roi.channels": 16,
    "roi.samples": 8,
    "roi.pool_size": 3,
    "roi.detections": 10,
    "data.min_size": 64,
    "data.max_size": 64,
    "data.builtin_size": 64,
    "data.builtin_train": 24,
    "data.builtin_val": 4,
    "train.steps": 2,
    "train.batch": 3,
    "train.micro_batch": 1,
    "train.precision": "fp32",
    "train.lr": 0.0003,
    "train.schedule": "constant",
    "train.warmup": 0,
    "train.bucket_mb": 0.4,
    "eval.every": "never",
    "checkpoint.every": "never",
}

Call = namedtuple("Call", "thread device stream function detail")


def run_standin(*arguments, mutant=None, status=0, visible=None, **machine):
    """Keywords set up the machine: peers="none" is MT_SIM_PEERS=none."""
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("MT_SIM_") and name != "CUDA_VISIBLE_DEVICES"
    }
    environment |= {f"MT_SIM_{name.upper()}": str(v) for name, v in {"gpus": 4, **machine}.items()}
    race_options = "halt_on_error=1 exitcode=66 atexit_sleep_ms=0"
    environment["TSAN_OPTIONS"] = f"{os.environ.get('TSAN_OPTIONS', '')} {race_options}"
    if visible is not None:
        environment["CUDA_VISIBLE_DEVICES"] = visible
    if mutant:
        environment["MT_MUTANT"] = mutant
    return runner(MUTANT if mutant else PROGRAM)(*arguments, status=status, env=environment)


def set_flags(settings):
    return [word for key, value in settings.items() for word in ("--set", f"{key}={value}")]


class Run:
    """A finished training run of the tiny model, unless another config is given."""

    def __init__(self, folder, flags, settings=None, *, config=None, **options):
        self.folder = Path(folder)
        self.trace_path = self.folder.with_name(f"{self.folder.name}.trace")
        settings = {**({} if config else TINY), **(settings or {})}
        arguments = ["--cfg", config or "demo.ini", "--out", folder, *set_flags(settings)]
        self.log = run_standin(*arguments, *flags.split(), trace=self.trace_path, **options).stderr

    @property
    def checkpoint(self):
        return (self.folder / "last.safetensors").read_bytes()

    @property
    def steps(self):
        lines = (self.folder / "metrics.jsonl").read_text().splitlines()
        return [line for line in map(json.loads, lines) if "loss" in line]

    @property
    def trace(self):
        return [Call(*line.split("\t")) for line in self.trace_path.read_text().splitlines()]

    @property
    def contexts(self):
        return {int(call.device) for call in self.trace if call.function == "context"}

    def count(self, function):
        return Counter(call.detail for call in self.trace if call.function == function)
