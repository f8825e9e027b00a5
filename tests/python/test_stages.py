"""Training in stages: what passes between them, and the same bytes however the run goes."""

import json
import os
import re
import shutil
import signal
import time

import jobs
import numpy as np
import pages
import pytest
import runs
import standin
from conftest import BUILD, runner
from runs import digest, lines, steps, untimed
from safetensors import safe_open
from safetensors.numpy import load_file

FOUR = runs.TINY.with_name("tiny_4stage.ini")
STAGES = ("rpn1", "fast1", "rpn2", "fast2")
STEPS = 4  # of each
troubled = runner(BUILD / "tools" / "mtrain-stalling")


def train(program, out, *settings, config=FOUR, cpus=1, flags=(), **options):
    return program(*runs.arguments(out, settings, config), "--cpus", cpus, *flags, **options)


def interrupt(out, at, signal_number, *settings, flags=(), status=None):
    """`at` is a step of this process, or "propose"."""
    trouble = {"MT_STALL": "step", "MT_STALL_STEP": str(at)}
    if at == "propose":
        trouble = {"MT_STALL": at}
    environment = os.environ | trouble | {"MT_STALL_SIGNAL": str(int(signal_number))}
    status = -signal_number if status is None else status
    return train(troubled, out, *settings, flags=flags, env=environment, status=status).stderr


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def part(path, prefix):
    found = {name: t.tobytes() for name, t in load_file(path).items() if name.startswith(prefix)}
    assert found
    return found


def outcome(out):
    files = ("last", "best", *(f"stage-{stage}" for stage in STAGES[:-1]))
    metrics = [line | {"sent_bytes": 0} for line in untimed(out)]
    return [digest(out, name) for name in files], metrics


def config_with(folder, text):
    (folder / "run.ini").write_text(f"extends = {runs.TINY}\n{text}")
    return folder / "run.ini"


@pytest.fixture(scope="module")
def whole(mtrain, tmp_path_factory):
    """An undisturbed run on one worker, with all its checkpoints."""
    out = tmp_path_factory.mktemp("whole")
    (out / "log").write_text(train(mtrain, out, "checkpoint.keep=99").stderr)
    return out


def rewound(whole, out, step):
    shutil.copytree(whole, out)
    shutil.copy(whole / f"step-{step:08}.safetensors", out / "last.safetensors")
    return out


# ---- What the stages do ----


