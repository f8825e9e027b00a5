"""Holds proposals as one process of Detectron2 does, reads them all, and waits to be killed.

Detectron2 unpickles the file, gives each image's record its boxes and scores in falling order, and
keeps the pickled records in one array. This ends with the same array, but frees more on the way.
usage: hold_proposals.py FILE
"""

import ctypes
import json
import mmap
import pickle
import signal
import sys
import time
from pathlib import Path

import numpy as np


def private_bytes() -> int:
    """After giving back what is free, or loading would seem to take that much less."""
    ctypes.CDLL(None).malloc_trim(0)
    _, resident, shared, *_ = map(int, Path("/proc/self/statm").read_text().split())
    return (resident - shared) * mmap.PAGESIZE


def load(path: Path) -> tuple[bytearray, list[int]]:
    """The records, and where each ends."""
    with path.open("rb") as file:
        table = pickle.load(file)
    records, ends = bytearray(), []
    while table["ids"]:
        boxes, scores = table["boxes"].pop(), table["objectness_logits"].pop()
        order = np.argsort(scores)[::-1]
        record = {
            "image_id": table["ids"].pop(),
            "proposal_boxes": boxes[order],
            "proposal_objectness_logits": scores[order],
        }
        records += pickle.dumps(record, protocol=-1)
        ends.append(len(records))
    return records, ends


def main() -> None:
    before, start, cpu_start = private_bytes(), time.monotonic(), time.process_time()
    records, ends = load(Path(sys.argv[1]))
    times = {"seconds": time.monotonic() - start, "cpu_seconds": time.process_time() - cpu_start}
    ctypes.CDLL(None).malloc_trim(0)
    count = sum(
        len(pickle.loads(memoryview(records)[first:end])["proposal_boxes"])
        for first, end in zip([0, *ends], ends, strict=False)
    )
    print(json.dumps({"proposals": count, "bytes_before": before, **times}), flush=True)
    signal.pause()


if __name__ == "__main__":
    main()
