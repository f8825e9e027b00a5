"""Masks in the store against pycocotools, from each format that has them."""

import json
import random

import numpy as np
import pytest
from PIL import Image
from pycocotools import mask as coco_mask

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

WIDTH, HEIGHT = 64, 48
TRIANGLE = [10, 10, 30, 10, 30, 30]


def as_json(rle):
    return {"size": list(rle["size"]), "counts": rle["counts"].decode()}


def drawn(segmentation, width=WIDTH, height=HEIGHT):
    if isinstance(segmentation, list):
        return as_json(coco_mask.merge(coco_mask.frPyObjects(segmentation, height, width)))
    if isinstance(segmentation["counts"], list):
        return as_json(coco_mask.frPyObjects(segmentation, height, width))
    return segmentation


def encoded(bitmap):
    return as_json(coco_mask.encode(np.asfortranarray(bitmap, np.uint8)))


def run_lengths(pixels):
    changes = np.flatnonzero(np.diff(pixels.astype(int), prepend=0, append=2))
    return np.diff(changes, prepend=0).tolist()


def masks_of(store):
    return [o["mask"] for o in store["objects"]]


@pytest.fixture
def read(tool):
    def run(path, *settings, role="labels", status=0):
        result = tool("masks")("read", role, f"data.path={path}", *settings, status=status)
        if status:
            return result.stderr
        store = json.loads(result.stdout)
        assert all(o["spare_runs"] >= 0 for o in store["objects"])
        return store | {"log": result.stderr}

    return run


def write_coco(folder, annotations, images=1, **image_fields):
    """Annotation i is on image i % images. One that is not a dict with a box is a segmentation."""
    folder.mkdir(exist_ok=True)
    for i in range(images):
        Image.new("RGB", (WIDTH, HEIGHT)).save(folder / f"{i}.png")
    size = {"width": WIDTH, "height": HEIGHT} | image_fields
    data = {
        "images": [{"id": i, "file_name": f"{i}.png"} | size for i in range(images)],
        "categories": [{"id": 1, "name": "cat"}],
        "annotations": [
            {"id": i + 1, "image_id": i % images, "category_id": 1, "bbox": [i, 1, 9, 9]}
            | (a if isinstance(a, dict) and "bbox" in a else {"segmentation": a})
            for i, a in enumerate(annotations)
        ],
    }
    (folder / "labels.json").write_text(json.dumps(data))
    return folder / "labels.json"


def odd_polygon(rng):
    """It may cross itself, repeat points, lie outside, or sit on the borders of rounding."""
    reach = rng.choice([3, 20, 80, 3000])
    step = rng.choice([1, 0.5, 0.1, 0.01, None])
    centre = [rng.uniform(-5, WIDTH + 5), rng.uniform(-5, HEIGHT + 5)]
    numbers = []
    for i in range(2 * rng.randint(3, 12)):
        value = centre[i % 2] + rng.uniform(-reach, reach)
        value = round(round(value / step) * step, 2) if step else value
        numbers.append(numbers[-2] if i > 1 and rng.random() < 0.2 else value)
    return numbers


def test_real_masks_have_the_same_pixels_in_little_room(read, shared_data):
    path = shared_data("coco-eval-100/instances_val2014_100.json")
    data = json.loads(path.read_text())
    sizes = {image["id"]: (image["width"], image["height"]) for image in data["images"]}
    annotations = sorted(data["annotations"], key=lambda a: a["image_id"])
    store = read(path)
    assert masks_of(store) == [drawn(a["segmentation"], *sizes[a["image_id"]]) for a in annotations]
    assert store["bytes"] - read(path, "boxes")["bytes"] < 150 * len(annotations)


def test_odd_polygons_have_the_same_pixels(read, tmp_path):
    rng = random.Random(1)
    shapes = [[odd_polygon(rng) for _ in range(rng.choice([1, 1, 3]))] for _ in range(3000)]
    assert masks_of(read(write_coco(tmp_path, shapes))) == [drawn(shape) for shape in shapes]


def test_both_forms_of_run_lengths_and_their_boxes(read, tmp_path):
    rng = np.random.default_rng(2)
    bitmaps = [rng.random((HEIGHT, WIDTH)) < share for share in (0, 0.001, 0.01, 0.5, 0.99, 1)]
    expected = [encoded(bitmap) for bitmap in bitmaps]
    assert any("\\" in rle["counts"] for rle in expected)
    lists = [{"counts": run_lengths(b.T.ravel()), "size": [HEIGHT, WIDTH]} for b in bitmaps]
    boxless = [{"bbox": None, "segmentation": rle} for rle in expected + lists]
    path = write_coco(tmp_path, boxless)
    assert masks_of(read(path)) == expected * 2
    boxes = [coco_mask.toBbox(rle).tolist() for rle in expected] * 2
    for settings in ((), ("boxes",)):
        assert [o["box"] for o in read(path, *settings)["objects"]] == boxes


