"""Every format of proposals gives the boxes that were put in, and wrong ones are reported."""

import json
from pathlib import Path

import numpy as np
import pytest
import runs
import scipy.io
from photo_sets import write_photo, write_voc
from proposal_files import FORMATS, Table, cells, objects, read_own, write_pickle, xywh

SAMPLE = Path(__file__).resolve().parents[1] / "samples" / "three-v1.proposals"
FAST = ("--cfg", runs.TINY, "--cpus", 1, "--set", "model.type=fast_rcnn")


def write_split(folder, split, ids, names, sizes, seed=0):
    """Each image has two objects, and a proposal on each among random ones."""
    random = np.random.default_rng(seed)
    coco = {"images": [], "annotations": [], "categories": [{"id": 1, "name": "thing"}]}
    all_boxes, all_scores = [], []
    for number, name, (width, height) in zip(ids, names, sizes, strict=True):
        write_photo(folder / split / name, (width, height))
        count = random.integers(8, 20)
        start = random.integers(0, [width - 8, height - 8], (count, 2))
        boxes = np.hstack([start, random.integers(start + 8, [width + 1, height + 1])])
        boxes = random.permutation(np.unique(boxes, axis=0)).astype(np.float32)
        coco["images"].append({"id": number, "file_name": name, "width": width, "height": height})
        coco["annotations"] += [
            {"image_id": number, "category_id": 1, "bbox": box} for box in xywh(boxes)[:2].tolist()
        ]
        all_boxes.append(boxes)
        all_scores.append(random.integers(-6, 6, len(boxes)).astype(np.float32) / 4)  # with ties
    (folder / split / "_annotations.coco.json").write_text(json.dumps(coco))
    return Table(list(ids), list(names), all_boxes, all_scores)


def write_set(folder, split="train", count=14, size=None, seed=0, ids=None):
    ids = ids or [(37 * i + 11) % 101 for i in range(count)]
    names = [f"{'猫' * (i % 3)}photo {chr(97 + i)}.png" for i in range(count)]
    sizes = [size or ((96, 40), (44, 80))[i % 2] for i in range(count)]
    return write_split(folder, split, ids, names, sizes, seed)


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    folder = tmp_path_factory.mktemp("data")
    return folder, write_set(folder)


@pytest.fixture
def convert(mtrain, tmp_path):
    def run(folder, path, *settings, split="train", status=0):
        out = tmp_path / f"{split}.proposals"
        flags = [word for setting in settings for word in ("--set", setting)]
        flags += ["--split", split, "--proposals", path, "--out", out]
        result = mtrain("propose", "--data", folder, *flags, status=status)
        result.found = read_own(out) if status == 0 else None
        return result

    return run


def assert_holds(result, table, split="train", limit=None):
    assert result.found.keys() == {f"{split}/{name}" for name in table.names}
    for name, boxes in zip(table.names, table.ranked, strict=True):
        np.testing.assert_array_equal(result.found[f"{split}/{name}"], boxes[:limit])


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_its_boxes_best_first(convert, data, tmp_path, name):
    (folder, table), (suffix, write) = data, FORMATS[name]
    write(tmp_path / f"given{suffix}", table)
    result = convert(folder, tmp_path / f"given{suffix}")
    assert_holds(result, table)
    assert "warning" not in result.stderr


def test_our_own_file_is_read_back_and_cut_to_the_limit(convert, data, tmp_path):
    folder, table = data
    convert(folder, write_pickle(tmp_path / "p.pkl", table.detectron2()))
    own = (tmp_path / "train.proposals").rename(tmp_path / "any name")
    assert_holds(convert(folder, own), table)
    assert (tmp_path / "train.proposals").read_bytes() == own.read_bytes()
    assert_holds(convert(folder, own, "data.proposals_train=5"), table, limit=5)


