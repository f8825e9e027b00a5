"""Memory for COCO's fixed proposals as workers are added, and the time to open them."""

import json
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from harness import charts
from harness.bench import COCO_IMAGES, Bench, annotations_of, warm
from harness.numbers import spread
from harness.processes import (
    LONGEST_WAIT_SECONDS,
    Command,
    Failure,
    Tree,
    available_bytes,
    proportional_bytes,
    run,
    say,
)
from harness.report import Section

EACH = 2000
THREADS, PROCESSES = "mtrain threads, own file", "mtrain processes, own file"
PICKLED, DETECTRON2 = "mtrain threads, pickle", "Detectron2's way, pickle"
ROOM_TO_UNPICKLE = 3  # times the file; Python holds each array twice on the way


def images(bench: Bench) -> int:
    return max(round(float(bench.options.scale) * COCO_IMAGES), 8)


def files(bench: Bench) -> tuple[Path, Path]:
    folder = bench.generated(images(bench), f"--proposals={EACH}")
    return annotations_of(folder), folder / "proposals.pkl"


def prepare(bench: Bench) -> None:
    bench.program("hold_proposals")
    files(bench)


def add_holder(tree: Tree, command: Command) -> list[dict[str, Any]]:
    """Waits until it has read every proposal, and gives the reports of all so far."""
    tree.start(command, {})
    deadline = time.monotonic() + LONGEST_WAIT_SECONDS
    while (log := tree.log.read_text()).count("}\n") < len(tree.roots):
        tree.check()
        if time.monotonic() > deadline:
            raise Failure(f"{command[0]} has not read the proposals in {LONGEST_WAIT_SECONDS} s")
        time.sleep(0.05)
    return [json.loads(line) for line in log.splitlines() if line.startswith("{")]


def hold(bench: Bench, mode: str, command: Command, counts: list[int], room: int = 0) -> list[Any]:
    """A row for each of those numbers of processes, while `room` bytes are free for another."""
    tree, rows = Tree(bench.scratch / "holders.log"), []
    tree.log.unlink(missing_ok=True)
    try:
        while len(tree.roots) < max(counts) and available_bytes() >= room:
            reports = add_holder(tree, command)
            if len(reports) not in counts:
                continue
            total = sum(map(proportional_bytes, tree.pids()))
            row = {"mode": mode, "replicas": len(reports), "host_bytes": total}
            row["proposal_bytes"] = total - sum(each["bytes_before"] for each in reports)
            row["proposals"] = min(each["proposals"] for each in reports)
            for key in ("seconds", "cpu_seconds"):
                row[key] = spread([each[key] for each in reports])
            rows.append(row)
            say(f"  {mode}: {total / 1e6:,.0f} MB")
    finally:
        tree.close()
    return rows


def measure(bench: Bench) -> Iterator[Section]:
    what = f"{images(bench):,} images with {EACH:,} proposals each"
    section = Section("proposals", f"Fixed proposals: {what}")
    (annotations, pickled), own = files(bench), bench.scratch / "own.proposals"
    tool, replicas = [bench.program("hold_proposals"), annotations], bench.options.replicas
    warm(pickled)
    section.findings["peak MB while converting the pickle, its pages included"] = (
        run([*tool, pickled, "1", own]).peak_bytes / 1e6
    )
    section.findings["pickle, MB"] = pickled.stat().st_size / 1e6
    section.findings["own file, MB"] = own.stat().st_size / 1e6

    for mode, path, counts in (THREADS, own, replicas), (PICKLED, pickled, replicas[-1:]):
        warm(path)
        for threads in counts:
            (row,) = hold(bench, mode, [*tool, path, str(threads)], [1])
            section.rows.append(row | {"replicas": threads})
    warm(own)
    section.rows += hold(bench, PROCESSES, [*tool, own, "1"], replicas)
    own.unlink()
    warm(pickled)
    room = ROOM_TO_UNPICKLE * pickled.stat().st_size
    theirs = hold(bench, DETECTRON2, bench.peer_command("hold_proposals", pickled), replicas, room)
    section.rows += theirs
    if len(theirs) < len(replicas):
        section.notes.append("This machine lacks the memory for more processes of Detectron2's.")

    megabytes: dict[str, dict[Any, float]] = {}
    for row in section.rows:
        megabytes.setdefault(row["mode"], {})[row["replicas"]] = row["proposal_bytes"] / 1e6
        if row["proposals"] != images(bench) * EACH:
            section.failures.append(f"{row['mode']} read {row['proposals']:,} proposals")
    section.charts["memory"] = charts.lines(f"MB for {what}", "replicas", megabytes)
    yield section
