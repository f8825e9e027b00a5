"""The COCO and VOC readers and the search for layouts, through tests/tools/read_dataset.c."""

import json
import random
import xml.etree.ElementTree as ET
from pathlib import Path

import annotation_files
import pytest
from annotation_files import BNDBOX, BOX, assert_one_warning, boxes, coco, problems, voc, write
from PIL import Image
from pycocotools.coco import COCO

read, refused = annotation_files.read, annotation_files.refused


@pytest.mark.parametrize(
    "role, folder, file",
    [
        ("train", "facade-coco", "train/_annotations.coco.json"),
        ("val", "facade-coco", "valid/_annotations.coco.json"),
        ("train", "export-roboflow/coco", "train/_annotations.coco.json"),
        ("train", "export-datumaro/coco", "annotations/instances_train.json"),
        ("eval", "export-datumaro/coco", "annotations/instances_val.json"),
        ("val", "export-datumaro/roboflow-coco", "val/_annotations.coco.json"),
        ("truth", "export-cvat/coco", "annotations/instances_default.json"),
        ("truth", "coco-eval-100", "instances_val2014_100.json"),
    ],
)
def test_real_coco_equals_pycocotools(read, shared_data, role, folder, file):
    store, truth = read(role, shared_data(folder)), COCO(shared_data(folder) / file)
    assert store["classes"] == [[i, truth.cats[i]["name"]] for i in sorted(truth.cats)]
    assert store["images"] == [
        {key: truth.imgs[i][key] for key in ("id", "width", "height", "file_name")}
        | {
            "objects": [
                {key: item[key] for key in ("category_id", "iscrowd", "area", "bbox")}
                for item in truth.imgToAnns[i]
            ]
        }
        for i in sorted(truth.imgs)
    ]


@pytest.mark.parametrize(
    "role, folder, split, labels, counts",
    [
        ("train", "bccd", "", "Annotations", (205, 2805)),
        ("val", "bccd", "", "Annotations", (87, 1138)),
        ("eval", "bccd", "test", "Annotations", (72, 945)),
        ("truth", "export-cvat/voc", "", "Annotations", (100, 273)),
        ("train", "export-datumaro/voc", "", "Annotations", (1, 2)),
        ("train", "export-datumaro/roboflow-voc", "", "train", (2, 2)),
    ],
)
def test_real_voc_equals_element_tree(read, shared_data, role, folder, split, labels, counts):
    store = read(role, shared_data(folder), split)
    assert (len(store["images"]), sum(map(len, boxes(store)))) == counts
    assert not store["warnings"]
    names = dict(store["classes"])
    assert list(names.items()) == list(enumerate(sorted(names.values()), 1))
    for image in store["images"]:
        root = ET.parse(shared_data(folder) / labels / f"{Path(image['file_name']).stem}.xml")
        expected = []
        for item in root.findall("object"):
            x1, y1, x2, y2 = (
                float(item.findtext(f"bndbox/{tag}")) for tag in ("xmin", "ymin", "xmax", "ymax")
            )
            x1, y1 = max(x1 - 1, 0), max(y1 - 1, 0)
            expected.append((item.findtext("name"), [x1, y1, x2 - x1, y2 - y1]))
        assert [(names[o["category_id"]], o["bbox"]) for o in image["objects"]] == expected
        assert image["width"] == int(root.findtext("size/width"))


LAYOUTS = {
    "annotations/instances_train2017.json annotations/instances_val2017.json "
    "annotations/captions_val2017.json train2017/a.jpg val2017/a.jpg": ("train2017", "val2017"),
    "annotations/train.json annotations/validation.json annotations/val_small.json "
    "images/train/a.jpg images/validation/a.jpg": ("images/train", "images/validation"),
    "my_train.json my_val.json images/a.jpg": ("images", "images"),
    "train/labels.json train/data/a.jpg test/labels.json": ("train/data", None),
    "result.json images/a.jpg": ("images", None),
    "all.json train/_annotations.coco.json train/a.jpg valid/_annotations.coco.json valid/a.jpg": (
        "train",
        "valid",
    ),
    "Annotations/a.xml JPEGImages/a.png": ("JPEGImages", None),
    "ANNOTATIONS/a.XML Images/A.JPG imagesets/main/train.txt": ("Images", None),
    "images/a.jpg labels/a.xml": ("images", None),
    "a.xml ._a.xml a.jpg unlabelled.jpg": (".", None),
    "Train/a.xml Train/a.jpg Val/a.xml Val/a.JPG": ("Train", "Val"),
    "annotations/train/a.xml images/train/a.jpg annotations/val/a.xml images/val/a.jpg": (
        "images/train",
        "images/val",
    ),
    "kit/07/Annotations/a.xml kit/07/JPEGImages/a.jpg kit/07/ImageSets/Main/trainval.txt "
    "kit/07/ImageSets/Main/test.txt __MACOSX/a.xml": ("kit/07/JPEGImages", None),
}