def test_a_file_of_version_1_is_read_and_damage_is_named(convert, tmp_path):
    table = write_set(tmp_path / "data", count=3)
    stored = read_own(SAMPLE)
    found = convert(tmp_path / "data", SAMPLE).found
    assert found.keys() == stored.keys() == {f"train/{name}" for name in table.names}
    assert all(len(stored[key]) and np.array_equal(found[key], stored[key]) for key in stored)
    whole, damaged = SAMPLE.read_bytes(), tmp_path / "damaged"
    for contents, cause in [
        (whole[:20], "cut short at byte 20"),
        (whole[:-8], "in the boxes of train/"),
        (whole + bytes(8), "goes on after its last box"),
        (whole[:8] + b"\2" + whole[9:], "has version 2"),
        (whole[:40] + b"\1" + whole[41:], "list of images is damaged"),
    ]:
        damaged.write_bytes(contents)
        assert cause in convert(tmp_path / "data", damaged, status=2).stderr
    write_set(tmp_path / "resized", count=3, size=(50, 50))
    assert "96x40 pixels, not for 50x50" in convert(tmp_path / "resized", SAMPLE, status=2).stderr


def test_boxes_are_clipped_rounded_and_left_out(convert, tmp_path):
    write_split(tmp_path, "train", [1], ["a.png"], [(1000, 30)])
    good = [[0.123, 1.001, 999.877, 29.5]] * 20
    odd = [[-3, -1, 1002, 31], [5, 5, 5, 9], [9, 5, 4, 9], [np.nan, 1, 2, 3], [1, 1, np.inf, 3]]
    np.save(tmp_path / "a.npy", good + odd)
    result = convert(tmp_path, tmp_path / "a.npy")
    found = result.found["train/a.png"]
    np.testing.assert_allclose(found, [*good, [0, 0, 1000, 30]], atol=1 / 128)
    assert "left out: 1 (first: " in result.stderr and "3 of the 25 of a.png" in result.stderr


def test_selective_search_loses_repeats_and_slivers(convert, tmp_path):
    write_split(tmp_path, "train", [1, 2], ["a.png", "b.png"], [(64, 64)] * 2)
    boxes = np.array([[9, 2, 30, 40], [0, 0, 64, 64], [9, 2, 30, 40], [4, 4, 6, 30], [4, 4, 7, 7]])
    scipy.io.savemat(tmp_path / "s.mat", {"boxes": cells([boxes, np.zeros((0, 4))])})
    result = convert(tmp_path, tmp_path / "s.mat")
    np.testing.assert_array_equal(result.found["train/a.png"], boxes[[0, 1, 4]])
    assert "no usable proposal: 1" in result.stderr and "b.png" in result.stderr


def test_the_published_selective_search_samples(convert, shared_data, tmp_path):
    folder = shared_data("proposals-selective-search")
    write_split(tmp_path, "train", [1, 2], ["000004.png", "001551.png"], [(500, 406), (500, 375)])
    found = convert(tmp_path, folder, "data.proposals_train=3000").found
    for stem in ("000004", "001551"):
        boxes = scipy.io.loadmat(folder / f"{stem}_boxes.mat")["boxes"]
        with_area = boxes[(boxes[:, 2:] > boxes[:, :2]).all(axis=1)]
        np.testing.assert_array_equal(found[f"train/{stem}.png"], with_area)
    # They are sorted by position, so the usual limit cuts off one side of the image.
    assert "2000 of the 2888 of 000004.png" in convert(tmp_path, folder).stderr


@pytest.mark.parametrize("size", [None, (64, 64)])
@pytest.mark.parametrize(
    "order, change", [("xywh", xywh), ("yxyx", lambda boxes: boxes[:, [1, 0, 3, 2]])]
)
def test_a_wrong_order_is_refused_with_the_right_one(convert, tmp_path, size, order, change):
    table = write_set(tmp_path, size=size)
    path = write_pickle(tmp_path / "p.pkl", table.detectron2(boxes=list(map(change, table.boxes))))
    assert f"set data.proposal_order = {order}" in convert(tmp_path, path, status=2).stderr
    assert_holds(convert(tmp_path, path, f"data.proposal_order={order}"), table)


