"""Every command holds out the same images, and joined data sets keep their own splits."""

import json
import shutil

import pytest
import runs
from photo_sets import BOX, convert, data_flags, labelled, labels_of, write_coco, write_voc
from runs import digest
from safetensors.numpy import load_file

STEP = ("train.steps=1", "train.batch=2", "train.precision=fp32")
KEEP_ALL = ("--set", "roi.score_threshold=0")


def train(mtrain, out, paths, *settings):
    return runs.train(mtrain, out, *STEP, *settings, cpus=1, flags=data_flags(paths)).stderr


def evaluate(mtrain, run, paths, *flags):
    weights = ("--weights", run / "last.safetensors", "--cpus", 1, "--json")
    return json.loads(mtrain("eval", *weights, *data_flags(paths), *KEEP_ALL, *flags).stdout)


def score(mtrain, results, paths, *flags):
    truth = data_flags(paths, "--truth")
    return json.loads(mtrain("score", *truth, "--results", results, "--json", *flags).stdout)


def split(mtrain, tmp_path, name, *paths, flags=()):
    return convert(mtrain, tmp_path / "split.json", *paths, flags=("--split", name, *flags))


@pytest.mark.parametrize("with_test", [False, True])
def test_every_command_holds_out_the_same_images(mtrain, tmp_path, with_test):
    labels, data, run = labelled(20), tmp_path / "data", tmp_path / "run"
    write_voc(data / "train" if with_test else data, labels)
    if with_test:
        write_voc(data / "test", labelled(7))
    val = split(mtrain, tmp_path, "val", data)
    held, rest = labels_of(val), labels_of(split(mtrain, tmp_path, "rest", data))
    assert 3 <= len(held) <= 5 and len(held) + len(rest) == 20 and held | rest == labels

    log = train(mtrain, run, [data], "eval.every=1")
    assert f"{len(held)} of the 20 images" in log and "held out" in log
    # The run is that of a data set with only the rest in it, whether or not it validates.
    train(mtrain, tmp_path / "rest", [tmp_path / "split.json"], "data.val_fraction=0")
    assert runs.untimed(run)[0] == runs.untimed(tmp_path / "rest")[0]
    train(mtrain, tmp_path / "quiet", [data], "eval.every=never", "data.loaders=0")
    assert digest(tmp_path / "quiet") == digest(run)

    results = tmp_path / "results.json"
    evaluated = evaluate(mtrain, run, [data], "--results", results)
    found = {detection["image_id"] for detection in json.loads(results.read_text())}
    assert found == {image["id"] for image in val["images"]}
    assert score(mtrain, results, [data], "--split", "val") == evaluated
    if not with_test:
        assert "add --split val" in mtrain("score", "--truth", data, "--results", results).stderr

    summary = json.loads(mtrain("check", "--data", data, "--json").stdout)["splits"]
    assert [(s["use"], s["held_out"], s["images"]) for s in summary] == [
        ("training", False, len(rest)),
        ("validation", True, len(held)),
        *[(None, False, 7)] * with_test,
    ]


def test_only_a_models_own_data_is_cut(mtrain, tmp_path):
    own = write_coco(tmp_path / "own" / "labels.json", labelled(10))
    other = write_coco(tmp_path / "other" / "labels.json", labelled(10, prefix="other"))
    run, results = tmp_path / "run", tmp_path / "results.json"
    train(mtrain, run, [own], "data.split_seed=5", "data.val_fraction=0.3")
    moved = shutil.copytree(own.parent, tmp_path / "moved")
    evaluated = evaluate(mtrain, run, [moved], "--results", results)
    assert evaluated["images"] == 3
    keys = ("--set", "data.split_seed=5", "--set", "data.val_fraction=0.3")
    assert score(mtrain, results, [own], "--split", "val", *keys) == evaluated

    assert evaluate(mtrain, run, [own], "--split", "all")["images"] == 10
    assert evaluate(mtrain, run, [other.parent], "--results", results)["images"] == 10
    assert score(mtrain, results, [other])["images"] == 10


def test_the_choice_rests_on_names_and_the_seed(mtrain, tmp_path):
    def held(path, *flags):
        return set(labels_of(split(mtrain, tmp_path, "val", path, flags=flags)))

    labels = labelled(30)
    coco = write_coco(tmp_path / "a" / "x.json", labels, photos=False)
    backwards = dict(reversed(labels.items()))
    again = write_coco(tmp_path / "b" / "y.json", backwards, {"dog": 3, "cat": 9}, 70, False)
    # Checkpoints rely on this choice. The numbers are from a statement of it in Python.
    assert held(coco) == {f"{i}.png" for i in (3, 6, 13, 15, 16)}
    assert held(again) == held(write_voc(tmp_path / "c", labels)) == held(coco)
    assert held(coco, "--set", "data.split_seed=1") != held(coco)


