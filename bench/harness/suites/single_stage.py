"""Images per second of YOLOv3 and SSH, beside their statements in PyTorch."""

import statistics
from collections.abc import Iterator
from dataclasses import dataclass

from harness import charts, modes, tuning
from harness.bench import Bench
from harness.modes import Tuning, Work
from harness.numbers import paired_ratio
from harness.processes import say
from harness.report import Section
from harness.suites.speed import row_of
from harness.training import Contest, Entrant

IMAGES = 64
# A peer that is slower than this share of the fastest in the first round runs no further one.
CONTENDING = 0.8


@dataclass(frozen=True)
class Detector:
    """Its name is that of a shipped config."""

    micro_batch: int
    size: int | None = None  # else the smallest of --sizes
    one_class: bool = False


DETECTORS = {
    "yolov3_tiny": Detector(8, 416),
    "yolov3": Detector(8, 416),
    "ssh": Detector(1, one_class=True),
}


def width_of(bench: Bench) -> int:
    return 8 if bench.options.model == "tiny" else 64


def work_for(bench: Bench, detector: Detector) -> Work:
    size = (
        detector.size if detector.size and bench.options.model != "tiny" else bench.options.sizes[0]
    )
    data = bench.generated(IMAGES, "--pictures", *(["--one-class"] if detector.one_class else []))
    return Work(data, size, bench.devices)


def prepare(bench: Bench) -> None:
    bench.program("mtrain")
    for name in bench.options.detectors:
        work_for(bench, DETECTORS[name])


def ours(bench: Bench, name: str, work: Work) -> Iterator[Entrant]:
    """As shipped; with mosaic also without the cache, so that a sample decodes four files."""
    detector = DETECTORS[name]
    batch = detector.micro_batch * work.devices
    own = {
        "model.width": width_of(bench),
        "ssh.channels": 2 * width_of(bench),
        "train.optimizer": "adamw",
        "train.batch": batch,
        "train.micro_batch": detector.micro_batch,
    }
    variants = {"mtrain": own}
    if name.startswith("yolo"):
        variants["mtrain, no cache"] = own | {"data.cache_mb": 0}
    for label, keys in variants.items():
        settings = modes.training_settings(bench, work, keys)
        yield Entrant(
            modes.mtrain_with(bench, work, ["--cfg", f"{name}.ini"], settings, batch), label
        )


def theirs(bench: Bench, name: str, work: Work) -> Iterator[Entrant]:
    """Each layout at the usual best settings, and the first with each setting flipped."""
    layouts, usual = tuning.layouts(bench), Tuning()
    choices = [(ranks, usual, "") for ranks in layouts]
    for setting in tuning.worth_trying(bench, ranks=True):
        if setting not in ("whole_batch", "compile"):
            choices.append((layouts[0], usual.flipped(setting), f", no {setting}"))
    size = DETECTORS[name].micro_batch
    for ranks, settings, change in choices:
        job = {"detector": name, "width": width_of(bench), "micro_batch": size}
        if not ranks and size > 1:
            job["micro_batch"] = size * work.devices
        mode = modes.torch_mode(bench, "single_stage", "PyTorch", work, settings, ranks, size, job)
        yield Entrant(mode, mode.name + change)


def median_rate(entrant: Entrant) -> float:
    return 0 if entrant.failure else statistics.median(entrant.rates())


def compare(bench: Bench, name: str) -> Section:
    work = work_for(bench, DETECTORS[name])
    mine, peers = list(ours(bench, name, work)), list(theirs(bench, name, work))
    what = f"{name} at {work.size}, {bench.precision}, batch {mine[0].mode.batch}"
    what += f" on {bench.devices} x {'GPU' if bench.gpus else 'CPU'}"
    section = Section(f"single-stage-{name}", f"Speed: {what}")
    say(section.title)
    with Contest(bench) as contest:
        contest.rounds([*peers[::-1], *mine], 1)
        floor = CONTENDING * max(map(median_rate, peers))
        finalists = [peer for peer in peers if median_rate(peer) >= floor]
        for peer in set(peers) - set(finalists):
            contest.dismiss(peer)
        contest.rounds([*mine, *finalists], bench.options.repeats - 1)

    for entrant in [*mine, *peers]:
        if entrant.failure:
            section.failures.append(f"{entrant.label}: {entrant.failure}")
        else:  # each trainer draws its own first weights, so the losses say nothing
            row = row_of(entrant, 1)
            section.rows.append({key: row[key] for key in row if not key.endswith("_loss")})
    best = max(finalists, key=median_rate)
    for entrant in mine:
        if not entrant.failure and not best.failure:
            ratio = paired_ratio(entrant.rates(), best.rates())
            section.findings[f"images/s, {entrant.label} over {best.label}"] = ratio
    usual = tuning.describe(bench, Tuning(whole_batch=False))
    section.notes.append(f"Unless its row says otherwise, PyTorch ran with {usual}.")
    if section.rows:
        rates = {row["mode"]: row["images_per_second"] for row in section.rows}
        section.charts["rate"] = charts.bars(f"Images/s: {what}", rates)
    return section


def measure(bench: Bench) -> Iterator[Section]:
    for name in bench.options.detectors:
        yield compare(bench, name)
