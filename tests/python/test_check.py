"""`mtrain check` finds every planted fault at once, and its verdict is training's."""

import json
import re
import shutil
import unicodedata

import numpy as np
import pytest
import runs
from photo_sets import BOX, ODD_NAMES, labelled, write_coco, write_photo, write_voc
from PIL import Image

TINY = ("--cfg", runs.TINY, "--cpus", 1)


def check(mtrain, data, *flags, status=0):
    return json.loads(mtrain("check", "--data", data, "--json", *flags, status=status).stdout)


def counts(result, severity=None):
    return {p["kind"]: p["count"] for p in result["problems"] if severity in (None, p["severity"])}


def examples(result, kind):
    return next("\n".join(p["examples"]) for p in result["problems"] if p["kind"] == kind)


def write_splits(data, train, val=None):
    write_coco(data / "train.json", train)
    write_coco(data / "val.json", val or labelled(2, prefix="v"))
    return data


def damage(path):
    """A JPEG with a whole header and an end marker, which lacks half of its pixels."""
    Image.open(path).save(path, "JPEG")
    whole = path.read_bytes()
    path.write_bytes(whole[: len(whole) // 2] + b"\xff\xd9")


def test_a_clean_set(mtrain, tmp_path):
    data = write_splits(tmp_path, labelled(21) | {"none.png": []})
    result = check(mtrain, data)
    assert result["can_train"] and result["problems"] == result["devices"] == []
    figures = [
        (s["name"], s["images"], s["objects"], s["background_images"]) for s in result["splits"]
    ]
    assert figures == [("train", 22, 21, 1), ("val", 2, 2, 0)]
    assert result["classes"] == [
        {"id": 1, "name": "cat", "objects": {"train": 11, "val": 1}},
        {"id": 2, "name": "dog", "objects": {"train": 10, "val": 1}},
    ]
    assert mtrain("check", "--data", data).stdout.endswith("No problems found.\n")


def test_every_fault_is_found_at_once(mtrain, tmp_path):
    train = labelled(24, ["cat", "helmet"])
    train["0.png"] += [("cat", [8, 8, 0, 5]), ("cat", [70, 8, 6, 5]), ("cat", [40, 40, 30, 20])]
    train["2.png"] *= 3
    train["4.png"] += [("Cats", BOX), ("helemt", BOX)]
    val = labelled(3, ["cat", "helmet", "owl"], "v") | {"6.png": train["6.png"]}
    data = write_splits(tmp_path, train, val)
    for number in range(10, 17):
        (data / f"{number}.png").unlink()
    (data / "17.png").write_bytes(b"")
    (data / "18.png").write_bytes((data / "18.png").read_bytes()[:999])
    damage(data / "19.png")
    write_photo(data / "20.png", (64, 48))
    Image.open(data / "21.png").save(data / "22.png", compress_level=1)
    shutil.copy(data / "23.png", data / "v0.png")
    coco = json.loads((data / "train.json").read_text())
    coco["annotations"] += [
        {"image_id": 99, "category_id": 1, "bbox": BOX},
        {"image_id": 1, "category_id": 99, "bbox": BOX},
        {"image_id": 1, "category_id": 1, "bbox": [1, 2, 3]},
    ]
    (data / "train.json").write_text(json.dumps(coco))
    before = {path: path.read_bytes() for path in data.iterdir()}

    result = check(mtrain, data, status=2)
    assert counts(result, "error") == dict(
        bad_label_row=1, bad_id=2, missing_image=7, bad_image=2, damaged_image=1, size_mismatch=1
    )
    assert counts(result, "warning") == dict(
        empty_box=2,
        outside_box=1,
        duplicate_box=2,
        duplicate_image=1,
        copy_in_two_splits=1,
        image_in_two_splits=1,
        rare_class=2,
        class_not_in_training=1,
        class_not_in_split=2,
        similar_class_names=2,
    )
    assert re.findall(r"(\d+)\.png", examples(result, "missing_image")) == list(
        map(str, range(10, 15))
    )
    for kind, parts in {
        "bad_id": ["train.json", "image_id 99", "category_id 99"],
        "size_mismatch": ["20.png is 64x48, but is annotated as 64x64"],
        "duplicate_image": ["21.png", "22.png"],
        "copy_in_two_splits": ["23.png (train)", "v0.png (val)"],
        "image_in_two_splits": ["6.png is in splits train and val"],
        "similar_class_names": ['"Cats" and "cat"', '"helemt" and "helmet"'],
    }.items():
        assert all(part in examples(result, kind) for part in parts), kind

    text = mtrain("check", "--data", data, status=2).stdout
    headings = re.findall(r"^(error|warning): .*: (\d+)$", text, re.MULTILINE)
    assert headings == [(p["severity"], str(p["count"])) for p in result["problems"]]
    assert headings == sorted(headings, key=lambda heading: heading[0]) and "and 2 more" in text
    assert {path: path.read_bytes() for path in data.iterdir()} == before


def test_it_goes_on_past_label_files(mtrain, tmp_path):
    voc = write_voc(tmp_path / "voc", labelled(6))
    for name in ("1.xml", "4.xml"):
        (voc / name).write_text("<annotation><size>")
    (voc / "5.png").unlink()
    coco = write_splits(tmp_path / "coco", labelled(2))
    (coco / "train.json").write_text('{"images": [')
    (coco / "v1.png").unlink()
    result = check(mtrain, voc, "--data", coco, status=2)
    assert counts(result, "error") == dict(bad_label_file=3, missing_image=2)
    assert all(
        name in examples(result, "bad_label_file") for name in ("1.xml", "4.xml", "train.json")
    )


def break_unused_split(data):
    write_coco(data / "test.json", labelled(1, prefix="t"), photos=False)


FAULTS = {
    "missing in an unused split": (break_unused_split, [], 0),
    "missing in val": (lambda data: (data / "v0.png").unlink(), [], 2),
    "missing in val, never used": (
        lambda data: (data / "v0.png").unlink(),
        ["eval.every=never"],
        0,
    ),
    "damaged": (lambda data: damage(data / "0.png"), [], 2),
    "damaged, skipped": (lambda data: damage(data / "0.png"), ["data.skip_unreadable=1"], 0),
    "no box": (lambda data: write_splits(data, {"0.png": [("cat", [1, 1, 0, 0])]}), [], 2),
    "no shared class": (lambda data: write_splits(data, labelled(2, ["owl"])), [], 2),
    "no training split": (lambda data: (data / "train.json").rename(data / "test.json"), [], 2),
    "no memory": (
        lambda data: None,
        ["train.batch=16", "train.micro_batch=16", "data.min_size=16384", "data.max_size=16384"],
        2,
    ),
}


@pytest.mark.parametrize("fault", FAULTS)
def test_the_verdict_is_that_of_training(mtrain, tmp_path, fault):
    plant, settings, status = FAULTS[fault]
    data = write_splits(tmp_path / "data", labelled(2))
    plant(data)
    settings = ["train.steps=1", "train.batch=2", "eval.every=1", *settings]
    runs.train(mtrain, tmp_path / "run", *settings, cpus=1, flags=["--data", data], status=status)
    result = check(mtrain, data, *TINY, *(f"--set={s}" for s in settings), status=status)
    assert result["can_train"] == (status == 0) == (counts(result, "error") == {})
    assert set(counts(result)) - {"rare_class"}


def test_memory_is_what_training_plans(mtrain, tmp_path):
    data = write_splits(tmp_path / "data", labelled(3))
    settings = ("train.steps=1", "train.batch=4", "eval.every=1")  # the third device idles
    log = runs.train(mtrain, tmp_path / "run", *settings, cpus=3, flags=["--data", data]).stderr
    flags = ("--cfg", runs.TINY, "--cpus", 3, *(f"--set={s}" for s in settings))
    pattern = r"(cpu \d).*[;:] (.*?) for the model and (.*?) for activations"
    planned = re.findall(pattern, mtrain("check", "--data", data, *flags).stdout)
    assert planned == re.findall(pattern, log) and len(planned) == 3


def write_triangle(data):
    """One grey image, whose mask is the lower left half of its box."""
    write_splits(data, {"a.png": [("cat", [4, 20, 40, 40])]})
    Image.new("RGB", (64, 64), (128, 128, 128)).save(data / "a.png")
    coco = json.loads((data / "train.json").read_text())
    coco["annotations"][0]["segmentation"] = [[4, 20, 44, 60, 4, 60]]
    (data / "train.json").write_text(json.dumps(coco))
    return data


@pytest.mark.parametrize("model", ["rpn", "fast_rcnn", "mask_rcnn", "stages"])
def test_memory_of_each_model_is_what_training_plans(mtrain, tmp_path, model):
    data = write_triangle(tmp_path / "data")
    flags = ["--data", data, "--cpus", 1, "--set=train.steps=1", "--set=eval.every=1"]
    if model == "stages":
        flags += ["--cfg", runs.TINY.with_name("tiny_4stage.ini")]
    else:
        flags += ["--cfg", runs.TINY, f"--set=model.type={model}", "--set=mask.channels=8"]
    if model == "fast_rcnn":
        np.savez(tmp_path / "p.npz", **{name: [[4, 20, 40, 60]] for name in ("a", "v0", "v1")})
        flags += ["--proposals", tmp_path / "p.npz", "--set=data.proposals_test=40"]
    pattern = r"([\d.]+) (.)B for the model and ([\d.]+) (.)B for activations"
    trained = re.findall(pattern, mtrain(*flags, "--out", tmp_path / "run").stderr)
    units = {"k": 1e3, "M": 1e6}
    largest = max(trained, key=lambda m: float(m[0]) * units[m[1]] + float(m[2]) * units[m[3]])
    assert re.findall(pattern, mtrain("check", *flags).stdout) == [largest]


@pytest.mark.parametrize("flip_x, flip_y", [(0, 1), (1, 0)])
def test_samples_show_masks_where_the_flipped_objects_are(mtrain, tmp_path, flip_x, flip_y):
    settings = [f"data.flip={flip_x}", f"data.flip_vertical={flip_y}", "model.type=mask_rcnn"]
    flags = [f"--set={s}" for s in (*settings, "data.min_size=160", "data.pad_to=64")]
    check(mtrain, write_triangle(tmp_path / "data"), "--out", tmp_path / "out", *flags)
    sample = np.asarray(Image.open(tmp_path / "out" / "sample-01.png"))[:160, :160]
    tinted = np.ptp(sample, axis=2)[:: -1 if flip_y else 1, :: -1 if flip_x else 1] > 0
    y, x = (np.mgrid[:160, :160] + 0.5) / 2.5
    judged = (x > 6) & (x < 42) & (y > 30) & (y < 50) & (abs(y - x - 16) > 1.5)
    assert np.array_equal(tinted[judged], (y - x > 16)[judged])


def test_objects_that_no_anchor_covers(mtrain, tmp_path):
    # At twice the size and with square anchors of 20, a side s has IoU (2s / 20)^2 or its inverse:
    # 0.3 lies between sides of 5 and 6, and of 18 and 19.
    sides = [(5, 5), (6, 6), (18, 18), (19, 19), (20, 20), (2, 50)]
    data = write_splits(tmp_path, {"a.png": [("cat", [0, 0, *size]) for size in sides]})

    def uncovered(*settings):
        settings = ("rpn.sizes=20,20,20,20,20", "rpn.ratios=1", "data.min_size=128", *settings)
        found = counts(check(mtrain, data, *(f"--set={s}" for s in settings)))
        return [found.get(f"object_too_{way}", 0) for way in ("small", "large", "thin")]

    assert uncovered() == [1, 2, 1]
    assert uncovered("rpn.sizes=10,20,20,20,40", "rpn.ratios=1,25") == [0, 0, 0]
    assert uncovered("data.min_size=64,128") == [1, 0, 1]


def test_samples_are_resized_flipped_and_padded(mtrain, tmp_path):
    data = write_splits(tmp_path / "data", {"a.png": [("cat", [4, 40, 20, 20])]})
    pixels = np.full((64, 64, 3), 128, np.uint8)
    pixels[:8, :8] = 255
    Image.fromarray(pixels).save(data / "a.png")
    settings = ("data.min_size=320", "data.max_size=320", "data.pad_to=128", "data.flip=1")
    out = tmp_path / "new" / "samples"
    assert check(mtrain, data, "--out", out, *(f"--set={s}" for s in settings))["samples"] == 16
    assert len(list(out.iterdir())) == 16
    sample = np.asarray(Image.open(out / "sample-01.png")).astype(int)
    assert sample.shape == (384, 384, 3) and not sample[320:].any() and not sample[:, 320:].any()
    assert (sample[:36, 284:320] == 255).all() and (sample[:150, :276] == 128).all()
    coloured = np.ptp(sample, axis=2) > 0
    columns, rows = np.flatnonzero(coloured[260]), np.flatnonzero(coloured[:, 290])
    assert np.abs([columns[0] - 200, columns[-1] - 300, rows[-1] - 300]).max() <= 3

    before = sorted(data.iterdir())
    refusal = mtrain("check", "--data", data, "--out", data, status=2).stderr
    assert "holds images of the data set" in refusal and sorted(data.iterdir()) == before


def test_odd_class_names_stay_text(mtrain, tmp_path):
    data = write_splits(tmp_path, labelled(3, ODD_NAMES), labelled(3, ODD_NAMES, "v"))
    assert [c["name"] for c in check(mtrain, data)["classes"]] == sorted(ODD_NAMES)
    text = mtrain("check", "--data", data).stdout
    shown = ['<b>"x"&', r"bell\x07\x1b[2J\x0aline", "猫 قطة"]
    assert all(f'"{name}" has 1' in text for name in shown) and not {"\x07", "\x1b"} & set(text)
    table = text.split("\n\n")[1].split("\n")
    assert [row.split("  ")[0] for row in table[1:]] == shown
    widths = {sum(1 + (unicodedata.east_asian_width(c) == "W") for c in row) for row in table}
    assert len(widths) == 1