def test_when_nothing_is_held_out(mtrain, tmp_path):
    data = write_voc(tmp_path / "data", labelled(6))
    log = train(mtrain, tmp_path / "off", [data], "data.val_fraction=0", "eval.every=1")
    assert ": 6 images" in log and "nothing is evaluated" in log and "held out" not in log

    lone = write_voc(tmp_path / "lone", labelled(2))  # one image of each class
    log = train(mtrain, tmp_path / "run", [lone], "eval.every=1")
    assert ": 2 images" in log and "nothing is evaluated" in log
    assert evaluate(mtrain, tmp_path / "run", [lone])["images"] == 2
    refusal = mtrain("convert", "--data", lone, "--split", "val", "--out", "x.json", status=2)
    assert "too few labelled images" in refusal.stderr

    write_voc(tmp_path / "two" / "train", labelled(6))
    write_voc(tmp_path / "two" / "test", labelled(3))
    log = train(mtrain, tmp_path / "on-test", [tmp_path / "two"], "data.val_split=test")
    assert ": 6 images" in log and "held out" not in log


def test_an_empty_validation_split_counts_as_none(mtrain, tmp_path):
    write_coco(tmp_path / "data" / "train.json", labelled(10))
    write_coco(tmp_path / "data" / "val.json", {})
    log = train(mtrain, tmp_path / "run", [tmp_path / "data"], "eval.every=1")
    assert "2 of the 10 images" in log and "ap" in runs.lines(tmp_path / "run")[-1]


def test_classes_match_across_splits_by_name(mtrain, tmp_path):
    val = labelled(4, prefix="v")
    for name, ids in (("same", {"cat": 1, "dog": 2}), ("other", {"dog": 1, "owl": 2, "cat": 7})):
        write_coco(tmp_path / name / "set" / "train.json", labelled(4))
        owl = {"owl.png": [("owl", BOX)]} if "owl" in ids else {}
        write_coco(tmp_path / name / "set" / "val.json", val | owl, ids)
    log = train(mtrain, tmp_path / "run", [tmp_path / "other"], "eval.every=1")
    assert 'count as missed: 1 in 1 class, first "owl"' in log

    def detections(name):
        results = tmp_path / f"{name}.json"
        classes = evaluate(mtrain, tmp_path / "run", [tmp_path / name], "--results", results)
        names = {c["id"]: c["name"] for c in classes["classes"]}
        found = [d for d in json.loads(results.read_text()) if d["image_id"] <= len(val)]
        return [{**d, "category_id": names[d["category_id"]]} for d in found]

    assert detections("other") == detections("same") != []


def test_joined_sets_keep_their_own_splits(mtrain, tmp_path):
    first, second = tmp_path / "sets" / "coco", tmp_path / "sets" / "voc"
    parts = {"train": labelled(4), "valid": labelled(2)}
    for name, labels in parts.items():
        write_coco(first / name / "_annotations.coco.json", labels, {"cat": 1, "dog": 2})
    write_voc(second, labelled(10, ("ant", "dog")))
    held, rest = (labels_of(split(mtrain, tmp_path, name, second)) for name in ("val", "train"))

    def under(folder, labels):
        return {f"{folder}/{name}": objects for name, objects in labels.items()}

    both = convert(mtrain, tmp_path / "both.json", first, second)
    assert labels_of(both, "train") == under("coco/train", parts["train"]) | under("voc", rest)
    assert labels_of(both, "val") == under("coco/valid", parts["valid"]) | under("voc", held)
    assert [(c["id"], c["name"]) for c in both["categories"]] == [
        (1, "cat"),
        (2, "dog"),
        (3, "ant"),
    ]
    assert len({image["id"] for image in both["images"]}) == 16

    run, results = tmp_path / "run", tmp_path / "results.json"
    log = train(mtrain, run, [first, second], "eval.every=1")
    assert ": 12 images, 12 objects, 3 classes" in log
    evaluated = evaluate(mtrain, run, [first, second], "--results", results)
    assert evaluated["images"] == 4 and sum(c["detections"] for c in evaluated["classes"]) > 0
    assert score(mtrain, results, [first, second], "--split", "val") == evaluated
    split(mtrain, tmp_path, "val", first, second)
    assert score(mtrain, results, [tmp_path / "split.json"]) == evaluated
    train(mtrain, tmp_path / "converted", [tmp_path / "both.json"])
    assert ": 12 images" in train(
        mtrain, tmp_path / "key", [], f"data.path={first}", f"data.join={second}"
    )


def test_a_set_of_backgrounds_can_be_joined(mtrain, tmp_path):
    empty = write_voc(tmp_path / "empty", {f"{i}.png": [] for i in range(5)})
    things = write_voc(tmp_path / "things", labelled(5, ["cat"]))
    assert ": 9 images, 4 objects" in train(mtrain, tmp_path / "run", [empty, things])


def test_training_is_the_same_without_boxes_that_have_no_area(mtrain, tmp_path):
    clean = labelled(6)
    bad = {**clean, "1.png": [("cat", [8, 8, 0, 5]), *clean["1.png"], ("dog", [30, 8, -6, 5])]}
    write_coco(tmp_path / "clean.json", clean)
    write_coco(tmp_path / "bad.json", bad)
    epochs = ("train.steps=3", "train.batch=4")
    assert "no area" not in train(mtrain, tmp_path / "a", [tmp_path / "clean.json"], *epochs)
    log = train(mtrain, tmp_path / "b", [tmp_path / "bad.json"], *epochs)
    assert log.count("no area") == 1 and "left out of training: 2 (first: " in log
    assert runs.untimed(tmp_path / "a") == runs.untimed(tmp_path / "b")
    weights = [load_file(tmp_path / run / "last.safetensors") for run in "ab"]
    assert all((weights[0][name] == weights[1][name]).all() for name in weights[0])
