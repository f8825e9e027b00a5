"""The YOLO reader, through tests/tools/read_dataset.c."""

import shutil
from pathlib import Path

import annotation_files
import pytest
from annotation_files import assert_one_warning, boxes, problems, write
from PIL import Image

read, refused = annotation_files.read, annotation_files.refused

ROW = "1 0.5 0.5 0.25 0.5"
BOX = [24, 12, 16, 24]  # that row in a 64x48 image
CLASSES = [[0, "cat"], [1, "dog"]]
NAMES = "names: [cat, dog]\n"


def lay_out(root, paths, files=None):
    """Each of `paths` is an image, a file of class names, or a label file with one row."""
    usual = {".txt": ROW, ".names": "cat\ndog\n", ".labels": "cat\ndog"}
    contents = {path: usual.get(Path(path).suffix.lower()) for path in paths.split()}
    contents |= {path: "cat\ndog\n" for path in contents if path.endswith("classes.txt")}
    return write(root, contents | (files or {}))


@pytest.fixture
def labelled(tmp_path):
    """labelled(text) is a data set of one image with that label file."""
    return lambda text: lay_out(tmp_path, "images/a.jpg classes.txt", {"labels/a.txt": text})


def image_paths(store):
    return [Path(store["image_folder"], image["file_name"]).resolve() for image in store["images"]]


def expected_objects(label_file, width, height):
    objects = []
    for line in label_file.read_text().splitlines():
        number, *values = map(float, line.split())
        if len(values) == 4:
            x, y, w, h = values
            values = [x - w / 2, y - h / 2, x + w / 2, y + h / 2]
        xs, ys = ([min(max(v, 0), 1) for v in values[axis::2]] for axis in (0, 1))
        x, y = min(xs) * width, min(ys) * height
        objects += [number, x, y, max(xs) * width - x, max(ys) * height - y]
    return objects


@pytest.mark.parametrize(
    "path, split, images, labels, counts, last_class",
    [
        ("chess-yolo", "train", "train/images", "train/labels", (202, 2108), "white-rook"),
        ("chess-yolo/data.yaml", "val", "valid/images", "valid/labels", (58, 386), "white-rook"),
        ("chess-yolo", "test", "test/images", "test/labels", (29, 376), "white-rook"),
        ("export-labelstudio", "", "yolo/images", "yolo/labels", (6, 6), "Defect"),
        ("export-roboflow/yolo-obb", "train", "train/images", "train/labels", (4, 4), "white-rook"),
        ("export-roboflow/yolo-obb", "val", "valid/images", "valid/labels", (2, 22), "white-rook"),
        ("export-roboflow/yolo-obb", "test", "test/images", "test/labels", (2, 2), "white-rook"),
        ("export-datumaro/yolo-darknet", "", "obj_train_data", "obj_train_data", (1, 2), "label_9"),
        ("export-datumaro/yolo-labels", "train", "images/train", "labels/train", (1, 2), "label_9"),
        ("export-datumaro/yolo-labels", "val", "images/val", "labels/val", (1, 2), "label_9"),
        ("export-datumaro/yolo-annotations", "", "Images", "Annotations", (1, 2), "label_9"),
        (
            "export-datumaro/roboflow-yolo",
            "train",
            "train/images",
            "train/labels",
            (2, 2),
            "label_1",
        ),
        ("export-datumaro/roboflow-yolo", "val", "val/images", "val/labels", (1, 2), "label_1"),
    ],
)
def test_real_sets(read, shared_data, path, split, images, labels, counts, last_class):
    store, root = (
        read("eval", shared_data(path), split),
        shared_data(path.removesuffix("/data.yaml")),
    )
    assert not store["warnings"]
    assert (len(store["images"]), sum(map(len, boxes(store)))) == counts
    assert store["classes"][-1] == [len(store["classes"]) - 1, last_class]
    assert image_paths(store) == sorted((root / images).resolve().glob("*.jpg"))
    for image, file in zip(store["images"], image_paths(store), strict=True):
        with Image.open(file) as picture:
            assert (image["width"], image["height"]) == picture.size
        expected = expected_objects(root / labels / f"{file.stem}.txt", *picture.size)
        found = [value for o in image["objects"] for value in (o["category_id"], *o["bbox"])]
        assert found == pytest.approx(expected, abs=1e-9)


