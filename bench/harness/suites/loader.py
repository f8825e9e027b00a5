"""Images per second of one loader thread, and of one DataLoader worker."""

from collections.abc import Iterator
from pathlib import Path

from harness import charts, modes
from harness.bench import Bench
from harness.modes import Work
from harness.numbers import paired_ratio, spread
from harness.processes import run
from harness.report import Section

OURS = "mtrain loader thread"
RECIPES = {
    "resized": "torchvision worker: Pillow, float, resize",
    "reference": "torchvision worker: Pillow, float",
    "bytes": "torchvision worker: decode_image only",
}


def data_of(bench: Bench) -> Path:
    return bench.own_data or bench.generated(256, "--pictures")


def prepare(bench: Bench) -> None:
    bench.program("loader_rate")
    data_of(bench)


def measure(bench: Bench) -> Iterator[Section]:
    data, sizes = data_of(bench), bench.options.sizes
    environment = modes.TORCH_ENVIRONMENT | modes.KEEP_MEMORY
    rates: dict[int, dict[str, list[float]]] = {size: {} for size in sizes}
    for _ in range(bench.options.repeats):
        for size in sizes:
            settings = modes.mtrain_settings(bench, Work(data, size, 1))
            ours = run([bench.program("loader_rate"), modes.CONFIG, *settings]).report
            rates[size].setdefault(OURS, []).append(ours["images_per_second"])
        arguments = data, bench.options.turn / 4, modes.MAX_SIZE, *sizes
        theirs = bench.peer("loader_rate", *arguments, environment=environment).report
        for size in sizes:
            for recipe, name in RECIPES.items():
                rates[size].setdefault(name, []).append(theirs[str(size)][recipe])

    for size, found in rates.items():
        what = f"one thread or worker, for training at {bench.size_name(size)}"
        section = Section(f"loader-{size}", f"Loading: {what}")
        spreads = {name: spread(values) for name, values in found.items()}
        section.rows = [{"mode": name, "images_per_second": s} for name, s in spreads.items()]
        for name in RECIPES.values():
            section.findings[f"mtrain over {name}"] = paired_ratio(found[OURS], found[name])
        section.charts["rate"] = charts.bars(f"Images/s: {what}", spreads)
        yield section