def test_a_polygon_of_two_points_is_no_part_of_the_mask(read, tmp_path):
    store = read(write_coco(tmp_path, [[[4, 4, 9, 9], TRIANGLE]]))
    assert masks_of(store) == [drawn([TRIANGLE])]
    (warning,) = store["log"].splitlines()
    assert "fewer than three points, left out: 1 (first: " in warning


@pytest.mark.parametrize(
    "shape",
    [
        TRIANGLE,
        [[*TRIANGLE, 7]],
        [[], TRIANGLE],
        [[[10, 10], [20, 10], [30, 10], [30, 20], [30, 30], [20, 20]]],
        [[str(number) for number in TRIANGLE]],
    ],
)
def test_other_ways_to_write_a_polygon(read, tmp_path, shape):
    path = write_coco(tmp_path, [{"bbox": [], "segmentation": shape}])
    store = read(path)
    assert (masks_of(store), store["log"]) == ([drawn([TRIANGLE])], "")
    boxes = read(path, "boxes")
    assert (boxes["objects"][0]["box"], boxes["log"]) == ([10, 10, 20, 20], "")


def test_an_object_with_no_mask_fills_its_box(read, tmp_path):
    box = [-3.3, 7.5, 20.2, 100]
    nothing = [None, [], [[]], "", {}, {"counts": [], "size": [HEIGHT, WIDTH]}]
    objects = [{"bbox": box}] + [{"bbox": box, "segmentation": s} for s in nothing]
    store = read(write_coco(tmp_path, [[TRIANGLE], *objects]))
    filled = as_json(coco_mask.frPyObjects(np.array([box]), HEIGHT, WIDTH)[0])
    assert masks_of(store)[1:] == [filled] * 7
    assert "objects with no mask, which fill their box: 7 (first: " in store["log"]


def test_training_needs_some_mask(read, tmp_path):
    path = write_coco(tmp_path, [[]])
    assert "has no mask to train on" in read(path, role="train", status=2)


@pytest.mark.parametrize(
    ("shape", "cause"),
    [
        ([[1, 2, 3, 4, 5, "x"]], "annotations[0]: segmentation: a polygon must be made of finite"),
        ([[1, 2, 3, 4, 5, 1e9]], "the limit is 100000000"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 5]}, "fewer than the 64x48 pixels"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, 9999]}, "more than the 64x48 pixels"),
        ({"size": [HEIGHT, WIDTH], "counts": [5, -5]}, "negative"),
        ({"size": [HEIGHT, WIDTH], "counts": [0.5]}, "list of whole numbers"),
        ({"size": [HEIGHT, WIDTH], "counts": "b'PP3'"}, "not COCO's compressed run lengths"),
        ({"counts": "PP3"}, "need size"),
        ("PP3", "must be a list of polygons, or an object"),
        ({"size": [1, 2, 3], "counts": "PP3"}, "size must be [height, width]"),
        ({"size": [70000, 70000], "counts": "PP3"}, "over the limit"),
        ({"size": [WIDTH, HEIGHT], "counts": "PP3"}, "is 64x48, but the mask of its object 1 is"),
    ],
)
def test_a_bad_mask_matters_only_where_masks_are_wanted(read, mtrain, tmp_path, shape, cause):
    path = write_coco(tmp_path, [shape])
    message = read(path, status=2)
    assert "labels.json" in message
    assert cause in message
    assert read(path, "boxes")["log"] == ""
    convert = ["convert", "--data", path, "--out", tmp_path / "out.json"]
    assert cause in mtrain(*convert, status=2).stderr
    mtrain(*convert, "--boxes-only")


def test_masks_count_in_the_fingerprint_and_memory_only_when_read(read, tmp_path):
    paths = [
        write_coco(tmp_path / str(i), [shape])
        for i, shape in enumerate([[], [TRIANGLE], [[*TRIANGLE[:5], 31]], drawn([TRIANGLE])])
    ]
    assert len({read(path)["fingerprint"] for path in paths}) == 4
    stores = [read(path, "boxes") for path in paths] + [read(paths[0])]
    assert len({(store["fingerprint"], store["bytes"]) for store in stores}) == 1


def test_masks_stay_with_their_objects_when_joined_and_held_out(read, tmp_path):
    rng = random.Random(3)
    shapes = [[odd_polygon(rng)] if i % 3 else drawn([odd_polygon(rng)]) for i in range(40)]
    first = write_coco(tmp_path / "a", [[], [], *shapes[2:]], images=10)
    second = write_coco(tmp_path / "b", shapes, images=7)
    splits = [read(first, f"data.join={second}", role=role) for role in ("train", "val")]
    assert all(split["objects"] for split in splits)
    found = [(int(o["box"][0]), o["mask"]) for split in splits for o in split["objects"]]
    assert sorted(i for i, _ in found) == sorted([*range(40)] * 2)
    assert all(mask == drawn(shapes[i]) for i, mask in found if i >= 2)