def test_cvat_yolo_needs_its_images_and_then_equals_its_coco(read, refused, shared_data, tmp_path):
    root = shared_data("export-cvat")
    assert "such as coco and voc" in refused("truth", root)
    error = refused("truth", root / "yolo")
    assert "obj_train_data/2007_000027.jpg" in error and "fractions" in error
    shutil.copytree(root / "yolo", tmp_path / "yolo", copy_function=shutil.copyfile)
    truth = read("truth", root / "coco")
    for image in truth["images"]:
        path = tmp_path / "yolo/obj_train_data" / image["file_name"]
        Image.new("1", (image["width"], image["height"])).save(path, "PNG")
    store = read("truth", tmp_path / "yolo")

    def rows(store):
        names = dict(store["classes"])
        images = sorted(store["images"], key=lambda image: image["file_name"])
        return [
            (i["file_name"], names[o["category_id"]], o["bbox"])
            for i in images
            for o in i["objects"]
        ]

    assert len(rows(store)) == 273
    # Six decimals of at most 500 pixels.
    assert rows(store) == [(f, name, pytest.approx(box, abs=1e-3)) for f, name, box in rows(truth)]


SPLIT_FIRST = "train/images/a.jpg train/labels/a.txt valid/images/b.jpg valid/labels/b.txt"
KIND_FIRST = "images/train/a.jpg labels/train/a.txt images/val/b.jpg labels/val/b.txt"
DARKNET = "obj/a.jpg obj/a.txt obj/b.jpg obj/b.txt obj.names"
LISTS = {"train.txt": "data/obj/a.jpg\n", "valid.txt": "data/obj/b.jpg\n"}
DATA = "classes= 2 # all\n; note\ntrain = data/train.txt\nvalid=data\\valid.txt\n"
DATA += "names = data/obj.names"


@pytest.mark.parametrize(
    "paths, files",
    [
        (
            SPLIT_FIRST,
            {"data.yaml": "train: ../train/images\nval: ../val/images/\nnc: 2\n" + NAMES},
        ),
        (SPLIT_FIRST, {"x.yml": "train: train\nval: [valid]\ntest:\nnames: {1: dog, '0': cat}"}),
        (SPLIT_FIRST, {"data.yaml": NAMES, "args.yaml": "val: true\n", "model.yaml": "nc: 80"}),
        (SPLIT_FIRST + " train/_darknet.labels valid/_darknet.labels", {}),
        (KIND_FIRST, {"data.yaml": "path: /gone\ntrain: images/train\nval: images/val\n" + NAMES}),
        (KIND_FIRST, {"data.yaml": "train: C:\\x\\Images\\Train\r\nVAL: images\\val\r\n" + NAMES}),
        (
            KIND_FIRST,
            {"data.yaml": f"train: images/train\nval: images/val\n{NAMES}".encode("utf-16")},
        ),
        (KIND_FIRST + " classes.txt", {"data.yaml": "train: images/train\nval: images/val\n"}),
        (KIND_FIRST + " classes.txt", {}),
        (KIND_FIRST.upper() + " LABELS/classes.txt", {}),
        (
            KIND_FIRST,
            {
                "data.yaml": "path: .\ntrain: train.txt\nval: lists/v.txt\n" + NAMES,
                "train.txt": "data/images/train/a.jpg",
                "lists/v.txt": "./images/val/b.jpg",
            },
        ),
        (
            " ".join(f"sets/mine/{path}" for path in KIND_FIRST.split()),
            {"data.yaml": "path: ../sets/mine\ntrain: images/train\nval: images/val\n" + NAMES},
        ),
        ("train/a.jpg labels/train/a.txt val/b.jpg labels/val/b.txt classes.txt", {}),
        ("train/a.jpg train/a.txt val/b.jpg val/b.txt classes.txt", {}),
        (DARKNET, LISTS | {"obj.data": DATA}),
        (DARKNET, LISTS),
        (KIND_FIRST + " classes.txt", {"ImageSets/train.txt": "a", "ImageSets/val.txt": "b"}),
        (
            "images/a.jpg images/b.jpg labels/a.txt labels/b.jpg.txt classes.txt",
            {
                "train.txt": "a.jpg \r\n\r\n",
                "val.txt": '# mine\n"D:\\my set\\B.PNG"'.encode("utf-16"),
            },
        ),
    ],
    ids=lambda value: "",
)
def test_layouts(read, tmp_path, paths, files):
    root = lay_out(tmp_path / "set", paths, files)
    for role, stem, path in ("train", "a", root), ("val", "b", "."):
        store = read(role, path, cwd=root)
        assert [Path(image["file_name"]).stem.lower() for image in store["images"]] == [stem]
        assert (store["classes"], boxes(store), store["warnings"]) == (CLASSES, [[BOX]], [])


