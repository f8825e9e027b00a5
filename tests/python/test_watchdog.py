"""Stalls in mid-run, caused by tests/unit/observe/stalls.c and by the stand-in runtime."""

import json
import os
import re
import signal
import subprocess
import time
from contextlib import contextmanager

import pages
import pytest
from conftest import BUILD
from PIL import Image
from runs import arguments, steps, wait_for_step
from safetensors import safe_open
from standin import TINY, needs_standin

STALLING = BUILD / "tools" / "mtrain-stalling"
LONG_RUN = "train.steps=2000"
IMPATIENT = ("watchdog.report_after=0.5", "watchdog.exit_after=1.5")
TITLES = re.compile(r"  thread +phase +for  at$")


@contextmanager
def running(out, *settings, flags=("--cpus", 2), program=STALLING, **environment):
    command = [program, *arguments(out, [LONG_RUN, *settings]), *flags]
    words = [str(word) for word in command]
    with subprocess.Popen(
        words, stderr=subprocess.PIPE, text=True, env=os.environ | environment
    ) as process:
        try:
            yield process
        finally:
            process.kill()


def read_until(process, pattern):
    seen = []
    for line in process.stderr:
        seen.append(line)
        if re.search(pattern, line):
            return "".join(seen)
    raise AssertionError("".join(seen))


def last_table(log):
    """Each thread's phase, and what it is at."""
    lines = log.splitlines()
    start = max(i for i, line in enumerate(lines) if TITLES.search(line))
    rows = [re.split(" {2,}", line)[-4:] for line in lines[start + 1 :]]
    return {row[0]: (row[1], row[3]) for row in rows if len(row) == 4}


def given_up(out, *settings, **options):
    """The last table and the error of a run that has to report, report again and exit."""
    with running(out, *IMPATIENT, *settings, **options) as process:
        log = process.communicate(timeout=600)[1]
    assert process.returncode == 1, log
    assert sum(bool(TITLES.search(line)) for line in log.splitlines()) >= 2, log
    assert steps(out), "the stall came before the first step"
    error = log.splitlines()[-1]
    assert error.startswith("error: nothing has advanced for "), log
    assert "watchdog.exit_after" in error
    page = pages.read(out / "report.html")
    assert page.one("#state").text == "Failed" and f"error: {page.one('#reason').text}" == error
    assert f"step {len(steps(out)):,} of" in page.one("header").text
    return last_table(log), error


def test_a_stalled_worker_is_named_with_its_op(tmp_path):
    table, error = given_up(tmp_path, MT_STALL="worker")
    phase, op = table["cpu 1"]
    assert re.fullmatch("[a-z_]+", op)
    assert f": cpu 1 is stuck in {phase} ({op});" in error
    assert error.count("stuck") == 1
    assert table["cpu 0"][1] == "waiting for cpu 1"
    assert table["loader 0"][1].startswith("waiting for ")


def many_images(tmp_path):
    images = [{"id": i, "file_name": f"{i}.png", "width": 64, "height": 64} for i in range(200)]
    boxes = [{"id": i, "image_id": i, "category_id": 1, "bbox": [9, 9, 30, 30]} for i in range(200)]
    for image in images:
        Image.new("RGB", (64, 64)).save(tmp_path / image["file_name"])
    data = tmp_path / "train.json"
    classes = [{"id": 1, "name": "thing"}]
    data.write_text(json.dumps({"images": images, "annotations": boxes, "categories": classes}))
    return f"data.path={data}"


def test_a_stalled_read_is_named_with_its_file(tmp_path):
    table, error = given_up(tmp_path / "run", many_images(tmp_path), MT_STALL="read")
    loader, file = re.search(
        r": (loader \d+) is stuck in [a-z ]+ \((.*/\d+\.png)\);", error
    ).groups()
    assert error.count("stuck") == 1
    assert table[loader][1] == file
    assert any(table[f"cpu {i}"][1].startswith(f"waiting for {loader}") for i in range(2))


@pytest.mark.long
def test_a_stop_during_a_stalled_read_saves_the_steps_done(tmp_path):
    out, settings = tmp_path / "run", (many_images(tmp_path), "watchdog.report_after=0.5")
    with running(out, *settings, MT_STALL="read") as process:
        read_until(process, r"loader \d+ is stuck")
        process.terminate()
        log = process.communicate(timeout=120)[1]
    assert process.returncode == 1, log
    assert re.search(rf"error: stopped after step {len(steps(out))} .* saved .* is stuck", log), log
    with safe_open(out / "last.safetensors", "np") as file:
        assert int(file.metadata()["mtrain.step"]) == len(steps(out)) > 0


@needs_standin
def test_a_stalled_peer_copy_is_named_with_its_link(tmp_path):
    settings = [f"{key}={value}" for key, value in TINY.items() if key != "train.steps"]
    machine = {"MT_SIM_GPUS": "2", "CUDA_VISIBLE_DEVICES": "0,1"}
    table, error = given_up(
        tmp_path,
        *settings,
        flags=("--gpus", "0,1"),
        MT_SIM_STALL="cudaMemcpyPeerAsync:30",
        **machine,
    )
    stuck = r"gpu (.) is stuck in [a-z ]+ \(waiting for the compute stream of gpu \1, "
    own, peer = re.search(stuck + r"which was given copies from gpu (.)\)", error).groups()
    assert {own, peer} == {"0", "1"}
    assert table[f"gpu {peer}"][1].startswith("waiting for ")


def test_sigquit_prints_every_thread_and_the_run_goes_on(mtrain, tmp_path):
    with running(tmp_path, program=mtrain.program) as process:
        wait_for_step(process, tmp_path, 1)
        process.send_signal(signal.SIGQUIT)
        log = read_until(process, "what each thread is doing")
        wait_for_step(process, tmp_path, len(steps(tmp_path)) + 2)
        process.terminate()
        log += process.stderr.read()
        assert process.wait() == 128 + signal.SIGTERM
    assert {"main", "cpu 0", "cpu 1", "loader 0"} <= set(last_table(log))
    assert "nothing has advanced" not in log


def test_a_stopped_process_has_not_stalled(tmp_path):
    with running(tmp_path, "watchdog.exit_after=1.5", MT_STALL="nothing") as process:
        read_until(process, "the limits apply")
        process.send_signal(signal.SIGSTOP)
        time.sleep(2)
        process.send_signal(signal.SIGCONT)
        time.sleep(0.3)
        wait_for_step(process, tmp_path, len(steps(tmp_path)) + 2)
        process.kill()
        assert "nothing has advanced" not in process.stderr.read()


def test_a_steadily_slower_worker_is_named(tmp_path):
    with running(tmp_path, "train.batch=4", MT_STALL="slow") as process:
        assert "cpu 1 is steadily slower" in read_until(process, "steadily slower")
