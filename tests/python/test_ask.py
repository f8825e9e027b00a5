"""`predict --question`, and `check` on questions."""

import json
import shutil

import numpy as np
import pytest
import question_runs
import runs
from PIL import Image, ImageDraw
from question_files import documents, question, save, write_split
from question_runs import ANIMALS, TINY, train

ANIMAL = "What animal is this?"
COLOURS = {"red": (220, 30, 30), "green": (30, 220, 30), "blue": (30, 30, 220)}


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return question_runs.write_set(tmp_path_factory.mktemp("set"))


@pytest.fixture(scope="module")
def ask(mtrain):
    def run(weights, *words, questions=(ANIMAL,), status=0, cpus=1):
        asked = [word for text in questions for word in ("--question", text)]
        flags = ("--weights", weights, "--cpus", cpus, "--json")
        result = mtrain("predict", *flags, *words, *asked, status=status)
        return json.loads(result.stdout)["replies"] if result.stdout else [], result.stderr

    return run


@pytest.fixture(scope="module")
def weights(mtrain, data, tmp_path_factory):
    """They have learned the animals of `data`."""
    out = tmp_path_factory.mktemp("learned")
    settings = ("train.steps=150", "train.lr=0.02", "train.micro_batch=10", "eval.every=never")
    train(mtrain, out, *settings, "mlb.dropout=0", flags=(*data, "--cpus", 1))
    return out / "last.safetensors"


def test_stored_features_by_name_id_and_folder(ask, data, weights, tmp_path):
    photo = tmp_path / "photos" / "COCO_any2014_000000000022.jpg"
    photo.parent.mkdir()
    photo.touch()
    images = ["COCO_any2014_000000000020.jpg", "21", photo.parent]
    flags = (*data[2:], *images, "--out", tmp_path / "out")
    replies, _ = ask(weights, *flags, questions=(ANIMAL, "Is it cute?"))
    assert [(reply["image"], reply["question"], reply["answer"]) for reply in replies] == [
        (str(name), text, answer)
        for image, name in zip((20, 21, 22), (*images[:2], photo), strict=True)
        for text, answer in ((ANIMAL, ANIMALS[image % 3]), ("Is it cute?", "yes"))
    ]
    for reply in replies:
        chances = [answer["probability"] for answer in reply["answers"]]
        assert chances == sorted(chances, reverse=True) and sum(chances) == pytest.approx(1, 1e-4)
    assert json.loads((tmp_path / "out" / "answers.json").read_text())["replies"] == replies
    assert ask(weights, *flags, questions=(ANIMAL, "Is it cute?"), cpus=3)[0] == replies
    assert ask(weights, *data[2:], 21, questions=["Is it cute?"])[0] == [replies[3]]


def test_unknown_words_are_one_token(ask, data, weights):
    wordings = ["What zebra is this?", "WHAT qu\u00e9 is this", "What is this?"]
    replies, log = ask(weights, *data[2:], 20, questions=wordings)
    assert replies[0]["answers"] == replies[1]["answers"] != replies[2]["answers"]
    assert 'does not know the word "zebra"' in log


def test_text_stays_text(mtrain, data, weights):
    words = ("--question", ANIMAL + "\x1b[2J", "--question", "Is it cute?", "--cpus", 1)
    result = mtrain("predict", "--weights", weights, *data[2:], 22, *words)
    assert "\x1b" not in result.stdout + result.stderr
    assert result.stdout.splitlines()[1].startswith("22: Is it cute? yes (")


def test_an_image_without_features_spoils_no_other(ask, data, weights):
    replies, log = ask(weights, *data[2:], "cat20.jpg", 20, status=2)
    assert [reply["image"] for reply in replies] == ["20"] and "cat20.jpg has no features" in log


def test_refusals(ask, mtrain, data, weights, tmp_path):
    def refusal(*words, **options):
        return ask(weights, *words, status=2, **options)[1]

    assert "--features PATH" in refusal("photo.jpg")
    assert "name some images" in refusal(*data[2:])
    assert "has no words" in refusal(*data[2:], 20, questions=["?"])
    assert "eval --submission" in refusal(*data)
    wider = question_runs.write_features(tmp_path / "wider", [20], channels=6)
    assert "2x3x6, but the model reads 2x3x5" in refusal("--features", wider, 20)
    runs.train(mtrain, tmp_path / "boxes", "train.steps=1", "eval.every=never", cpus=1)
    assert "answers no questions" in ask(tmp_path / "boxes/last.safetensors", 20, status=2)[1]


def draw_squares(folder, count):
    """Picture n has one square, of the colour n % 3."""
    folder.mkdir()
    for number in range(count):
        picture = Image.new("RGB", (96, 96), (128, 128, 128))
        corner = 10 + 3 * number
        colour = list(COLOURS.values())[number % 3]
        ImageDraw.Draw(picture).rectangle((corner, corner, corner + 34, corner + 34), colour)
        picture.save(folder / f"{number}.png")
    return folder