@pytest.mark.parametrize(
    "path", ["obj.data", "obj.names", "valid.txt", "obj", "cfg/mine.data", "cfg"]
)
def test_any_part_of_a_data_set_can_be_the_path(read, tmp_path, path):
    lay_out(tmp_path / "data", DARKNET, LISTS | {"obj.data": DATA})
    write(tmp_path, {"cfg/mine.data": DATA})
    store = read("eval", path, cwd=tmp_path if "cfg" in path else tmp_path / "data")
    assert store["classes"] == CLASSES and store["images"][-1]["file_name"] == "b.jpg"


@pytest.mark.parametrize("path", ["images", "labels", "images/val", "labels/val"])
def test_images_lead_to_labels_and_back(read, tmp_path, path):
    store = read("eval", lay_out(tmp_path, KIND_FIRST + " classes.txt") / path)
    assert image_paths(store) == [tmp_path / "images/val/b.jpg"]
    assert (store["classes"], boxes(store)) == (CLASSES, [[BOX]])


def test_a_split_of_several_folders_and_lists(read, tmp_path):
    paths = "one/images/x/a.jpg one/labels/x/a.txt two/a.jpg two/a.txt far/c.png far/c.txt"
    config = f"train: [one/images, two, list.txt]\ndownload: |\n  touch ran\n{NAMES}"
    listed = f"{tmp_path}/far/c.png\n{tmp_path}/far/c.png\n"
    lay_out(tmp_path, paths, {"data.yaml": config, "list.txt": listed})
    (tmp_path / "two/loop").symlink_to(".")
    store = read("train", "data.yaml", cwd=tmp_path)
    assert [i["file_name"] for i in store["images"]] == [
        "far/c.png",
        "one/images/x/a.jpg",
        "two/a.jpg",
    ]
    assert boxes(store) == [[BOX]] * 3 and not (tmp_path / "ran").exists()
    assert_one_warning(store, "listed again", ": 1 (", "c.png")


def test_background_images_and_labels_with_no_image(read, tmp_path):
    files = {"b.txt": "\r\n", "README.txt": "Our 2 classes", "e.txt": ""}
    paths = "a.jpg a.txt b.jpg c.jpg d.txt classes.txt more/f.jpg more/f.txt runs/drawn.jpg"
    store = read("train", lay_out(tmp_path, paths, files))
    assert [i["file_name"] for i in store["images"]] == ["a.jpg", "b.jpg", "c.jpg", "more/f.jpg"]
    assert boxes(store) == [[BOX], [], [], [BOX]]
    background, unused = store["warnings"]
    assert "taken as background: 1 " in background and "c.jpg" in background
    assert "no image, left out: 1 " in unused and "d.txt" in unused


@pytest.mark.parametrize(
    "files",
    [{}, {"data.yaml": "train: images\n" + NAMES}, {"train.txt": "data/images/a.jpg"}],
    ids=["folder", "config", "list"],
)
def test_labels_without_their_images(refused, tmp_path, files):
    lay_out(tmp_path, "labels/a.txt classes.txt", files)
    assert "images/a.jpg: cannot open" in refused("train", tmp_path)
    assert "needed because its boxes are fractions" in refused("truth", tmp_path)


def test_an_image_that_we_do_not_decode_is_not_overlooked(refused, labelled):
    assert "BMP" in refused("train", lay_out(labelled(ROW), "images/b.bmp labels/b.txt"))


def test_classes_with_no_names_match_by_number(read, refused, tmp_path):
    lay_out(tmp_path, KIND_FIRST, {"labels/train/a.txt": "2 0.5 0.5 0.25 0.5"})
    store = read("train", tmp_path)
    assert store["classes"] == [[0, "0"], [1, "1"], [2, "2"]]
    assert_one_warning(store, "no class names", "classes.txt")
    assert read("val", tmp_path)["classes"] == [[0, "0"], [1, "1"]]
    write(tmp_path, {"data.yaml": "train: images/train\nnc: 2"})
    assert "a.txt:1: class 2 is outside 0..1" in refused("train", tmp_path / "data.yaml")


