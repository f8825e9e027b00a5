"""Times a training step of R50-FPN in mtrain and in each of torchvision's modes.

Both get the same cores or GPUs, images, batch, initial backbone, optimiser and clipping. A step's
time is the median after warm-up. mtrain's includes decoding the images; torchvision's does not.
"""

import argparse
import itertools
import json
import os
import statistics
import subprocess
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
# Without these, glibc hands PyTorch's large buffers back to the system and faults them in again.
KEEP_MEMORY = {
    "MALLOC_MMAP_MAX_": "0",
    "MALLOC_TRIM_THRESHOLD_": str(1 << 40),
    "THP_MEM_ALLOC_ENABLE": "1",
}


@dataclass
class Timing:
    name: str
    seconds: list[float]
    first_loss: float

    @property
    def median(self) -> float:
        return statistics.median(self.seconds)


def link_batch(source: Path, folder: Path, batch: int) -> None:
    """A VOC data set of just one batch, so that every step of every mode sees the same images."""
    for kind, suffix in (("Annotations", "xml"), ("JPEGImages", "jpg")):
        (folder / kind).mkdir()
        for path in sorted(source.glob("Annotations/*.xml"))[:batch]:
            name = f"{kind}/{path.stem}.{suffix}"
            (folder / name).symlink_to((source / name).resolve())


def time_mtrain(options: argparse.Namespace, data: Path, accumulate: str) -> Timing:
    settings = {
        "train.steps": options.warmup + options.steps,
        "train.batch": options.batch,
        "train.micro_batch": options.batch // options.devices if options.gpus else 1,
        "train.accumulate": accumulate,
        "train.lr": 1e-5,
        "train.warmup": 0,
        "train.schedule": "constant",
        "data.min_size": options.size,
        "data.flip": 0,
        "eval.every": "never",
        "checkpoint.every": "never",
    }
    devices = ["--gpus", options.gpus] if options.gpus else ["--cpus", str(options.cpus)]
    with tempfile.TemporaryDirectory() as out:
        command = [options.build / "mtrain", "--cfg", "res50_fpn.ini", "--out", out, *devices]
        command += ["--data", data, "--weights", options.weights]
        command += [f"--set={key}={value}" for key, value in settings.items()]
        result = subprocess.run(command, capture_output=True, text=True)
        if result.returncode:
            sys.exit(result.stderr)
        lines = [json.loads(line) for line in Path(out, "metrics.jsonl").read_text().splitlines()]
    seconds = [line["step_seconds"] for line in lines[options.warmup :]]
    return Timing(f"mtrain, {accumulate} sums", seconds, lines[0]["loss"])


def time_torchvision(
    options: argparse.Namespace, data: Path, ranks: int, switches: list[str]
) -> Timing:
    script = str(Path(__file__).with_name("torchvision_step.py"))
    command = [sys.executable, "-Wignore::FutureWarning", script, *switches]
    command += [f"--data={data}", f"--weights={options.weights}", f"--size={options.size}"]
    command += [f"--steps={options.warmup + options.steps}"]
    command += [f"--threads={4 if options.gpus else options.cpus // ranks}"]
    devices = (
        [f"cuda:{gpu}" for gpu in options.gpus.split(",")] if options.gpus else ["cpu"] * ranks
    )
    (data / "rendezvous").unlink(missing_ok=True)
    environment = {
        **os.environ,
        **KEEP_MEMORY,
        "WORLD_SIZE": str(ranks),
        "GLOO_SOCKET_IFNAME": "lo",
    }
    processes = [
        subprocess.Popen(
            [*command, f"--device={device}"],
            env={**environment, "RANK": str(rank)},
            stdout=subprocess.PIPE,
        )
        for rank, device in enumerate(devices)
    ]
    outputs = [process.communicate()[0] for process in processes]
    if any(process.returncode for process in processes):
        sys.exit("torchvision failed")
    reports = [json.loads(output.splitlines()[-1]) for output in outputs]
    mode = [f"DDP x{ranks}" if ranks > 1 else "one process", *(s[2:] for s in switches)]
    return Timing(
        f"torch {reports[0]['version']}, {', '.join(mode)}",
        reports[0]["seconds"][options.warmup :],
        statistics.mean(report["loss"] for report in reports),
    )


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--build", type=Path, default=ROOT / "build")
    parser.add_argument("--data", type=Path, default=ROOT.parent / "shared/data/bccd", help="VOC")
    parser.add_argument("--weights", help="ResNet-50 safetensors (default: from the hub)")
    parser.add_argument("--cpus", type=int, default=2)
    parser.add_argument("--gpus", help="such as 0,1")
    parser.add_argument("--batch", type=int, help="default: 2 per device")
    parser.add_argument("--size", type=int, help="short side (default: 480, or 800 on GPUs)")
    parser.add_argument("--steps", type=int, help="timed (default: 3, or 50 on GPUs)")
    options = parser.parse_args()
    options.devices = len(options.gpus.split(",")) if options.gpus else options.cpus
    options.batch = options.batch or 2 * options.devices
    options.size = options.size or (800 if options.gpus else 480)
    options.steps = options.steps or (50 if options.gpus else 3)
    options.warmup = 10 if options.gpus else 1
    if options.batch % options.devices:
        parser.error("--batch must be a multiple of the number of devices")
    if len(list(options.data.glob("Annotations/*.xml"))) < options.batch:
        parser.error(f"{options.data} is not a VOC folder with {options.batch} images")
    if not options.weights:
        from huggingface_hub import hf_hub_download

        options.weights = hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors")
    return options


def main() -> None:
    options = parse_options()

    def show(timing: Timing) -> Timing:
        spread = f"{min(timing.seconds):.3f}-{max(timing.seconds):.3f}"
        rate = options.batch / timing.median
        print(f"{timing.name:58}{rate:9.2f}{spread:>16}{timing.first_loss:12.2f}", flush=True)
        return timing

    print(f"{'':58}{'images/s':>9}{'step, s':>16}{'first loss':>12}")
    with tempfile.TemporaryDirectory() as folder:
        data = Path(folder)
        link_batch(options.data, data, options.batch)
        ours = show(time_mtrain(options, data, "exact"))
        show(time_mtrain(options, data, "fp32"))
        process_counts = [options.devices] if options.gpus else sorted({1, options.cpus})
        modes = itertools.product(process_counts, ([], ["--autocast"]), ([], ["--channels-last"]))
        theirs = [show(time_torchvision(options, data, n, [*a, *b])) for n, a, b in modes]
    best = min(theirs, key=lambda timing: timing.median)
    print(f"\nmtrain is {best.median / ours.median:.2f} times as fast as {best.name}")


if __name__ == "__main__":
    main()