@pytest.mark.parametrize("files", LAYOUTS, ids=range(len(LAYOUTS)))
def test_layouts(read, tmp_path, files):
    root = write(tmp_path / "set", files)
    for role, folder in zip(("train", "val"), LAYOUTS[files], strict=True):
        for path in f"{root}/", ".":
            store = read(role, path, cwd=root)
            if folder is None:
                assert store is None
            else:
                assert (root / store["image_folder"]).resolve() == (root / folder).resolve()
                assert boxes(store) == [[BOX]] and not store["warnings"]


def test_splits_are_chosen_by_name(read, refused, tmp_path):
    write(tmp_path, "train2014.json train2017.json valid.json test.json a.jpg")
    assert read("eval", tmp_path)["split"] == read("eval", tmp_path, "val")["split"] == "valid"
    assert read("train", tmp_path, "train2017")["split"] == "train2017"
    assert "data.train_split" in refused("train", tmp_path)
    assert "splits are test, train2014, train2017, valid" in refused("eval", tmp_path, "val2014")
    (tmp_path / "valid.json").unlink()
    assert read("eval", tmp_path)["split"] == "test"
    assert read("val", tmp_path) is None
    assert_one_warning(read("train", tmp_path / "test.json"), "training on split test")


def test_paths_without_one_data_set(refused, tmp_path):
    write(tmp_path, {"empty/notes.json": {"a": 1}, "empty/results.json": []})
    message = refused("train", tmp_path / "empty")
    assert "no data set found" in message and "COCO" in message and "VOC" in message
    write(tmp_path, {"empty/mine.json": "// comment"})
    assert "mine.json:1:" in refused("train", tmp_path / "empty")
    assert "No such file" in refused("train", tmp_path / "absent")
    assert "such as one and two" in refused("train", write(tmp_path, "one/a.xml two/a.xml"))


def test_a_damaged_validation_file_is_not_overlooked(refused, tmp_path):
    write(tmp_path, {"train/_annotations.coco.json": None, "valid/_annotations.coco.json": ""})
    assert "empty or cut short" in refused("val", tmp_path)


@pytest.mark.parametrize(
    "content",
    [
        dict(reversed(coco().items())),
        coco() | {"categories": [{"id": 3, "name": " cat "}]},
        coco(id="x", image_id="1", category_id=3.0, bbox=["8", "10.0", 2e1, 30]),
        coco(area=None, iscrowd=False, segmentation={"counts": "[0[", "bbox": [1]}),
        coco(file_name="C:\\Users\\me\\a.jpg"),
        coco(bbox=None, segmentation=[[8, 10, 28, 12, 9, 15], ["20", 40, 21, 30, 22, 31]]),
        coco(bbox=[], segmentation=[[], [8, 10, 28, 10, 28, 40]]),
        json.dumps(coco(), indent=2).replace("\n", "\r\n").encode("utf-8-sig"),
        json.dumps(coco()).encode("utf-16"),
    ],
    ids=[
        "order",
        "spaces",
        "strings",
        "optional",
        "foreign path",
        "polygons",
        "empty box",
        "bom",
        "utf-16",
    ],
)
def test_coco_spellings(read, tmp_path, content):
    write(tmp_path, {"clean.json": coco(area=600, iscrowd=0), "x.json": content, "a.jpg": None})
    store = read("train", tmp_path / "x.json")
    assert store | {"split": "clean"} == read("train", tmp_path / "clean.json")


