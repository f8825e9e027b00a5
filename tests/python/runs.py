"""Starting training runs, and reading what they leave."""

import hashlib
import json
import subprocess
import time
from pathlib import Path

TINY = Path(__file__).resolve().parents[1] / "samples" / "tiny.ini"


def arguments(out, settings, config=TINY):
    """`settings` are section.key=value strings."""
    return ["--cfg", config, "--out", out, *(word for s in settings for word in ("--set", s))]


def train(mtrain, out, *settings, cpus=2, flags=(), **options):
    return mtrain(*arguments(out, settings), "--cpus", cpus, *flags, **options)


def start(mtrain, out, *settings, cpus=2, flags=()):
    command = [mtrain.program, *arguments(out, settings), "--cpus", cpus, *flags]
    return subprocess.Popen([str(word) for word in command], stderr=subprocess.PIPE, text=True)


def wait_for_step(process, out, step):
    deadline = time.monotonic() + 300
    while not (out / "metrics.jsonl").exists() or len(steps(out)) < step:
        assert process.poll() is None, process.stderr.read()
        assert time.monotonic() < deadline
        time.sleep(0.002)


def digest(out, name="last"):
    return hashlib.sha256((out / f"{name}.safetensors").read_bytes()).hexdigest()


def lines(out):
    whole = (out / "metrics.jsonl").read_text().split("\n")[:-1]
    return [json.loads(line) for line in whole]


def steps(out):
    return [line for line in lines(out) if "loss" in line]


def untimed(out):
    return [{k: v for k, v in line.items() if not k.endswith("_seconds")} for line in lines(out)]
