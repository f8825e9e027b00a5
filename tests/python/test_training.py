"""Whole runs of a tiny model. scripts/test also runs this file under the sanitizers."""

import json
import lzma
import math
import re
import shlex
import signal
import subprocess

import numpy as np
import pytest
import runs
from runs import digest, train
from safetensors import safe_open
from safetensors.numpy import load_file, save_file

RECIPES = {
    "batch norm and AdamW": (),
    "frozen norm and SGD": (
        "model.norm=frozen",
        "model.freeze=2",
        "train.optimizer=sgd",
        "train.micro_batch=1",
        "train.precision=fp32",
    ),
}


@pytest.fixture(scope="module")
def finished(mtrain, tmp_path_factory):
    """The folder of a finished run, which tests must not change."""
    out = tmp_path_factory.mktemp("finished")
    train(mtrain, out, "eval.every=4")
    return out


@pytest.mark.parametrize("recipe", RECIPES)
def test_same_bytes_on_any_number_of_replicas(mtrain, tmp_path, recipe):
    execution = {
        1: ("data.loaders=0",),
        2: ("train.bucket_mb=25", "eval.every=3", "checkpoint.every=2"),
        3: ("data.loaders=5",),
        4: ("train.bucket_mb=0.01",),
        9: (),
    }
    for cpus, settings in execution.items():
        result = train(mtrain, tmp_path / str(cpus), *RECIPES[recipe], *settings, cpus=cpus)
        assert digest(tmp_path / str(cpus)) == digest(tmp_path / "1")
        assert ("will idle" in result.stderr and "train.batch" in result.stderr) == (cpus == 9)
        if cpus != 2:
            assert runs.untimed(tmp_path / str(cpus)) == runs.untimed(tmp_path / "1")
    train(mtrain, tmp_path / "seed", *RECIPES[recipe], "train.seed=1")
    assert runs.untimed(tmp_path / "seed") != runs.untimed(tmp_path / "1")


def test_the_store_is_the_same_size_for_any_number_of_workers(mtrain, tmp_path):
    def summary(cpus):
        log = train(mtrain, tmp_path / str(cpus), "train.steps=1", cpus=cpus).stderr
        return re.findall(r"store \d.*", log)

    assert summary(1) == summary(4) != []


def test_fp32_sums_repeat_on_one_count_and_stay_near_exact_ones(mtrain, tmp_path):
    settings = (*RECIPES["frozen norm and SGD"], "train.steps=1", "train.warmup=0")
    train(mtrain, tmp_path / "exact", *settings, cpus=3)
    for name in ("first", "second"):
        train(mtrain, tmp_path / name, *settings, "train.accumulate=fp32", cpus=3)
    assert digest(tmp_path / "first") == digest(tmp_path / "second") != digest(tmp_path / "exact")
    exact, floats = (load_file(tmp_path / name / "last.safetensors") for name in ("exact", "first"))
    for name, tensor in exact.items():
        np.testing.assert_allclose(floats[name], tensor, rtol=1e-4, atol=1e-7, err_msg=name)


def test_several_threads_per_replica(mtrain, tmp_path):
    if b"__tsan_init" in mtrain.program.read_bytes():
        pytest.skip("ThreadSanitizer cannot follow OpenMP")
    for cpus in (1, 2):
        train(mtrain, tmp_path / str(cpus), "train.threads=2", "train.steps=2", cpus=cpus)
    assert digest(tmp_path / "1") == digest(tmp_path / "2")