def test_label_studio_notes_give_numbers_with_gaps(read, refused, labelled):
    notes = {"categories": [{"id": 1, "name": "cat"}, {"id": 3, "name": "dog"}], "info": {"id": 1}}
    root = write(labelled(ROW), {"notes.json": notes})
    assert read("train", root)["classes"] == [[1, "cat"], [3, "dog"]]
    assert "a.txt:1: class 2 is not among the names" in refused("train", labelled("2" + ROW[1:]))


@pytest.mark.parametrize(
    "text",
    [
        "1,0.5,0.5,0.25,0.5",
        "1, 0.5, 0.5, 0.25, 0.5,",
        "1 0,5 0,5 0,25 0,5",
        "1;0,5;0,5;0,25;0,5\n;;;;",
        '"1","0,5","0,5","0,25","0,5"',
        "\t1.0\t.5 +0.50  2.5e-1 5E-01 \r\n\r\n",
        f"Export of 2024\rclass x y w h\r# first\r{ROW}\r",
        ROW.encode("utf-8-sig"),
        ROW.encode("utf-16"),
        "1 0.375 0.25 0.625 0.5 0.5 0.75",
        "1 0.5 0.25 0.625 0.5 0.5 0.75 0.375 0.5",
        "1 0.375 0.25 0.625 0.5 0.5 0.75 0.5 0.5 0.4 0.4",
        ROW + " 0.9 0.9 2 0.1 0.1 1",
        ROW + " 0.9 0.9 1",
        ROW + " 0 0 0 0 0 0",
    ],
)
def test_row_spellings(read, labelled, text):
    store = read("train", labelled(text))
    assert store["images"][0]["objects"] == [
        {"category_id": 1, "iscrowd": 0, "area": 384, "bbox": BOX}
    ]
    assert not store["warnings"]


@pytest.mark.parametrize(
    "text", [ROW + " 0.93", ROW + " 17", "1 0.375 0.25 0.625 0.5 0.5 0.75 0.93"]
)
def test_a_confidence_or_track_id_is_ignored_aloud(read, labelled, text):
    store = read("train", labelled(f"{ROW}\n{text}"))
    assert boxes(store) == [[BOX, BOX]]
    assert_one_warning(store, "confidence", ": 1 (", "a.txt:2")


def test_key_points_without_visibility_are_known_by_the_config(read, refused, labelled):
    root = write(
        labelled(ROW + " 0.9 0.9 0.1 0.1"), {"data.yaml": "train: images\nkpt_shape: [2, 2]"}
    )
    assert boxes(read("train", root)) == [[BOX]]
    assert "has 7 values, but kpt_shape asks for 9" in refused("train", labelled(ROW + " 0.9 0.9"))


def test_a_box_just_outside_is_clipped(read, labelled):
    store = read("train", labelled("0 0.5 0.5 0.4 1.003\n0 0.25 0.5 0.500001 1"))
    assert boxes(store)[0][0] == pytest.approx([19.2, 0, 25.6, 48]) and boxes(store)[0][1][0] == 0
    assert_one_warning(store, "clipped", ": 1 (", "a.txt:1")


@pytest.mark.parametrize(
    "text, message",
    [
        ("0 32 32 10 10", ":1: values such as 32 look like pixels, not fractions"),
        ("0,32,32,10,10", ":1: values such as 32 look like pixels"),
        ("2 0.5 0.5 0.2 0.2", ":1: class 2 is outside 0..1"),
        (f"{ROW}\r\n\r\n-1 0.5 0.5 0.2 0.2", ":3: class -1 is outside 0..1"),
        ("0.5 0.5 0.2 0.2 1", ":1: the class must be a whole number"),
        ("dog 0.5 0.5 0.2 0.2", ':1: the class must be a number, not "dog"'),
        ("0 0.5 nan 0.2 0.2", ':1: a coordinate must be a number, not "nan"'),
        ("0 0.5 0.5 0.2", ":1: the row has 4 values"),
        ("0 0,1 0,1 0,2", ":1: the row has 4 values"),
        ("0,0,1,0,1,0,2,0,2", ":1: commas could be separators or decimal marks"),
        (f"{ROW}\nthe end", ":2: the class must be a number"),
        ("a dog", ":1: text, but no row"),
        (b"\x89PNG\0\0", ": not a text file"),
    ],
)
def test_bad_rows(refused, labelled, text, message):
    assert f"labels/a.txt{message}" in refused("train", labelled(text))


