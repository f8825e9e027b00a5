"""Mosaics per CPU second of one loader thread, and of the same pipeline in OpenCV."""

from collections.abc import Iterator
from pathlib import Path

from harness import charts, modes
from harness.bench import Bench
from harness.numbers import paired_ratio, spread
from harness.processes import run
from harness.report import Section

RECIPE = ["data.letterbox=true", "data.val_fraction=0", "data.cache_mb=1000"]
RECIPE += ["augment.mosaic=1", "augment.scale=0.5", "augment.shift=0.1"]
RECIPE += ["augment.hue=0.015", "augment.saturation=0.7", "augment.value=0.4"]
CACHES = ["files", "pixels"]


def data_of(bench: Bench) -> Path:
    """Few enough that loader_rate's warm-up fills the cache."""
    return bench.generated(32, "--pictures")


def prepare(bench: Bench) -> None:
    bench.program("loader_rate")
    data_of(bench)


def measure(bench: Bench) -> Iterator[Section]:
    data, program = data_of(bench), bench.program("loader_rate")
    for size in bench.options.sizes:
        settings = [*RECIPE, f"data.path={data}", f"data.min_size={size}"]
        rates: dict[str, list[float]] = {}
        for _ in range(bench.options.repeats):
            theirs = bench.peer("mosaic_rate", data, bench.options.turn / 4, size).report
            for cache in CACHES:
                timed = run([program, modes.CONFIG, *settings, f"data.cache={cache}"])
                ours = timed.report["images_per_cpu_second"]
                rates.setdefault(f"mtrain, from {cache}", []).append(ours)
                rates.setdefault(f"OpenCV, from {cache}", []).append(theirs[str(size)][cache])

        section = Section(f"mosaic-{size}", f"Mosaic, affine and HSV at {size}x{size}")
        spreads = {name: spread(values) for name, values in rates.items()}
        section.rows = [{"mode": name, "images_per_cpu_second": s} for name, s in spreads.items()]
        for cache in CACHES:
            section.findings[f"mtrain over OpenCV, from {cache}"] = paired_ratio(
                rates[f"mtrain, from {cache}"], rates[f"OpenCV, from {cache}"]
            )
        section.charts["rate"] = charts.bars(f"Mosaics per CPU second at {size}x{size}", spreads)
        yield section
