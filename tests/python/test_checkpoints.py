"""What a run keeps when files are damaged, the disk fills up or the terminal goes away."""

import os
import pty
import resource
import shutil
import signal
import subprocess
import time
import zlib
from contextlib import contextmanager

import pytest
import runs
from conftest import BUILD
from runs import digest, train
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

LIGHT = ("train.batch=2", "train.micro_batch=1", "train.schedule=constant", "train.warmup=0")
SAVING = (*LIGHT, "train.steps=8", "checkpoint.every=2", "checkpoint.keep=3", "eval.every=4")
ENDLESS = (*LIGHT, "train.steps=100000000")
ROOM_FOR_METRICS_ONLY = 1 << 20


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def step_of(path):
    return int(metadata(path)["mtrain.step"])


def tensor_files(out):
    return sorted(path.name.replace(".safetensors", "") for path in out.glob("*.safetensors*"))


def contents(out):
    return {path.name: path.read_bytes() for path in out.iterdir()}


def flip_a_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def cut_in_half(path):
    os.truncate(path, path.stat().st_size // 2)


def wait_until(process, condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.002)


def steps_done(out):
    return len(runs.steps(out)) if (out / "metrics.jsonl").exists() else 0


@contextmanager
def running(mtrain, out, *settings, **options):
    """An endless run that has made its first step."""
    command = [mtrain.program, *runs.arguments(out, (*ENDLESS, *settings)), "--cpus", 2]
    with subprocess.Popen([str(word) for word in command], **options) as process:
        try:
            wait_until(process, lambda: steps_done(out))
            yield process
        finally:
            process.kill()


def assert_saved_where_it_stopped(out):
    logged = [line["step"] for line in runs.steps(out)]
    assert logged == list(range(1, step_of(out / "last.safetensors") + 1))


@pytest.fixture(scope="module")
def finished(mtrain, tmp_path_factory):
    out = tmp_path_factory.mktemp("finished")
    train(mtrain, out, *SAVING)
    return out


@pytest.fixture
def copy(finished, tmp_path):
    return shutil.copytree(finished, tmp_path / "run")


def test_the_last_few_checkpoints_stay(mtrain, finished, copy):
    assert tensor_files(finished) == ["best", "last", "step-00000004", "step-00000006"]
    assert step_of(finished / "last.safetensors") == 8
    assert [step_of(path) for path in sorted(finished.glob("step-*"))] == [4, 6]
    train(mtrain, copy, *SAVING, "train.steps=9", "checkpoint.keep=2", flags=["--resume"])
    assert tensor_files(copy) == ["best", "last", "step-00000008"]
    assert digest(copy, "step-00000008") == digest(finished)
    train(mtrain, copy, *LIGHT, "train.steps=1", flags=["--overwrite"])
    assert tensor_files(copy) == ["last"]


def test_the_checksum_is_the_documented_one(finished):
    for path in [
        *finished.glob("*.safetensors"),
        *runs.TINY.parent.glob("checkpoint*.safetensors"),
    ]:
        data = path.read_bytes()
        assert (
            data[41:49].decode() == metadata(path)["mtrain.crc32"] == f"{zlib.crc32(data[49:]):08x}"
        )


@pytest.mark.parametrize(
    ("damage", "cause"),
    [(flip_a_bit, "checksum"), (cut_in_half, "cut short"), (os.unlink, "is missing")],
)
def test_a_damaged_checkpoint_falls_back_to_the_one_before(mtrain, finished, copy, damage, cause):
    damage(copy / "last.safetensors")
    damaged = contents(copy).get("last.safetensors")
    log = train(mtrain, copy, *SAVING, cpus=1, flags=["--resume"]).stderr
    assert cause in log and f"falling back to {copy}/step-00000006.safetensors" in log
    assert contents(copy).get("last.safetensors.damaged") == damaged
    assert all(digest(copy, name) == digest(finished, name) for name in tensor_files(finished))
    assert runs.untimed(copy) == runs.untimed(finished)


def test_a_folder_with_only_damaged_checkpoints_is_left_alone(mtrain, copy):
    for path in copy.glob("*.safetensors"):
        flip_a_bit(path)
    before = contents(copy)
    log = train(mtrain, copy, *SAVING, flags=["--resume"], status=2).stderr
    assert "last.safetensors: the checksum" in log and "--overwrite" in log
    assert contents(copy) == before


def test_best_weights_from_before_the_first_checkpoint_are_kept(mtrain, finished, copy):
    for path in [copy / "last.safetensors", *copy.glob("step-*")]:
        path.unlink()
    assert (
        "train.lr was"
        in train(mtrain, copy, *SAVING, "train.lr=1", flags=["--resume"], status=2).stderr
    )
    log = train(mtrain, copy, *SAVING, "eval.every=never", flags=["--resume"]).stderr
    assert "starting at step 0" in log
    assert digest(copy) == digest(finished) and digest(copy, "best") == digest(finished, "best")


def test_going_back_to_an_earlier_checkpoint(mtrain, copy):
    shutil.copy(copy / "step-00000004.safetensors", copy / "last.safetensors")
    train(mtrain, copy, *SAVING, "train.steps=5", flags=["--resume"])
    assert tensor_files(copy) == ["best", "last", "step-00000004"]
    assert_saved_where_it_stopped(copy)


def test_edited_weights_are_refused_until_the_checksum_is_dropped(mtrain, finished, tmp_path):
    edited = tmp_path / "edited.safetensors"
    tensors, kept = (
        load_file(finished / "best.safetensors"),
        metadata(finished / "best.safetensors"),
    )
    tensors["rpn.head.cls_logits.bias"] += 1

    def use(status):
        save_file(tensors, edited, kept)
        weights = ("--weights", edited)
        yield mtrain("eval", *weights, "--cpus", 1, status=status)
        yield train(mtrain, tmp_path / "run", *LIGHT, "train.steps=1", flags=weights, status=status)

    for result in use(status=2):
        assert (
            f"{edited}: the checksum" in result.stderr and "without mtrain.crc32" in result.stderr
        )
    del kept["mtrain.crc32"]
    assert all("130 tensors loaded" in result.stderr for result in use(status=0))


def test_resuming_on_other_data_says_what_differs(mtrain, copy):
    log = train(mtrain, copy, *SAVING, "data.builtin_train=24", flags=["--resume"], status=2).stderr
    assert "there were 23 images and are now 24" in log


def limit_file_size(process, size):
    resource.prlimit(
        process.pid if process else 0, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY)
    )


