"""Time and memory to load annotations, at multiples of COCO's size."""

from collections.abc import Iterator
from typing import Any

from harness import charts
from harness.bench import Bench, annotations_of, warm
from harness.numbers import growth_exponent, spread
from harness.processes import Finished, run, say
from harness.report import Section


def prepare(bench: Bench) -> None:
    bench.program("read_dataset")
    for times in bench.options.growth:
        bench.coco_sized(times)


def row_of(reader: str, runs: list[Finished]) -> dict[str, Any]:
    return {
        "mode": reader,
        "images": runs[0].report["images"],
        "objects": runs[0].report["objects"],
        "seconds": spread([each.report["seconds"] for each in runs]),
        "host_bytes": max(each.peak_bytes for each in runs),
        "store_bytes": runs[0].report.get("bytes"),
    }


def measure(bench: Bench) -> Iterator[Section]:
    section = Section("growth", "Loading annotations")
    paths = {times: annotations_of(bench.coco_sized(times)) for times in bench.options.growth}
    runs: dict[int, list[Finished]] = {times: [] for times in paths}
    for _ in range(bench.options.repeats):
        for times, path in paths.items():
            warm(path)
            runs[times].append(run([bench.program("read_dataset"), "measure", path]))
            say(f"  {times} x COCO: {runs[times][-1].seconds:.3g} s")
    sizes = {t: {"times_coco": t, "file_bytes": path.stat().st_size} for t, path in paths.items()}
    section.rows = [row_of("mtrain", runs[times]) | sizes[times] for times in paths]

    seconds = {row["times_coco"]: row["seconds"]["median"] for row in section.rows}
    megabytes = {row["times_coco"]: row["host_bytes"] / 1e6 for row in section.rows}
    for name, unit, costs in ("time", "Seconds", seconds), ("memory", "Peak MB", megabytes):
        title = f"{unit} to load annotations"
        section.charts[name] = charts.lines(title, "times COCO's size", {"mtrain": costs})
        if len(costs) > 1:
            exponent = growth_exponent(list(costs), list(costs.values()))
            section.findings[f"{name} grows as the size to the power"] = exponent

    if "pycocotools" in bench.versions:
        ours, times = section.rows[0], next(iter(paths))
        theirs = row_of("pycocotools", [bench.peer("coco_tools", "pycocotools", paths[times])])
        section.rows.append(theirs | sizes[times])
        if any(ours[key] != theirs[key] for key in ("images", "objects")):
            section.failures.append("mtrain and pycocotools count other images or objects")
    yield section
