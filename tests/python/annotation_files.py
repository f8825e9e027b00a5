"""Small data sets on disk, and fixtures that read them through tests/tools/read_dataset.c."""

import json

import pytest
from PIL import Image

BOX = [8, 10, 20, 30]
BNDBOX = "<bndbox><xmin>9</xmin><ymin>11</ymin><xmax>28</xmax><ymax>40</ymax></bndbox>"


@pytest.fixture
def read(tool):
    """read(role, path[, split]) gives the store, with its `warnings`."""

    def run(*arguments, **options):
        result = tool("read_dataset")(*arguments, **options)
        store = json.loads(result.stdout)
        return store and store | {"warnings": result.stderr.splitlines()}

    return run


@pytest.fixture
def refused(tool):
    return lambda *arguments: tool("read_dataset")(*arguments, status=2).stderr


def coco(file_name="a.jpg", **annotation):
    return {
        "images": [{"id": 1, "file_name": file_name, "width": 64, "height": 48}],
        "annotations": [{"id": 1, "image_id": 1, "category_id": 3, "bbox": BOX} | annotation],
        "categories": [{"id": 3, "name": "cat"}],
    }


def voc(body=f"<name>cat</name>{BNDBOX}", file_name="a.jpg", size=(64, 48)):
    return (
        f"<annotation>\n<filename>{file_name}</filename>\n"
        f"<size><width>{size[0]}</width><height>{size[1]}</height></size>\n"
        f"<object>{body}</object>\n</annotation>\n"
    )


def write(root, files):
    """`files` maps paths to content, or is a string of paths that get the usual content."""
    if isinstance(files, str):
        files = dict.fromkeys(files.split())
    for name, content in files.items():
        path = root / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if content is None:
            content = {".json": coco(), ".xml": voc(), ".txt": "a\n"}.get(path.suffix.lower())
        if content is None:
            Image.new("RGB", (64, 48)).save(path)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            path.write_text(content if isinstance(content, str) else json.dumps(content))
    return root


def boxes(store):
    return [[item["bbox"] for item in image["objects"]] for image in store["images"]]


def assert_one_warning(store, *parts):
    (warning,) = store["warnings"]
    assert all(part in warning for part in parts), warning


def problems(mtrain, path):
    """What `mtrain check` finds in a data set that cannot be trained on, by kind."""
    report = json.loads(mtrain("check", "--data", path, "--json", status=2).stdout)
    return {problem["kind"]: problem for problem in report["problems"]}
