"""What a steady training step asks of CUDA, read from the stand-in runtime's trace."""

import json
import re
from collections import defaultdict
from itertools import pairwise

import pytest
from PIL import Image
from standin import Run, needs_standin

pytestmark = needs_standin

LAUNCHES = ("cudaLaunchKernel", "cudnnBackendExecute", "cublasLtMatmul")
# A copy with pageable host memory blocks the host too.
HOST_WAIT = re.compile("Synchronize|Query|pageable")
SET_UP = re.compile("Malloc|HostAlloc|Free|Create|Destroy|Finalize|Heuristic|context")
COMPUTE, UPLOAD, REDUCE = "012"


def steady_steps(run):
    """For each step after the first, each worker's calls. A step ends as the busy clock is read."""
    trace, ends = run.trace, defaultdict(list)
    for index, call in enumerate(trace):
        if call.function == "cudaEventElapsedTime":
            ends[call.thread].append(index)
    assert {len(marks) for marks in ends.values()} == {len(run.steps)}
    first, last = max(e[0] for e in ends.values()), min(e[-1] for e in ends.values())
    assert not [call for call in trace[first:last] if SET_UP.search(call.function)]
    workers = [
        [[call for call in trace[a:b] if call.thread == thread] for a, b in pairwise(marks)]
        for thread, marks in sorted(ends.items(), key=lambda item: trace[item[1][0]].device)
    ]
    return list(zip(*workers, strict=True))


def on_stream(calls, function, *streams):
    return [c for c in calls if c.function == function and c.stream.split(".")[-1] in streams]


def copies_before_backward_ends(calls):
    last = max(i for i, call in enumerate(calls) if call.function == "cudnnBackendExecute")
    copies = on_stream(calls[:last], "cudaMemcpyPeerAsync", REDUCE)
    return copies + on_stream(calls[:last], "cudaMemcpyAsync", REDUCE)


def figures(calls):
    def moved(function, *streams):
        return sum(int(call.detail) for call in on_stream(calls, function, *streams))

    return {
        **{name: sum(call.function == name for call in calls) for name in LAUNCHES},
        "memsets": sum(call.function == "cudaMemsetAsync" for call in calls),
        "copies": sum(call.function.startswith("cudaMemcpy") for call in calls),
        "host waits": sum(bool(HOST_WAIT.search(call.function)) for call in calls),
        "bytes of batches": moved("cudaMemcpyAsync", UPLOAD),
        "bytes of gradients from peers": moved("cudaMemcpyPeerAsync", REDUCE),
        "bytes of weights from peers": moved("cudaMemcpyPeerAsync", COMPUTE),
        "bytes of other copies": moved("cudaMemcpyAsync", COMPUTE),
    }


def check_steps(run):
    steps = steady_steps(run)
    assert len(steps) == len(run.steps) - 1 > 0
    for workers in steps:
        for calls in workers:
            assert not [call for call in calls if SET_UP.search(call.function)]
            assert 1 <= figures(calls)["host waits"] <= 2
        # Nobody waits for a peer during backward, so only the slower is sure to copy early.
        assert any(copies_before_backward_ends(calls) for calls in workers)
    return steps


def print_figures(workers):
    for gpu, calls in enumerate(workers):
        print(f"\ngpu {gpu}, per step:")
        for name, value in figures(calls).items():
            print(f"  {name:32}{value:14,}")


@pytest.mark.parametrize("peers", ["direct", "none"])
def test_a_steady_step_sets_nothing_up_rarely_waits_and_copies_early(tmp_path, peers):
    settings = {"train.steps": 3, "train.batch": 4, "train.precision": "bf16"}
    first, second = check_steps(Run(tmp_path / "run", "--gpus 0,1", settings, peers=peers))
    assert list(map(figures, first)) == list(map(figures, second))
    if peers == "direct":
        print_figures(second)


@pytest.mark.long
def test_a_full_size_step_of_res50_fpn(tmp_path):
    """Run with -m long -s for the figures. Kernels and library calls are traced, but not run."""
    Image.new("RGB", (1333, 800)).save(tmp_path / "blank.png")
    images = [{"id": i, "file_name": "blank.png", "width": 1333, "height": 800} for i in range(8)]
    boxes = [{"id": i, "image_id": i, "category_id": 1, "bbox": [9, 9, 90, 90]} for i in range(8)]
    classes = [{"id": i, "name": f"class {i}"} for i in range(1, 81)]
    data = tmp_path / "train.json"
    data.write_text(json.dumps({"images": images, "annotations": boxes, "categories": classes}))
    settings = {"train.steps": 3, "eval.every": "never", "checkpoint.every": "never"}
    flags = f"--gpus 0,1 --weights none --data {data}"
    run = Run(tmp_path / "run", flags, settings, config="res50_fpn.ini", mutant="no_work")
    assert "in bf16; images up to 1344x800" in run.log
    print_figures(check_steps(run)[-1])
