"""Training and evaluating models that answer questions: the one trainer on another task."""

import json
import math
import re
import shutil

import numpy as np
import pytest
import question_files
import question_runs
import runs
import standin
from question_runs import ANIMALS, IMAGES, SPLITS, TINY, train
from safetensors import safe_open
from safetensors.numpy import load_file

SAMPLE = TINY.with_name("checkpoint-v1-answers.safetensors")
LEARNING = ("train.steps=150", "eval.every=50", "train.lr=0.02", "train.micro_batch=10")
NO_DROPOUT = ("mlb.dropout=0", "mlb.question_dropout=0")
ONE = ("--cpus", 1)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return question_runs.write_set(tmp_path_factory.mktemp("set"))


@pytest.fixture(scope="module")
def learned(mtrain, data, tmp_path_factory):
    """The folder of a run that has learned all there is to learn."""
    out = tmp_path_factory.mktemp("learned")
    train(mtrain, out, *LEARNING, *NO_DROPOUT, flags=(*data, *ONE))
    return out


def evaluations(out):
    return [line for line in runs.lines(out) if "accuracy" in line]


def metadata(path):
    with safe_open(path, "np") as file:
        return file.metadata()


def vocabulary(path):
    return json.loads(metadata(path)["mtrain.vocabulary"])


def right_answers(split):
    return [
        {"question_id": image * 10 + number, "answer": answer}
        for image in SPLITS[split]
        for number, answer in enumerate([ANIMALS[image % len(ANIMALS)], "yes"])
    ]


def outcome(out):
    measured = [{k: v for k, v in line.items() if k != "sent_bytes"} for line in runs.untimed(out)]
    best = {name: w.tobytes() for name, w in load_file(out / "best.safetensors").items()}
    return runs.digest(out), best, measured


@pytest.mark.parametrize("glimpses", [0, 2])
def test_the_same_bytes_on_any_workers_in_ranks_and_after_resuming(
    mtrain, data, tmp_path, glimpses
):
    def run(name, *flags, settings=()):
        train(mtrain, tmp_path / name, f"mlb.glimpses={glimpses}", *settings, flags=data + [*flags])
        return outcome(tmp_path / name)

    expected = run("one", *ONE, settings=["data.loaders=0"])
    assert run("three", "--cpus", 3, settings=["data.loaders=4"]) == expected
    assert run("ranks", "--ranks", 2, *ONE) == expected
    assert run("parts", "--cpus", 2, settings=["train.steps=3"])[0] != expected[0]
    mtrain("--out", tmp_path / "parts", "--resume", "--set", "train.steps=6", "--cpus", 3)
    assert outcome(tmp_path / "parts") == expected


def test_it_learns_what_the_features_show(learned):
    last = evaluations(learned)[-1]
    assert (last["accuracy"], last["accuracy_other"], last["accuracy_yes_no"]) == (1, 1, 1)
    assert last["accuracy_number"] == -1


def test_targets_are_drawn_by_the_peoples_counts(mtrain, data, learned, tmp_path):
    """18 of the 37 questions have the answers of a coin that falls 7 to 3."""

    def late_loss(out):
        return np.mean([step["loss"] for step in runs.steps(out)[-75:]])

    entropy = -(0.7 * math.log(0.7) + 0.3 * math.log(0.3))
    assert late_loss(learned) == pytest.approx(entropy * 18 / 37, abs=0.03)
    settings = (*LEARNING, *NO_DROPOUT, "questions.target=commonest")
    train(mtrain, tmp_path, *settings, flags=(*data, *ONE))
    assert late_loss(tmp_path) < 0.01


@pytest.mark.parametrize(
    "flags",
    [ONE, ("--cpus", 3, "--set", "train.micro_batch=4"), ("--ranks", 2, *ONE)],
    ids=["one", "three", "ranks"],
)
def test_eval_answers_every_question_once(mtrain, data, learned, tmp_path, flags):
    weights = ("--weights", learned / "last.safetensors")
    words = ("eval", *weights, *data, *flags, "--results", tmp_path / "val.json", "--json")
    report = json.loads(mtrain(*words).stdout)
    assert (report["questions"], report["accuracy"]) == (14, 1)
    assert json.loads((tmp_path / "val.json").read_text()) == right_answers("val2014")