def test_stopping_and_resuming_on_other_counts_changes_nothing(mtrain, finished, tmp_path):
    # Long enough, in a build of any speed, to be still running when a signal comes.
    total = 80 + int(2 / min(line["step_seconds"] for line in runs.steps(finished)))
    settings = (f"train.steps={total}", "eval.every=25", "checkpoint.every=20")
    whole, broken = tmp_path / "whole", tmp_path / "broken"
    train(mtrain, whole, *settings)

    done = 0
    stops = [(3, 3, signal.SIGINT), (21, 1, signal.SIGTERM), (27, 4, signal.SIGKILL)]
    for more, cpus, stop in stops:
        process = runs.start(mtrain, broken, *settings, cpus=cpus, flags=["--resume"])
        runs.wait_for_step(process, broken, done + more)
        process.send_signal(stop)
        log = process.communicate(timeout=120)[1]
        assert process.returncode == (-stop if stop == signal.SIGKILL else 128 + stop), log
        done = len(runs.steps(broken))
        if stop != signal.SIGKILL:
            with safe_open(broken / "last.safetensors", "np") as file:
                assert int(file.metadata()["mtrain.step"]) == done < total
            command = shlex.split(log.split("To resume: ")[1])

    subprocess.run(command, check=True, capture_output=True)
    assert digest(broken) == digest(whole)
    assert digest(broken, "best") == digest(whole, "best")
    assert runs.untimed(broken) == runs.untimed(whole)
    files = [path for path in broken.iterdir() if path.stat().st_size]
    assert sorted(re.sub(r"\d+", "N", path.name) for path in files) == [
        "best.safetensors",
        "config.ini",
        "events.out.tfevents.N.N.mtrain",
        "last.safetensors",
        "metrics.jsonl",
        "report.html",
        "step-N.safetensors",
    ]


def test_a_run_can_be_made_longer_from_its_folder_alone(mtrain, tmp_path):
    settings = ("train.schedule=step", "train.drops=4", "train.warmup=2", "train.optimizer=sgd")
    train(mtrain, tmp_path / "whole", *settings, "train.steps=10", cpus=1)
    train(mtrain, tmp_path / "parts", *settings, "train.steps=6", cpus=2)
    result = mtrain("--out", tmp_path / "parts", "--resume", "--set", "train.steps=10", "--cpus", 3)
    assert "train.steps changes from 6 to 10" in result.stderr
    assert digest(tmp_path / "parts") == digest(tmp_path / "whole")


def test_2000_steps_on_8_workers(mtrain, tmp_path):
    train(
        mtrain,
        tmp_path,
        *("train.steps=2000", "train.micro_batch=1", "train.bucket_mb=0.04", "model.freeze=5"),
        *("data.min_size=32", "data.max_size=32", "data.builtin_size=32", "data.loaders=2"),
        "eval.every=500",
        cpus=8,
    )
    losses = [line["loss"] for line in runs.steps(tmp_path)]
    assert len(losses) == 2000
    assert np.mean(losses[-100:]) < 0.6 * np.mean(losses[:10])


def test_the_metrics_file(finished):
    assert [line["step"] for line in runs.lines(finished)] == [1, 2, 3, 4, 4, 5, 6, 7, 8, 8]
    for line in runs.steps(finished):
        terms = ("loss_objectness", "loss_rpn_box_reg", "loss_classifier", "loss_box_reg")
        assert line["loss"] == pytest.approx(sum(line[term] for term in terms))
        assert line["step_seconds"] > line["data_seconds"] >= 0
    assert {"ap", "ap50"} <= runs.lines(finished)[-1].keys()


@pytest.mark.parametrize(
    ("settings", "rates"),
    [
        (
            ("train.steps=6", "train.schedule=step", "train.drops=3,5", "train.warmup=2"),
            [0.1, 0.55, 1, 0.1, 0.1, 0.01],
        ),
        (
            ("train.steps=4", "train.schedule=cosine", "train.warmup=0", "train.final_factor=0.2"),
            [0.2 + 0.4 * (1 + math.cos(math.pi * step / 4)) for step in range(4)],
        ),
        (  # 20 images make an epoch of 2.5 steps.
            ("train.epochs=2", "train.schedule=step", "train.drops=1.5 epochs", "train.warmup=40%"),
            [0.1, 0.55, 1, 1, 0.1],
        ),
    ],
)
def test_schedules(mtrain, tmp_path, settings, rates):
    common = ("train.lr=0.001", "train.warmup_factor=0.1", "data.builtin_train=20")
    train(mtrain, tmp_path, *common, "train.micro_batch=1", *settings)
    assert [line["lr"] * 1000 for line in runs.steps(tmp_path)] == pytest.approx(rates)