@pytest.mark.parametrize("glimpses", [0, 2])
def test_the_recorded_backbone_gives_the_stored_features(ask, mtrain, tmp_path, glimpses):
    photos, features = draw_squares(tmp_path / "photos", 6), tmp_path / "photos.features"
    backbone = ["model.backbone=resnet18", "model.width=8", "extract.size=64", "extract.type=fp32"]
    settings = [word for text in (*backbone, "extract.weights=none") for word in ("--set", text)]
    mtrain("extract", photos, "--out", features, *settings, "--cpus", 1)
    records = [question(n, "Which colour?", [list(COLOURS)[n % 3]] * 10, n) for n in range(6)]
    flags = ("--data", write_split(tmp_path / "q", "train", records), "--features", features)
    train(mtrain, tmp_path / "run", f"mlb.glimpses={glimpses}", flags=(*flags, "--cpus", 1))
    (photos / "broken.png").write_text("no picture")

    def chances(*words):
        model = tmp_path / "run" / "last.safetensors"
        replies, log = ask(model, photos, *words, questions=["Which colour?"], status=2)
        assert len(replies) == 6 and "broken.png" in log
        return np.array([[a["probability"] for a in reply["answers"]] for reply in replies])

    stored = chances("--features", features)
    assert np.ptp(stored, axis=0).max() > 1e-3
    np.testing.assert_allclose(chances(), stored, atol=1e-5)


@pytest.mark.long
def test_the_demo_answers_about_new_pictures(ask, mtrain, tmp_path):
    settings = ("train.steps=400", "data.builtin_train=600", "eval.every=never")
    mtrain(*runs.arguments(tmp_path / "run", settings, "vqa_demo.ini"), "--cpus", 1)
    model = tmp_path / "run" / "last.safetensors"
    wordings = ["What colour is the square?", "Is there a circle?"]
    replies, _ = ask(model, draw_squares(tmp_path / "photos", 3), questions=wordings)
    assert [reply["answer"] for reply in replies] == ["red", "no", "green", "no", "blue", "no"]
    assert ask(model, questions=wordings[:1])[0][7]["image"] == "val-00008"


def check(mtrain, *words, status=0):
    report = json.loads(mtrain("check", *words, "--json", status=status).stdout)
    return report, {problem["kind"]: problem for problem in report["problems"]}


def test_check_counts_what_training_would_see(mtrain, data):
    flags = ("--cfg", TINY, "--cpus", 2, "--set", "questions.answers=2")
    report, problems = check(mtrain, *data, *flags)
    keys = ("name", "use", "images", "questions", "annotated", "answerable")
    assert [[split[key] for key in keys] for split in report["splits"]] == [
        ["train2014", "training", 18, 37, True, 24],
        ["val2014", "validation", 7, 14, True, 10],
        ["test2015", None, 5, 10, False, 0],
    ]
    assert (report["words"], report["answers"], problems) == (15, 2, {})
    assert "2x3x5" in report["features"]
    assert [device["activation_bytes"] > 0 for device in report["devices"]] == [True, True]
    report, problems = check(mtrain, *data[:2])
    assert report["can_train"] and list(problems) == ["no_features"]


def test_check_reports_every_problem_of_the_features(mtrain, data, tmp_path):
    features = shutil.copytree(data[3], tmp_path / "features")
    for image in (101, 20):
        (features / f"COCO_any2014_{image:012}.npz").unlink()
    np.savez(features / f"COCO_any2014_{102:012}.npz", x=np.full((5, 2, 3), np.nan, np.float32))
    _, problems = check(mtrain, *data[:2], "--features", features, status=2)
    assert problems["missing_features"]["count"] == 2
    assert "question 1010: image 101" in problems["missing_features"]["examples"][0]
    assert "000000000102" in problems["bad_features"]["examples"][0]


def test_check_reports_every_problem_of_the_questions(mtrain, tmp_path):
    texts = ["Is it?", "?", "very " * 30, 7, None, "Is it?", "Is it?"]
    asked, answered = documents([question(n, text) for n, text in enumerate(texts)])
    asked["questions"].append(asked["questions"][0])
    answered["annotations"][5]["answers"] = [[], {}]
    save(tmp_path / "questions.json", asked)
    save(tmp_path / "annotations.json", answered)
    report, problems = check(mtrain, "--data", tmp_path, status=2)
    assert report["splits"][0]["questions"] == 5
    assert {kind: (p["severity"], p["count"]) for kind, p in problems.items()} == {
        "bad_label_row": ("error", 2),
        "repeated_question": ("error", 1),
        "unanswered_question": ("error", 1),
        "unasked_annotation": ("warning", 1),
        "empty_question": ("warning", 1),
        "long_question": ("warning", 1),
        "no_features": ("warning", 1),
    }


def test_boxes_and_questions_in_one_folder(mtrain, tmp_path):
    write_split(runs.write_photos(tmp_path) / "annotations", "train2014", [question(1)])
    assert check(mtrain, "--data", tmp_path)[0]["splits"][0]["objects"] == 8
    report, _ = check(mtrain, "--data", tmp_path, "--cfg", TINY, "--cpus", 1)
    assert report["splits"][0]["questions"] == 1


def test_check_on_the_real_sample(mtrain, shared_data):
    report, _ = check(mtrain, "--data", shared_data("vqa-v2-200"))
    assert sum(split["questions"] for split in report["splits"]) == 200
