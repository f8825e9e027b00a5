"""The readers of CSV, WIDER FACE and CVAT XML, through tests/tools/read_dataset.c."""

import csv
import io
import json
import math
import random
import xml.etree.ElementTree as ET
from pathlib import Path

import pytest
from PIL import Image

HEADER = "filename,class,xmin,ymin,xmax,ymax\n"
ROW = "a.jpg,cat,8,12,32,36\n"
BOX = [8, 12, 24, 24]
CAT = {"a.jpg": [("cat", BOX)]}


@pytest.fixture
def write(tmp_path):
    """write(files, images) gives their folder. Images are 64x48."""

    def run(files, images="a.jpg"):
        for name, content in (dict.fromkeys(images.split()) | files).items():
            path = tmp_path / name
            path.parent.mkdir(parents=True, exist_ok=True)
            if content is None:
                Image.new("RGB", (64, 48)).save(path)
            else:
                path.write_bytes(content if isinstance(content, bytes) else content.encode())
        return tmp_path

    return run


@pytest.fixture
def read(tool):
    def run(path, role="train", split=""):
        result = tool("read_dataset")(role, path, split)
        return json.loads(result.stdout) | {"log": result.stderr}

    return run


@pytest.fixture
def refused(tool):
    return lambda path, role="train": tool("read_dataset")(role, path, status=2).stderr


@pytest.fixture
def problems(mtrain):
    """The count of each kind that `mtrain check` finds, which must include an error."""

    def run(path):
        report = json.loads(mtrain("check", "--data", path, "--json", status=2).stdout)
        return {problem["kind"]: problem["count"] for problem in report["problems"]}

    return run


def objects(store):
    names = dict(store["classes"])
    return {
        image["file_name"]: [
            (names[item["category_id"]], [round(value, 6) for value in item["bbox"]])
            for item in image["objects"]
        ]
        for image in store["images"]
    }


def crowds(store):
    return [item["iscrowd"] for image in store["images"] for item in image["objects"]]


def table(rows, **options):
    stream = io.StringIO()
    csv.writer(stream, **options).writerows(rows)
    return stream.getvalue()


def bounds(points):
    xs, ys = zip(*points, strict=True)
    return [round(v, 6) for v in (min(xs), min(ys), max(xs) - min(xs), max(ys) - min(ys))]


def turned(points, degrees, about):
    """Clockwise on the screen, where y points down."""
    turn = complex(math.cos(math.radians(degrees)), math.sin(math.radians(degrees)))
    moved = [(complex(*point) - complex(*about)) * turn + complex(*about) for point in points]
    return [(point.real, point.imag) for point in moved]


TOOLS = {
    "tensorflow": "filename,width,height,class,xmin,ymin,xmax,ymax\n\na.jpg,64,48,cat,8,12,32,36",
    "pandas": ",filename,class,xmin,ymin,xmax,ymax\n0,a.jpg,cat,8.0,12.0,32.0,36.0",
    "vott": '"image","xmin","ymin","xmax","ymax","label"\r\n"a.jpg",8,12,32,36,"cat"',
    "voc names": "Path,Name,X Min (px),Y Min (px),X Max (px),Y Max (px)\n"
    "C:\\x\\A.JPG,cat,8,12,32,36",
    "from zero": "file,label,x0,y0,x1,y1\n./a.jpg,cat,8,12,32,36",
    "corner": "image_id,left,top,width,height,label\na,8,12,24,24,cat",
    "centre": "image,class_id,class_name,cx,cy,w,h\na.jpg,7,cat,20,24,24,24",
    "size of box": "image,class,x1,y1,x2,y2,width,height\na.jpg,cat,8,12,32,36,24,24",
    "four points": "image,class,x1,y1,x2,y2,x3,y3,x4,y4\na.jpg,cat,20,12,32,24,20,36,8,24",
    "named list": 'image,class,bbox_xyxy\na.jpg,cat,"(8, 12, 32, 36)"',
    "numpy list": "image,class,cxcywh\na.jpg,cat,[20. 24. 24. 24.]",
}


@pytest.mark.parametrize("text", TOOLS.values(), ids=TOOLS)
def test_named_columns(read, write, text):
    store = read(write({"labels.csv": text}))
    assert objects(store) == CAT and store["log"] == ""
    assert (store["images"][0]["width"], store["images"][0]["height"]) == (64, 48)


