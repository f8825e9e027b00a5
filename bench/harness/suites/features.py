"""Stored features: the loader beside PyTorch's, and the memory that training runs take."""

import math
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import charts, modes
from harness.bench import Bench, warm
from harness.numbers import paired_ratio, spread
from harness.page_cache import cached_bytes, evict
from harness.processes import (
    LONGEST_WAIT_SECONDS,
    Command,
    Failure,
    Tree,
    read_proc,
    run,
    say,
    sum_of_kilobytes,
)
from harness.report import Section

FULL_BYTES, IMAGE_BYTES = 8e9, 14 * 14 * 2048 * 4
WORKERS, MICRO_BATCH = 4, 8
CONFIG = "vqa_demo.ini"
# Attention reads every cell. Narrow layers leave the features as nearly all that a run holds.
SETTINGS = [
    "mlb.attention_channels=8",
    "mlb.glimpses=1",
    "mlb.channels=8",
    "data.val_fraction=0",
    f"train.micro_batch={MICRO_BATCH}",
    f"train.batch={WORKERS * MICRO_BATCH}",
    "train.steps=1000000",
    "eval.every=never",
    "checkpoint.every=never",
]
OURS, PYTORCH = "mtrain, own file", "PyTorch, .npz for each image"
BUDGETED = "mtrain, own file from the disk, a quarter as the budget"


def images(bench: Bench) -> int:
    return max(math.ceil(float(bench.options.scale) * FULL_BYTES / IMAGE_BYTES), 32)


def prepare(bench: Bench) -> None:
    bench.program("feature_rate")
    bench.generated_features(images(bench))


def settings(bench: Bench, features: Path, budget: float | None = None) -> list[str]:
    data = bench.generated_features(images(bench)) / "vqa"
    room = f"data.features_mb={budget / 1e6 if budget else 'auto'}"
    return [*SETTINGS, f"data.path={data}", f"data.features={features}", room]


def convert(bench: Bench, source: Path, out: Path, *flags: str) -> float:
    say(f"  converting to {out.name}")
    words: Command = "extract", "--json", "--features", source, "--out", out, *flags
    return run([bench.program("mtrain"), *words]).seconds


def rates(bench: Bench, npz: Path, own: Path, packed: Path) -> Section:
    what = f"{own.stat().st_size / 1e9:.1f} GB of features, {WORKERS} workers"
    section = Section("features-rate", f"Loading: {what}")
    seconds = bench.options.turn * 0.75
    tool: Command = [bench.program("feature_rate"), str(seconds), str(WORKERS), CONFIG]
    files = {OURS: own, "mtrain, own file, fp16 and compressed": packed, "mtrain, the .npz": npz}
    for path in own, packed, *npz.iterdir():
        warm(path)

    reports: dict[str, list[dict[str, float]]] = {}
    for _ in range(bench.options.repeats):
        found = {mode: run([*tool, *settings(bench, path)]).report for mode, path in files.items()}
        arguments = seconds, WORKERS, MICRO_BATCH, npz, own
        environment = modes.TORCH_ENVIRONMENT | modes.KEEP_MEMORY
        theirs = bench.peer("feature_rate", *arguments, environment=environment).report
        found |= {PYTORCH: theirs["npz"], "PyTorch, np.memmap of our file": theirs["mapped"]}
        for mode, report in found.items():
            reports.setdefault(mode, []).append(report)
    for _ in range(bench.options.repeats):
        evict(own)
        report = run([*tool, *settings(bench, own, own.stat().st_size / 4)]).report
        reports.setdefault(BUDGETED, []).append(report)

    each = {mode: [r["samples_per_second"] for r in found] for mode, found in reports.items()}
    spreads = {mode: spread(values) for mode, values in each.items()}
    section.rows = [{"mode": mode, "samples_per_second": s} for mode, s in spreads.items()]
    section.findings["our file over PyTorch's .npz"] = paired_ratio(each[OURS], each[PYTORCH])
    section.charts["rate"] = charts.bars(f"Samples/s: {what}", spreads)
    for mode, found_rounds in reports.items():
        ours, wanted = found_rounds[0]["mean"], reports[PYTORCH][0]["mean"]
        if not math.isclose(ours, wanted, rel_tol=0.02):
            section.failures.append(f"{mode}: a batch has the mean {ours}, not {wanted}")
    return section


