"""Images per second of every mode, at each size."""

import statistics
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from harness import charts, modes, tuning
from harness.bench import Bench
from harness.modes import Work
from harness.numbers import paired_ratio, spread
from harness.processes import Failure, run, say
from harness.report import Section
from harness.training import Contest, Entrant

LOSS_TOLERANCE = 0.1


def work_at(bench: Bench, size: int) -> Work:
    """Generated data is one batch, unflipped, so that every mode sees the same pixels."""
    if bench.own_data:
        return Work(bench.own_data, size, bench.devices)
    data = bench.generated(bench.devices * bench.device_batch, "--pictures")
    return Work(data, size, bench.devices, flip=0)


def prepare(bench: Bench) -> None:
    modes.mtrain(bench, work_at(bench, bench.options.sizes[0]))
    if not bench.gpus:
        bench.program("peak")
        bench.program("step_flops")


def peers(bench: Bench, work: Work, section: Section) -> Iterator[tuple[Entrant, Entrant]]:
    """Each mode, and the same on one device."""
    layouts = {"torchvision": tuning.layouts(bench), "detectron2": [True]}
    kinds = [(name, ranks) for name in layouts if name in bench.versions for ranks in layouts[name]]
    wanted = [*layouts, "pycocotools"]
    section.notes += [f"{name} is not installed." for name in wanted if name not in bench.versions]
    for library, ranks in kinds:
        best = tuning.fastest(bench, library, work, ranks)
        mode = modes.peer(bench, library, work, best, ranks)
        section.notes.append(f"{mode.name} ran with {tuning.describe(bench, best)}.")
        alone = modes.peer(bench, library, replace(work, devices=1), best, ranks)
        yield Entrant(mode), Entrant(alone, f"{mode.name.split()[0]}, one device")


def row_of(entrant: Entrant, common_steps: int) -> dict[str, Any]:
    waited, step = entrant.mean("data_seconds"), entrant.mean("step_seconds")
    assert waited is not None and step
    return {
        "mode": entrant.label,
        "batch": entrant.mode.batch,
        "images_per_second": spread(entrant.rates()),
        "step_seconds": spread(entrant.step_seconds()),
        "data_wait": waited / step,
        "reduce_seconds": entrant.mean("reduce_seconds"),
        "sent_bytes": entrant.mean("sent_bytes"),
        "device_bytes": entrant.device_bytes,
        "first_loss": entrant.losses[0],
        "later_loss": entrant.losses[common_steps - 1],
    }


def check_losses(bench: Bench, threads: Entrant, others: list[Entrant], section: Section) -> None:
    """torchvision has the same weights and images, but draws other anchors and proposals."""
    for other in others:
        ours, theirs = threads.losses[0], other.losses[0]
        if other.label.startswith("mtrain"):
            same = ours == theirs
        elif other.label.startswith("torchvision") and not bench.own_data:
            same = abs(ours - theirs) <= LOSS_TOLERANCE * ours
        else:
            continue
        if not same:
            section.failures.append(f"{other.label}: the first loss is {theirs}, not {ours}")


def share_of_peak(bench: Bench, work: Work, rate: float, section: Section) -> None:
    settings = modes.mtrain_settings(bench, work)
    counted = run([bench.program("step_flops"), modes.CONFIG, *settings]).report
    gflop = counted["flops_per_image"] / 1e9
    per_core = gflop * rate / bench.devices
    section.findings |= {
        "nominal GFLOP per image": gflop,
        "nominal GFLOP/s per core, mtrain threads": per_core,
    }
    if peak := run([bench.program("peak")]).report.get(bench.precision):
        section.findings |= {
            "GFLOP/s of one core's peak": peak,
            "share of the peak": per_core / peak,
        }


def at_size(bench: Bench, size: int, scaling: bool) -> Section:
    work, kind = work_at(bench, size), "GPU" if bench.gpus else "CPU"
    what = f"{bench.options.model} at {bench.size_name(size)}, {bench.precision}"
    what += f", batch {bench.devices * bench.device_batch} on {bench.devices} x {kind}"
    section = Section(f"speed-{size}", f"Speed: {what}")
    threads = Entrant(modes.mtrain(bench, work))
    entrants = [threads]
    if bench.devices > 1:
        entrants.append(Entrant(modes.mtrain(bench, work, ranks=True)))
    baselines = {
        "mtrain": Entrant(modes.mtrain(bench, replace(work, devices=1)), "mtrain, one device")
    }
    for entrant, alone in peers(bench, work, section):
        entrants.append(entrant)
        baselines.setdefault(entrant.label.split()[0], alone)
    if not scaling:
        baselines = {}

    say(section.title)
    everyone = [*entrants, *baselines.values()]
    with Contest(bench) as contest:
        contest.rounds(everyone, bench.options.repeats)
    section.failures += [f"{e.label}: {e.failure}" for e in everyone if e.failure]
    if threads.failure:
        return section

    everyone = [entrant for entrant in everyone if not entrant.failure]
    for entrant in everyone:
        row = row_of(entrant, min(len(other.losses) for other in everyone))
        baseline = baselines.get(entrant.label.split()[0])
        if entrant in entrants and baseline in everyone and baseline:
            ratio = paired_ratio(entrant.rates(), baseline.rates(), 1 / bench.devices)
            row["scaling_efficiency"] = ratio["median"]
        section.rows.append(row)
    others = [entrant for entrant in entrants[1:] if not entrant.failure]
    for other in others:
        ratio = paired_ratio(threads.rates(), other.rates())
        section.findings[f"images/s, mtrain threads over {other.label}"] = ratio
    check_losses(bench, threads, others, section)
    rates = {row["mode"]: row["images_per_second"] for row in section.rows}
    section.charts["rate"] = charts.bars(f"Images/s: {what}", rates)
    if not bench.gpus:
        try:
            share_of_peak(bench, work, statistics.median(threads.rates()), section)
        except Failure as failure:
            section.failures.append(str(failure))
    return section


def measure(bench: Bench) -> Iterator[Section]:
    for index, size in enumerate(bench.options.sizes):
        yield at_size(bench, size, scaling=index == 0 and bench.devices > 1)
