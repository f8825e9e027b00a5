"""The ways to train that are compared, each as the processes to start for one piece of work."""

import json
import shlex
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from harness.bench import Bench
from harness.processes import Command

CONFIG = "res50_fpn.ini"
MAX_SIZE = 1333
LOADER_WORKERS = 2
# So low that the runs stay close to one another for the loss to be compared.
OPTIMIZER = {"lr": 1e-5, "weight_decay": 0.05, "clip_norm": 10}
# Without these, glibc hands PyTorch's large buffers back to the system and faults them in again.
KEEP_MEMORY = {"MALLOC_MMAP_MAX_": "0", "MALLOC_TRIM_THRESHOLD_": str(1 << 40)}
TORCH_ENVIRONMENT = {
    "THP_MEM_ALLOC_ENABLE": "1",
    "GLOO_SOCKET_IFNAME": "lo",
    "NCCL_SOCKET_IFNAME": "lo",
    "PYTHONWARNINGS": "ignore",
}


@dataclass(frozen=True)
class Work:
    data: Path
    size: int
    devices: int
    flip: float = 0.5


@dataclass(frozen=True)
class Tuning:
    """PyTorch's settings that change speed and not the work."""

    channels_last: bool = True
    autocast: bool = True
    whole_batch: bool = True  # else one image at a time, with no_sync
    keep_memory: bool = True
    fused: bool = True  # else foreach
    compile: bool = False

    def flipped(self, name: str) -> "Tuning":
        return replace(self, **{name: not getattr(self, name)})


@dataclass(frozen=True)
class Mode:
    name: str
    batch: int
    # For a folder, in which metrics.jsonl must appear: each process with its environment.
    processes: Callable[[Path], list[tuple[Command, dict[str, str]]]]
    grace_seconds: float = 0


def cards_for(bench: Bench, devices: int) -> list[str]:
    return [bench.gpus[device % len(bench.gpus)] for device in range(devices) if bench.gpus]


def mtrain_settings(bench: Bench, work: Work) -> list[str]:
    """For Faster R-CNN."""
    model = bench.model
    own = {
        "model.backbone": f"resnet{model.depth}",
        "model.fpn_channels": model.fpn_channels,
        "rpn.pre_nms_train": model.proposals,
        "rpn.post_nms_train": model.proposals,
        "roi.channels": model.roi_channels,
        "roi.samples": model.roi_samples,
        "train.batch": bench.device_batch * work.devices,
        "train.micro_batch": bench.device_batch if bench.gpus else 1,
    }
    return training_settings(bench, work, own)


def training_settings(bench: Bench, work: Work, own: Mapping[str, object]) -> list[str]:
    """A model's own keys, and those that all share."""
    cards = cards_for(bench, work.devices)
    settings = {
        **own,
        "model.weights": "none",
        "data.path": work.data,
        "data.val_fraction": 0,
        "data.min_size": work.size,
        "data.max_size": MAX_SIZE,
        "data.flip": work.flip,
        "train.steps": 10**6,
        "train.precision": bench.precision,
        "train.tf32": str(bool(cards)).lower(),
        "train.share_devices": str(len(set(cards)) < len(cards)).lower(),
        "train.schedule": "constant",
        "train.warmup": 0,
        **{f"train.{key}": value for key, value in OPTIMIZER.items()},
        "eval.every": "never",
        "checkpoint.every": "never",
        # A paused run has not stalled.
        "ranks.timeout": 10**6,
        "watchdog.report_after": 0,
        "watchdog.exit_after": 0,
    }
    return [f"{key}={value}" for key, value in settings.items()] + list(bench.options.set)


def mtrain(bench: Bench, work: Work, ranks: bool = False) -> Mode:
    flags = ["--cfg", CONFIG, "--weights", str(bench.weights)]
    batch = bench.device_batch * work.devices
    return mtrain_with(bench, work, flags, mtrain_settings(bench, work), batch, ranks)


def mtrain_with(
    bench: Bench, work: Work, flags: list[str], settings: list[str], batch: int, ranks: bool = False
) -> Mode:
    """Threads, or a process per device."""
    ranks = ranks and work.devices > 1
    mpirun = shlex.split(bench.options.mpirun) if ranks else []
    command = [str(bench.program("mtrain")), *flags, *(f"--set={setting}" for setting in settings)]
    if cards := cards_for(bench, work.devices):
        command += ["--gpus", ",".join(cards)]
    else:
        command += ["--cpus", "1" if ranks else str(work.devices)]
    if mpirun:
        command = [*mpirun, "-n", str(work.devices), *command]
    elif ranks:
        command += ["--ranks", str(work.devices)]
    return Mode(
        "mtrain processes" if ranks else "mtrain threads",
        batch,
        lambda folder: [([*command, "--out", folder], {})],
        grace_seconds=5 if mpirun else 0,
    )


def peer(bench: Bench, library: str, work: Work, tuning: Tuning, ranks: bool) -> Mode:
    name = "Detectron2" if library == "detectron2" else library
    own = {**asdict(bench.model), "weights": str(bench.weights)}
    return torch_mode(bench, library, name, work, tuning, ranks, bench.device_batch, own)


def torch_mode(
    bench: Bench,
    script: str,
    name: str,
    work: Work,
    tuning: Tuning,
    ranks: bool,
    device_batch: int,
    own: Mapping[str, object],
) -> Mode:
    """DistributedDataParallel, or one process that has all the cores."""
    count, cards = work.devices if ranks else 1, cards_for(bench, work.devices)
    batch, threads = device_batch * work.devices, 4 if cards else work.devices // count
    job = {
        **own,
        **asdict(tuning),
        **OPTIMIZER,
        "data": str(work.data),
        "size": work.size,
        "max_size": MAX_SIZE,
        "flip": work.flip,
        "precision": bench.precision if tuning.autocast else "fp32",
        "images": batch // count,
        "workers": LOADER_WORKERS,
        "devices": [f"cuda:{card}" for card in cards] or ["cpu"] * count,
    }
    environment = {**TORCH_ENVIRONMENT, "OMP_NUM_THREADS": str(threads)}
    environment |= KEEP_MEMORY if tuning.keep_memory else {}

    def processes(folder: Path) -> list[tuple[Command, dict[str, str]]]:
        jobs = (json.dumps({**job, "rank": rank, "out": str(folder)}) for rank in range(count))
        return [(bench.peer_command(f"train_{script}", job), environment) for job in jobs]

    return Mode(f"{name} {'DDP' if count > 1 else 'one process'}", batch, processes)