def test_a_step_uses_the_mean_gradient_of_its_micro_batches(mtrain, tmp_path):
    # With no rate and no momentum, the stored velocity is the last step's gradient.
    still = ("train.lr=0", "train.momentum=0", "train.weight_decay=0", "train.clip_norm=0")

    def gradient(batch, steps):
        out = tmp_path / f"{batch}-{steps}"
        sizes = (f"train.batch={batch}", f"train.steps={steps}")
        train(mtrain, out, *RECIPES["frozen norm and SGD"], *still, *sizes)
        tensors = load_file(out / "last.safetensors")
        return np.concatenate([t.ravel() for n, t in tensors.items() if "first_moment" in n])

    together = gradient(2, 1)
    np.testing.assert_allclose(together, (gradient(1, 1) + gradient(1, 2)) / 2, atol=1e-7)
    logged_norm = runs.steps(tmp_path / "2-1")[0]["grad_norm"]
    assert logged_norm == pytest.approx(np.linalg.norm(together), rel=1e-5)


def test_evaluation_is_the_same_on_any_number_of_workers(mtrain, finished, tmp_path):
    def evaluate(cpus):
        results = tmp_path / f"{cpus}.json"
        flags = ("--weights", finished / "last.safetensors", "--results", results, "--json")
        report = mtrain("eval", *flags, "--cpus", cpus, "--set", "data.builtin_val=5").stdout
        return json.loads(report), results.read_text()

    report, results = evaluate(1)
    assert len({detection["image_id"] for detection in json.loads(results)}) == 5
    assert evaluate(2) == evaluate(7) == (report, results)
    assert report["ap50"] == runs.lines(finished)[-1]["ap50"]


def test_evaluation_keeps_the_trained_size_unless_given_another(mtrain, finished, tmp_path):
    def results(*settings):
        flags = [f"--set={setting}" for setting in ("data.builtin_val=2", *settings)]
        weights = ("--weights", finished / "last.safetensors")
        mtrain("eval", *weights, "--cpus", 1, "--results", tmp_path / "results.json", *flags)
        return (tmp_path / "results.json").read_text()

    assert results() == results("data.min_size=auto") == results("eval.min_size=64")
    assert results() != results("data.min_size=32") == results("eval.min_size=32")


def test_periods_in_epochs_and_in_shares_of_the_run(mtrain, tmp_path):
    def evaluated(every, steps):
        small = ("train.batch=2", "data.builtin_train=5", "data.builtin_val=1")
        settings = (*small, f"eval.every={every}", f"train.steps={steps}")
        train(mtrain, tmp_path, *settings, cpus=1, flags=["--overwrite"])
        return [line["step"] for line in runs.lines(tmp_path) if "ap" in line]

    assert evaluated("1 epoch", 9) == [3, 5, 8, 9]
    assert evaluated("50%", 54) == [27, 54]
    assert evaluated("1%", 27) == [25, 27]


def test_eval_and_score_agree_on_real_images(mtrain, shared_data, tmp_path):
    data = shared_data("bccd")
    train(mtrain, tmp_path, "train.steps=30", flags=["--data", data])
    results, split = tmp_path / "results.json", ("--split", "test", "--json")
    weights = ("--weights", tmp_path / "last.safetensors", "--cpus", 2)
    evaluated = json.loads(
        mtrain("eval", *weights, "--data", data, "--results", results, *split).stdout
    )
    assert evaluated["ap50"] > 0
    assert (
        json.loads(mtrain("score", "--truth", data, "--results", results, *split).stdout)
        == evaluated
    )
    assert "no --data was given" in mtrain("eval", *weights, status=2).stderr


