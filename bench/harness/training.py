"""Runs modes, and makes them take turns so that a change in the machine's speed hits them all."""

import json
import re
import signal
import statistics
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from harness.bench import Bench
from harness.modes import Mode
from harness.processes import (
    LONGEST_WAIT_SECONDS,
    POLL_SECONDS,
    Failure,
    Tree,
    available_bytes,
    say,
    send,
)

Step = dict[str, Any]  # a line of metrics.jsonl
RESERVE_BYTES = 2 << 30
UNITS = {"B": 1, "kB": 1e3, "MB": 1e6, "GB": 1e9, "TB": 1e12}
DEVICE_MEMORY = re.compile(r"([\d.]+) (\w+) for the model and ([\d.]+) (\w+) for activations")


def remove_pause(steps: Sequence[Step], pause: float) -> bool:
    """Takes a pause out of the step that it fell in, and out of the wait that it fell in."""
    for step in steps:
        if step["step_seconds"] > pause:
            step["step_seconds"] -= pause
            for key in ("data_seconds", "reduce_seconds"):
                if step.get(key, 0) > pause:
                    step[key] -= pause
            return True
    return False


class Run:
    """One start of a mode. It trains until it is closed."""

    def __init__(self, mode: Mode, scratch: Path) -> None:
        self.mode = mode
        self.steps: list[Step] = []
        folder = Path(tempfile.mkdtemp(dir=scratch))
        self.tree = Tree(folder / "log")
        self._metrics = folder / "run" / "metrics.jsonl"
        self._bytes_read = 0
        self._paused_at = self._pause = 0.0
        self.started = time.monotonic()
        for command, environment in mode.processes(self._metrics.parent):
            self.tree.start(command, environment)

    def _read(self) -> None:
        if not self._metrics.exists() or self._metrics.stat().st_size == self._bytes_read:
            return
        with self._metrics.open("rb") as file:
            file.seek(self._bytes_read)
            lines = [line for line in file if line.endswith(b"\n")]
        self._bytes_read += sum(map(len, lines))
        steps = [line for line in map(json.loads, lines) if "step_seconds" in line]
        if self._pause and remove_pause(steps, self._pause):
            self._pause = 0
        self.steps += steps

    def advance(self, steps: int, seconds: float, meanwhile: Callable[[], None]) -> list[Step]:
        """Waits for the next steps: at least so many, lasting at least so long."""
        first, deadline = len(self.steps), time.monotonic() + LONGEST_WAIT_SECONDS
        while time.monotonic() < deadline:
            self._read()
            new = self.steps[first:]
            if len(new) >= steps and sum(step["step_seconds"] for step in new) >= seconds:
                return new
            self.tree.check()
            meanwhile()
            time.sleep(POLL_SECONDS)
        raise Failure(f"{self.mode.name} has stalled")

    def pause(self) -> None:
        send(self.tree.pids(), signal.SIGSTOP)
        self._paused_at = time.monotonic()
        self._read()

    def resume(self) -> None:
        pids = self.tree.pids()
        self._pause = time.monotonic() - self._paused_at
        send(pids, signal.SIGCONT)

    def device_bytes(self) -> float | None:
        """Of the fullest device: what mtrain announced, or the most that PyTorch reserved."""
        announced = DEVICE_MEMORY.findall(self.tree.log.read_text(errors="replace"))
        sizes = [float(a) * UNITS[u] + float(b) * UNITS[v] for a, u, b, v in announced]
        sizes += [step["device_bytes"] for step in self.steps if "device_bytes" in step]
        return max(sizes, default=None)

    def close(self) -> None:
        self.tree.close(self.mode.grace_seconds)


class Entrant:
    """A mode in a contest, with what its turns measured."""

    def __init__(self, mode: Mode, label: str = "") -> None:
        self.mode = mode
        self.label = label or mode.name
        self.turns: list[list[Step]] = []
        self.losses: list[float] = []
        self.device_bytes: float | None = None
        self.failure = ""

    def step_seconds(self) -> list[float]:
        """The mean of each turn."""
        return [statistics.fmean(step["step_seconds"] for step in turn) for turn in self.turns]

    def rates(self) -> list[float]:
        return [self.mode.batch / seconds for seconds in self.step_seconds()]

    def mean(self, key: str) -> float | None:
        values = [step[key] for turn in self.turns for step in turn if key in step]
        return statistics.fmean(values) if values else None


class Contest:
    """On the CPU, an entrant is paused between its turns for as long as memory allows. On GPUs it
    starts anew for each, since a paused process would hold the card's memory."""

    def __init__(self, bench: Bench) -> None:
        self.bench = bench
        self._paused: dict[Entrant, Run] = {}

    def __enter__(self) -> "Contest":
        return self

    def __exit__(self, *_: object) -> None:
        for entrant in list(self._paused):
            self.dismiss(entrant)

    def dismiss(self, entrant: Entrant) -> None:
        if entrant in self._paused:
            self._paused.pop(entrant).close()

    def _make_room(self) -> None:
        if self._paused and available_bytes() < RESERVE_BYTES:
            entrant = next(reversed(self._paused))
            say(f"  memory is short: {entrant.label} will start anew")
            self.dismiss(entrant)

    def turn(self, entrant: Entrant) -> None:
        """A failure is kept in the entrant, whose later turns are passed over."""
        if entrant.failure:
            return
        options, run, stays = self.bench.options, self._paused.pop(entrant, None), False
        try:
            if run:
                run.resume()
            else:
                self._make_room()
                run = Run(entrant.mode, self.bench.scratch)
                run.advance(options.warmup, 0, self._make_room)
            entrant.turns.append(run.advance(1, options.turn, self._make_room))
            if stays := not self.bench.gpus:
                run.pause()
                self._paused[entrant] = run
            entrant.losses = [step["loss"] for step in run.steps]
            entrant.device_bytes = run.device_bytes()
            say(f"  {entrant.label}: {entrant.rates()[-1]:.3g} images/s")
        except Failure as failure:
            entrant.failure = str(failure)
            say(f"  {entrant.label}: {failure}")
        finally:
            if run and not stays:
                run.close()

    def rounds(self, entrants: Sequence[Entrant], count: int) -> None:
        """There and back, so that a steady drift favours no place in the order."""
        for index in range(count):
            for entrant in reversed(entrants) if index % 2 else entrants:
                self.turn(entrant)