def test_a_stated_order_that_could_be_right_is_a_warning(convert, data, tmp_path):
    folder, table = data
    path = write_pickle(tmp_path / "p.pkl", table.detectron2())
    message = convert(folder, path, "data.proposal_order=xywh").stderr
    assert "look better in another order" in message and "they fit as xyxy" in message


def scaled(factor):
    return lambda t: t.detectron2(boxes=[boxes * factor for boxes in t.boxes])


@pytest.mark.parametrize(
    "make, cause",
    [
        (scaled(1 / 96), "not fractions"),
        (scaled(3), "in the original pixels"),
        (lambda t: t.detectron2(ids=[i + 1000 for i in t.ids]), 'the entry "1011" of'),
        (lambda t: t.detectron2(ids=[999, *t.ids[1:]]), "1 of the 14 images of split train, such "),
        (lambda t: t.detectron2(ids=t.ids[1:]), "boxes for 14 images but ids for 13"),
        (lambda t: t.detectron2(ids=[0.5] * 14), "id 1: it is neither a whole number nor text"),
        (lambda t: t.detectron2(bbox_mode=4), "bbox_mode must be"),
        (lambda t: t.detectron2(objectness_logits=[[1]] * 14), "boxes but 1 scores"),
        (lambda t: t.detectron2(boxes=[b[:, :3] for b in t.boxes]), "x 3; expected 4 columns"),
        (lambda t: t.boxes[1:], "needs one entry for each, but has 13"),
        (lambda t: "text", "expected a list of each image's boxes"),
    ],
)
def test_a_wrong_pickle_is_named_with_the_cause(convert, data, tmp_path, make, cause):
    message = convert(data[0], write_pickle(tmp_path / "p.pkl", make(data[1])), status=2).stderr
    assert cause in message and str(tmp_path / "p.pkl") in message


@pytest.mark.parametrize(
    "name, contents, cause",
    [
        ("p.bin", b"\1\2\3", "not a file of proposals"),
        ("p.mat", b"MATLAB 7.3".ljust(124) + b"\0\2IM", "a MATLAB 7.3 file"),
        ("p.json", b'{"images": []}', "not a COCO results file"),
        ("p.json", b'[{"image_id": 1, "bbox": [1, 2, 3]}]', 'proposal 1: "bbox" must be four'),
        ("photo a.txt", b"1 2 3 4\n\n1 2 x 4\n", 'photo a.txt:3: "x" is not a number'),
        ("photo a.csv", b"1,2,3,4\n#DIV/0!,2,3,4\n", ':2: "#DIV/0!" is not a number'),
        ("photo a.csv", b"1,2,3,4,5,6\n", "photo a.csv:1: has 6 values"),
    ],
)
def test_a_file_of_another_kind_is_named(convert, data, tmp_path, name, contents, cause):
    (tmp_path / name).write_bytes(contents)
    assert cause in convert(data[0], tmp_path / name, status=2).stderr


@pytest.mark.parametrize(
    "name", ["detectron2-4", "npy-objects", "npz-flat", "mat-named", "results"]
)
def test_half_a_file_is_refused(convert, data, tmp_path, name):
    suffix, write = FORMATS[name]
    path = tmp_path / f"half{suffix}"
    write(path, data[1])
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    assert str(path) in convert(data[0], path, status=2).stderr


def test_ids_that_are_shifted_among_images_of_one_size_are_noticed(convert, tmp_path):
    table = write_set(tmp_path, size=(64, 64))
    path = write_pickle(tmp_path / "p.pkl", table.detectron2(ids=[*table.ids[1:], table.ids[0]]))
    assert "may be of other images" in convert(tmp_path, path).stderr