def test_the_run_tells_its_stages(whole):
    assert [(line["step"], line["stage"], line["stage_step"]) for line in steps(whole)] == [
        (i + 1, STAGES[i // STEPS], i % STEPS + 1) for i in range(4 * STEPS)
    ]
    rpn, head = {"loss_objectness", "loss_rpn_box_reg"}, {"loss_classifier", "loss_box_reg"}
    for line in lines(whole):
        of_rpn = line["stage"].startswith("rpn")
        if "loss" in line:
            assert {key for key in line if key.startswith("loss_")} == (rpn if of_rpn else head)
            assert line["lr"] == steps(whole)[line["stage_step"] - 1]["lr"]
        else:
            assert ("ar1000" in line, "ap" in line) == (of_rpn, not of_rpn)
    log = (whole / "log").read_text()
    assert "stage    rpn2, 3 of 4: frozen backbone from stage fast1, rpn from stage rpn1" in log
    assert log.count("split train") == 1
    assert "fast2" in pages.read(whole / "report.html").one("header").text


@pytest.mark.long
def test_progress_names_the_stage(mtrain, tmp_path):
    settings = ("train.steps=1", "stage.rpn2.train.steps=99999", "eval.every=never")
    words = runs.arguments(tmp_path, (*settings, "checkpoint.every=never"), FOUR)
    with jobs.started([mtrain.program, *words, "--cpus", 1]) as job:
        while not re.search(r"^train \d+%  stage 3/4 rpn2  step \d+  loss", job.log, re.MULTILINE):
            assert job.poll() is None, job.log
            time.sleep(0.05)


def test_frozen_parts_arrive_in_the_last_checkpoint_and_the_others_learn(whole):
    rpn1, fast1, rpn2 = (whole / f"stage-{stage}.safetensors" for stage in STAGES[:3])
    last = whole / "last.safetensors"
    assert part(last, "backbone.") == part(rpn2, "backbone.") == part(fast1, "backbone.")
    assert part(last, "rpn.") == part(rpn2, "rpn.") != part(rpn1, "rpn.")
    assert part(last, "roi_heads.").keys() == part(fast1, "roi_heads.").keys()
    assert part(last, "roi_heads.") != part(fast1, "roi_heads.")


def test_each_part_starts_from_its_source(mtrain, whole, tmp_path):
    """At a rate of zero a stage ends as it began."""
    still = ("stage.fast1.train.lr=0", "stage.rpn2.train.lr=0", "stage.fast2.train.lr=0")
    initial = whole / "last.safetensors"
    settings = (*still, "model.norm=frozen", "train.steps=2", "eval.every=never")
    train(mtrain, tmp_path, *settings, flags=["--weights", initial])
    assert len(steps(tmp_path)) == 4 * 2
    rpn1, last = tmp_path / "stage-rpn1.safetensors", tmp_path / "last.safetensors"
    assert part(last, "backbone.") == part(initial, "backbone.") != part(rpn1, "backbone.")
    assert part(last, "roi_heads.") == part(initial, "roi_heads.")
    assert part(last, "rpn.") == part(rpn1, "rpn.") != part(initial, "rpn.")


@pytest.mark.long
def test_a_stage_is_the_run_that_its_config_and_proposals_give(mtrain, whole, tmp_path):
    staged = whole / "stage-fast1.safetensors"
    (tmp_path / "alone.ini").write_text(metadata(staged)["mtrain.config"])
    proposals = tmp_path / "made.proposals"
    flags = ("--set", "data.builtin_val=3", "--cpus", 1, "--out", proposals)
    mtrain("propose", "--weights", whole / "stage-rpn1.safetensors", *flags)
    options = {"config": tmp_path / "alone.ini", "flags": ["--proposals", proposals]}
    train(mtrain, tmp_path / "run", "eval.every=never", **options)
    for prefix in ("backbone.", "roi_heads."):
        assert part(tmp_path / "run/last.safetensors", prefix) == part(staged, prefix)


def test_the_last_checkpoint_is_a_whole_detector(mtrain, whole, tmp_path):
    last = ("--weights", whole / "last.safetensors")
    report = mtrain("eval", *last, "--set", "data.builtin_val=3", "--cpus", 1, "--json").stdout
    assert json.loads(report)["ap50"] == pytest.approx(lines(whole)[-1]["ap50"])
    photos = runs.write_photos(tmp_path / "photos", [("val", 1)])
    mtrain("predict", *last, photos / "val/0.jpg", "--out", tmp_path / "seen", "--cpus", 1)
    mtrain("export", *last, "--out", tmp_path / "model.onnx")
    mtrain("export", *last, "--out", tmp_path / "model.safetensors")
    assert part(tmp_path / "model.safetensors", "rpn.") == part(last[1], "rpn.")


def test_stages_draw_other_random_numbers(mtrain, whole, tmp_path):
    """Two stages alike, from the same weights; and the first is the run without stages."""
    config = config_with(tmp_path, "[stage.a]\n[stage.b]\nweights = initial\n")
    flags = ["--weights", whole / "last.safetensors"]
    train(mtrain, tmp_path / "two", "train.steps=1", config=config, flags=flags)
    train(mtrain, tmp_path / "one", "train.steps=1", config=runs.TINY, flags=flags)
    first, second = (line["loss"] for line in steps(tmp_path / "two"))
    assert steps(tmp_path / "one")[0]["loss"] == first != second


def test_a_later_stage_adds_masks(mtrain, tmp_path):
    text = "[stage.boxes]\n[stage.masks]\nmodel.type = mask_rcnn\nmodel.frozen = backbone, rpn\n"
    settings = ("train.steps=1", "train.batch=2", "mask.channels=8", "mask.pool_size=4")
    train(mtrain, tmp_path / "run", *settings, config=config_with(tmp_path, text))
    assert ["loss_mask" in line for line in steps(tmp_path / "run")] == [False, True]


@pytest.mark.long
def test_patience_ends_a_stage_and_not_the_run(mtrain, tmp_path):
    settings = ("eval.every=1", "stage.rpn1.eval.patience=1", "eval.min_gain=1", "eval.metric=ap50")
    log = train(mtrain, tmp_path / "a", *settings, "checkpoint.keep=99").stderr
    assert "Stopping the stage early after step 2" in log
    assert [line["stage"] for line in steps(tmp_path / "a")][:3] == ["rpn1", "rpn1", "fast1"]
    assert steps(tmp_path / "a")[-1]["step"] == 2 + 3 * STEPS
    train(mtrain, rewound(tmp_path / "a", tmp_path / "b", 2), *settings, flags=["--resume"])
    assert outcome(tmp_path / "b") == outcome(tmp_path / "a")


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("stage.fast2.proposals=fast1", "stage fast2: --set: proposals = fast1: that stage has no"),
        ("stage.fast2.weights.head=rpn2", "weights.head = rpn2: that stage has no head"),
        ("stage.rpn2.weights.head=fast1", "stage rpn2: --set: weights.head has no use"),
        ("stage.fast2.model.frozen=backbone,rpn,head", "stage fast2: --set: model.frozen leaves"),
        ("stage.fast2.train.micro_batch=2", "stage fast2: train.micro_batch = 2 (--set) must div"),
        ("stage.fast2.proposals=files", "data.proposals"),
        ("stage.rpn2.eval.metric=ap", "stage rpn2: --set: eval.metric = ap: an RPN alone"),
    ],
)
def test_a_mistake_in_a_late_stage_is_found_before_the_first_step(mtrain, tmp_path, setting, words):
    assert words in train(mtrain, tmp_path, setting, status=2).stderr
    assert not (tmp_path / "metrics.jsonl").exists()


