"""`mtrain convert` writes what pycocotools loads, and what mtrain reads back unchanged."""

import json
import shutil
from collections import Counter

import pytest
from conftest import ROOT
from photo_sets import BOX, ODD_NAMES, convert, labelled, labels_of, write_coco, write_voc
from pycocotools.coco import COCO


def stored(tool, *arguments):
    store = json.loads(tool("read_dataset")(*arguments).stdout)
    return store["classes"], store["images"]


def test_real_coco_keeps_its_ids_and_boxes(mtrain, shared_data, tmp_path):
    file = shared_data("export-cvat") / "coco/annotations/instances_default.json"
    convert(mtrain, tmp_path / "out.json", file.parents[1])  # it has no images
    theirs, ours = COCO(file), COCO(tmp_path / "out.json")

    def fields(records, *keys):
        return [[record[key] for key in keys] for record in records]

    for name, keys in (("cats", ["name"]), ("imgs", ["file_name", "width", "height"])):
        a, b = getattr(theirs, name), getattr(ours, name)
        assert a.keys() == b.keys() and fields(a.values(), *keys) == fields(map(b.get, a), *keys)
    keys = ("category_id", "bbox", "area", "iscrowd")
    for image in theirs.imgs:
        assert fields(ours.imgToAnns[image], *keys) == fields(theirs.imgToAnns[image], *keys)
    assert sorted(ours.anns) == list(range(1, len(theirs.anns) + 1))


def test_real_voc_splits_read_back_from_anywhere(mtrain, tool, shared_data, tmp_path):
    data, out = shared_data("bccd"), tmp_path / "out.json"
    coco = convert(mtrain, out, data)
    assert Counter(image["split"] for image in coco["images"]) == dict(train=205, val=87, test=72)
    assert len(COCO(out).imgs) == 364 and not any("/" in name for name in labels_of(coco))
    again = convert(mtrain, tmp_path / "again.json", out)
    for written in (coco, again):
        assert (tmp_path / written.pop("image_folder")).samefile(data / "JPEGImages")
    assert again == coco
    assert stored(tool, "train", out) == stored(tool, "train", data)
    assert len(stored(tool, "val", out)[1]) == 87
    assert len(stored(tool, "truth", out)[1]) == 364
    convert(mtrain, out, data, flags=["--split", "test"])
    assert stored(tool, "eval", out) == stored(tool, "eval", data, "test")


def test_splits_whose_ids_and_names_collide(mtrain, tool, tmp_path):
    data = tmp_path / "project" / "data"
    train, val = labelled(3), labelled(3, ["dog", "ant"])
    write_coco(data / "train" / "_annotations.coco.json", train, {"cat": 5, "dog": 6}, 10)
    write_coco(data / "valid" / "_annotations.coco.json", val, {"dog": 1, "ant": 5}, 12)
    (data.parent / "export").mkdir()
    coco = convert(mtrain, data.parent / "export" / "all.json", data)
    assert labels_of(coco, "train") == {f"train/{name}": o for name, o in train.items()}
    assert labels_of(coco, "valid") == {f"valid/{name}": o for name, o in val.items()}
    ids = {image["file_name"]: image["id"] for image in coco["images"]}
    assert [ids[f"{s}/{i}.png"] for s in ("train", "valid") for i in range(3)] == [
        *(10, 11, 12),
        *(15, 13, 14),
    ]
    assert [(c["id"], c["name"]) for c in coco["categories"]] == [
        (5, "cat"),
        (6, "dog"),
        (7, "ant"),
    ]
    moved = shutil.move(data.parent, tmp_path / "moved")
    assert len(stored(tool, "val", f"{moved}/export/all.json")[1]) == 3


def test_odd_names_and_numbers_survive(mtrain, tmp_path):
    labels = {
        'a "b".png': [(ODD_NAMES[0], [0.1, 1 / 3, 1e-7, 30]), (ODD_NAMES[1], [30, 8, -6, 5])],
        "ñ 猫.png": [(ODD_NAMES[2], BOX)],
        "none.png": [],
    }
    file = write_coco(tmp_path / "in.json", labels, first_id=2**63 - 3)
    assert labels_of(convert(mtrain, tmp_path / "out.json", file)) == labels
    twice = convert(mtrain, tmp_path / "out.json", file, file)
    assert len({image["id"] for image in twice["images"]}) == 6


def test_only_images_of_unknown_size_are_opened(mtrain, tmp_path):
    data = write_voc(tmp_path / "data", labelled(2))
    (data / "0.png").write_text("not a picture")
    xml = data / "1.xml"
    xml.write_text(xml.read_text().replace(">64<", ">0<"))
    out = tmp_path / "out.json"
    assert [image["width"] for image in convert(mtrain, out, data)["images"]] == [64, 64]
    before = out.read_bytes()
    (data / "1.png").unlink()
    assert "1." in mtrain("convert", "--data", data, "--out", out, status=2).stderr
    assert out.read_bytes() == before


@pytest.mark.parametrize(
    ("out", "flags", "message"),
    [
        ("data/val.json", ["--split", "train"], "is part of the data set"),
        ("link/train.json", [], "is part of the data set"),
        ("data/0.png", [], "must end with .json"),
        ("absent/out.json", [], "absent/out.json"),
        ("out.json", ["--split", "test"], 'no split is called "test"; the splits are train, val'),
    ],
)
def test_refusals_change_nothing(mtrain, tmp_path, out, flags, message):
    for name in ("train", "val"):
        write_coco(tmp_path / "data" / f"{name}.json", labelled(1))
    (tmp_path / "link").symlink_to("data")

    def files():
        return {path: path.read_bytes() for path in tmp_path.rglob("*") if path.is_file()}

    before = files()
    run = mtrain("convert", "--data", "data", "--out", out, *flags, status=2, cwd=tmp_path)
    assert message in run.stderr and files() == before


def test_a_version_1_file_still_reads(mtrain, tmp_path):
    sample = ROOT / "tests" / "samples" / "converted-v1.json"
    val = convert(mtrain, tmp_path / "val.json", sample, flags=["--split", "val"])
    assert labels_of(val) == {"deep.png": [("dog", [1, 2, 3, 4.5])]}
    assert (tmp_path / val["image_folder"]).resolve() == ROOT / "tests" / "fuzz" / "image"
