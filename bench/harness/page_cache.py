"""What the system keeps of a file in memory, whoever has read it."""

import ctypes
import mmap
import os
from pathlib import Path

from harness.processes import LIBC, Failure


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def cached_bytes(path: Path) -> int:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_COPY) as whole:
        pages = ctypes.create_string_buffer(-(-len(whole) // mmap.PAGESIZE))
        start = ctypes.c_void_p(ctypes.addressof(ctypes.c_char.from_buffer(whole)))
        if LIBC.mincore(start, ctypes.c_size_t(len(whole)), pages):
            raise Failure(f"{path}: cannot see which of its pages are in memory")
    return pages.raw.count(1) * mmap.PAGESIZE