@pytest.mark.long
def test_a_step_that_is_not_finite_is_replayed_in_its_stage(mtrain, tmp_path):
    settings = ("model.norm=frozen", "train.optimizer=sgd", "train.clip_norm=0", "train.warmup=0")
    settings += ("train.lr=0", "stage.fast1.train.lr=1e12", "train.precision=fp32")
    log = train(mtrain, tmp_path, *settings, "eval.every=never", status=1).stderr
    step = int(re.search(r"error: stage fast1: step (\d+) on cpu 0", log)[1])
    replayed = json.loads(mtrain("replay", "--run", tmp_path, "--cpus", 1, "--json").stdout)
    assert replayed["found"] and replayed["step"] == step > STEPS
    assert replayed["images"] in log


@pytest.mark.long
def test_the_shipped_config_runs_with_the_steps_of_the_command_line(mtrain, tmp_path):
    small = ("train.steps=1", "train.batch=1", "roi.channels=32", "data.min_size=128")
    few = ("data.builtin_train=3", "data.builtin_val=2")
    train(mtrain, tmp_path, *small, *few, config="alexnet_4stage.ini")
    assert tuple(line["stage"] for line in steps(tmp_path)) == STAGES


# ---- The same bytes ----


def test_three_workers_give_the_same_bytes(mtrain, whole, tmp_path):
    train(mtrain, tmp_path, cpus=3)
    assert outcome(tmp_path) == outcome(whole)


@pytest.mark.parametrize(
    ("transport", "cpus"), [("shared", (1, 1)), pytest.param("MPI", (1, 2), marks=pytest.mark.long)]
)
def test_two_ranks_give_the_same_bytes_also_when_resumed(whole, tmp_path, transport, cpus):
    jobs.run(jobs.command(transport, cpus, runs.arguments(tmp_path / "a", (), FOUR)))
    assert outcome(tmp_path / "a") == outcome(whole)
    out = rewound(whole, tmp_path / "b", STEPS + 2)
    _, log = jobs.run(jobs.command(transport, cpus, ["--out", out, "--resume"]))
    assert "stage-rpn1.proposals" in log
    assert outcome(out) == outcome(whole)


@pytest.mark.long
@standin.needs_standin
def test_simulated_gpus_give_the_same_bytes_in_one_process_and_in_two(tmp_path):
    settings = {"train.steps": 1, "model.norm": "frozen", "train.precision": "fp32"}
    one, three, ranks = (
        standin.Run(tmp_path / str(number), flags, settings, config=FOUR)
        for number, flags in enumerate(("--gpus 1", "--gpus 2,0,3", "--gpus 0,1 --ranks 2"))
    )
    assert one.checkpoint == three.checkpoint == ranks.checkpoint
    assert "build has no NCCL" in ranks.log or ranks.log.count("a step through NCCL") == len(STAGES)