@pytest.mark.parametrize(
    "file, text, message",
    [
        ("data.yaml", "train: images\nnames: [cat, dog", "data.yaml:3: not valid YAML"),
        ("mine.yaml", "train: images\n\tnc: 2", "mine.yaml:2: not valid YAML"),
        ("data.yaml", "  train: images\n" + NAMES, "data.yaml:2: not valid YAML"),
        ("data.yaml", "- a", "data.yaml:1: the file must be a map"),
        ("data.yaml", "train: {a: b}", "data.yaml:1: train must be a path or a list"),
        ("data.yaml", "train: images\nnames: {cat: 0}", "data.yaml:2: a key of names must be"),
        ("data.yaml", "train: images\nnames: {0: a, 0: b}", "class 0 is named twice"),
        ("data.yaml", "train: images\nnc: two", "data.yaml:2: nc must be a whole number"),
        ("data.yaml", "train: images\nnc: 3\n" + NAMES, "classes is 3, but there are 2 names"),
        (
            "data.yaml",
            "train: D:/x/train/images\n" + NAMES,
            'no folder or list "D:/x/train/images"',
        ),
        ("data.yaml", "train: images\nnames: [caf\u00e9]".encode("cp1252"), "not UTF-8"),
        ("data.yaml", "x: " + "[" * 100000, "nested deeper than the limit of 128"),
        ("obj.data", "train images", "obj.data:1: expected key = value"),
        ("obj.data", "train=images\nnames=x.names", 'there is no file "x.names"'),
        ("classes.txt", "cat\ncaf\u00e9".encode("cp1252"), "classes.txt:2: the name is not UTF-8"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_configs(refused, labelled, file, text, message):
    assert message in refused("train", write(labelled(ROW), {file: text}))


def test_choices_among_configs_and_splits_are_announced(read, refused, tmp_path):
    config = f"train: images/train\nval: images/val\n{NAMES}"
    lay_out(tmp_path, KIND_FIRST, {"a.yaml": config, "b.yaml": config})
    assert "such as a.yaml and b.yaml" in refused("train", tmp_path)
    assert_one_warning(read("train", write(tmp_path, {"data.yaml": config})), "reading data.yaml")
    write(
        tmp_path,
        {"a.yaml": config + "test: ../test/images", "b.yaml": config.replace("/val", "/train")},
    )
    assert_one_warning(read("train", tmp_path / "a.yaml"), "test is left out", "../test/images")
    assert_one_warning(read("train", tmp_path / "b.yaml"), "val is also trained on")


def test_boxes_are_fractions_of_the_upright_image(read, labelled):
    root, exif = labelled(ROW), Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(root / "images/a.jpg", exif=exif)
    for role in "train", "truth":
        store = read(role, root)
        assert (store["images"][0]["width"], store["images"][0]["height"]) == (20, 40)
        assert boxes(store) == [[[7.5, 10, 5, 20]]] and not store["warnings"]


def test_names_in_other_scripts(read, tmp_path):
    image, label = "E\u0301te\u0301 \u304b\u3099", "\u00e9T\u00c9 \u304c"  # a Mac's, and typed
    files = {f"{image}.jpg": None, f"{label}.txt": ROW, "classes.txt": "\u732b\r\n\r\nbig dog \r\n"}
    store = read("train", write(tmp_path, files))
    assert store["classes"] == [[0, "\u732b"], [1, "big dog"]] and boxes(store) == [[BOX]]


def test_check_goes_on_past_bad_rows_and_files(mtrain, labelled):
    root = labelled(f"0 1 2\n{ROW}\n7 0.5 0.5 0.1 0.1\n")
    lay_out(root, "images/b.jpg images/c.jpg labels/d.txt", {"labels/b.txt": b"a\0\0\0\0"})
    found = problems(mtrain, root)
    kinds = "bad_label_row", "bad_label_file", "unlabelled_image", "unused_label_file"
    assert [found[kind]["count"] for kind in kinds] == [2, 1, 1, 1]
