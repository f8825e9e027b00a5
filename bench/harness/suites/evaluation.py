"""COCO evaluation of 5,000 images with 100 detections each, from the files to the numbers."""

from collections.abc import Iterator
from pathlib import Path

from harness import charts
from harness.bench import Bench, annotations_of, warm
from harness.numbers import spread
from harness.processes import Finished, run, say
from harness.report import Section

IMAGES, DETECTIONS = 5000, 100
TOLERANCE = 1e-9
PATIENCE_SECONDS = 45  # no repeat starts for a scorer that has already taken this long


def images(bench: Bench) -> int:
    return max(round(float(bench.options.scale) * IMAGES), 8)


def files(bench: Bench) -> tuple[Path, Path]:
    folder = bench.generated(images(bench), f"--detections={DETECTIONS}")
    return annotations_of(folder), folder / "results.json"


def prepare(bench: Bench) -> None:
    bench.program("mtrain")
    files(bench)


def score(bench: Bench, scorer: str) -> Finished:
    """mtrain's time is the whole command's; a peer's leaves out starting Python and its imports."""
    truth, results = files(bench)
    if scorer == "mtrain":
        return run(
            [bench.program(scorer), "score", "--truth", truth, "--results", results, "--json"]
        )
    done = bench.peer("coco_tools", scorer, truth, results)
    return Finished(done.report, done.report["seconds"], done.peak_bytes)


def measure(bench: Bench) -> Iterator[Section]:
    what = f"{images(bench):,} images with {DETECTIONS} detections each"
    section = Section("eval", f"Evaluation: {what}")
    runs: dict[str, list[Finished]] = {"mtrain": []}
    for scorer in ("faster-coco-eval", "pycocotools"):
        if scorer in bench.versions:
            runs[scorer] = []
        else:
            section.notes.append(f"{scorer} is not installed.")
    for path in files(bench):
        warm(path)
    for _ in range(bench.options.repeats):
        for scorer, done in runs.items():
            if sum(each.seconds for each in done) < PATIENCE_SECONDS:
                done.append(score(bench, scorer))
                say(f"  {scorer}: {done[-1].seconds:.3g} s")

    ours = runs["mtrain"][0].report["stats"]
    times = {scorer: spread([each.seconds for each in done]) for scorer, done in runs.items()}
    for scorer, done in runs.items():
        stats, peak = done[0].report["stats"], max(each.peak_bytes for each in done)
        row = {"mode": scorer, "seconds": times[scorer], "host_bytes": peak, "ap": stats[0]}
        section.rows.append(row | {"stats": stats})
        if scorer != "mtrain":
            differences = [abs(a - b) for a, b in zip(ours, stats, strict=True)]
            section.rows[-1]["largest_difference"] = max(differences)
            ratio = times[scorer]["median"] / times["mtrain"]["median"]
            section.findings[f"time, {scorer} over mtrain"] = ratio
            if not all(difference <= TOLERANCE for difference in differences):
                section.failures.append(f"{scorer}'s twelve numbers are {stats}, not {ours}")
    section.charts["time"] = charts.bars(f"Seconds to evaluate {what}", times)
    yield section