def test_killed_and_resumed_in_each_stage(mtrain, whole, tmp_path):
    """A step's checkpoint is on the disk before the step after the next begins."""
    done = 0
    for number, stage in enumerate(STAGES):
        last_step = STEPS * (number + 1)
        interrupt(tmp_path, last_step - done, signal.SIGKILL, flags=["--resume"])
        saved = metadata(tmp_path / "last.safetensors")
        done = int(saved["mtrain.step"])
        assert saved["mtrain.stage"] == stage and last_step - 2 <= done < last_step
    mtrain("--out", tmp_path, "--resume", "--cpus", 3)
    assert outcome(tmp_path) == outcome(whole)


@pytest.mark.long
def test_killed_and_stopped_while_proposing_and_as_a_stage_begins(mtrain, whole, tmp_path):
    resume = ["--resume"]
    interrupt(tmp_path, "propose", signal.SIGKILL)
    log = interrupt(tmp_path, "propose", signal.SIGINT, flags=resume, status=130)
    assert "stopped before stage fast1; saved" in log and "To resume: " in log
    assert pages.read(tmp_path / "report.html").one("#state").text == "Stopped"
    interrupt(tmp_path, 1, signal.SIGKILL, flags=resume)
    assert len(steps(tmp_path)) == STEPS
    log = interrupt(tmp_path, 2, signal.SIGINT, flags=resume, status=130)
    assert re.search(r"stopped after step [67] of 16, in stage fast1", log), log
    train(mtrain, tmp_path, cpus=2, flags=resume)
    assert outcome(tmp_path) == outcome(whole)


@pytest.mark.long
def test_every_checkpoint_resumes_to_the_same_bytes(mtrain, whole, tmp_path):
    for step in range(1, 4 * STEPS):
        out = rewound(whole, tmp_path / str(step), step)
        train(mtrain, out, cpus=1 + step % 3, flags=["--resume"])
        assert outcome(out) == outcome(whole), step


@pytest.mark.long
@pytest.mark.parametrize("trouble", ["propose", "step"])
def test_the_watchdog_outlives_the_first_stage(tmp_path, trouble):
    environment = os.environ | {"MT_STALL": trouble, "MT_STALL_STEP": str(2 * STEPS + 1)}
    limits = ("watchdog.report_after=0.5", "watchdog.exit_after=1.5")
    log = train(troubled, tmp_path, *limits, env=environment, status=1).stderr
    assert f"cpu 0 is stuck in {'propose' if trouble == 'propose' else 'forward'}" in log


@pytest.mark.parametrize("ranks", [(), pytest.param(("--ranks", 2), marks=pytest.mark.long)])
def test_a_later_stage_that_cannot_fit_is_refused_before_the_first_step(mtrain, tmp_path, ranks):
    huge = ("train.batch=1024", "train.micro_batch=16", "data.min_size=4096", "data.max_size=4096")
    settings = ("train.precision=fp32", *(f"stage.rpn2.{setting}" for setting in huge))
    log = train(mtrain, tmp_path, *settings, cpus=32, flags=ranks, status=2).stderr
    assert re.search("stage rpn2: .*not enough memory", log)
    assert not (tmp_path / "metrics.jsonl").exists()


# ---- Resuming ----


@pytest.mark.long
def test_lost_proposals_are_made_again_but_lost_weights_are_an_error(mtrain, whole, tmp_path):
    out = rewound(whole, tmp_path / "run", 3 * STEPS + 3)
    (out / "stage-rpn2.proposals").write_bytes((out / "stage-rpn2.proposals").read_bytes()[:99])
    (out / "stage-rpn2.safetensors").rename(tmp_path / "aside")
    log = train(mtrain, out, flags=["--resume"], status=2).stderr
    assert "the weights of stage rpn2 are needed" in log
    (tmp_path / "aside").rename(out / "stage-rpn2.safetensors")
    assert "they are made again" in train(mtrain, out, flags=["--resume"]).stderr
    assert outcome(out) == outcome(whole)


