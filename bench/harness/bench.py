"""What every suite needs: the options, the build, the peers' interpreter and the data."""

import argparse
import hashlib
import os
import platform
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from harness.processes import Command, Failure, Finished, read_proc, run, say

ROOT = Path(__file__).resolve().parents[2]
PEERS = ROOT / "bench" / "peers"
COCO_IMAGES = 118_000
INSTALLED = ["torch", "torchvision", "safetensors", "pycocotools", "faster-coco-eval"]
VERSIONS = """
import importlib.metadata as m, json, sys
print(json.dumps({name: d.version for name in sys.argv[1:] for d in m.distributions(name=name)}))
"""


@dataclass(frozen=True)
class Model:
    depth: int
    fpn_channels: int
    roi_channels: int
    roi_samples: int
    proposals: int


MODELS = {"r50-fpn": Model(50, 256, 1024, 512, 2000), "tiny": Model(18, 16, 32, 16, 50)}


def annotations_of(folder: Path) -> Path:
    return folder / "annotations" / "instances_train.json"


def warm(path: Path) -> None:
    """Brings a file into the page cache, so that the first reader does not pay for the disk."""
    with path.open("rb") as file:
        while file.read(1 << 20):
            pass


def set_up(*command: str | Path) -> None:
    words = [str(word) for word in command]
    if not shutil.which(words[0]) or subprocess.run(words, stdout=sys.stderr).returncode:
        raise Failure(f"this failed: {' '.join(words)}")


class Bench:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options = options
        self.scratch = scratch
        self.model = MODELS[options.model]
        self.gpus: list[str] = options.gpus or []
        self.devices: int = len(self.gpus) or options.cpus
        self.device_batch: int = options.device_batch
        self._built: set[str] = set()

    def program(self, name: str) -> Path:
        """mtrain or one of its tools, brought up to date unless --build named the folder."""
        build: Path = self.options.build or ROOT / "build"
        path = build / name if name == "mtrain" else build / "tools" / name
        if not self.options.build and name not in self._built:
            if not self._built:
                set_up("cmake", "-S", ROOT, "--preset", "test", "--log-level=WARNING")
            set_up("cmake", "--build", build, "--target", name)
            self._built.add(name)
        if not path.exists():
            raise Failure(f"{path} is missing: build the target {name}, with -DMTRAIN_TESTS=ON")
        return path

    @cached_property
    def python(self) -> str:
        if self.options.python:
            return str(self.options.python)
        venv = self.options.cache / "venv"
        python, pins = venv / "bin" / "python", ROOT / "tests" / "requirements.txt"
        stamp = venv / pins.name
        if not stamp.exists() or stamp.read_bytes() != pins.read_bytes():
            say(f"Installing the peers in {venv} (PyTorch takes several GB)")
            set_up(sys.executable, "-m", "venv", venv)
            set_up(python, "-m", "pip", "install", "--quiet", "--constraint", pins, *INSTALLED)
            shutil.copyfile(pins, stamp)
        return str(python)

    @cached_property
    def versions(self) -> dict[str, str]:
        """Of the peers that are installed."""
        return dict(run([self.python, "-c", VERSIONS, *INSTALLED, "detectron2"]).report)

    def peer_command(self, script: str, *arguments: object) -> Command:
        return [self.python, PEERS / f"{script}.py", *map(str, arguments)]

    def peer(
        self, script: str, *arguments: object, environment: Mapping[str, str] | None = None
    ) -> Finished:
        return run(self.peer_command(script, *arguments), environment)

    @cached_property
    def cards(self) -> list[dict[str, Any]]:
        chosen = ["--gpus", ",".join(sorted(set(self.gpus)))] if self.gpus else []
        found = run([self.program("mtrain"), "devices", "--json", *chosen]).report
        return list(found["gpus"]) if self.gpus else [found["cpu"]]

    @cached_property
    def precision(self) -> str:
        wanted = self.options.precision
        for precision in ["bf16", "fp16", "fp32"] if wanted == "auto" else [wanted]:
            if all(precision in card["precisions"] for card in self.cards):
                return precision
        raise Failure(f"--precision {wanted}: the devices do not all have it")

    @cached_property
    def machine(self) -> dict[str, Any]:
        name = re.search(r"^model name\s*: (.*)", read_proc("cpuinfo"), re.MULTILINE)
        return {
            "processor": name[1] if name else platform.machine(),
            "cores": len(os.sched_getaffinity(0)),
            "system": platform.platform(),
            "devices": [f"{card['model']}; {card['details']}" for card in self.cards],
            "peers": self.versions,
        }

    def _cached(self, name: str, script: Path, *arguments: object) -> Path:
        """The folder that a script makes, kept for as long as script and arguments are the same."""
        words = [str(argument) for argument in arguments]
        key = hashlib.sha256(script.read_bytes() + repr(words).encode()).hexdigest()[:8]
        folder: Path = self.options.cache / f"{name}-{key}"
        if not folder.exists():
            say(f"Making {folder}")
            folder.parent.mkdir(parents=True, exist_ok=True)
            with tempfile.TemporaryDirectory(dir=folder.parent, suffix=".partial") as partial:
                run([self.python, script, Path(partial, name), *words])
                Path(partial, name).rename(folder)
        return folder

    def generated(self, images: int, *flags: str) -> Path:
        script = ROOT / "bench" / "generate.py"
        return self._cached(f"images-{images}", script, f"--images={images}", *flags)

    def generated_features(self, images: int) -> Path:
        return self._cached(f"features-{images}", ROOT / "bench" / "generate_features.py", images)

    def coco_sized(self, times: float = 1) -> Path:
        """Only the first has pictures, as only it is trained on."""
        images = max(round(times * self.options.scale * COCO_IMAGES), 8)
        return self.generated(images, *(["--pictures"] if times == 1 else []))

    @cached_property
    def own_data(self) -> Path | None:
        """--data in the generator's layout."""
        if not self.options.data:
            return None
        folder = self.scratch / "data"
        annotations_of(folder).parent.mkdir(parents=True)
        annotations_of(folder).symlink_to(self.options.data[0].resolve())
        (folder / "train").symlink_to(self.options.data[1].resolve())
        return folder

    @cached_property
    def weights(self) -> Path:
        """A whole detector, from which every trainer starts."""
        model, backbone = self.model, self.options.weights
        shape = model.depth, model.fpn_channels, model.roi_channels
        given = [backbone.resolve(), backbone.stat().st_mtime_ns] if backbone else []
        folder = self._cached("weights", PEERS / "detector.py", *shape, *given)
        return folder / "detector.safetensors"

    def size_name(self, size: int) -> str:
        return f"short side {size}" if self.options.data else f"{size}x{round(size * 4 / 3)}"
