"""Small data sets whose every image differs, and reading them back through `mtrain convert`."""

import json
import zlib
from collections import defaultdict

import numpy as np
from PIL import Image

BOX = [8, 8, 30, 40]
ODD_NAMES = ['<b>"x"&', "bell\x07\x1b[2J\nline", "猫 قطة"]


def write_photo(path, size=(64, 64)):
    """Noise that depends on the file's name and its folder's."""
    random = np.random.default_rng(zlib.crc32("/".join(path.parts[-2:]).encode()))
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(random.integers(0, 256, (size[1], size[0], 3), np.uint8)).save(path)


def labelled(count, names=("cat", "dog"), prefix=""):
    """{file name: [(class name, box)]}, with the classes in turn."""
    return {
        f"{prefix}{i}.png": [(names[i % len(names)], [i % 20, 8, 30, 40])] for i in range(count)
    }


def write_coco(file, labels, classes=None, first_id=1, photos=True):
    """`classes` is {name: id}; by default the names in order, from 1."""
    names = sorted({name for objects in labels.values() for name, _ in objects})
    classes = classes or {name: i + 1 for i, name in enumerate(names)}
    coco = {
        "images": [],
        "annotations": [],
        "categories": [{"id": number, "name": name} for name, number in classes.items()],
    }
    for number, (name, objects) in enumerate(labels.items(), first_id):
        coco["images"].append({"id": number, "file_name": name, "width": 64, "height": 64})
        coco["annotations"] += [
            {"image_id": number, "category_id": classes[label], "bbox": box}
            for label, box in objects
        ]
        if photos:
            write_photo(file.parent / name)
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(json.dumps(coco))
    return file


def write_voc(folder, labels):
    for name, objects in labels.items():
        write_photo(folder / name)
        body = "".join(
            f"<object><name>{label}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for label, (x, y, w, h) in objects
        )
        size = "<size><width>64</width><height>64</height></size>"
        (folder / name).with_suffix(".xml").write_text(f"<annotation>{size}{body}</annotation>")
    return folder


def data_flags(paths, flag="--data"):
    return [word for path in paths for word in (flag, path)]


def convert(mtrain, out, *paths, flags=()):
    mtrain("convert", *data_flags(paths), "--out", out, *flags)
    return json.loads(out.read_text())


def labels_of(coco, split=None):
    """The inverse of write_coco."""
    names = {category["id"]: category["name"] for category in coco["categories"]}
    objects = defaultdict(list)
    for a in coco["annotations"]:
        objects[a["image_id"]].append((names[a["category_id"]], a["bbox"]))
    return {i["file_name"]: objects[i["id"]] for i in coco["images"] if split in (None, i["split"])}