def test_only_stages_to_come_may_change(mtrain, whole, tmp_path):
    out, resume = rewound(whole, tmp_path / "run", 2 * STEPS + 1), ["--resume"]
    for setting, words in (
        ("stage.fast1.train.lr=0.5", "train.lr was 0.002 and is now 0.5 (--set), in stage fast1"),
        ("stage.rpn2.train.lr=0.5", "train.lr was 0.002 and is now 0.5"),
        ("stage.rpn2.weights.rpn=initial", "weights.rpn has changed, in stage rpn2"),
    ):
        assert words in train(mtrain, out, setting, flags=resume, status=2).stderr
    log = train(mtrain, out, config=runs.TINY, flags=resume, status=2).stderr
    assert "had the stages rpn1, fast1, rpn2, fast2, and the config has no stages" in log

    log = train(mtrain, out, "stage.fast2.train.lr=0", "train.steps=2", flags=resume).stderr
    assert "stage fast1 has finished and stays as it is" in log
    assert [line["lr"] for line in steps(out)[2 * STEPS + 2 :]] == [0, 0]


def test_overwriting_removes_the_files_of_stages(mtrain, whole, tmp_path):
    shutil.copytree(whole, tmp_path / "run")
    train(mtrain, tmp_path / "run", "train.steps=1", config=runs.TINY, flags=["--overwrite"])
    assert not list((tmp_path / "run").glob("stage-*"))


# ---- Fast R-CNN and Mask R-CNN, without stages ----

SHORT = ("train.steps=4", "train.batch=3", "train.micro_batch=1", "eval.every=2")
SHORT += ("data.builtin_train=7", "data.builtin_val=3", "checkpoint.every=2")
MASKS = ("model.type=mask_rcnn", "mask.channels=8", "mask.pool_size=4", "mask.layers=1")


@pytest.mark.parametrize("model", ["fast_rcnn", "mask_rcnn"])
def test_one_and_three_workers_and_a_resumed_run_agree(mtrain, whole, tmp_path, model):
    fast = ("model.type=fast_rcnn", f"data.proposals={whole / 'stage-rpn1.proposals'}")
    settings = (*SHORT, *(fast if model == "fast_rcnn" else MASKS))
    one, three = tmp_path / "one", tmp_path / "three"
    runs.train(mtrain, one, *settings, cpus=1)
    runs.train(mtrain, three, *settings, cpus=3)
    resumed = rewound(three, tmp_path / "resumed", 2)
    mtrain("--out", resumed, "--resume", "--cpus", 2)
    for out in (three, resumed):
        assert (digest(out), digest(out, "best")) == (digest(one), digest(one, "best"))
        assert untimed(out) == untimed(one)
    metric = "ap" if model == "fast_rcnn" else "mask_ap"
    best = max(line[metric] for line in lines(one) if metric in line)
    assert float(metadata(one / "best.safetensors")["mtrain.ap"]) == best


@pytest.mark.long
def test_other_proposals_are_refused_on_resuming_and_between_ranks(mtrain, whole, tmp_path):
    settings = (*SHORT, "model.type=fast_rcnn", "train.steps=1", "eval.every=never")
    first, second = (("--proposals", whole / f"stage-{s}.proposals") for s in ("rpn1", "rpn2"))
    runs.train(mtrain, tmp_path / "a", *settings, flags=first)
    log = runs.train(mtrain, tmp_path / "a", *settings, flags=[*second, "--resume"], status=2)
    assert "trained on other proposals" in log.stderr
    words = [jobs.PROGRAM, *runs.arguments(tmp_path / "b", settings), "--cpus", 1]
    _, log = jobs.run(jobs.mpirun([*words, *first], [*words, *second]), status=2)
    assert "the ranks disagree: this one has `training proposals" in log


def test_a_device_with_only_an_empty_image_keeps_in_step(mtrain, tmp_path):
    """Before it saves, a run fails unless its devices hold the same weights."""
    photos = runs.write_photos(tmp_path / "photos", [("train", 2)])
    labels = photos / "train/_annotations.coco.json"
    coco = json.loads(labels.read_text())
    coco["annotations"] = [coco["annotations"][0] | {"segmentation": [[0, 8, 30, 8, 15, 48]]}]
    labels.write_text(json.dumps(coco))
    settings = (*MASKS, "train.steps=2", "train.batch=2", "train.micro_batch=1")
    for cpus in (1, 2):
        options = {"cpus": cpus, "flags": ["--data", photos]}
        log = runs.train(
            mtrain, tmp_path / str(cpus), *settings, "train.replica_check=1", **options
        )
    assert "2 images, 1 objects" in log.stderr and "(2.0 epochs)" in log.stderr
    assert all(
        np.isfinite(line["loss"]) and line["loss_mask"] > 0 for line in steps(tmp_path / "2")
    )
    assert digest(tmp_path / "1") == digest(tmp_path / "2")