def test_an_earlier_run_is_never_overwritten_unasked(mtrain, tmp_path):
    train(mtrain, tmp_path, "train.steps=2")
    before = digest(tmp_path)
    assert f"{tmp_path} holds an earlier run" in train(mtrain, tmp_path, status=2).stderr
    train(mtrain, tmp_path, flags=["--overwrite", "--weights", "absent.safetensors"], status=2)
    assert digest(tmp_path) == before

    # Its own weights start a new run at step 0.
    train(mtrain, tmp_path, flags=["--overwrite", "--weights", tmp_path / "last.safetensors"])
    assert [line["step"] for line in runs.steps(tmp_path)] == list(range(1, 9))


def test_the_weights_of_a_finished_run_start_a_fresh_one(mtrain, finished, tmp_path):
    checkpoint, bare = finished / "last.safetensors", tmp_path / "bare.safetensors"
    tensors = load_file(checkpoint)
    save_file({k: v for k, v in tensors.items() if not k.startswith("optimizer.")}, bare)
    assert len(load_file(bare)) < len(tensors)
    for weights in (checkpoint, bare):
        train(mtrain, tmp_path / weights.stem, flags=["--weights", weights])
    again = runs.untimed(tmp_path / "last")
    assert again == runs.untimed(tmp_path / "bare")
    first = runs.steps(finished)
    assert [(s["step"], s["lr"]) for s in again] == [(s["step"], s["lr"]) for s in first]
    assert again[0]["loss"] != first[0]["loss"]


def test_the_smallest_batches(mtrain, tmp_path):
    config = tmp_path / "zero.ini"
    config.write_text("[train]\nbatch = 0\n")
    for origin, words in (
        ("zero.ini:2", runs.arguments(tmp_path / "none", (), config)),
        ("--set", runs.arguments(tmp_path / "none", ["train.batch=0"])),
    ):
        log = mtrain(*words, status=2).stderr
        assert re.search(f"{origin}: train.batch = 0: expected .* 1 to", log), log

    for cpus in (1, 2):
        settings = ("train.batch=1", "train.micro_batch=1", "train.steps=2")
        log = train(mtrain, tmp_path / str(cpus), *settings, cpus=cpus).stderr
        assert ("1 of 2 devices will idle in training: train.batch = 1" in log) == (cpus == 2)
    assert digest(tmp_path / "1") == digest(tmp_path / "2")


def test_two_runs_cannot_share_a_folder(mtrain, tmp_path):
    first = runs.start(mtrain, tmp_path, "train.steps=1000000")
    try:
        runs.wait_for_step(first, tmp_path, 1)
        assert (
            "another run is using" in train(mtrain, tmp_path, flags=["--resume"], status=2).stderr
        )
    finally:
        first.kill()
        first.communicate()


@pytest.mark.parametrize(
    ("setting", "parts"),
    [
        ("train.lr=0.5", ["train.lr was 0.002 and is now 0.5", "--set"]),
        ("data.builtin_train=24", ["other images or annotations"]),
        ("train.steps=3", ["at step 8, past the 3"]),
    ],
)
def test_resuming_refuses_what_would_be_another_run(mtrain, finished, setting, parts):
    before = runs.lines(finished), (finished / "config.ini").read_text()
    log = train(mtrain, finished, setting, flags=["--resume"], status=2).stderr
    assert all(part in log for part in [*parts, "last.safetensors"]), log
    assert (runs.lines(finished), (finished / "config.ini").read_text()) == before


def test_an_unusable_output_folder_is_found_at_the_start(mtrain, tmp_path):
    (tmp_path / "file").write_text("")
    for out in (tmp_path / "file" / "run", "/proc/self"):
        log = train(mtrain, out, status=2).stderr
        assert str(out).removesuffix("/run") in log and "--out" in log and "images" not in log