def test_coco_ids_that_repeat_or_are_text(read, tmp_path):
    data = coco(id=7, image_id="left")
    data["images"] = [{"id": "left", "file_name": "l"}, {"id": 2**63 - 1, "file_name": "r"}]
    data["annotations"] += coco(id=7, image_id=2**63 - 1, bbox=[1, 2, 3, 4])["annotations"]
    store = read("truth", write(tmp_path, {"x.json": data}))
    assert boxes(store) == [[BOX], [[1, 2, 3, 4]]]
    assert store["images"][1]["id"] == 2**63 - 1
    text, repeated = store["warnings"]
    assert ": 1 (first: " in repeated and "x.json: id 7" in repeated and '"left"' in text


def test_ids_of_every_size_find_their_images_and_their_repeats(read, refused, tmp_path):
    rng = random.Random(1)
    ids = {-(2**63), 2**63 - 1} | {rng.randrange(-(2**bits), 2**bits) for bits in [*range(63)] * 4}
    ids = rng.sample(sorted(ids), len(ids))
    pairs = [(rng.choice(ids), rng.choice(ids)) for _ in range(300)]
    data = coco()
    data["images"] = [{"id": i} for i in ids]
    data["annotations"] = [
        coco(id=own, image_id=image, area=k)["annotations"][0]
        for k, (own, image) in enumerate(pairs)
    ]
    store = read("truth", write(tmp_path, {"x.json": data}))
    assert [(image["id"], [o["area"] for o in image["objects"]]) for image in store["images"]] == [
        (i, [k for k, (_, image) in enumerate(pairs) if image == i]) for i in sorted(ids)
    ]
    assert_one_warning(store, f": {len(pairs) - len(dict(pairs))} (first")
    data["images"].remove({"id": pairs[0][1]})
    assert "annotations[0]: image_id" in refused("truth", write(tmp_path, {"x.json": data}))


@pytest.mark.parametrize(
    "content, message",
    [
        (coco(image_id=9), "annotations[0]: image_id 9 is not among the images"),
        (coco(category_id=9), "annotations[0]: category_id 9 is not among"),
        (coco(category_id="cat"), "category_id must be a whole number"),
        (coco(image_id=2**64), "image_id must be a whole number"),
        (coco(bbox=None), "annotations[0]: has no bbox"),
        (coco(bbox=None, segmentation=[[1, 2, 3, 4]]), "annotations[0]: has no bbox"),
        (coco(bbox=None, segmentation=[[1, 2, 3, 4, 5, "x"]]), "polygon must be made of finite"),
        (coco(bbox=[1, 2, 3]), "bbox must be four numbers"),
        (coco(bbox=[1, 2, 3, 4, 5]), "bbox must be four numbers"),
        (coco(bbox=[[1, 2, 3, 4]]), "bbox must be made of finite numbers"),
        (coco(bbox=[1, 2, 3, float("nan")]), "not valid JSON"),
        (coco(iscrowd=2), "iscrowd must be 0 or 1, not 2"),
        (coco(iscrowd=1), "no box to train on"),
        (coco(file_name="b.jpg"), "b.jpg: cannot open"),
        (coco(file_name="x.json"), "image 1: "),
        (coco() | {"images": coco()["images"] * 2}, "both have id 1"),
        (coco() | {"categories": coco()["categories"] * 2}, "both have id 3"),
        (coco() | {"categories": {}}, '"categories" must be a list'),
        (coco() | {"images": [{"id": 1}, 2]}, "images[1]: must be an object"),
        (coco() | {"images": [], "annotations": []}, "has no images"),
        ([], "not COCO annotations"),
        (json.dumps(coco())[:-9], "cut short"),
    ],
)
def test_bad_coco(refused, tmp_path, content, message):
    error = refused("train", write(tmp_path, {"x.json": content, "a.jpg": None}) / "x.json")
    assert "x.json" in error and message in error


def test_odd_boxes_stay_in_the_store_with_a_warning(read, tmp_path):
    odd = [[8, 8, 0, 5], [30, 8, -6, 5], [60, 40, 20, 20]]
    data = coco()
    data["annotations"] += [coco(id=2 + i, bbox=box)["annotations"][0] for i, box in enumerate(odd)]
    write(tmp_path, {"x.json": data, "a.jpg": None})
    store = read("train", tmp_path)
    assert boxes(store) == [[BOX, *odd]]
    empty, clipped = store["warnings"]
    assert "left out of training: 2 " in empty and "a.jpg, box [8, 8, 0, 5]" in empty
    assert "clipped for training: 1 " in clipped
    assert not read("eval", tmp_path)["warnings"]