ASSUMED = {
    "keras-retinanet": ("/home/me/a.jpg,8,12,32,36,cat", "image,xmin,ymin,xmax,ymax,class"),
    "old makesense": ("cat,8,12,24,24,a.jpg,64,48", "no header"),
    "bare tensorflow": ("a.jpg,64,48,cat,8,12,32,36", "no header"),
    "sku-110k": ("a.jpg,8,12,32,36,cat,64,48", "no header"),
    "automl": ("UNASSIGNED,gs://b/a.jpg,cat,.125,.25,,,.5,.75,,", "fractions"),
    "vertex": ("gs://b/a.jpg,cat,.125,.25,.5,.25,.5,.75,.125,.75", "fractions"),
    "makesense": (
        "label_name,bbox_x,bbox_y,bbox_width,bbox_height,image_name,image_width,image_height\n"
        "cat,8,12,24,24,a.jpg,64,48",
        "bbox_x and bbox_y as the top left corner",
    ),
    "two sizes": ("id,width,height,x,y,w,h,class\na,64,48,8,12,24,24,cat", "w and h as the box's"),
    "list": (
        'image_id,width,height,bbox,label\na,64,48,"[8.0, 12.0, 24.0, 24.0]",cat',
        "left, top",
    ),
    "yolo": ("image,class,x_center,y_center,width,height\na,cat,.3125,.5,.375,.5", "fractions"),
    "percent": (
        "image,label,x,y,width,height,original_width,original_height\na,cat,12.5,25,37.5,50,64,48",
        "percentages",
    ),
}


@pytest.mark.parametrize("text, notice", ASSUMED.values(), ids=ASSUMED)
def test_what_is_assumed_is_announced(read, write, text, notice):
    store = read(write({"labels.csv": text}))
    assert objects(store) == CAT and notice in store["log"]


def test_without_a_class_column_there_is_one_class(read, write):
    text = 'image_id,bbox,source\na,"[8, 12, 24, 24]",farm\nb,[],farm\n'
    others = {"sample_submission.csv": "image_id,PredictionString\nc,1.0 0 0 50 50\n"}
    store = read(write({"train.csv": text} | others, "train/a.jpg train/b.jpg test/c.jpg"))
    assert objects(store) == {"a.jpg": [("object", BOX)], "b.jpg": []}
    assert "class object" in store["log"]


