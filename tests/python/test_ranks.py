"""Jobs of several processes against one process with threads."""

import json
import os
import re
import shlex
import shutil
import signal
import socket
import time

import jobs
import numpy as np
import pytest
import runs
import standin
from PIL import Image
from runs import arguments, digest, train
from safetensors import safe_open
from safetensors.numpy import load_file
from standin import needs_standin, run_standin


def long(*values):
    return pytest.param(*values, marks=pytest.mark.long)


SHARED, MPI = "shared memory", "MPI"
both_transports = pytest.mark.parametrize("transport", [SHARED, long(MPI)])
EVALUATED = ("eval.every=4",)
# The first steps do not depend on the run's length, so one that is cut off can be given an end.
OPEN_ENDED = ("train.schedule=constant", "train.warmup=2")
ENDLESS = (*OPEN_ENDED, "train.steps=1000000", "checkpoint.every=2")


def name_of(rank):
    return f"rank {rank} ({socket.gethostname()})"


def job(out, *settings, transport=SHARED, cpus=(1, 1), flags=()):
    return jobs.command(transport, cpus, [*arguments(out, settings), *flags])


def train_ranks(out, *settings, status=0, **layout):
    return jobs.run(job(out, *settings, **layout), status)[1]


def results(out):
    return [{k: v for k, v in line.items() if k != "sent_bytes"} for line in runs.untimed(out)]


def saved_step(out):
    with safe_open(out / "last.safetensors", "np") as file:
        return int(file.metadata()["mtrain.step"])


def await_text(process, text):
    deadline = time.monotonic() + 300
    while text not in process.log:
        assert process.poll() is None or text in process.log, process.log
        assert time.monotonic() < deadline, process.log
        time.sleep(0.01)


def await_checkpoint(process, out):
    step = 3
    while not (out / "last.safetensors").exists():
        runs.wait_for_step(process, out, step)
        step += 1


def assert_resumes(mtrain, out):
    """Two more steps give what one process gives that was never disturbed."""
    settings = (*OPEN_ENDED, f"train.steps={saved_step(out) + 2}")
    train_ranks(out, *settings, flags=["--resume"])
    whole = out.with_name("whole")
    train(mtrain, whole, *settings)
    assert digest(out) == digest(whole)


@pytest.fixture(scope="module")
def threads(mtrain, tmp_path_factory):
    """The folder of a run on four threads, which tests must not change."""
    out = tmp_path_factory.mktemp("threads")
    train(mtrain, out, *EVALUATED, cpus=4)
    return out


# ---- Same bytes ----


@pytest.mark.parametrize(
    ("transport", "cpus"),
    [
        (SHARED, (1, 1, 1, 1)),
        (SHARED, (2, 2)),
        long(SHARED, (1, 1, 1, 1, 1)),
        (MPI, (1, 1, 1, 1)),
        long(MPI, (2, 2)),  # and on two hosts, below
        (MPI, (3, 1, 2)),  # the last has no micro-batch
    ],
    ids=str,
)
def test_ranks_give_the_bytes_of_threads(threads, tmp_path, transport, cpus):
    log = train_ranks(tmp_path, *EVALUATED, transport=transport, cpus=cpus)
    assert digest(tmp_path) == digest(threads)
    assert digest(tmp_path, "best") == digest(threads, "best")
    assert results(tmp_path) == results(threads)
    ours, theirs = (
        sorted(name.split(".tfevents.")[0] for name in os.listdir(out))
        for out in (tmp_path, threads)
    )
    assert ours == theirs
    summary = rf"^ranks +{len(cpus)} with {sum(cpus)} devices .* through {transport}$"
    assert len(re.findall(summary, log, re.MULTILINE)) == 1


@both_transports
def test_evaluation_prints_one_result(mtrain, threads, transport):
    words = ["eval", "--weights", threads / "last.safetensors", "--json"]
    alone = json.loads(mtrain(*words, "--cpus", 1).stdout)
    assert json.loads(jobs.run(jobs.command(transport, (1, 1, 1), words))[0]) == alone


def test_all_ranks_stop_early_together(mtrain, tmp_path):
    settings = ("eval.every=1", "eval.patience=2", "eval.min_gain=0.9")
    train(mtrain, tmp_path / "threads", *settings)
    assert train_ranks(tmp_path / "ranks", *settings).count("Stopping early after step 3") == 1
    assert digest(tmp_path / "ranks") == digest(tmp_path / "threads")