@pytest.mark.parametrize("spell", [int, "{:06}".format])
def test_voc_numbers_are_names_although_they_would_do_for_ids(convert, tmp_path, spell):
    write_voc(tmp_path / "train", {f"{n:06}.png": [("cat", [n, 8, 30, 40])] for n in (2, 3, 5)})
    boxes = {spell(n): np.array([[n, 8, 40, 48]]) for n in range(1, 7)}
    found = convert(tmp_path, write_pickle(tmp_path / "p.pkl", boxes)).found
    assert [found[f"train/{n:06}.png"][0, 0] for n in (2, 3, 5)] == [2, 3, 5]


@pytest.mark.parametrize("form", ["ids", "folders", "own"])
def test_splits_with_the_same_ids_and_names_get_their_own(convert, tmp_path, form):
    data, tables, paths = tmp_path / "data", {}, []
    for split, count in ("train", 6), ("val", 4):
        tables[split] = write_set(data, split, count, seed=count, ids=range(1, count + 1))
    for split, table in tables.items():
        path = write_pickle(tmp_path / f"{split}.pkl", table.detectron2())
        if form == "own":
            convert(data, path, split=split)
            path = (tmp_path / f"{split}.proposals").rename(path)
        if form == "folders":
            (path := tmp_path / "boxes").mkdir(exist_ok=True)
            FORMATS["folder-npy"][1](path / split, table)
        paths.append(str(path))
    for order in paths, paths[::-1]:
        for split, table in tables.items():
            assert_holds(convert(data, "|".join(order), split=split), table, split)
    if form == "own":
        assert "a namesake in another split: 4" in convert(data, paths[0], split="val").stderr


def test_namesakes_in_subfolders_are_told_apart(convert, tmp_path):
    names = ["1.png", "a/1.png", "b/1.png", "b/1.jpg"]
    table = write_split(tmp_path, "train", [5, 6, 7, 8], names, [(64, 64)] * 4)
    assert_holds(
        convert(tmp_path, write_pickle(tmp_path / "p", table.detectron2(ids=names))), table
    )
    assert_holds(convert(tmp_path, (tmp_path / "train.proposals").rename(tmp_path / "p")), table)
    np.savez(tmp_path / "one.npz", ids=["1"], boxes=objects(table.boxes[:1]))
    assert "4 of the 4 images" in convert(tmp_path, tmp_path / "one.npz", status=2).stderr


def test_the_first_file_that_has_an_image_counts(convert, data, tmp_path):
    folder, table = data
    patch = write_pickle(tmp_path / "patch.pkl", {table.ids[0]: np.array([[1, 2, 30, 20]])})
    found = convert(folder, f"{patch}|{write_pickle(tmp_path / 'p', table.detectron2())}").found
    assert found[f"train/{table.names[0]}"].tolist() == [[1, 2, 30, 20]]
    np.testing.assert_array_equal(found[f"train/{table.names[1]}"], table.ranked[1])


def problems(mtrain, folder, *flags, status=0):
    result = json.loads(mtrain("check", "--data", folder, "--json", *flags, status=status).stdout)
    found = {p["kind"]: p for p in result["problems"] if "proposal" in p["kind"]}
    return {kind: (p["severity"], p["count"]) for kind, p in found.items()}


def test_check_finds_every_fault_and_training_does_not_start(mtrain, data, tmp_path):
    (folder, table), given = data, tmp_path / "boxes"
    FORMATS["folder-npy"][1](given, table)
    assert problems(mtrain, folder, "--proposals", given) == {}
    assert problems(mtrain, folder, "--proposals", given, *FAST) == {}
    assert problems(mtrain, folder, *FAST, status=2) == {"bad_proposals": ("error", 1)}
    for stem in table.stems[:3]:
        (given / f"{stem}.npy").unlink()
    for stem in table.stems[3:5]:
        (given / f"{stem}.npy").write_text("not numbers")
    assert problems(mtrain, folder, "--proposals", given, status=2) == {
        "bad_proposals": ("error", 2),
        "missing_proposals": ("error", 3),
    }
    flags = "--data", folder, "--proposals", given, "--out", tmp_path / "run"
    assert "not a NumPy array" in mtrain(*FAST, *flags, status=2).stderr
    assert not (tmp_path / "run" / "last.safetensors").exists()
