"""Fixtures that locate the build under test and the real data beside the project."""

import os
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("MTRAIN_BUILD", ROOT / "build")).resolve()
DATA = Path(os.environ.get("MTRAIN_TEST_DATA", ROOT.parent / "shared" / "data"))
# Read when PyTorch loads. Without huge pages a third of its time goes to page faults.
os.environ.setdefault("THP_MEM_ALLOC_ENABLE", "1")


def runner(program):
    """A function that runs `program` and asserts its exit status (0 unless given)."""

    def run(*arguments, status=0, timeout=900, **options):
        command = [str(part) for part in (program, *arguments)]
        result = subprocess.run(command, capture_output=True, text=True, timeout=timeout, **options)
        assert result.returncode == status, f"{' '.join(command)}\n{result.stderr}"
        return result

    run.program = program
    return run


@pytest.fixture(scope="session")
def mtrain():
    return runner(BUILD / "mtrain")


@pytest.fixture(scope="session")
def tool():
    """tool("name") runs a program built from tests/tools."""
    return lambda name: runner(BUILD / "tools" / name)


@pytest.fixture(scope="session")
def shared_data():
    def find(relative):
        path = DATA / relative
        if not path.exists():
            pytest.skip(f"{path} is absent")
        return path

    return find