def test_a_plain_run_loads_no_mpi(mtrain, tmp_path):
    environment = {**os.environ, "LD_DEBUG": "files", "SLURM_NTASKS": "4", "SLURM_PROCID": "0"}
    loaded = re.findall(
        r"file=(\S+)", train(mtrain, tmp_path, "train.steps=1", env=environment).stderr
    )
    assert loaded
    assert not [name for name in loaded if re.search(r"lib(mtrain-)?mpi|libnccl", name)]


# ---- Signals and losses ----


@both_transports
def test_a_signal_to_one_rank_stops_all(tmp_path, transport):
    out = tmp_path / "run"
    with jobs.started(job(out, *ENDLESS, "checkpoint.every=never", transport=transport)) as process:
        runs.wait_for_step(process, out, 1)
        process.send_signal(signal.SIGUSR1)
        await_checkpoint(process, out)
        os.kill(process.rank(1), signal.SIGTERM)
        log = process.finish(128 + signal.SIGTERM)
    assert saved_step(out) == len(runs.steps(out))
    advice = "To resume, with the same launcher: " if transport == MPI else "To resume: "
    assert log.count(advice) == 1


def test_ctrl_c_saves_and_the_printed_command_resumes(mtrain, tmp_path):
    out = tmp_path / "run"
    with jobs.started(job(out, *ENDLESS)) as process:
        runs.wait_for_step(process, out, 1)
        os.killpg(process.pid, signal.SIGINT)
        log = process.finish(128 + signal.SIGINT)
    assert saved_step(out) == len(runs.steps(out))
    settings = (*OPEN_ENDED, f"train.steps={saved_step(out) + 2}")
    resume = shlex.split(log.split("To resume: ")[1])
    assert "ranks    2" in jobs.run([*resume, "--set", settings[-1]])[1]
    train(mtrain, tmp_path / "whole", *settings)
    assert digest(out) == digest(tmp_path / "whole")


@pytest.mark.parametrize(("transport", "victim"), [long(SHARED, 0), (SHARED, 2), (MPI, 2)])
def test_a_killed_rank_ends_the_job_and_it_resumes(mtrain, tmp_path, transport, victim):
    out = tmp_path / "run"
    with jobs.started(job(out, *ENDLESS, transport=transport, cpus=(1, 1, 1))) as process:
        await_checkpoint(process, out)
        os.kill(process.rank(victim), signal.SIGKILL)
        log = process.finish(1 if transport == SHARED else 128 + signal.SIGKILL)
    if transport == SHARED:
        assert log.count(f"error: {name_of(victim)} was killed by signal 9") == 1
    else:
        assert re.search(rf"rank {victim} .* on\s+signal 9", log)  # mpirun is the first to know
    assert_resumes(mtrain, out)


@pytest.mark.parametrize(("transport", "victim"), [(SHARED, 1), long(MPI, 0)])
def test_a_stopped_rank_ends_the_job_and_it_resumes(mtrain, tmp_path, transport, victim):
    out = tmp_path / "run"
    with jobs.started(job(out, *ENDLESS, "ranks.timeout=1", transport=transport)) as process:
        await_checkpoint(process, out)
        os.kill(process.rank(victim), signal.SIGSTOP)
        log = process.finish(1)
    assert f"error: {name_of(victim)} has given no sign of life for 1 s (ranks.timeout)" in log
    assert_resumes(mtrain, out)


# ---- Mistakes ----


@both_transports
def test_a_mistake_of_all_ranks_is_reported_once(tmp_path, transport):
    log = train_ranks(tmp_path, "train.batch=0", transport=transport, status=2)
    assert log.count("error: ") == 1
    assert "train.batch" in log


def test_a_failure_of_the_writer_ends_all(threads):
    log = train_ranks(threads, status=2)
    assert log.count("error: ") == 1
    assert "--resume" in log


def test_ranks_that_differ_in_config_are_told_where(tmp_path):
    words = [jobs.PROGRAM, *arguments(tmp_path, ()), "--cpus", 1]
    log = jobs.run(jobs.mpirun(words, [*words, "--set", "train.seed=7"]), status=2)[1]
    assert re.search(rf"error: {re.escape(name_of(1))}: .*train.seed = 7.*train.seed = 0", log)


