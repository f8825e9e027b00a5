"""Starting jobs of several ranks, and finding their processes."""

import os
import shlex
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress
from pathlib import Path

import pytest
from conftest import BUILD

PROGRAM = BUILD / "mtrain"
PLUGIN = BUILD / "libmtrain-mpi.so"
MPI_ENVIRONMENT = {
    "MTRAIN_MPI_PLUGIN": str(PLUGIN),
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_hwloc_base_binding_policy": "none",
    "OMPI_MCA_odls_base_sigkill_timeout": "0",
    "OMPI_MCA_pml": "ob1",  # looks for no network cards
    "OMPI_MCA_btl": "self,vader",
    "LSAN_OPTIONS": "detect_leaks=0",  # MPI leaks in libraries that it has unloaded
}
RANK_VARIABLES = (b"MTRAIN_LAUNCHED_RANK=", b"OMPI_COMM_WORLD_RANK=")


def mpirun(*ranks, options=()):
    """The command that gives each rank its own words."""
    if not (PLUGIN.exists() and shutil.which("mpirun")):
        pytest.skip("this build or machine has no MPI")
    if b"__tsan_init" in PLUGIN.read_bytes():
        pytest.skip("ThreadSanitizer cannot follow MPI")
    settings = (f"{name}={value}" for name, value in MPI_ENVIRONMENT.items())
    contexts = [word for words in ranks for word in (":", "-n", 1, *words)]
    return ["env", *settings, "mpirun", *options, *contexts[1:]]


def command(transport, cpus, words):
    """`cpus` has a count for each rank."""
    if transport == "MPI":
        return mpirun(*([PROGRAM, *words, "--cpus", count] for count in cpus))
    (each,) = set(cpus)
    return [PROGRAM, *words, "--ranks", len(cpus), "--cpus", each]


def descendants(pid):
    found = []
    for listing in Path(f"/proc/{pid}/task").glob("*/children"):
        with suppress(OSError):
            for child in map(int, listing.read_text().split()):
                found += [child, *descendants(child)]
    return found


class Job(subprocess.Popen):
    """Its output goes to files, which cannot fill up and can be read while it runs."""

    def __init__(self, words, folder, **options):
        self.files = Path(folder) / "out", Path(folder) / "err"
        with self.files[0].open("w") as out, self.files[1].open("w") as err:
            streams = {"stdin": subprocess.DEVNULL, "stdout": out, "stderr": err}
            super().__init__(list(map(str, words)), start_new_session=True, **streams, **options)
        self.stderr = self.files[1].open()

    @property
    def log(self):
        return self.files[1].read_text()

    def finish(self, status=0):
        assert self.wait(timeout=600) == status, self.log
        return self.log

    def rank(self, number):
        """The process id."""
        for pid in descendants(self.pid):
            for entry in Path(f"/proc/{pid}/environ").read_bytes().split(b"\0"):
                if entry.startswith(RANK_VARIABLES) and entry.endswith(
                    (b"=%d" % number, b" %d" % number)
                ):
                    return pid
        raise AssertionError(f"no rank {number}:\n{self.log}")


@contextmanager
def started(words, **options):
    with tempfile.TemporaryDirectory() as folder, Job(words, folder, **options) as job:
        try:
            yield job
        finally:
            for pid in [*descendants(job.pid), job.pid] if job.poll() is None else []:
                with suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)


def run(words, status=0, **options):
    """Gives standard output and standard error."""
    with started(words, **options) as job:
        log = job.finish(status)
        return job.files[0].read_text(), log


class TwoHosts:
    """Network namespaces with a cable between them, and no other network."""

    NAMES = ("alpha", "beta")
    ADDRESSES = ("10.77.0.1", "10.77.0.2")

    def __init__(self, folder):
        self.spaces = [f"mtrain-test-{os.getpid()}-{name}" for name in self.NAMES]
        self.agents = [folder / f"enter-{name}" for name in self.NAMES]

    def ip(self, host, words):
        subprocess.run(["ip", "-n", self.spaces[host], *words.split()], check=True)

    def connect(self):
        first, second = self.spaces
        for step in (
            f"ip netns add {first}",
            f"ip netns add {second}",
            f"ip -n {first} link add cable type veth peer name cable netns {second}",
            f"ip netns exec {second} unshare --uts true",
        ):
            result = subprocess.run(step, shell=True, capture_output=True, text=True)
            if result.returncode:
                pytest.skip(f"cannot make hosts of namespaces: {result.stderr}")
        for host, agent in enumerate(self.agents):
            self.ip(host, f"address add {self.ADDRESSES[host]}/24 dev cable")
            self.ip(host, "link set cable up")
            self.ip(host, "link set lo up")
            # Called like ssh, with a host and a command line.
            agent.write_text(
                f"#!/bin/sh\nshift\nexec ip netns exec {self.spaces[host]} unshare --uts "
                f'sh -c "echo {self.NAMES[host]} > /proc/sys/kernel/hostname; $*"\n'
            )
            agent.chmod(0o755)

    def mpirun(self, *ranks):
        """One rank on each host."""
        placed = (["--host", at, *words] for at, words in zip(self.ADDRESSES, ranks, strict=True))
        options = ["--mca", "btl", "self,tcp", "--mca", "plm_rsh_agent", self.agents[1]]
        return [self.agents[0], "-", shlex.join(map(str, mpirun(*placed, options=options)))]

    def remove(self):
        for space in self.spaces:
            if not Path("/run/netns", space).exists():
                continue
            for pid in subprocess.check_output(["ip", "netns", "pids", space]).split():
                with suppress(ProcessLookupError):
                    os.kill(int(pid), signal.SIGKILL)
            subprocess.run(["ip", "netns", "delete", space], check=True)
