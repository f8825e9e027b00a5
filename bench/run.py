#!/usr/bin/env python3
"""Measures mtrain's threads beside its processes and its peers. See docs/benchmark.md."""

import argparse
import os
import shlex
import signal
import sys
import tempfile
from collections.abc import Callable
from dataclasses import fields
from pathlib import Path

from harness import report
from harness.bench import MODELS, ROOT, Bench
from harness.modes import Tuning
from harness.processes import LONGEST_WAIT_SECONDS, Failure, say
from harness.suites import (
    evaluation,
    features,
    growth,
    loader,
    memory,
    mosaic,
    proposals,
    single_stage,
    speed,
)

SUITES = {
    "speed": speed,
    "single-stage": single_stage,
    "memory": memory,
    "loader": loader,
    "mosaic": mosaic,
    "eval": evaluation,
    "growth": growth,
    "proposals": proposals,
    "features": features,
}
SETTINGS = [setting.name for setting in fields(Tuning)]
CACHE = Path(os.getenv("XDG_CACHE_HOME") or Path.home() / ".cache") / "mtrain" / "bench"


def count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 1")
    return int(text)


def counts(text: str) -> list[int]:
    return sorted(set(map(count, text.split(","))))


def amount(text: str) -> float:
    if not 0 < float(text) < 1e4:
        raise argparse.ArgumentTypeError(f"{text!r} is not between 0 and 10,000")
    return float(text)


def cards(text: str) -> list[str]:
    if not all(card.isdecimal() for card in text.split(",")):
        raise argparse.ArgumentTypeError(f"{text!r} is not a list such as 0,1")
    return text.split(",")


def among(choices: list[str]) -> Callable[[str], str]:
    def choice(text: str) -> str:
        if text not in choices:
            raise argparse.ArgumentTypeError(f"{text!r} is not one of {', '.join(choices)}")
        return text

    return choice


def settings(text: str) -> list[str]:
    return [] if text == "none" else list(map(among(SETTINGS), text.split(",")))


def detectors(text: str) -> list[str]:
    return list(map(among(list(single_stage.DETECTORS)), text.split(",")))


def existing(text: str) -> Path:
    if not Path(text).exists():
        raise argparse.ArgumentTypeError(f"there is no {text!r}")
    return Path(text).absolute()


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", type=among(list(SUITES)), help=f"{', '.join(SUITES)} (default: all)")
    devices = parser.add_mutually_exclusive_group()
    devices.add_argument("--cpus", type=count, default=2, help="CPU replicas (default: 2)")
    devices.add_argument("--gpus", type=cards, help="such as 0,1; 0,0 puts two on one card")
    add("--out", type=Path, default=ROOT / "runs" / "bench", help="default: runs/bench")
    add("--prepare", action="store_true", help="build, install and generate, but measure nothing")

    add = parser.add_argument_group("the work").add_argument
    add("--model", choices=MODELS, default="r50-fpn")
    add("--detectors", type=detectors, default="yolov3_tiny,ssh", help="default: %(default)s")
    add("--sizes", type=counts, default="480,800", help="short sides (default: %(default)s)")
    add("--device-batch", type=count, default=2, help="images per device and step (default: 2)")
    add("--precision", choices=["auto", "fp32", "bf16", "fp16"], default="auto")
    add("--data", type=existing, nargs=2, metavar=("JSON", "IMAGES"), help="your own COCO data")
    add("--weights", type=existing, help="a ResNet as safetensors (default: random)")
    add("--set", action="append", default=[], metavar="KEY=VALUE", help="for mtrain only")
    add("--mpirun", default="", metavar="COMMAND", help="starts mtrain's ranks, given -n")
    add("--replicas", type=counts, help="to weigh (default: 1,2,4,8, or up to the GPUs)")
    add("--growth", type=counts, default="1,2,5,10", help="times COCO (default: %(default)s)")
    add("--scale", type=amount, default=1.0, help="shrinks the generated data, for a trial")

    add = parser.add_argument_group("the effort").add_argument
    add("--repeats", type=count, default=3, help="rounds (default: 3)")
    add("--turn", type=amount, default=4.0, help="least seconds of a turn (default: 4)")
    add("--warmup", type=count, help="steps before the first turn (default: 1, or 10 on GPUs)")
    default, choices = ",".join(SETTINGS[:4]), ", ".join(SETTINGS)
    add("--search", type=settings, default=default, help=f"none, or of {choices}")

    add = parser.add_argument_group("the tools").add_argument
    add("--build", type=existing, help="a finished build (default: make build/)")
    add("--python", help="an interpreter that has the peers (default: install them)")
    add("--cache", type=Path, default=CACHE, help="for peers and data (default: %(default)s)")

    options = parser.parse_args()
    options.suites = options.suites or list(SUITES)
    options.cache = options.cache.absolute()
    options.warmup = options.warmup or (10 if options.gpus else 1)
    most = len(options.gpus) if options.gpus else 8
    options.replicas = options.replicas or [n for n in (1, 2, 4, 8) if n <= most]
    return options


def interrupt(number: int, _: object) -> None:
    if number == signal.SIGALRM:
        say(f"error: a program has run for {LONGEST_WAIT_SECONDS} s")
    sys.exit(128 + number)


def run_suite(bench: Bench, name: str) -> bool:
    """Saves each section as soon as it is complete. False if anything failed."""
    say(f"==> {name}")
    passed = True
    try:
        SUITES[name].prepare(bench)
        if bench.options.prepare:
            return True
        conditions = {"command": shlex.join(sys.argv), "machine": bench.machine}
        for section in SUITES[name].measure(bench):
            report.save(section, bench.options.out, conditions)
            print(report.markdown(section), flush=True)
            passed &= not section.failures
    except (Failure, OSError) as failure:
        say(f"error: {name}: {failure}")
        return False
    return passed


def main() -> int:
    options = parse_options()
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGALRM):
        signal.signal(number, interrupt)
    try:
        options.out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        say(f"error: --out {options.out}: {error.strerror}")
        return 2
    with tempfile.TemporaryDirectory(prefix="mtrain-bench-") as scratch:
        bench = Bench(options, Path(scratch))
        passed = [run_suite(bench, name) for name in options.suites]
    if not options.prepare:
        say(f"Tables, JSON and charts are in {options.out}")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
