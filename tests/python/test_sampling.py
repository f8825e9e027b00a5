"""Image weights, the moving average and early stopping together, however the run is spread."""

import json
import os
import signal
from collections import namedtuple

import jobs
import pytest
import runs
import standin
from conftest import BUILD, runner
from runs import digest, lines, steps, untimed
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

troubled = runner(BUILD / "tools" / "mtrain-stalling")

# Evaluations and checkpoints fall on different steps, and the earliest stop is after step 12.
COMMON = (
    *("data.sampler=image_weights", "train.ema=0.9", "train.ema_ramp=4", "train.steps=60"),
    *("train.warmup=0", "train.schedule=constant", "train.batch=6", "train.micro_batch=2"),
    *("eval.every=3", "eval.metric=fitness", "eval.patience=3", "eval.min_gain=0.05"),
    *("checkpoint.every=4", "checkpoint.keep=99", "report.html=false"),
)
SMALL = (
    *("model.width=8", "data.min_size=64", "data.builtin_size=64", "roi.detections=20"),
    *("data.builtin_train=23", "data.builtin_val=5", "train.bucket_mb=0.05"),
)
YOLO = ("augment.mosaic=1", "train.optimizer=sgd", "train.nesterov=true", "train.warmup=5")
YOLO += ("train.warmup_momentum=0.8", "train.warmup_bias_lr=0.01")
SSH = ("model.weights=none", "model.freeze=0", "ssh.channels=16", "data.classes=circle")
MODELS = {
    "faster_rcnn": (runs.TINY, COMMON),
    "yolov3_tiny": ("yolov3_tiny.ini", (*COMMON, *SMALL, *YOLO)),
    "ssh": ("ssh.ini", (*COMMON, *SMALL, *SSH, "train.micro_batch=1")),
}

Whole = namedtuple("Whole", "out config settings")


def words(whole, out, *more):
    return runs.arguments(out, (*whole.settings, *more), whole.config)


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def outcome(out):
    return digest(out), digest(out, "best"), [line | {"sent_bytes": 0} for line in untimed(out)]


def checkpoint(whole, step):
    return whole.out / f"step-{step:08}.safetensors"


@pytest.fixture(scope="module")
def undisturbed(mtrain, tmp_path_factory):
    done = {}

    def run(model):
        if model not in done:
            whole = Whole(tmp_path_factory.mktemp(model), *MODELS[model])
            assert "Stopping early" in mtrain(*words(whole, whole.out), "--cpus", 1).stderr
            done[model] = whole
        return done[model]

    return run


@pytest.fixture(
    params=[pytest.param(m, marks=[] if m == "faster_rcnn" else pytest.mark.long) for m in MODELS]
)
def whole(request, undisturbed):
    return undisturbed(request.param)


@pytest.fixture
def rcnn(undisturbed):
    return undisturbed("faster_rcnn")


# ---- The same bytes ----


def test_three_workers_stop_at_the_same_step_with_the_same_bytes(mtrain, whole, tmp_path):
    mtrain(*words(whole, tmp_path, "data.loaders=3"), "--cpus", 3)
    assert outcome(tmp_path) == outcome(whole.out)


def test_two_ranks_do(whole, tmp_path):
    jobs.run(jobs.command("shared memory", (1, 1), words(whole, tmp_path, "data.loaders=0")))
    assert outcome(tmp_path) == outcome(whole.out)


def test_a_run_killed_between_an_evaluation_and_the_next_checkpoint_does(whole, tmp_path):
    kill = {"MT_STALL": "step", "MT_STALL_STEP": "11", "MT_STALL_SIGNAL": str(int(signal.SIGKILL))}
    troubled(*words(whole, tmp_path), "--cpus", 1, env=os.environ | kill, status=-signal.SIGKILL)
    assert [line["step"] for line in lines(tmp_path) if "ap" in line] == [3, 6, 9]
    _, log = jobs.run(jobs.command("shared memory", (1, 1), ["--out", tmp_path, "--resume"]))
    assert "resuming after step 8" in log or "resuming after step 4" in log
    assert outcome(tmp_path) == outcome(whole.out)


@pytest.mark.long
def test_a_run_that_is_made_longer_trains_on_the_same_images(mtrain, rcnn, tmp_path):
    for length in (2, 4, 6, 11):
        longer = (f"train.steps={length}", "eval.patience=0")
        mtrain(*words(rcnn, tmp_path, *longer), "--cpus", 1 + length % 3, "--resume")
    losses = [[line["loss"] for line in steps(out)[:11]] for out in (tmp_path, rcnn.out)]
    assert losses[0] == losses[1]


@standin.needs_standin
@pytest.mark.long
def test_gpus_do(tmp_path):
    settings = {"data.sampler": "image_weights", "train.ema": 0.5, "train.nesterov": "true"}
    settings |= {"train.ema_ramp": 0, "eval.every": 1, "data.builtin_val": 2, "train.steps": 3}
    one = standin.Run(tmp_path / "one", "--gpus 0", settings)
    standin.Run(tmp_path / "more", "--gpus 2,1", settings | {"train.steps": 2})
    more = standin.Run(tmp_path / "more", "--gpus 0,1,2,3 --resume", settings)
    assert one.checkpoint == more.checkpoint