def private_bytes(pid: int) -> int:
    totals = read_proc(f"{pid}/smaps_rollup")
    return sum_of_kilobytes("Pss_Anon", totals) + sum_of_kilobytes("Pss_Shmem", totals)


def steps_done(folder: Path) -> int:
    metrics = folder / "metrics.jsonl"
    return metrics.read_text().count("\n") if metrics.exists() else 0


def weigh(
    bench: Bench, own: Path, workers: int, runs: int, budget: float | None = None
) -> dict[str, Any]:
    """The peaks of training runs at once, through an epoch in which each reads every row."""
    mode = f"{runs} run{'s at once' if runs > 1 else ''}{', with the budget' if budget else ''}"
    row: dict[str, Any] = {"mode": mode, "replicas": workers * runs}
    peaks = {"feature_bytes": 0, "host_bytes": 0}
    folders = [Path(tempfile.mkdtemp(dir=bench.scratch)) for _ in range(runs)]
    tree, deadline = Tree(folders[0].with_suffix(".log")), time.monotonic() + LONGEST_WAIT_SECONDS
    try:
        for seed, folder in enumerate(folders):
            keys = [*settings(bench, own, budget), f"train.seed={seed}"]
            words: Command = "--cfg", CONFIG, "--out", folder, f"--cpus={workers}"
            tree.start([bench.program("mtrain"), *words, *(f"--set={key}" for key in keys)], {})
        epoch_done = False
        while not epoch_done:
            time.sleep(0.2)
            tree.check()
            if time.monotonic() > deadline:
                raise Failure(f"{mode}: an epoch has taken {LONGEST_WAIT_SECONDS} s")
            epoch_done = min(map(steps_done, folders)) * WORKERS * MICRO_BATCH >= images(bench)
            cached, private = cached_bytes(own), sum(map(private_bytes, tree.pids()))
            peaks["feature_bytes"] = max(peaks["feature_bytes"], cached)
            peaks["host_bytes"] = max(peaks["host_bytes"], cached + private)
    finally:
        tree.close()
    say(f"  {mode}, {workers} workers each: {peaks['host_bytes'] / 1e6:,.0f} MB")
    return row | peaks


def memory(bench: Bench, own: Path) -> Section:
    size = own.stat().st_size
    section = Section("features-memory", f"Training on {size / 1e9:.1f} GB of features")
    evict(own)
    if cached_bytes(own):
        raise Failure(f"{own.parent} is held in memory; give --cache a folder on a disk")
    budgeted = weigh(bench, own, WORKERS, 1, size / 4)
    alone, both = weigh(bench, own, WORKERS, 1), weigh(bench, own, WORKERS, 2)
    section.rows = [alone, both, budgeted]
    section.findings = {
        f"all memory over the file, {WORKERS} workers": alone["host_bytes"] / size,
        "all memory over the file, two such runs": both["host_bytes"] / size,
        "budget, MB": size / 4e6,
        "resident features over the budget": budgeted["feature_bytes"] / (size / 4),
    }
    if budgeted["feature_bytes"] > size / 4:
        section.failures.append("more of the features were resident than the budget allows")
    return section


def measure(bench: Bench) -> Iterator[Section]:
    npz = bench.generated_features(images(bench)) / "npz"
    # The usual scratch folder may be in memory, from which nothing can be evicted.
    with tempfile.TemporaryDirectory(dir=bench.options.cache, suffix=".partial") as folder:
        own, packed = Path(folder, "fp32.features"), Path(folder, "fp16.features")
        seconds = convert(bench, npz, own)
        convert(bench, own, packed, "--type=fp16", "--compress")
        section = rates(bench, npz, own, packed)
        section.findings["seconds to convert the .npz files"] = seconds
        section.findings[".npz files, MB"] = sum(p.stat().st_size for p in npz.iterdir()) / 1e6
        section.findings["fp16 and compressed, MB"] = packed.stat().st_size / 1e6
        yield section
        yield memory(bench, own)