PART = "<part><name>ear</name><bndbox><xmin>1</xmin></bndbox></part>"
NAMED = voc(f"<name>caf\u00e9 &amp; t</name>{BNDBOX}")


@pytest.mark.parametrize(
    "content",
    [
        NAMED.replace("<name>", "<difficult/><name>"),
        NAMED.replace("</object>", f"<difficult>0</difficult>{PART}</object>"),
        NAMED.replace(">9<", ">\n 9.0 <").replace("</name>", " </name>"),
        NAMED.replace(">9<", ">9,0<"),
        NAMED.replace("a.jpg", "before_renaming.jpg"),
        NAMED.replace("\n", "\r\n").encode("utf-8-sig"),
        NAMED.encode("utf-16"),
        f'\n<?xml version="1.0" encoding="utf-16"?>{NAMED}'.encode(),
        f"<?xml version='1.0' encoding='windows-1252'?>{NAMED}".encode("cp1252"),
    ],
    ids=[
        "empty tag",
        "part",
        "spaces",
        "comma",
        "stale name",
        "bom",
        "utf-16",
        "misdeclared",
        "cp1252",
    ],
)
def test_voc_spellings(read, tmp_path, content):
    store = read("train", write(tmp_path, {"a.xml": content, "a.jpg": None}))
    assert store["classes"] == [[1, "caf\u00e9 & t"]] and not store["warnings"]
    assert store["images"][0]["objects"] == [
        {"category_id": 1, "iscrowd": 0, "area": 600, "bbox": BOX}
    ]


def test_voc_edges_difficult_objects_and_background(read, tmp_path):
    files = {
        "1.xml": voc(size=(0, 0)).replace(">9<", ">0<").replace(">11<", ">0<"),
        "2.xml": voc(f"<name>ant</name><difficult>1</difficult>{BNDBOX}"),
        "3.xml": voc("").replace("<object></object>", ""),
        "a.jpg": None,
    }
    store = read("train", write(tmp_path, files))
    assert boxes(store) == [[[0, 0, 28, 40]], [BOX], []]
    assert store["classes"] == [[1, "ant"], [2, "cat"]]
    assert store["images"][1]["objects"][0]["iscrowd"] == 1
    assert [(i["id"], i["width"], i["height"]) for i in store["images"]] == [
        (i, 64, 48) for i in (1, 2, 3)
    ]
    assert_one_warning(store, "no annotated size", ": 1 (", "a.jpg")


