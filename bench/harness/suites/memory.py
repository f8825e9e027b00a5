"""Host memory and time to the first step, with annotations of COCO's size."""

import time
from collections.abc import Iterator
from typing import Any

from harness import charts, modes
from harness.bench import Bench, annotations_of, warm
from harness.modes import Mode, Tuning, Work
from harness.numbers import spread
from harness.processes import Failure, available_bytes, say
from harness.report import Section
from harness.training import Run

# The first step makes the optimiser's state, so the second is the first with everything in place.
STEPS = 2
LEAST_FREE_BYTES = 1 << 29
COMPARED = {"host_bytes": "host memory", "first_step_seconds": "time to the end of step 1"}


def work_on(bench: Bench, replicas: int) -> Work:
    return Work(bench.own_data or bench.coco_sized(), bench.options.sizes[0], replicas)


def prepare(bench: Bench) -> None:
    modes.mtrain(bench, work_on(bench, 1))


def weigh(bench: Bench, mode: Mode) -> dict[str, Any]:
    def watch() -> None:
        run.tree.sample_memory()
        if available_bytes() < LEAST_FREE_BYTES:
            raise Failure("the machine has too little memory; lower --replicas or --scale")

    run = Run(mode, bench.scratch)
    try:
        steps = run.advance(1, 0, watch)
        later_seconds = sum(step["step_seconds"] for step in steps[1:])
        first_step_seconds = time.monotonic() - run.started - later_seconds
        run.advance(STEPS - len(steps), 0, watch)
    finally:
        run.close()
    return {
        "ready_seconds": first_step_seconds - steps[0]["step_seconds"],
        "first_step_seconds": first_step_seconds,
        "host_bytes": run.tree.peak_bytes,
        "device_bytes": run.device_bytes(),
    }


def entries(bench: Bench) -> Iterator[tuple[int, Mode]]:
    """The peers run on the chosen devices only, and straight after mtrain does."""
    # Their leanest settings, with as many images at a time as mtrain takes.
    lean = Tuning(keep_memory=False, whole_batch=bool(bench.gpus))
    peers = [
        modes.peer(bench, library, work_on(bench, bench.devices), lean, ranks=True)
        for library in ("torchvision", "detectron2")
        if library in bench.versions
    ]
    for replicas in sorted({*bench.options.replicas, bench.devices}):
        yield replicas, modes.mtrain(bench, work_on(bench, replicas))
        if replicas > 1:
            yield replicas, modes.mtrain(bench, work_on(bench, replicas), ranks=True)
        if replicas == bench.devices:
            yield from ((replicas, mode) for mode in peers)


def measure(bench: Bench) -> Iterator[Section]:
    work = work_on(bench, 1)
    annotations = annotations_of(work.data)
    what = f"{bench.options.model} at {bench.size_name(work.size)}, {bench.precision}"
    what += f", {annotations.stat().st_size / 1e6:,.0f} MB of annotations"
    section = Section("memory", f"Memory and start-up: {what}")
    warm(annotations)
    for path in (work.data / "train").iterdir():
        path.stat()
    for replicas, mode in entries(bench):
        say(f"  {mode.name} x {replicas}")
        warm(bench.weights)
        try:
            section.rows.append({"mode": mode.name, "replicas": replicas, **weigh(bench, mode)})
        except Failure as failure:
            section.failures.append(f"{mode.name} x {replicas}: {failure}")

    compared = {row["mode"]: row for row in section.rows if row["replicas"] == bench.devices}
    if compared:
        section.charts["start"] = charts.bars(
            f"Seconds from launch to the end of the first step, on {bench.devices} replicas",
            {name: spread([row["first_step_seconds"]]) for name, row in compared.items()},
        )
        series: dict[str, dict[float, float]] = {}
        for row in section.rows:
            series.setdefault(row["mode"], {})[row["replicas"]] = row["host_bytes"] / 1e9
        section.charts["host"] = charts.lines(f"Peak host memory, GB: {what}", "replicas", series)
    if ours := compared.pop("mtrain threads", None):
        for name, theirs in compared.items():
            for key, label in COMPARED.items():
                section.findings[f"{label}, mtrain threads over {name}"] = ours[key] / theirs[key]
    yield section
