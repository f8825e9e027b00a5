"""Starts, pauses, weighs and ends trees of processes. Linux only."""

import contextlib
import ctypes
import json
import os
import re
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

Command = Sequence[str | Path]
POLL_SECONDS = 0.01
LONGEST_WAIT_SECONDS = 3600
PR_SET_PDEATHSIG = 1
LIBC = ctypes.CDLL(None)


class Failure(Exception):
    """A measurement cannot be made. The message is for the user."""


def printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else "\ufffd" for c in text)


def say(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def read_proc(path: str) -> str:
    """Empty once the process has gone."""
    try:
        return Path("/proc", path).read_text(errors="replace")
    except (FileNotFoundError, ProcessLookupError):
        return ""


def descendants(roots: Iterable[int]) -> list[int]:
    children: dict[int, list[int]] = {}
    for name in os.listdir("/proc"):
        if name.isdigit() and (status := read_proc(f"{name}/stat")):
            children.setdefault(int(status.rpartition(")")[2].split()[1]), []).append(int(name))
    found = [child for root in roots for child in children.get(root, [])]
    for pid in found:
        found += children.get(pid, [])
    return found


def sum_of_kilobytes(field: str, text: str) -> int:
    return 1024 * sum(map(int, re.findall(rf"^{field}: +(\d+) kB", text, re.MULTILINE)))


def proportional_bytes(pid: int) -> int:
    """PSS: resident memory, with each shared page divided among those who map it."""
    return sum_of_kilobytes("Pss", read_proc(f"{pid}/smaps_rollup") or read_proc(f"{pid}/smaps"))


def available_bytes() -> int:
    return sum_of_kilobytes("MemAvailable", read_proc("meminfo"))


def send(pids: Iterable[int], number: int) -> None:
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def spawn(
    command: Command, environment: Mapping[str, str], output: IO[bytes], errors: IO[bytes]
) -> subprocess.Popen[bytes]:
    """The child dies with this process, even if that is killed while the child is paused."""
    try:
        return subprocess.Popen(
            command,
            env={**os.environ, **environment},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=errors,
            process_group=0,
            preexec_fn=lambda: LIBC.prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
        )
    except OSError as error:
        raise Failure(f"{command[0]}: {error.strerror}") from error


def ended(process: subprocess.Popen[bytes], log: bytes) -> Failure:
    assert isinstance(process.args, Sequence)
    program = " ".join(str(word) for word in process.args[:2])
    last = "\n".join(log.decode(errors="replace").splitlines()[-15:])
    return Failure(f"{program} ended with status {process.returncode}:\n{last}")


@dataclass
class Finished:
    report: Any  # the JSON on the last line of its output
    seconds: float
    peak_bytes: int


def run(command: Command, environment: Mapping[str, str] | None = None) -> Finished:
    with tempfile.TemporaryFile() as output, tempfile.TemporaryFile() as errors:
        start = time.monotonic()
        process = spawn(command, environment or {}, output, errors)
        signal.alarm(LONGEST_WAIT_SECONDS)
        try:
            _, status, usage = os.wait4(process.pid, 0)
        finally:
            signal.alarm(0)
        seconds = time.monotonic() - start
        process.returncode = os.waitstatus_to_exitcode(status)
        output.seek(0)
        errors.seek(0)
        if process.returncode:
            raise ended(process, errors.read())
        lines = output.read().splitlines()
    return Finished(json.loads(lines[-1]) if lines else None, seconds, usage.ru_maxrss * 1024)


class Tree:
    """Processes that run until they are closed, with all that they start."""

    def __init__(self, log: Path) -> None:
        self.log = log
        self.roots: list[subprocess.Popen[bytes]] = []
        self.peak_bytes = 0
        self._next_sample = 0.0

    def start(self, command: Command, environment: Mapping[str, str]) -> None:
        with self.log.open("ab") as log:
            self.roots.append(spawn(command, environment, log, log))

    def pids(self) -> list[int]:
        living = [root.pid for root in self.roots if root.poll() is None]
        return living + descendants(living)

    def check(self) -> None:
        for root in self.roots:
            if root.poll() is not None:
                raise ended(root, self.log.read_bytes())

    def sample_memory(self) -> None:
        """Reading page tables is slow, so this takes at most a twentieth of a core."""
        start = time.monotonic()
        if start >= self._next_sample:
            cpu_start = time.process_time()
            self.peak_bytes = max(self.peak_bytes, sum(map(proportional_bytes, self.pids())))
            self._next_sample = start + 20 * (time.process_time() - cpu_start)

    def close(self, grace_seconds: float = 0) -> None:
        """With some grace, a launcher such as mpirun sees its children die and tidies up."""
        pids = self.pids()
        roots = [root.pid for root in self.roots if root.pid in pids]
        send((pid for pid in pids if pid not in roots), signal.SIGKILL)
        send(roots, signal.SIGCONT)
        for root in self.roots:
            with contextlib.suppress(subprocess.TimeoutExpired):
                root.wait(grace_seconds)
            root.kill()
            root.wait()
        self.roots = []