def test_a_split_without_annotations_gives_a_submission(mtrain, data, learned, tmp_path):
    words = ("eval", "--weights", learned / "best.safetensors", *data, "--split", "test2015", *ONE)
    assert "--submission" in mtrain(*words, status=2).stderr
    report = json.loads(mtrain(*words, "--submission", tmp_path / "test.json", "--json").stdout)
    assert report["questions"] == 10 and "accuracy" not in report
    assert json.loads((tmp_path / "test.json").read_text()) == right_answers("test2015")


def test_real_questions_are_held_out_again_and_marked_by_the_official_rule(
    mtrain, shared_data, tmp_path
):
    folder = shared_data("vqa-v2-200")
    truth = json.loads((folder / "annotations.json").read_text())["annotations"]
    images = sorted({record["image_id"] for record in truth})
    np.save(tmp_path / "f.npy", np.random.default_rng(0).random((len(images), 8), np.float32))
    (tmp_path / "f.txt").write_text("".join(f"{image}\n" for image in images))
    flags = ("--data", folder, "--features", tmp_path / "f.npy", *ONE)
    settings = ("mlb.glimpses=0", "questions.answers=30", "train.steps=30", "eval.every=30")
    train(mtrain, tmp_path / "run", *settings, flags=flags)

    weights = ("--weights", tmp_path / "run" / "last.safetensors")
    report = mtrain("eval", *weights, *flags, "--results", tmp_path / "val.json", "--json").stdout
    people = {r["question_id"]: [a["answer"] for a in r["answers"]] for r in truth}
    given = json.loads((tmp_path / "val.json").read_text())
    marks = [question_files.accuracy(r["answer"], people[r["question_id"]]) for r in given]
    assert len(given) < len(truth) / 2 and 0 < np.mean(marks) < 1
    assert json.loads(report)["accuracy"] == pytest.approx(np.mean(marks), abs=1e-12)
    assert json.loads(report)["accuracy"] == evaluations(tmp_path / "run")[-1]["accuracy"]


def test_accuracy_decides_the_best_weights_and_the_patience(mtrain, data, tmp_path):
    settings = (*LEARNING, *NO_DROPOUT, "eval.every=10", "eval.patience=4")
    log = train(mtrain, tmp_path, *settings, flags=(*data, *ONE)).stderr
    best = max(evaluations(tmp_path), key=lambda line: line["accuracy"])
    kept = metadata(tmp_path / "best.safetensors")
    assert (int(kept["mtrain.step"]), float(kept["mtrain.ap"])) == (best["step"], best["accuracy"])
    assert "Stopping early" in log and len(runs.steps(tmp_path)) == best["step"] + 40 < 150


@pytest.mark.parametrize("image", [107, 22], ids=["train", "val"])
def test_a_question_without_features_is_named_before_training(mtrain, data, tmp_path, image):
    fewer = question_runs.write_features(tmp_path / "fewer", set(IMAGES) - {image})
    flags = (*data[:2], "--features", fewer, *ONE)
    error = train(mtrain, tmp_path / "run", flags=flags, status=2).stderr.split("error: ")[1]
    assert f"questions.json: question {image * 10}: " in error and str(fewer) in error
    assert not (tmp_path / "run" / "metrics.jsonl").exists()


def test_other_features_are_refused(mtrain, data, learned, tmp_path):
    assert "--features" in train(mtrain, tmp_path / "none", flags=data[:2], status=2).stderr

    wider = question_runs.write_features(tmp_path / "wider", IMAGES, channels=6)
    words = ("eval", "--weights", learned / "last.safetensors", *data[:2], "--features", wider)
    assert "are 2x3x6, but the model reads 2x3x5" in mtrain(*words, *ONE, status=2).stderr

    other = question_runs.write_features(tmp_path / "other", IMAGES, seed=1)
    shutil.copytree(learned, tmp_path / "run")
    log = mtrain("--out", tmp_path / "run", "--resume", "--features", other, *ONE, status=2).stderr
    assert "cannot resume: it was trained on other features" in log


