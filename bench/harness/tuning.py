"""Finds a peer's fastest settings, by flipping one at a time."""

import json
import statistics
from collections.abc import Iterator
from dataclasses import asdict

from harness import modes
from harness.bench import Bench
from harness.modes import Tuning, Work
from harness.processes import say
from harness.report import VERSION, write
from harness.training import Contest, Entrant

# A smaller lead in one turn is more likely noise than a reason to leave the usual best setting.
LEAD = 1.03


def layouts(bench: Bench) -> list[bool]:
    """For each of torchvision's modes, whether it is DDP. One process cannot use several GPUs."""
    return [True] if bench.gpus or bench.devices == 1 else [True, False]


def worth_trying(bench: Bench, ranks: bool) -> Iterator[str]:
    """The second layout inherits from the first, but for the batch, which differs."""
    for name in bench.options.search:
        if name == "whole_batch":
            matters = bench.device_batch > 1 or not ranks
        elif name == "autocast":
            matters = ranks and bench.precision != "fp32"
        else:
            matters = ranks
        if matters:
            yield name


def search(bench: Bench, library: str, work: Work, ranks: bool, best: Tuning) -> Tuning | None:
    """None if the peer does not run at all."""
    holder = Entrant(modes.peer(bench, library, work, best, ranks))
    with Contest(bench) as contest:
        for name in worth_trying(bench, ranks):
            say(f"Tuning {holder.mode.name}: {name}")
            other = best.flipped(name)
            mode = modes.peer(bench, library, work, other, ranks)
            challenger = Entrant(mode, f"{mode.name}, {name}={getattr(other, name)}")
            contest.rounds([challenger, holder], 1)
            if holder.failure and challenger.failure:
                return None
            if not challenger.failure and (
                holder.failure
                or challenger.rates()[0] > LEAD * statistics.mean(holder.rates()[-2:])
            ):
                best, holder, challenger = other, challenger, holder
            contest.dismiss(challenger)
    return best


def fastest(bench: Bench, library: str, work: Work, ranks: bool) -> Tuning:
    """Searches once for an output folder, on the work that is asked about first."""
    path = bench.options.out / f"tuning-{library}-{'ddp' if ranks else 'single'}.json"
    conditions = {
        "version": VERSION,
        "machine": bench.machine,
        "work": [bench.options.model, bench.precision, bench.devices, bench.device_batch],
        "searched": bench.options.search,
    }
    if path.exists() and (kept := json.loads(path.read_text()))["conditions"] == conditions:
        return Tuning(**kept["tuning"])
    start = Tuning() if ranks else fastest(bench, library, work, True)
    best = search(bench, library, work, ranks, start)
    if best:
        write(path, json.dumps({"conditions": conditions, "tuning": asdict(best)}, indent=1))
    return best or start


def describe(bench: Bench, tuning: Tuning) -> str:
    on = {**asdict(tuning), "autocast": tuning.autocast and bench.precision != "fp32"}
    return ", ".join(name for name, value in on.items() if value) or "no option"