def test_ranks_that_differ_in_data_are_told_so(tmp_path):
    def rank(name, width):
        folder = tmp_path / name
        (folder / "annotations").mkdir(parents=True)
        (folder / "train2017").mkdir()
        Image.new("RGB", (64, 64)).save(folder / "train2017" / "a.png")
        annotations = {
            "images": [{"id": 1, "file_name": "a.png", "width": 64, "height": 64}],
            "annotations": [{"id": 1, "image_id": 1, "category_id": 1, "bbox": [4, 4, width, 9]}],
            "categories": [{"id": 1, "name": "thing"}],
        }
        (folder / "annotations" / "instances_train2017.json").write_text(json.dumps(annotations))
        return [jobs.PROGRAM, *arguments(tmp_path / "run", ()), "--data", folder, "--cpus", 1]

    log = jobs.run(jobs.mpirun(rank("first", 9), rank("second", 10)), status=2)[1]
    prints = re.search(rf"error: {re.escape(name_of(1))}: .*print (\w+).*print (\w+)", log)
    assert prints[1] != prints[2]


# ---- Two hosts ----


@pytest.fixture
def hosts(tmp_path):
    hosts = jobs.TwoHosts(tmp_path)
    try:
        hosts.connect()
        yield hosts
    finally:
        hosts.remove()


def on_two_hosts(hosts, folder, *settings):
    """Each host has a folder of its own, which is how the path "run" differs between them."""
    for name in hosts.NAMES:
        (folder / name).mkdir()
    words = [jobs.PROGRAM, *arguments("run", settings), "--cpus", 2]
    return hosts.mpirun(*(["--wdir", folder / name, *words] for name in hosts.NAMES))


def test_two_hosts_give_the_bytes_of_threads(threads, hosts, tmp_path):
    jobs.run(on_two_hosts(hosts, tmp_path, *EVALUATED))
    out = tmp_path / "alpha" / "run"
    assert digest(out) == digest(threads)
    assert not list((tmp_path / "beta").iterdir())
    counters = jobs.run(["ip", "-n", hosts.spaces[1], "-json", "-s", "link", "show", "cable"])[0]
    on_cable = json.loads(counters)[0]["stats64"]["tx"]["bytes"]
    assert on_cable == pytest.approx(sum(line["sent_bytes"] for line in runs.steps(out)), rel=0.2)


@pytest.mark.long
def test_a_cut_cable_names_the_lost_host(hosts, tmp_path):
    with jobs.started(on_two_hosts(hosts, tmp_path, *ENDLESS, "ranks.timeout=1")) as process:
        runs.wait_for_step(process, tmp_path / "alpha" / "run", 2)
        hosts.ip(1, "link set cable down")
        await_text(process, "error: rank 1 (beta) has given no sign of life")


# ---- Cheaper wires ----

# With SGD, the error of an update is that of its gradient.
PLAIN = (
    *("model.norm=frozen", "train.optimizer=sgd", "train.precision=fp32", "train.lr=0.002"),
    *("train.schedule=constant", "train.warmup=0", "ranks.exact_steps=2"),
)
BITS = {"exact": 64, "16bit": 16, "1bit": 1.5}


@pytest.fixture(scope="module")
def wired(tmp_path_factory):
    """wired(wire, steps) is the folder of such a run on two ranks."""
    folders = {}

    def run(wire, steps):
        if (wire, steps) not in folders:
            out = folders[wire, steps] = tmp_path_factory.mktemp(wire)
            train_ranks(out, *PLAIN, f"ranks.wire={wire}", f"train.steps={steps}")
        return folders[wire, steps]

    return run


def tensors(out, prefix=""):
    return {k: v for k, v in load_file(out / "last.safetensors").items() if k.startswith(prefix)}


def weights(out):
    found = tensors(out)
    return np.concatenate([found[k].ravel() for k in sorted(found) if "optimizer" not in k])


@pytest.mark.parametrize(("wire", "most"), [("16bit", 0.01), ("1bit", 0.9)])
def test_a_cheap_wire_is_exact_at_first_and_then_close(wired, wire, most):
    exact, cheap = (results(wired(name, 3)) for name in ("exact", wire))
    assert cheap[:2] == exact[:2]
    assert cheap[2]["loss"] == exact[2]["loss"]
    before, after = weights(wired("exact", 2)), weights(wired("exact", 3))
    error = np.linalg.norm(weights(wired(wire, 3)) - after) / np.linalg.norm(after - before)
    assert 0 < error < most


