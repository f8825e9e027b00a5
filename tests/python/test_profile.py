"""--profile: its tables, its trace, and the ranges that Nsight would see."""

import json
import re
from collections import Counter, defaultdict

import pytest
from conftest import BUILD
from runs import digest, train
from standin import Run, needs_standin

NVTX_TOOL = BUILD / "tools" / "libnvtx_tool.so"
STEP_PHASES = {"data", "forward", "backward", "reduce", "agree", "update", "share weights"}


def tables(log):
    """The phases of a step, the ops, the slowest ops and the other phases, as lists of rows."""
    found = []
    for line in log[log.index("profile: ") :].splitlines():
        if not line.startswith("  "):
            continue
        name, *cells = re.split(" {2,}", line.strip())
        if name in ("phase", "op", "slowest"):
            titles = cells
            found.append([])
            continue
        values = [float(c.rstrip("%")) if re.fullmatch(r"[\d.]+%?", c) else c for c in cells]
        found[-1].append({"name": name, **dict(zip(titles, values, strict=True))})
    return found


def by_name(rows):
    return {row["name"]: row for row in rows}


def tracks(folder):
    events = json.loads((folder / "trace.json").read_text())["traceEvents"]
    names = {(e["pid"], e["tid"]): e["args"]["name"] for e in events if e["name"] == "thread_name"}
    spans = defaultdict(list)
    for event in events:
        if event["ph"] == "X":
            spans[names[event["pid"], event["tid"]]].append(event)
    for key, name in names.items():
        check_nesting([span for span in spans[name] if (span["pid"], span["tid"]) == key])
    return spans


def check_nesting(spans):
    """Perfetto drops spans of one track that overlap in part."""
    open_ends = []
    nanoseconds = [(round(1000 * s["ts"]), round(1000 * s["dur"])) for s in spans]
    for begin, length in sorted(nanoseconds, key=lambda span: (span[0], -span[1])):
        assert length >= 0
        while open_ends and open_ends[-1] <= begin:
            open_ends.pop()
        assert not open_ends or begin + length <= open_ends[-1]
        open_ends.append(begin + length)


def check_totals(rows, *columns):
    *parts, total = rows
    assert total["name"] == "total"
    for column in columns:
        rounding = 0.0005 * len(rows) + 1e-9
        assert sum(row[column] for row in parts) == pytest.approx(total[column], abs=rounding)


@pytest.fixture(scope="module")
def profiled(mtrain, tmp_path_factory):
    out = tmp_path_factory.mktemp("profiled")
    return out, train(mtrain, out, "eval.every=4", flags=["--profile"]).stderr


def test_profiling_changes_no_byte(mtrain, profiled, tmp_path):
    assert "profile: " not in train(mtrain, tmp_path, "eval.every=4").stderr
    assert digest(tmp_path) == digest(profiled[0])
    assert not (tmp_path / "trace.json").exists()


def test_the_tables_add_up(profiled):
    log = profiled[1]
    phases, ops, slowest, outside = tables(log)
    assert "over 6 steps after warm-up" in log
    check_totals(phases, "thread", "waiting", "device")
    check_totals(ops, "device")
    assert phases[-1]["device"] == pytest.approx(ops[-1]["device"], abs=0.0011)
    assert set(by_name(phases)) >= STEP_PHASES
    assert all(row["waiting"] <= row["thread"] + 0.002 for row in outside)
    assert {"plan", "evaluate", "save"} <= set(by_name(outside))
    assert all(row["device"] + row["waiting"] <= row["thread"] + 0.002 for row in phases)
    # Each of two devices runs two of a step's four micro-batches.
    assert by_name(ops)["rpn_loss"]["calls"] == by_name(ops)["normalize"]["calls"] == 2
    assert {"peer copy", "update"} <= set(by_name(ops))
    assert "detections" not in by_name(ops)
    assert [row["device"] for row in slowest] == sorted(
        (r["device"] for r in slowest), reverse=True
    )


def test_the_trace_has_every_thread_and_agrees_with_the_tables(profiled):
    out, log = profiled
    spans = tracks(out)
    assert {"main", "cpu 0", "cpu 1", "loader 0", "saver"} <= set(spans)
    losses = [[s for s in spans[f"cpu {i}"] if s["name"] == "box_loss"] for i in range(2)]
    assert [len(calls) for calls in losses] == [8 * 2, 8 * 2]
    steady = sum(span["dur"] for calls in losses for span in calls[2 * 2 :])
    in_table = by_name(tables(log)[1])["box_loss"]["device"]
    assert steady / 1000 / (6 * 2) == pytest.approx(in_table, abs=0.0006)


@needs_standin
def test_on_gpus_each_stream_has_a_track_and_no_wait_is_added(tmp_path):
    plain = Run(tmp_path / "plain", "--gpus 0,1")
    timed = Run(tmp_path / "timed", "--gpus 0,1 --profile")
    assert timed.checkpoint == plain.checkpoint
    assert timed.count("cudaStreamSynchronize") == plain.count("cudaStreamSynchronize")
    assert timed.count("cudaEventSynchronize").total() == 2  # each device sets its clock
    assert "lacks" not in timed.log

    spans = tracks(timed.folder)
    on = {name: Counter(span["name"] for span in track) for name, track in spans.items()}
    assert on["gpu 0: compute stream"]["box_loss"] + on["gpu 1: compute stream"]["box_loss"] == 6
    assert on["gpu 0: upload stream"]["upload"] == 4
    assert set(on["gpu 1: reduce stream"]) >= {"peer copy", "add"}
    copies = sum(counts["peer copy"] for counts in on.values())
    assert copies == timed.count("cudaMemcpyPeerAsync").total()


@pytest.mark.skipif(not NVTX_TOOL.exists(), reason=f"{NVTX_TOOL} was not built")
def test_an_nvtx_tool_sees_ops_inside_phases_without_the_flag(tmp_path, monkeypatch):
    monkeypatch.setenv("NVTX_INJECTION64_PATH", str(NVTX_TOOL))
    log = Run(tmp_path / "run", "--gpus 0,1", {"train.steps": 1}).log
    ranges = Counter(re.findall("nvtx: (.*) > (.*)", log))
    assert {phase for phase, _ in ranges} >= STEP_PHASES
    assert ranges["forward", "box_loss"] == ranges["backward", "roi_align_grad"] == 3