def test_a_step_that_is_not_finite_names_its_questions_and_can_be_replayed(mtrain, data, tmp_path):
    spoilt = question_runs.write_features(tmp_path / "spoilt", IMAGES)
    np.savez(next(spoilt.glob("*107.npz")), x=np.full((5, 2, 3), np.nan, np.float32))
    flags = (*data[:2], "--features", spoilt, *ONE)
    log = train(mtrain, tmp_path / "run", flags=flags, status=1).stderr
    named = re.search(r"loss_answer is not finite (\(questions: [\d, ]*107[01][\d, ]*\))", log)
    assert named and named[1] in mtrain("replay", "--run", tmp_path / "run", *ONE).stdout


def test_initial_weights_keep_the_rows_of_known_words_and_answers(mtrain, learned, tmp_path):
    """The config asks for no attention, as a shipped one may, and the weights overrule it."""
    other = tmp_path / "other"
    flags = question_runs.write_set(other, ["zebra", "émeu", "cat"])
    for path in other.glob("questions/*questions.json"):
        path.write_text(path.read_text().replace("Is it cute", "Aardvarks aside, is it lovely"))
    old, new = learned / "last.safetensors", tmp_path / "run" / "last.safetensors"
    settings = ["train.steps=1", "train.lr=0", "train.batch=64"]
    mtrain(*runs.arguments(new.parent, settings, "mlb_vqa.ini"), *flags, "--weights", old, *ONE)

    before, after = load_file(old), load_file(new)
    named = {
        "seq2vec.embedding.weight": lambda v: ["<padding>", "<unknown>", *v["words"]],
        "linear_classif.weight": lambda v: v["answers"],
        "linear_classif.bias": lambda v: v["answers"],
    }
    for name in (name for name in before if not name.startswith("optimizer.")):
        if name not in named:
            np.testing.assert_array_equal(after[name], before[name])
            continue
        then, now = named[name](vocabulary(old)), named[name](vocabulary(new))
        shared = set(then) & set(now)
        assert set(now) - shared and any(then.index(row) != now.index(row) for row in shared)
        for row in shared:
            np.testing.assert_array_equal(
                after[name][now.index(row)], before[name][then.index(row)]
            )


def test_a_state_dict_is_exported_with_its_vocabulary(mtrain, data, learned, tmp_path):
    source = learned / "last.safetensors"
    for name in ("model.safetensors", "model.pth"):
        mtrain("export", "--weights", source, "--out", tmp_path / name)
        report = mtrain("eval", "--weights", tmp_path / name, *data, *ONE, "--json").stdout
        assert json.loads(report)["accuracy"] == 1
    weights = {k: v for k, v in load_file(source).items() if not k.startswith("optimizer.")}
    np.testing.assert_equal(load_file(tmp_path / "model.safetensors"), weights)
    assert sorted(vocabulary(tmp_path / "model.safetensors")["answers"]) == sorted(
        [*ANIMALS, "yes", "no"]
    )