@pytest.mark.parametrize("wire", BITS)
def test_sent_bytes_follow_from_the_sizes(wired, wire):
    out = wired(wire, 3)
    values = sum(tensor.size for tensor in tensors(out, "optimizer.first_moment.").values())
    first, second, third = (line["sent_bytes"] for line in runs.steps(out)[:3])
    # Each of two ranks sends as much as it has. Tensors are padded to 64, and the whole to 4,096.
    padding = 64 * len(tensors(out, "optimizer.")) + 4096
    assert 8 * values <= first == second <= 8 * (values + padding)
    assert third == first * BITS[wire] / 64


@pytest.mark.parametrize(
    ("wire", "transport"), [long("16bit", MPI), long("1bit", SHARED), ("1bit", MPI)]
)
def test_a_cheap_wire_resumes_to_the_same_bytes(wired, tmp_path, wire, transport):
    shutil.copytree(wired(wire, 3), tmp_path, dirs_exist_ok=True)
    settings = (*PLAIN, f"ranks.wire={wire}", "train.steps=6")
    log = train_ranks(tmp_path, *settings, flags=["--resume"], transport=transport)
    assert "residuals" not in log
    assert digest(tmp_path) == digest(wired(wire, 6))


def test_residuals_are_reset_on_another_layout(wired, tmp_path):
    shutil.copytree(wired("1bit", 3), tmp_path, dirs_exist_ok=True)
    settings = (*PLAIN, "ranks.wire=1bit", "train.steps=6")
    log = train_ranks(tmp_path, *settings, flags=["--resume"], cpus=(1, 1, 1))
    assert len(re.findall(r"^warning: .*residuals", log, re.MULTILINE)) == 1
    assert saved_step(tmp_path) == 6


# ---- GPUs, on the stand-in runtime ----


def on_gpus(out, flags, settings=None, **options):
    settings = standin.set_flags({**standin.TINY, "model.freeze": 3, **(settings or {})})
    return run_standin(
        "--cfg", "demo.ini", "--out", out, *settings, *flags.split(), **options
    ).stderr


@pytest.fixture(scope="module")
def one_gpu(tmp_path_factory):
    out = tmp_path_factory.mktemp("gpu")
    on_gpus(out, "--gpus 0")
    return out


@needs_standin
@pytest.mark.parametrize(
    ("flags", "settings", "route"),
    [
        ("--ranks 2 --gpus 0,1,2,3", {}, "through NCCL"),
        long("--ranks 2 --gpus 1,3", {"ranks.nccl": "false"}, "because ranks.nccl is off"),
        ("--ranks 2 --gpus 2", {"train.share_devices": "true"}, "because NCCL cannot share a GPU"),
    ],
)
def test_ranks_on_gpus_give_the_bytes_of_one(one_gpu, tmp_path, flags, settings, route):
    log = on_gpus(tmp_path, flags, settings)
    if "build has no NCCL" in log:
        pytest.skip("this build has no NCCL")
    assert route in log
    assert digest(tmp_path) == digest(one_gpu)
    used = re.findall(r"gpu (\d+).* \d+ images, busy", log)
    assert set(used) == set(flags.split()[-1].split(","))


@needs_standin
@pytest.mark.long
def test_one_bit_is_the_same_over_nccl_and_host_memory(tmp_path):
    for nccl in ("true", "false"):
        on_gpus(tmp_path / nccl, "--ranks 2 --gpus 0,1", {"ranks.wire": "1bit", "ranks.nccl": nccl})
    assert digest(tmp_path / "true") == digest(tmp_path / "false")


@needs_standin
def test_a_failure_of_nccl_ends_the_job(tmp_path):
    log = on_gpus(tmp_path, "--ranks 2 --gpus 0,1", fail="ncclAllReduce:2", status=1)
    assert log.count("error: ") == 1
    assert "NCCL failed" in log


@needs_standin
def test_ranks_do_not_share_a_card_unasked(tmp_path):
    assert "train.share_devices" in on_gpus(tmp_path, "--ranks 2 --gpus 0", status=2)