@pytest.mark.parametrize(
    ("settings", "part"),
    [
        (("train.micro_batch=1024", "data.min_size=2048"), "past the limit of 2^31 elements"),
        (("train.micro_batch=16", "data.min_size=4096"), "not enough memory"),
    ],
)
def test_a_plan_that_cannot_fit_is_refused_before_it_takes_memory(mtrain, tmp_path, settings, part):
    sizes = ("train.batch=1024", "data.max_size=4096", "train.precision=fp32")
    log = train(mtrain, tmp_path, *sizes, *settings, cpus=64, status=2).stderr
    assert part in log and "train.micro_batch" in log


def small_data_set(shared_data, folder, boxes):
    source = shared_data("bccd") / "JPEGImages" / "BloodImage_00001.jpg"
    images = [{"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 480} for i in range(3)]
    for image in images:
        (folder / image["file_name"]).write_bytes(source.read_bytes())
    annotations = [
        {"id": i + 1, "image_id": 0, "category_id": 1, "bbox": box} for i, box in enumerate(boxes)
    ]
    coco = {"images": images, "annotations": annotations, "categories": [{"id": 1, "name": "a"}]}
    (folder / "data.json").write_text(json.dumps(coco))
    return ["--data", folder / "data.json"]


def test_images_with_no_objects_train_as_background(mtrain, shared_data, tmp_path):
    data = small_data_set(shared_data, tmp_path, [[10, 10, 200, 200]])
    train(
        mtrain,
        tmp_path / "run",
        "train.batch=1",
        "train.micro_batch=1",
        "train.steps=3",
        flags=data,
    )
    background = [line for line in runs.steps(tmp_path / "run") if line["loss_box_reg"] == 0]
    assert len(background) == 2
    assert all(line["loss_rpn_box_reg"] == 0 < line["loss_classifier"] for line in background)


def test_an_image_with_2000_boxes(mtrain, shared_data, tmp_path):
    boxes = [[12 * (i % 50), 11 * (i // 50), 40, 40] for i in range(2000)]
    train(
        mtrain,
        tmp_path / "run",
        "train.steps=1",
        flags=small_data_set(shared_data, tmp_path, boxes),
    )
    assert runs.steps(tmp_path / "run")[0]["loss_box_reg"] > 0


@pytest.mark.parametrize(("ending", "at_the_start"), [(b"", True), (b"\xff\xd9", False)])
def test_an_image_that_lacks_pixels(mtrain, shared_data, tmp_path, ending, at_the_start):
    data = small_data_set(shared_data, tmp_path, [[10, 10, 200, 200]])
    whole = (tmp_path / "2.jpg").read_bytes()
    (tmp_path / "2.jpg").write_bytes(whole[: len(whole) // 2] + ending)
    assert "2.jpg" in train(mtrain, tmp_path / "run", flags=data, cpus=4, status=2).stderr
    assert (tmp_path / "run" / "config.ini").exists() != at_the_start


class TestInitialWeights:
    @pytest.fixture
    def load(self, mtrain, finished, tmp_path):
        """Trains with no rate from a changed copy of a detector; gives the log and the weights."""

        def run(change, *settings, status=0):
            tensors = load_file(finished / "best.safetensors")
            save_file(change(tensors), tmp_path / "in.safetensors")
            flags = ["--weights", tmp_path / "in.safetensors"]
            still = ("train.steps=1", "train.lr=0", "model.norm=frozen", *settings)
            log = train(mtrain, tmp_path / "run", *still, flags=flags, status=status).stderr
            if status:
                assert "in.safetensors" in log and not (tmp_path / "run/config.ini").exists()
                return log, None
            after = load_file(tmp_path / "run/last.safetensors")
            return log, {name for name, t in tensors.items() if np.array_equal(t, after[name])}

        return run

    @pytest.mark.parametrize(
        "rename",
        [
            lambda name: "module." + name,
            lambda name: re.sub(r"(_blocks\.\d|head\.conv)(\.0)+", r"\1", name),
        ],
        ids=["prefixed", "older torchvision"],
    )
    def test_a_detector_under_other_names(self, load, rename):
        log, kept = load(lambda tensors: {rename(name): t for name, t in tensors.items()})
        assert len(kept) == 130 and "130 tensors loaded" in log
        assert "left out" not in log and "newly" not in log

    def test_a_bare_backbone(self, load):
        def backbone(tensors):
            body = {n.removeprefix("backbone.body."): t for n, t in tensors.items() if "body" in n}
            return {**body, "fc.weight": np.zeros((3, 3), np.float32)}

        log, kept = load(backbone)
        assert len(kept) == 100 and all(name.startswith("backbone.body.") for name in kept)
        assert "1 left out: fc" in log and "30 newly initialised: backbone.fpn, rpn.head" in log

    def test_another_class_count_renews_the_last_layer(self, load):
        def two_classes(tensors):
            return {n: t[: len(t) // 2] if "predictor" in n else t for n, t in tensors.items()}

        log, kept = load(two_classes)
        assert len(kept) == 126 and "4 newly initialised: roi_heads.box_predictor" in log

    @pytest.mark.parametrize(
        ("change", "setting", "part"),
        [
            (dict, "model.width=16", "is 8x3x7x7, but the model needs 16x3x7x7"),
            (dict, "model.backbone=resnet34", "no tensor backbone.body.layer1.2.conv1.weight"),
            (
                lambda t: {**t, "backbone.body.layer1.2.conv1.weight": np.zeros(1, np.float32)},
                "train.seed=0",
                "no place for tensor backbone.body.layer1.2.conv1.weight",
            ),
            (
                lambda t: {**t, "rpn.head.cls_logits.bias": np.full(3, np.nan, np.float32)},
                "train.seed=0",
                "rpn.head.cls_logits.bias: element 0 is not finite",
            ),
            (
                lambda _: {"embed": np.zeros(1, np.float32)},
                "train.seed=0",
                "conv1.weight, found embed",
            ),
        ],
    )
    def test_weights_that_do_not_fit(self, load, change, setting, part):
        assert part in load(change, setting, status=2)[0]


@pytest.mark.parametrize(
    ("key", "value", "part"),
    [
        ("mtrain.version", "2", "version 2 needs a newer mtrain"),
        ("mtrain.step", "-1", "mtrain.step"),
        ("mtrain.classes", '[{"id":1}]', "mtrain.classes:1:"),
        ("mtrain.config", "[model]\nwidth = wide", "mtrain.config:2"),
    ],
)
def test_damaged_checkpoint_metadata(mtrain, finished, tmp_path, key, value, part):
    with safe_open(finished / "best.safetensors", "np") as file:
        metadata = {**file.metadata(), key: value}
    del metadata["mtrain.crc32"]
    save_file(load_file(finished / "best.safetensors"), tmp_path / "bad.safetensors", metadata)
    log = mtrain("eval", "--weights", tmp_path / "bad.safetensors", "--cpus", 1, status=2).stderr
    assert "bad.safetensors" in log and part in log


def test_a_version_1_checkpoint_still_resumes(mtrain, tmp_path):
    stored = tmp_path / "last.safetensors"
    stored.write_bytes(
        lzma.decompress((runs.TINY.parent / "checkpoint-v1.safetensors.xz").read_bytes())
    )
    before = load_file(stored)
    with safe_open(stored, "np") as file:
        (tmp_path / "config.ini").write_text(file.metadata()["mtrain.config"])
    mtrain("eval", "--weights", stored, "--cpus", 1, "--set", "data.builtin_val=2")
    mtrain(
        "--out",
        tmp_path,
        "--resume",
        "--cpus",
        2,
        "--set",
        "train.steps=3",
        "--set",
        "eval.every=never",
    )

    after = load_file(stored)
    assert [line["step"] for line in runs.steps(tmp_path)] == [3] and after.keys() == before.keys()
    # AdamW's second moment can only fall by its decay, so this shows that it was read.
    name = "optimizer.second_moment.roi_heads.box_predictor.cls_score.bias"
    assert np.all(after[name] >= 0.998 * before[name]) and before[name].min() > 0
    assert all(np.array_equal(after[name], t) for name, t in before.items() if "body" in name)