SAVED = {
    "title": 'Boxes, 2024\n\n,,\nExported by,"me\n' + HEADER + ROW,
    "excel": "\ufeffsep=;\r\n"
    + (HEADER + ROW).replace(",", ";").replace("\n", ";;\r\n")
    + ";;;\r\n",
    "unicode text": (HEADER + ROW).replace(",", "\t").encode("utf-16"),
    "old mac": (HEADER + "  \n" + ROW).replace("\n", "\r"),
    "spaces": (HEADER.upper() + ROW.replace("cat", '"cat"')).replace(",", " , "),
    "joined": HEADER + ROW + HEADER,
    "exponent": HEADER + "a.jpg,cat,8e0,+12,3.2E1,36.\n",
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_files_as_they_are_saved(read, write, text):
    store = read(write({"Labels.CSV": text}))
    assert objects(store) == CAT and store["log"] == ""


@pytest.mark.parametrize("seed", range(12))
def test_what_pythons_csv_writes_reads_back(read, write, seed):
    rng = random.Random(seed)
    names = ['<b>"x"&', "a,b", "a;b", "tab\there", "two\nlines", "猫", '"', "1"]
    rows = [
        [f"{rng.randrange(9)}, é.jpg", rng.choice(names), "\n".join(rng.sample(names, 2))]
        + [rng.randrange(8000) / 4 for _ in range(4)]
        for _ in range(40)
    ]
    separator, mark = ",;\t|"[seed % 4], ".,"[seed // 4 % 2]
    cells = [["image", "label", "note", "xmin", "ymin", "w", "h"]]
    cells += [row[:3] + [str(value).replace(".", mark) for value in row[3:]] for row in rows]
    order = rng.sample(range(7), 7)
    text = table(
        [[row[i] for i in order] for row in cells],
        delimiter=separator,
        quoting=rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    )
    expected = {name: [] for name in sorted(row[0] for row in rows)}
    for row in rows:
        expected[row[0]].append((row[1], row[3:]))
    found = objects(read(write({"t.csv": text}, ""), "truth"))
    assert list(found.items()) == list(expected.items())


@pytest.mark.parametrize(
    "separator, cells, values",
    [
        (";", ["1.234", "2,5"], [1234, 2.5]),
        (";", ["1.234", "2.5"], [1.234, 2.5]),
        (";", ["1,234", "1.000,5"], [1.234, 1000.5]),
        (";", ["1 234,5", "1\u00a0234"], [1234.5, 1234]),
        (";", ["1'234.5", "1,234"], [1234.5, 1234]),
        ("\t", ["1.234", "120.125"], [1.234, 120.125]),
        (",", ["1.234", "2"], [1.234, 2]),
        (",", ["1,234", "1,000.5"], [1234, 1000.5]),
    ],
)
def test_the_file_shows_its_decimal_mark(read, write, separator, cells, values):
    rows = [["image", "class", "xmin", "ymin", "w", "h"], ["a.jpg", "cat", *cells, 9, 9]]
    store = read(write({"t.csv": table(rows, delimiter=separator)}), "truth")
    assert objects(store) == {"a.jpg": [("cat", [*values, 9, 9])]}


REFUSED = {
    "empty": ("\n", "t.csv: the file is empty"),
    "thousands": (
        HEADER.replace(",", ";") + "a.jpg;cat;8;12;1.234;36",
        't.csv:2: xmax: "1.234" may have decimals or be 1234; write 1.2340',
    ),
    "quoted comma": (HEADER + 'a.jpg,cat,8,12,"1,234",36', '"1,234" may have decimals'),
    "bare comma": (HEADER + "a.jpg,cat,8,5,12,32,36", "t.csv:2: the row has 7 cells for 6"),
    "cut": (HEADER + ROW + "a.jpg,cat", "t.csv:3: the row ends after 2 of 6"),
    "word": (HEADER + '"a.jpg","c\nd",8,12,32,36\na.jpg,cat,8,12,32,inf', 't.csv:4: ymax: "inf"'),
    "two numbers": (HEADER + "a.jpg,cat,8,1 2,32,36", 'ymin: "1 2" is not a number'),
    "gap": (HEADER + "a.jpg,cat,8,,32,36", "t.csv:2: ymin: is empty"),
    "no class": (HEADER + "a.jpg,,8,12,32,36", "t.csv:2: class: is empty"),
    "no image": (HEADER + ",cat,8,12,32,36", "t.csv:2: filename: is empty"),
    "huge": (HEADER + "a.jpg,cat,-1e308,12,1e308,36", "t.csv:2: the box measures"),
    "open quote": (HEADER + 'a.jpg,"cat,8,12,32,36\n' + ROW, "t.csv:2: a quotation mark"),
    "stray quotes": (
        HEADER[:-1] + ",note\n" + (ROW[:-1] + ',"5 wide\n') * 2,
        "t.csv:2: a quotation mark is not closed before the next, on line 3",
    ),
    "part of a box": ("image,class,xmin,ymin,xmax\n", "t.csv:1: the header names only part"),
    "image unnamed": ("Bild,class,xmin,ymin,xmax,ymax\n", "t.csv:1: no column names the image"),
    "unknown header": ("Bild,l,o,b,h,Art\na.jpg,8,12,24,24,cat", "give it one such as filename,"),
    "twins": ("image,width,height,x,y,width,height\n", 'both called "height"; rename one'),
    "corner or centre": ("image,x,y,w,h\na,.3,.5,.2,.2", "t.csv:2: x and y are fractions"),
    "list of corners": ("image,bbox\n" + 'a,"[8,12,32,36]"\n' * 8, "rename it to xyxy, xywh or"),
    "short list": ('image,bbox\na,"[8,12,32]"', 'bbox: "[8,12,32]" is not a list of four'),
    "sizes as corners": ("a.jpg,30,30,9,9,cat\n" * 8, "8 of 8 boxes end before they start"),
    "two units": (HEADER + "a.jpg,cat,.1,.1,.5,.5\n" + ROW, "t.csv:3: 36 looks like pixels"),
    "two sizes": (
        HEADER[:-1] + ",width,height\n" + ROW[:-1] + ",64,48\n" + ROW[:-1] + ",48,64\n",
        "t.csv:3: the image is 48x64, but 64x48",
    ),
    "turned": ("image,cx,cy,w,h,angle\na,9,9,4,4,0.0\na,9,9,4,4,30", "t.csv:3: angle is 30"),
    "crowd": (HEADER[:-1] + ",iscrowd\n" + ROW[:-1] + ",2", 'iscrowd: "2" is not 0 or 1'),
    "long name": (HEADER + ROW.replace("cat", "c" * 4096), "t.csv:2: the class name is longer"),
    "wide": (HEADER + "," * 16384, "t.csv:2: more than the limit of 16384 columns"),
}


@pytest.mark.parametrize("text, message", REFUSED.values(), ids=REFUSED)
def test_what_is_unclear_is_refused(refused, write, text, message):
    assert message in refused(write({"t.csv": text}) / "t.csv")


def test_doubtful_rows_are_warned_of(read, write):
    rows = ROW * 2 + "b.jpg,No finding,,,,\nc.jpg,nan,NaN,NaN,NaN,NaN\na.jpg,cat,.1,.1,.5,.5\n"
    store = read(write({"t.csv": HEADER + rows}, "a.jpg b.jpg c.jpg"))
    assert [len(found) for found in objects(store).values()] == [3, 0, 0]
    no_box, tiny = store["log"].splitlines()
    assert "no box" in no_box and ": 1 (" in no_box and "t.csv:4" in no_box
    assert "fractions" in tiny and "t.csv:6" in tiny


@pytest.mark.parametrize("typed", ["Cat", "cat."])
def test_a_class_typed_in_two_ways_is_warned_of(read, write, typed):
    store = read(write({"t.csv": HEADER + ROW + ROW.replace("cat", typed)}))
    assert len(store["classes"]) == 2 and f'"{typed}"' in store["log"] and '"cat"' in store["log"]


def test_keras_retinanets_classes(read, refused, write):
    rows = "img/b.jpg,,,,,\nimg/a.jpg,8,12,32,36,cat\nimg/a.jpg,8,12,32,36,0\n"
    files = {"annotations.csv": rows, "classes.csv": "dog,0\ncat,1\nbird,2\n"}
    store = read(write(files, "img/a.jpg img/b.jpg"))
    assert store["classes"] == [[0, "dog"], [1, "cat"], [2, "bird"]]
    assert objects(store) == {"img/a.jpg": [("cat", BOX), ("dog", BOX)], "img/b.jpg": []}
    assert read(write({"classes.csv": "id;name\n0;dog\n1;cat\n2;bird"}, "")) == store
    message = refused(write({"classes.csv": "dog,0\n"}, ""))
    assert 'annotations.csv:2: the class "cat" is not in' in message
    assert "both have id 0" in refused(write({"classes.csv": "dog,0\ncat,0\n"}, ""))


def test_open_images(read, write):
    files = {
        "validation-annotations-bbox.csv": "ImageID,Source,LabelName,Confidence,XMin,XMax,YMin,"
        "YMax,IsGroupOf\na,xclick,/m/01,1,0.125,0.5,0.25,0.75,-1\na,xclick,/m/02,1,0,1,0,1,1\n",
        "class-descriptions-boxable.csv": "/m/01,Cat\n/m/02,Dog\n/m/03,Bird\n",
    }
    store = read(write(files, "validation/a.jpg"), "eval")
    assert objects(store) == {"a.jpg": [("Cat", BOX), ("Dog", [0, 0, 64, 48])]}
    assert store["split"] == "validation" and crowds(store) == [0, 1]


def test_label_studio(read, write):
    size = {"original_width": 64, "original_height": 48}
    rectangle = {"x": 12.5, "y": 25, "width": 37.5, "height": 50, "rectanglelabels": ["cat"]} | size
    regions = [
        rectangle | {"rotation": 0},
        rectangle | {"rotation": 30, "height": 25},
        {"points": [[25, 25], [50, 50], [12.5, 75]], "polygonlabels": ["dog"]} | size,
        {"x": 50, "y": 50, "radiusX": 25, "radiusY": 25, "ellipselabels": ["dog"]} | size,
        {"x": 5, "y": 5, "width": 0.3, "keypointlabels": ["eye"]} | size,
    ]
    rows = [
        ["annotation_id", "annotator", "id", "image", "label", "lead_time"],
        [1, 1, 1, "/data/upload/3/0a1b2c3d-a.jpg", json.dumps(regions), 2.5],
        [2, 1, 2, "/data/local-files/?d=photos/b.jpg", "", 1.5],
    ]
    text = table(rows, quoting=csv.QUOTE_NONNUMERIC)
    store = read(write({"project-3.csv": text}, "images/0a1b2c3d-a.jpg images/b.jpg"))
    tilted = bounds(turned([(8, 12), (32, 12), (32, 24), (8, 24)], 30, about=(8, 12)))
    assert objects(store) == {
        "0a1b2c3d-a.jpg": [("cat", BOX), ("cat", tilted), ("dog", BOX), ("dog", [16, 12, 32, 24])],
        "b.jpg": [],
    }
    assert "make no box" in store["log"] and "project-3.csv:2" in store["log"]


@pytest.mark.parametrize(
    "train, val, images",
    [
        ("train/_annotations.csv", "valid/_annotations.csv", "train/a.jpg valid/a.jpg"),
        ("data/train_labels.csv", "data/val_labels.csv", "images/train/a.jpg images/val/a.jpg"),
        ("annotations/train.tsv", "annotations/val.tsv", "train/a.jpg val/a.jpg"),
    ],
)
def test_a_file_for_each_split(read, refused, write, train, val, images):
    root = write({train: HEADER + ROW, val: HEADER + ROW.replace("cat", "dog")}, images)
    for role, name, image in zip(["train", "val"], ["cat", "dog"], images.split(), strict=True):
        store = read(root, role)
        assert objects(store) == {"a.jpg": [(name, BOX)]}
        assert Path(store["image_folder"]) == (root / image).parent
    assert f"{val}: no header" in refused(write({val: "Bild,a,b,c,d\n"}, ""), "val")


def test_a_split_column(read, write):
    rows = ["Train,a.jpg,cat", "VALIDATION,a.jpg,dog", "train,b.jpg,cat", ",c.jpg,cat"]
    text = "set," + HEADER + "".join(row + ",8,12,32,36\n" for row in rows)
    root = write({"all.csv": text}, "train/a.jpg train/b.jpg train/c.jpg validation/a.jpg")
    train, val = read(root), read(root, "val")
    assert list(objects(train)) == ["a.jpg", "b.jpg", "c.jpg"] and "all.csv:5" in train["log"]
    assert objects(val) == {"a.jpg": [("dog", BOX)]} and val["image_folder"].endswith("validation")


def test_a_column_of_sources_is_no_split(read, write):
    store = read(write({"t.csv": f"dataset,{HEADER}farm,{ROW}city,{ROW}"}))
    assert objects(store) == {"a.jpg": [("cat", BOX)] * 2}


def test_other_tables_disturb_nothing(read, write):
    others = {
        "train.csv": "epoch,loss\n1,0.5\n",
        "points.csv": "name,x,y\na,1,2\n",
        "binary.csv": b"\0\1\2\0\0",
        "set/train.csv": "image,weather\na.jpg,rain\n",
    }
    store = read(write(others | {"set/train_boxes.csv": HEADER + ROW}, "set/a.jpg"))
    assert objects(store) == CAT and store["log"] == ""


def wider_faces(path):
    """Each image's rows of numbers, read as the set's own description says."""
    lines, faces = iter(path.read_text().splitlines()), {}
    for name in lines:
        faces[name] = [[int(v) for v in next(lines).split()] for _ in range(int(next(lines)))]
    return faces


@pytest.mark.parametrize("split, count", [("train", 3), ("val", 3)])
def test_real_wider_face(read, shared_data, split, count):
    root = shared_data("export-datumaro/widerface")
    faces = wider_faces(root / f"wider_face_split/wider_face_{split}_bbx_gt.txt")
    store = read(root, split)
    assert objects(store) == {k: [("face", row[:4]) for row in rows] for k, rows in faces.items()}
    assert crowds(store) == [row[7] for rows in faces.values() for row in rows]
    assert len(crowds(store)) == count and store["log"] == ""
    assert {(image["width"], image["height"]) for image in store["images"]} == {(15, 10)}


WIDER = "wider_face_split/wider_face_train_bbx_gt.txt"
WIDER_IMAGES = "WIDER_train/images/a.jpg WIDER_train/images/b.jpg"


@pytest.mark.parametrize("zeros", ["0 0 0 0 0 0 0 0 0 0 \n", ""])
@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_wider_image_with_no_face(read, write, zeros, ending):
    text = f"a.jpg\n0\n{zeros}b.jpg\n1\n5 6 20 24 0 0 0 0 0 0\n".replace("\n", ending)
    store = read(write({WIDER: text}, WIDER_IMAGES))
    assert objects(store) == {"a.jpg": [], "b.jpg": [("face", [5, 6, 20, 24])]}
    assert store["log"] == ""


def test_wider_rows_as_datumaro_writes_them(read, write):
    ends = ["", "hard hat", "7", "2 0 0 1 0 0", "- - - True - - hat", "- - - False - 1"]
    text = "a.jpg\n6\n" + "".join(f"8.0 12.0 24.0 24.0 {end}\n" for end in ends)
    store = read(write({WIDER: text, "labels.txt": "Parade\nface\n7"}, WIDER_IMAGES))
    names = ["face", "hard hat", "7", "face", "hat", "face"]
    assert objects(store) == {"a.jpg": [(name, BOX) for name in names]}
    assert crowds(store) == [0, 0, 0, 1, 0, 1]


def test_wider_layouts(read, write):
    lists = "wider_face_annotations/wider_face_split/"
    files = {
        lists + "wider_face_train_bbx_gt.txt": "0--Parade\\a.jpg\n1\n8 12 24 24\n",
        lists + "wider_face_test_filelist.txt": "0--Parade/b.jpg\n0--Parade/c.jpg\n",
        lists + "readme.txt": "Attached the mappings between attribute names and label values.",
    }
    root = write(files, "WIDER_train/WIDER_train/images/0--Parade/a.jpg")
    assert objects(read(root, "eval")) == {"0--Parade/a.jpg": [("face", BOX)]}
    write({}, "WIDER_test/images/0--Parade/b.jpg WIDER_test/images/0--Parade/c.jpg")
    assert objects(read(root, "eval")) == {"0--Parade/b.jpg": [], "0--Parade/c.jpg": []}
    write({"faces.txt": "a.jpg\n1\n8 12 24 24\n"})
    assert objects(read(root / "faces.txt")) == {"a.jpg": [("face", BOX)]}


@pytest.mark.parametrize(
    "text, message",
    [
        (
            "a.jpg\n2\n1 2 3 4\nb.jpg\n0\n",
            ":1: the image's count of faces is 2, but its rows are 1",
        ),
        ("a.jpg\n0\n1 2 3 4\n", ":1: the image's count of faces is 0, but its rows are 1"),
        ("a.jpg\n1\n1 2 3 4\nb.jpg\n", ":4: no count of faces"),
        ("a.jpg\n1\n1 2 3\n", ":3: the box has 3 of"),
        ("a.jpg\n1\n1 2 3 4 0 0\n", ":3: the row has 6 numbers"),
        ("a.jpg\n1\n1 2 3 4 0\n", ":3: the row has 5 numbers"),
        ("a.jpg\n1\n1,2,3,4\n", ':3: "1,2,3,4" is not a number'),
        ("1\n1 2 3 4\n", ':1: "1" is not the name of an image'),
    ],
)
def test_damaged_wider_lists(refused, write, text, message):
    assert "gt.txt" + message in refused(write({WIDER: text}, WIDER_IMAGES))


def test_real_cvat(read, shared_data):
    root = shared_data("export-datumaro/cvat-xml")
    xml, store = ET.parse(root / "train.xml"), read(root)
    expected = {}
    for image in xml.iter("image"):
        expected[image.get("name")] = [
            (
                box.get("label"),
                bounds([[float(box.get(a + e)) for a in "xy"] for e in ("tl", "br")]),
            )
            for box in image.iter("box")
        ]
    assert objects(store) == expected and len(crowds(store)) == 1
    assert [name for _, name in store["classes"]] == [e.text for e in xml.iterfind(".//label/name")]
    assert [image["width"] for image in store["images"]] == [8, 10]
    no_box, no_label = store["log"].splitlines()
    assert "no box" in no_box and ": 2 (" in no_box and "no label" in no_label


CVAT_BOX = '<box label="cat" xtl="8.00" ytl="12.00" xbr="32.00" ybr="36.00"/>'


def cvat(body, meta=""):
    return f"<annotations><version>1.1</version><meta>{meta}</meta>\n{body}</annotations>"


def cvat_image(shapes=CVAT_BOX, name="a.jpg", more=""):
    return f'<image id="0" name="{name}" width="64" height="48" {more}>{shapes}</image>\n'


def test_cvat_shapes_become_their_bounds(read, write):
    shapes = (
        '<box label="cat" xtl="8" ytl="12" xbr="32" ybr="22" rotation="120.00"/>'
        '<polygon label="dog" points="20,12;32.0,20;8,36">'
        '<attribute name="a">1</attribute></polygon>'
        '<mask label="dog" rle="0, 576" left="8" top="12" width="24" height="24"/>'
        '<ellipse label="new" cx="30" cy="24" rx="20" ry="10" rotation="30"/><tag label="day"/>'
    )
    labels = "<label><name>dog</name></label><label><name>cat</name></label>"
    labels += "<label><name>1</name><parent>dog</parent></label>"
    meta = f"<job><name>mine</name><labels>{labels}</labels></job>"
    store = read(write({"annotations.xml": cvat(cvat_image(shapes), meta)}, "images/a.jpg"))
    box, polygon, mask, (_, ellipse) = objects(store)["a.jpg"]
    assert box == ("cat", bounds(turned([(8, 12), (32, 12), (32, 22), (8, 22)], 120, (20, 17))))
    assert polygon == mask == ("dog", BOX)
    rim = [(30 + 20 * math.cos(i / 500), 24 + 10 * math.sin(i / 500)) for i in range(3142)]
    assert ellipse == pytest.approx(bounds(turned(rim, 30, (30, 24))), abs=1e-4)
    assert store["classes"] == [[1, "dog"], [2, "cat"], [3, "new"]] and store["log"] == ""


def test_a_cvat_project_has_subsets(read, write):
    body = cvat_image(more='subset="Train"') + cvat_image("", more='subset="Validation"')
    root = write({"annotations.xml": cvat(body)}, "images/Train/a.jpg images/Validation/a.jpg")
    assert objects(read(root)) == CAT
    val = read(root / "annotations.xml", "val")
    assert objects(val) == {"a.jpg": []} and val["image_folder"].endswith("Validation")


def test_cvat_tracks(read, write):
    def track(label, *frames):
        corners = 'xtl="8" ytl="12" xbr="32" ybr="36"'
        boxes = [f'<box frame="{f}" outside="{int(f == frames[-1])}" {corners}/>' for f in frames]
        return f'<track id="0" label="{label}">{"".join(boxes)}</track>'

    meta = "<task><original_size><width>64</width><height>48</height></original_size></task>"
    text = cvat(track("cat", 2, 3) + track("dog", 0, 2, 4), meta)
    store = read(
        write({"annotations.xml": text}, "images/frame_000000.PNG images/frame_000002.PNG")
    )
    assert objects(store) == {
        "frame_000000.PNG": [("dog", BOX)],
        "frame_000002.PNG": [("cat", BOX), ("dog", BOX)],
    }
    assert store["log"] == ""


@pytest.mark.parametrize(
    "text, message",
    [
        (cvat(cvat_image(CVAT_BOX.replace("8.00", "8,5"))), ':2: xtl: "8,5" is not a number'),
        (cvat(cvat_image('<box label="cat"/>')), ":2: <box> has no xtl"),
        (cvat(cvat_image('<polygon label="cat" points="1,2;3"/>')), ':2: points: "" is not'),
        (cvat(cvat_image(name="")), ":2: <image> has no name"),
        (cvat('<track task_id="1"/>'), ':2: tracks are read only from a single video; export as "'),
        (cvat(cvat_image())[:-30], ":2: not valid XML"),
    ],
)
def test_damaged_cvat_files(refused, write, text, message):
    assert "annotations.xml" + message in refused(write({"annotations.xml": text}))


@pytest.mark.parametrize(
    "name, text",
    [
        ("t.csv", HEADER + 'a.jpg,cat,x,1,2,3\na.jpg,"cat\n' + ROW),
        (WIDER, "a.jpg\n4\n1 2 x 4\n8 12 24 24\n"),
        ("annotations.xml", cvat(cvat_image("<box/>" + CVAT_BOX) + cvat_image(name=""))),
    ],
)
def test_a_check_goes_on_past_bad_rows(problems, write, name, text):
    assert problems(write({name: text}))["bad_label_row"] == 2
