"""Starting training runs, and reading what they leave."""

import hashlib
import json
import subprocess
import time
from pathlib import Path

import numpy as np
from PIL import Image

TINY = Path(__file__).resolve().parents[1] / "samples" / "tiny.ini"


def arguments(out, settings, config=TINY):
    """`settings` are section.key=value strings."""
    return ["--cfg", config, "--out", out, *(word for s in settings for word in ("--set", s))]


def train(mtrain, out, *settings, cpus=2, flags=(), **options):
    return mtrain(*arguments(out, settings), "--cpus", cpus, *flags, **options)


def start(mtrain, out, *settings, cpus=2, flags=()):
    command = [mtrain.program, *arguments(out, settings), "--cpus", cpus, *flags]
    return subprocess.Popen([str(word) for word in command], stderr=subprocess.PIPE, text=True)


def write_photos(folder, counts=(("train", 8), ("val", 3)), height=64):
    """A COCO data set of noisy JPEGs, with one box on each."""
    random = np.random.default_rng(0)
    for split, count in counts:
        (folder / split).mkdir(parents=True)
        for i in range(count):
            pixels = random.integers(0, 256, (height, 64, 3), np.uint8)
            Image.fromarray(pixels).save(folder / split / f"{i}.jpg")
        numbers = range(count)
        coco = {
            "images": [
                {"id": i, "file_name": f"{i}.jpg", "width": 64, "height": height} for i in numbers
            ],
            "annotations": [
                {"id": i + 1, "image_id": i, "category_id": 1, "bbox": [i, 8, 30, 40]}
                for i in numbers
            ],
            "categories": [{"id": 1, "name": "thing"}],
        }
        (folder / split / "_annotations.coco.json").write_text(json.dumps(coco))
    return folder


def spoil(path):
    """Cuts a JPEG short behind a sound header and end, so that only decoding finds it."""
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2] + b"\xff\xd9")
    return whole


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