# ---- Image weights ----


def evaluate(mtrain, whole, weights):
    arguments = ("--cfg", whole.config, "--weights", weights, "--cpus", 1, "--json")
    return json.loads(mtrain("eval", *arguments).stdout)


def test_a_checkpoint_has_the_aps_of_the_evaluation_before_it(mtrain, rcnn, tmp_path):
    mtrain(*words(rcnn, tmp_path, "train.steps=3"), "--cpus", 1)
    assert json.loads(metadata(tmp_path / "last.safetensors")["mtrain.class_ap"]) == [-1] * 3
    aps = [each["ap"] for each in evaluate(mtrain, rcnn, tmp_path / "last.safetensors")["classes"]]
    assert len(set(aps)) > 1
    assert json.loads(metadata(checkpoint(rcnn, 4))["mtrain.class_ap"]) == aps


def test_the_aps_of_a_checkpoint_decide_the_images(mtrain, tmp_path):
    """The only image of the second class is damaged, so the run ends if it is drawn."""
    photos = runs.write_photos(tmp_path / "photos", [("train", 4)])
    labels = photos / "train/_annotations.coco.json"
    coco = json.loads(labels.read_text())
    coco["categories"].append({"id": 2, "name": "other"})
    coco["annotations"][3]["category_id"] = 2
    labels.write_text(json.dumps(coco))
    out, settings = tmp_path / "run", ("data.sampler=image_weights", "train.batch=4")
    log = runs.train(mtrain, out, *settings, "train.steps=1", flags=["--data", photos]).stderr
    assert "the image weights only even out the classes" in log

    runs.spoil(photos / "train/3.jpg")
    tensors, fields = load_file(out / "last.safetensors"), metadata(out / "last.safetensors")
    del fields["mtrain.crc32"]
    for aps, status, message in (
        ("[0.5,1]", 0, "Trained 5 steps"),
        ("[1,0.5]", 2, "3.jpg"),
        *((bad, 2, "expected a list of 2 numbers") for bad in ("[0]", "[0,0,0]", "[0,2]", "{}")),
    ):
        save_file(tensors, out / "last.safetensors", fields | {"mtrain.class_ap": aps})
        resume = ("--out", out, "--resume", "--cpus", 1, "--set", "train.steps=6")
        assert message in mtrain(*resume, status=status).stderr


# ---- The moving average ----


def test_validation_and_every_reader_use_the_average(mtrain, rcnn, tmp_path):
    best = max((line for line in lines(rcnn.out) if "ap" in line), key=lambda line: line["fitness"])
    assert best["fitness"] == pytest.approx(0.9 * best["ap"] + 0.1 * best["ap50"], rel=1e-12)
    assert float(metadata(rcnn.out / "best.safetensors")["mtrain.ap"]) == best["fitness"]
    assert evaluate(mtrain, rcnn, rcnn.out / "best.safetensors")["ap"] == best["ap"]
    last = rcnn.out / "last.safetensors"
    assert evaluate(mtrain, rcnn, last)["ap"] == lines(rcnn.out)[-1]["ap"]

    mtrain("export", "--weights", last, "--out", tmp_path / "model.safetensors")
    exported, saved = load_file(tmp_path / "model.safetensors"), load_file(last)
    name = "rpn.head.cls_logits.weight"
    assert (exported[name] == saved[name]).all()
    assert (exported[name] != saved[f"optimizer.weights.{name}"]).any()


def test_a_stage_hands_its_average_on(mtrain, tmp_path):
    (tmp_path / "run.ini").write_text(
        f"extends = {runs.TINY}\n[train]\nsteps = 2\nbatch = 4\nema = 0.5\nema_ramp = 0\n"
        "[checkpoint]\nevery = 2\n[stage.one]\nmodel.type = rpn\n[stage.two]\ntrain.lr = 0\n"
    )
    mtrain("--cfg", tmp_path / "run.ini", "--out", tmp_path / "run", "--cpus", 2)
    ended, handed, last = (
        load_file(tmp_path / f"run/{name}.safetensors")
        for name in ("step-00000002", "stage-one", "last")
    )
    name = "rpn.head.cls_logits.weight"
    assert (ended[name] != ended[f"optimizer.weights.{name}"]).any()
    for found in (handed[name], last[name], last[f"optimizer.weights.{name}"]):
        assert (found == ended[name]).all()


# ---- Logged losses ----


def test_logged_losses_are_means_over_the_whole_batch(mtrain, tmp_path):
    still = ("train.lr=0", "model.norm=frozen", "train.micro_batch=1", "data.sampler=image_weights")
    runs.train(mtrain, tmp_path / "each", *still, "train.batch=1", "train.steps=5", cpus=1)
    together = runs.arguments(tmp_path / "all", (*still, "train.batch=5", "train.steps=1"))
    jobs.run(jobs.command("shared memory", (2, 2), together))
    (line,), each = steps(tmp_path / "all"), steps(tmp_path / "each")
    assert len({one["loss"] for one in each}) == 5
    for key in (key for key in line if key.startswith("loss")):
        assert line[key] == pytest.approx(sum(one[key] for one in each) / 5, rel=1e-6)