@pytest.mark.parametrize(
    ("words", "reason"),
    [
        (["export", "--out", "model.onnx"], "export it as .pth or .safetensors"),
        (["export", "--out", "model.weights"], "export it as .pth or .safetensors"),
        (["propose", "--out", "boxes.proposals"], "has no RPN"),
        (["predict", ".", "--out", "pictures"], "--question"),
        (["eval", "--set", "model.type=rpn"], "for another model.type"),
        (["--cfg", runs.TINY, "--out", "run"], "for another model.type"),
        (["--cfg", TINY, "--set", "eval.metric=ap"], "answers have only an accuracy"),
        (["--cfg", TINY, "--set", "data.sampler=image_weights"], "questions are only shuffled"),
        (["--cfg", "staged.ini"], "only detectors are trained in stages"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_what_needs_boxes_refuses_it(mtrain, tmp_path, words, reason):
    (tmp_path / "staged.ini").write_text("extends = vqa_demo\n[stage.one]\n[stage.two]\n")
    assert reason in mtrain(*words, "--weights", SAMPLE, cwd=tmp_path, status=2).stderr


def test_a_detectors_weights_are_refused(mtrain, tmp_path):
    runs.train(mtrain, tmp_path / "boxes", "train.steps=1", "eval.every=never", cpus=1)
    flags = ("--weights", tmp_path / "boxes" / "last.safetensors", *ONE)
    assert "these weights read pictures" in train(mtrain, tmp_path, flags=flags, status=2).stderr


def test_the_stored_checkpoint_still_answers_as_it_did(mtrain, data, tmp_path):
    mtrain("eval", "--weights", SAMPLE, *data, *ONE, "--results", tmp_path / "val.json")
    assert json.loads((tmp_path / "val.json").read_text()) == right_answers("val2014")


def test_the_report_and_the_events_show_accuracy(learned):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    page = (learned / "report.html").read_text()
    assert "id=answer_types" in page and "<bdi>is it</bdi>" in page and "Questions a second" in page
    assert "&#60;dog&#62;" in page and "<dog>" not in page
    events = EventAccumulator(str(learned)).Reload()
    assert [(e.step, e.value) for e in events.Scalars("val/accuracy")] == [
        (line["step"], np.float32(line["accuracy"])) for line in evaluations(learned)
    ]
    assert len(events.Scalars("train/loss_answer")) == 150


@standin.needs_standin
@pytest.mark.parametrize("glimpses", [pytest.param(0, marks=pytest.mark.long), 2])
def test_simulated_gpus_agree_with_each_other_and_with_the_cpu(mtrain, tmp_path, glimpses):
    settings = {"mlb.glimpses": glimpses, "train.steps": 3, "train.batch": 12}
    one = standin.Run(tmp_path / "one", "--gpus 0", settings, config=TINY)
    three = standin.Run(tmp_path / "three", "--gpus 0,1,3", settings, config=TINY)
    assert outcome(three.folder) == outcome(one.folder)
    train(mtrain, tmp_path / "cpu", flags=(*standin.set_flags(settings), *ONE))
    expected = [step["loss"] for step in runs.steps(tmp_path / "cpu")]
    assert [step["loss"] for step in one.steps] == pytest.approx(expected, rel=1e-4)
    assert evaluations(one.folder)[0]["accuracy"] == evaluations(tmp_path / "cpu")[0]["accuracy"]


@pytest.mark.parametrize(
    "shorter",
    [
        ("train.steps=500", "data.builtin_train=800", "data.builtin_val=200"),
        pytest.param((), marks=pytest.mark.long),
    ],
    ids=["short", "whole"],
)
def test_the_demo_answers_from_the_pictures(mtrain, tmp_path, shorter):
    def accuracy(name, *settings):
        words = runs.arguments(tmp_path / name, shorter + settings, "vqa_demo.ini")
        return json.loads(mtrain(*words, "--cpus", 1, "--json").stdout)["accuracy"]

    assert accuracy("seeing") > 0.9
    assert accuracy("blind", "data.features_blank=true") < 0.5


@pytest.mark.long
@pytest.mark.parametrize("config", ["mlb_vqa.ini", "mlb_att_vqa.ini"])
def test_the_published_recipes_take_a_step(mtrain, data, tmp_path, config):
    settings = ["train.steps=1", "train.batch=16", "train.micro_batch=16"]
    mtrain(*runs.arguments(tmp_path, settings, config), *data, *ONE)
    (step,) = runs.steps(tmp_path)
    assert step["lr"] == 1e-4 and step["loss"] == pytest.approx(math.log(5), abs=0.2)
    for checkpoint in tmp_path.glob("*.safetensors"):
        checkpoint.unlink()