def test_a_final_save_that_fails_is_an_error_and_the_earlier_one_resumes(mtrain, finished, copy):
    longer = (*SAVING, "train.steps=9", "eval.every=never")
    full = {"preexec_fn": lambda: limit_file_size(None, ROOM_FOR_METRICS_ONLY)}
    log = train(mtrain, copy, *longer, flags=["--resume"], status=1, **full).stderr
    assert f"error: {copy}/last.safetensors: cannot write: File too large" in log
    assert tensor_files(copy) == tensor_files(finished) and digest(copy) == digest(finished)
    train(mtrain, copy, *longer, flags=["--resume"])
    assert step_of(copy / "last.safetensors") == 9
    assert_saved_where_it_stopped(copy)


def read_until(process, part):
    seen, deadline = "", time.monotonic() + 300
    while part not in seen:
        line = process.stderr.readline()
        assert line and time.monotonic() < deadline, seen
        seen += line
    return seen


def test_a_run_outlasts_a_full_disk(mtrain, tmp_path):
    last = tmp_path / "last.safetensors"
    with running(mtrain, tmp_path, stderr=subprocess.PIPE, text=True) as process:
        process.send_signal(signal.SIGUSR1)
        wait_until(process, last.exists)
        first = digest(tmp_path)

        limit_file_size(process, ROOM_FOR_METRICS_ONLY)
        process.send_signal(signal.SIGUSR1)
        log = read_until(process, "last.safetensors: cannot write: File too large")
        limit_file_size(process, (tmp_path / "metrics.jsonl").stat().st_size + 1000)
        log += read_until(process, "metrics.jsonl: cannot write: File too large")
        assert digest(tmp_path) == first

        limit_file_size(process, resource.RLIM_INFINITY)
        log += read_until(process, "saved after all")
        assert digest(tmp_path) != first
        process.terminate()
        log += process.stderr.read()
        assert process.wait() == 128 + signal.SIGTERM
    assert log.count(".safetensors: cannot write") == log.count(".jsonl: cannot write") == 1
    assert_saved_where_it_stopped(tmp_path)