def test_masks_take_the_upright_size_of_a_turned_photo(read, tmp_path):
    shapes = [[TRIANGLE], drawn([TRIANGLE])]
    path = write_coco(tmp_path, shapes, width=0, height=0, file_name="turned.jpg")
    exif = Image.Exif()
    exif[274] = 6
    Image.new("RGB", (HEIGHT, WIDTH)).save(tmp_path / "turned.jpg", exif=exif)
    assert masks_of(read(path)) == [drawn([TRIANGLE])] * 2


def write_yolo(folder):
    rng = random.Random(4)
    rows = [[round(rng.random(), digits) for _ in range(10)] for digits in (2, 6, 17)]
    Image.new("RGB", (WIDTH, HEIGHT)).save(folder / "a.png")
    (folder / "classes.txt").write_text("cat\n")
    lines = [" ".join(map(str, [0, *row])) for row in rows]
    (folder / "a.txt").write_text("\n".join([*lines, "0 0.5 0.5 0.5 0.25"]))
    polygons = [(np.reshape(row, (-1, 2)) * [WIDTH, HEIGHT]).ravel().tolist() for row in rows]
    return folder, [drawn([p]) for p in [*polygons, [16, 18, 48, 18, 48, 30, 16, 30]]]


def write_cvat(folder):
    patch = np.random.default_rng(5).random((7, 9)) < 0.5
    bitmap = np.zeros((HEIGHT + 9, WIDTH + 9), bool)
    bitmap[44:51, 3:12] = patch
    runs = ", ".join(map(str, run_lengths(patch.ravel())))
    (folder / "annotations.xml").write_text(
        f'<annotations><image name="a.png" width="{WIDTH}" height="{HEIGHT}">'
        '<polygon label="cat" points="10,10;30.25,10;30,30"/>'
        f'<mask label="cat" rle="{runs}" left="3" top="44" width="9" height="7"/>'
        '<box label="cat" xtl="10" ytl="20" xbr="40" ybr="30" rotation="36.86989765"/>'
        "</image></annotations>"
    )
    turned = [16, 12, 40, 30, 34, 38, 10, 20]
    polygon = [10, 10, 30.25, 10, 30, 30]
    return folder, [drawn([polygon]), encoded(bitmap[:HEIGHT, :WIDTH]), drawn([turned])]


def write_mixed_coco(folder):
    rng = random.Random(6)
    shapes = [[odd_polygon(rng), odd_polygon(rng)] for _ in range(20)] + [drawn([TRIANGLE])]
    return write_coco(folder, shapes), [drawn(shape) for shape in shapes]


@pytest.mark.parametrize("write", [write_yolo, write_cvat, write_mixed_coco])
def test_each_format_gives_masks_that_convert_keeps(read, mtrain, tmp_path, write):
    (tmp_path / "data").mkdir()
    path, expected = write(tmp_path / "data")
    store = read(path)
    assert masks_of(store) == expected
    out = tmp_path / "out.json"
    mtrain("convert", "--data", path, "--out", out)
    assert read(out)["fingerprint"] == store["fingerprint"]
    written = [a["segmentation"] for a in json.loads(out.read_text())["annotations"]]
    assert all(drawn(s) == mask for s, mask in zip(written, expected, strict=True) if s)
    if write is write_mixed_coco:
        assert written == [a["segmentation"] for a in json.loads(path.read_text())["annotations"]]


def cvat_shape(folder, shape):
    image = f'<image name="a.png" width="{WIDTH}" height="{HEIGHT}">\n{shape}</image>'
    (folder / "annotations.xml").write_text(f"<annotations>{image}</annotations>")
    return folder


def test_a_cvat_ellipse(read, tmp_path):
    shape = '<ellipse label="cat" cx="30" cy="24" rx="20" ry="9" rotation="30"/>'
    (mask,) = masks_of(read(cvat_shape(tmp_path, shape)))
    y, x = np.mgrid[:HEIGHT, :WIDTH] + 0.5
    offset = (x - 30 + (y - 24) * 1j) * np.exp(-1j * np.pi / 6)
    radius = np.hypot(offset.real / 20, offset.imag / 9)
    clear = abs(radius - 1) > 0.025  # polygons are drawn to a fifth of a pixel
    assert (coco_mask.decode(mask) == (radius < 1))[clear].all()


@pytest.mark.parametrize(("runs", "cause"), [("1, 9", "more than"), ("1, x", "whole numbers")])
def test_a_bad_cvat_mask(read, tmp_path, runs, cause):
    shape = f'<mask label="cat" rle="{runs}" left="1" top="1" width="2" height="2"/>'
    message = read(cvat_shape(tmp_path, shape), status=2)
    assert "annotations.xml:2" in message
    assert cause in message