@pytest.mark.parametrize(
    "content, message",
    [
        (voc(BNDBOX), "a.xml:4: the object has no <name>"),
        (voc(f"<name>cat</name>{PART}"), "a.xml:4: the object has no <xmin>"),
        (voc(f"<name>cat</name>{BNDBOX * 2}"), "a.xml:4: the object has a second <xmin>"),
        (voc().replace(">9<", ">nine<"), 'a.xml:4: <xmin> must be a finite number, not "nine"'),
        (voc().replace(">9<", ">1,024<"), "a.xml:4: <xmin> must be a number with a decimal point"),
        (voc(size=(-1, 4)), "a.xml:3: <width> must be"),
        (voc(size=(32, 48)), "a.jpg is 64x48, but is annotated as 32x48"),
        (voc(file_name="x" * 5000), "a.xml:2: <filename> is longer than"),
        (voc("<a>" * 200), "a.xml:4: nested deeper"),
        (voc()[:-14], "cut short"),
        (NAMED.encode("cp1252"), "a.xml:4: not valid XML (it is not UTF-8"),
        ('<!DOCTYPE annotation [<!ENTITY e "ee">]>' + voc(), "entities are not supported"),
        ("<project/>", "a.xml:1: not Pascal VOC XML"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_bad_voc(refused, tmp_path, content, message):
    assert message in refused("train", write(tmp_path, {"a.xml": content, "a.jpg": None}))


@pytest.fixture
def listed(tmp_path):
    write(tmp_path, "Annotations/a.xml Annotations/b.1.xml JPEGImages/a.jpg JPEGImages/b.1.jpg")
    return lambda **lists: write(tmp_path, {f"ImageSets/Main/{k}.txt": v for k, v in lists.items()})


@pytest.mark.parametrize(
    "text",
    [
        "a.jpg \r\nb.1.jpg\r\n\r\n",
        "b.1\ra",
        '# mine\n"A"\nB.1.xml',
        "D:\\x\\a.JPG\nb.1",
        "a\nb.1".encode("utf-16"),
    ],
)
def test_voc_list_spellings(read, listed, text):
    assert read("train", listed(train=text)) == read("train", listed(train="a\nb.1\n"))


def test_voc_lists(read, refused, listed):
    root = listed(train="a\nb.1\na\n", cat_train="a  1\nb.1 -1\n", small_train="a\n", val="")
    assert_one_warning(read("train", root), "listed again", "train.txt: a")
    assert "the splits are small_train, train, val\n" in refused("eval", root, "cat_train")
    assert read("val", root) is None
    assert 'val.txt: lists "c"' in refused("val", listed(val="c"))
    write(root, "JPEGImages/c.png")
    assert "taken as background: 1" in read("val", root)["warnings"][0]
    (root / "ImageSets/Main/small_train.txt").unlink()
    (root / "ImageSets/Main/cat_train.txt").unlink()
    (root / "ImageSets/Main/train.txt").rename(root / "ImageSets/Main/trainval.txt")
    assert_one_warning(read("val", listed(val="a")), "trainval", "too high")


@pytest.mark.parametrize(
    "annotated, used, warning",
    [((20, 40), (20, 40), None), ((40, 20), (40, 20), "EXIF"), ((0, 0), (20, 40), "no annotated")],
)
def test_exif_orientation(read, tmp_path, annotated, used, warning):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("RGB", (40, 20)).save(tmp_path / "a.jpg", exif=exif)
    store = read("eval", write(tmp_path, {"a.xml": voc(size=annotated)}))
    assert (store["images"][0]["width"], store["images"][0]["height"]) == used
    if warning:
        assert_one_warning(store, warning, ": 1 (", "a.jpg")
    else:
        assert not store["warnings"]


def test_every_header_of_a_large_set_is_checked(read, refused, tmp_path):
    Image.new("I;16", (64, 48)).save(tmp_path / "deep.png")
    data = coco()
    data["images"] = [data["images"][0] | {"id": i} for i in range(3000)]
    for i in 1500, 2999:
        data["images"][i]["file_name"] = "deep.png"
    write(tmp_path, {"x.json": data, "a.jpg": None})
    assert_one_warning(read("train", tmp_path), "16-bit", ": 2 (", "deep.png")
    assert "image 1500: " in refused("train", write(tmp_path, {"deep.png": b""}))


@pytest.mark.parametrize(
    "written, file",
    [
        ("images\\1/a.jpg", "images/a.jpg"),
        ("..\\..\\label-studio\\media\\upload\\4\\cb0618f6-a.jpg", "images/cb0618f6-a.jpg"),
        ("/data/upload/4/cb0618f6-a.jpg", "images/a.jpg"),
        ("/data/local-files/?d=my%20photos%2Fa%20b.jpg", "images/a b.jpg"),
        ("gs://bucket/set/images/Day 1/A.JPG", "images/day 1/a.jpg"),
        ("a", "a.png"),
        ("a.png", "a.jpg"),
        ("100%25.jpg", "100%25.jpg"),
        (".a.jpg", ".a.jpg"),
    ],
)
def test_images_are_found_as_people_name_them(read, tmp_path, written, file):
    store = read("train", write(tmp_path, {"result.json": coco(written), file: None}))
    assert Path(store["image_folder"], store["images"][0]["file_name"]) == tmp_path / file
    assert not store["warnings"]


@pytest.mark.parametrize(
    "names, files, message",
    [
        (["a.jpg"], "A.jpg a.JPG", '"a.jpg" could be '),
        (["x/a.jpg", "y/a.jpg"], "a.jpg", 'both "x/a.jpg" and "y/a.jpg" could be this image'),
        (["x/b.jpg", "x/a.jpg"], "a.jpg x/b.jpg", "x/a.jpg: cannot open"),
        (["b.jpg", "20240101-a.jpg"], "a.jpg b.jpg", "20240101-a.jpg: cannot open"),
    ],
)
def test_no_image_stands_in_for_another(refused, tmp_path, names, files, message):
    data = coco() | {"images": [{"id": i, "file_name": name} for i, name in enumerate(names, 1)]}
    assert message in refused("train", write(write(tmp_path, files), {"x.json": data}))


def test_coco_may_name_its_image_folder(read, tmp_path):
    files = {"out/x.json": {"image_folder": "../far"} | coco(), "out/a.jpg": b"", "far/a.jpg": None}
    store = read("train", write(tmp_path, files) / "out")
    assert Path(store["image_folder"]).resolve() == tmp_path / "far"


@pytest.mark.parametrize("bbox, expected", [(BOX, BOX), (None, [10, 10, 20, 20])])
def test_a_polygon_of_two_points_is_left_out(read, tmp_path, bbox, expected):
    data = coco(bbox=bbox, segmentation=[[4, 4, 9, 9], [10, 10, 30, 10, 30, 30]])
    data["annotations"].insert(0, coco(id=2, segmentation=[[1, 1, 2, 2, 3, 1]])["annotations"][0])
    store = read("train", write(tmp_path, {"x.json": data, "a.jpg": None}))
    assert boxes(store) == [[BOX, expected]]
    assert_one_warning(store, "fewer than three points", ": 1 (", "x.json: annotations[1]")


def test_real_polygons_give_the_annotated_boxes(read, shared_data, tmp_path):
    path = shared_data("coco-eval-100/instances_val2014_100.json")
    data = json.loads(path.read_text())
    for annotation in data["annotations"]:
        if not annotation["iscrowd"]:
            del annotation["bbox"]
    bounds = sum(boxes(read("truth", write(tmp_path, {"x.json": data}))), [])
    annotated = sum(boxes(read("truth", path)), [])
    assert sum(bounds, []) == pytest.approx(sum(annotated, []), abs=0.011)  # two decimals each


def test_a_voc_list_or_label_folder_can_be_the_path(read, listed):
    root = listed(train="a\n", val="b.1\n")
    assert read("eval", root / "ImageSets/Main/val.txt") == read("eval", root)
    assert read("eval", root / "Annotations") == read("eval", root)


def test_of_two_formats_the_one_with_splits_is_read_and_named(read, listed):
    root = write(listed(train="a\n", val="b.1\n"), "all.json")
    assert_one_warning(
        read("train", root), "reading the Pascal VOC", f"COCO ones in {root}/all.json"
    )
    store = read("train", write(root, "train.json"))
    assert_one_warning(store, "reading the COCO", "not the Pascal VOC ones")
    assert store["classes"] == [[3, "cat"]]


@pytest.mark.parametrize(
    "file, content, message",
    [
        ("a.json", {"version": "5", "flags": {}, "shapes": []}, "is LabelMe JSON"),
        ("p.json", [{"id": 1, "annotations": [{"id": 1, "result": []}]}], "is Label Studio's own"),
        ("d.json", {"info": {}, "categories": {}, "items": []}, "is Datumaro's own"),
        ("c.json", [{"image": "a", "annotations": [{"coordinates": {}}]}], "is Create ML"),
        ("train/x.tfrecord", b"", "is TFRecord"),
        ("export.ZIP", b"PK", "unpack it"),
    ],
)
def test_formats_that_are_not_read_are_named(refused, tmp_path, file, content, message):
    write(tmp_path, {file: content})
    for path in tmp_path, tmp_path / file:
        error = refused("train", path)
        assert f"{tmp_path / file}: " in error and message in error


def test_check_goes_on_past_bad_coco_records(mtrain, tmp_path):
    data = coco()
    bad = [{"bbox": [[1], {}, "x"]}, {"iscrowd": {"a": [2]}}, {"bbox": None}]
    data["annotations"][:0] = [3, *(coco(**change)["annotations"][0] for change in bad)]
    data["images"][0]["width"] = "wide"
    found = problems(mtrain, write(tmp_path, {"x.json": data, "a.jpg": None}))
    assert found["bad_label_row"]["count"] == 5 and "bad_id" not in found
    assert "x.json: annotations[1]: bbox must" in found["bad_label_row"]["examples"][2]


def test_check_goes_on_past_bad_voc_files(mtrain, listed):
    root = listed(train="a\nb.1\nc\nd\n")
    write(root, {"Annotations/a.xml": "<", "Annotations/b.1.xml": voc(BNDBOX)})
    found = problems(mtrain, root)
    assert found["bad_label_file"]["count"] == found["missing_image"]["count"] == 2