def test_sigusr1_saves_and_changes_nothing(mtrain, tmp_path):
    asked, plain = tmp_path / "asked", tmp_path / "plain"
    with running(mtrain, asked, stderr=subprocess.DEVNULL) as process:
        process.send_signal(signal.SIGUSR1)
        wait_until(process, (asked / "last.safetensors").exists)
        saved = step_of(asked / "last.safetensors")
        wait_until(process, lambda: steps_done(asked) > saved + 1)
    steps = saved + 1
    train(mtrain, plain, *LIGHT, f"train.steps={steps}")
    assert runs.untimed(asked)[:steps] == runs.untimed(plain)
    train(mtrain, asked, *LIGHT, f"train.steps={steps}", flags=["--resume"])
    assert digest(asked) == digest(plain)


def test_a_second_interrupt_during_the_save_leaves_the_earlier_checkpoint(mtrain, tmp_path):
    last = tmp_path / "last.safetensors"
    stalling = {
        **os.environ,
        "LD_PRELOAD": str(BUILD / "tools" / "libstalled_save.so"),
        "ASAN_OPTIONS": os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0",
    }
    with running(mtrain, tmp_path, stderr=subprocess.PIPE, text=True, env=stalling) as process:
        process.send_signal(signal.SIGUSR1)
        wait_until(process, lambda: last.exists() and steps_done(tmp_path) > step_of(last))
        earlier, steps = digest(tmp_path), step_of(last) + 1
        process.send_signal(signal.SIGINT)
        read_until(process, "Interrupt again")
        wait_until(process, lambda: any(tmp_path.glob("last.*.partial")))
        process.send_signal(signal.SIGINT)
        assert process.wait(timeout=300) == 128 + signal.SIGINT
    assert digest(tmp_path) == earlier
    train(mtrain, tmp_path, *LIGHT, f"train.steps={steps}", flags=["--resume"])
    assert tensor_files(tmp_path) == ["last", f"step-{steps - 1:08}"]
    assert_saved_where_it_stopped(tmp_path)


def test_a_closed_terminal_saves_the_run(mtrain, tmp_path):
    ours, theirs = pty.openpty()
    name = os.ttyname(theirs)

    def take_terminal():
        signal.signal(signal.SIGHUP, signal.SIG_DFL)  # also under nohup
        os.setsid()
        os.open(name, os.O_RDWR)

    with running(
        mtrain, tmp_path, stdout=theirs, stderr=theirs, preexec_fn=take_terminal
    ) as process:
        os.close(theirs)
        os.close(ours)
        assert process.wait(timeout=300) == 128 + signal.SIGHUP
    assert_saved_where_it_stopped(tmp_path)


def test_a_closed_pipe_does_not_end_the_run(mtrain, finished, tmp_path):
    reader, writer = os.pipe()
    os.close(reader)
    command = [mtrain.program, *runs.arguments(tmp_path, SAVING), "--cpus", "2"]
    subprocess.run(command, stdout=writer, stderr=writer, timeout=900)
    os.close(writer)
    assert digest(tmp_path) == digest(finished) and runs.untimed(tmp_path) == runs.untimed(finished)
