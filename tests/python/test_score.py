"""`mtrain score` against pycocotools."""

import contextlib
import copy
import io
import json
import random

import numpy as np
import pytest
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


def evaluate_with_pycocotools(truth, results, cap=100, kind="bbox"):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = copy.deepcopy(truth)
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(copy.deepcopy(results)), kind)
        evaluation.params.maxDets = [1, 10, cap]
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def assert_matches_pycocotools(ours, truth, results, cap=100, kind="bbox"):
    theirs = evaluate_with_pycocotools(truth, results, cap, kind)
    precision = theirs.eval["precision"][..., 0, -1]  # threshold, recall, class
    recall = theirs.eval["recall"][..., 0, -1]
    stats = list(theirs.stats)
    if cap != 100:  # its summary looks for AP at 100 only
        stats[0] = precision[precision > -1].mean()
    assert ours["stats"] == pytest.approx(stats, rel=0, abs=1e-9)
    assert [ours[key] for key in ("ap", "ap50", "ap75")] == ours["stats"][:3]

    assert [c["id"] for c in ours["classes"]] == theirs.params.catIds
    for key, values in [
        ("ap", precision.mean((0, 1))),
        ("ap50", precision[0].mean(0)),
        ("ap75", precision[5].mean(0)),
        ("ar", recall.mean(0)),
    ]:
        np.testing.assert_allclose([c[key] for c in ours["classes"]], values, rtol=0, atol=1e-9)


@pytest.fixture
def score(mtrain, tmp_path):
    """Scores Python objects, or text as the results."""

    def run(truth, results, *flags, status=0):
        (tmp_path / "truth.json").write_text(json.dumps(truth))
        text = results if isinstance(results, str) else json.dumps(results)
        (tmp_path / "results.json").write_text(text)
        files = ["--truth", "truth.json", "--results", "results.json"]
        return mtrain("score", *files, *flags, status=status, cwd=tmp_path, encoding="utf-8")

    return run


def make_truth(objects, image_ids=(1,), categories=((1, "cat"),), first_id=1):
    return {
        "images": [
            {"id": i, "file_name": f"{i}.jpg", "width": 640, "height": 640} for i in image_ids
        ],
        "categories": [{"id": i, "name": name} for i, name in categories],
        "annotations": [
            {"id": i, "iscrowd": 0, "area": o["bbox"][2] * o["bbox"][3]} | o
            for i, o in enumerate(objects, first_id)
        ],
    }


def placed(box, image=1, category=1, **more):
    return {"image_id": image, "category_id": category, "bbox": box, **more}


def random_case(seed):
    """Boxes on a coarse grid, so that IoUs tie and land on thresholds and areas on the cuts."""
    rng = random.Random(seed)
    images = rng.sample(range(1000), rng.randint(1, 12))
    categories = rng.sample(range(90), 4)  # the last has no objects; the first, no detections
    step = rng.choice([8, 8, 0.1])

    def box():
        size = rng.choice([[32, 32], [96, 96], [rng.randint(1, 20) * 8 for _ in "wh"]])
        return [rng.randint(0, 8) * step, rng.randint(0, 8) * step, *size]

    def near(original):
        return [max(value + rng.choice([-step, 0, 0, 0, step]), 0) for value in original]

    objects = []
    for _ in range(rng.randint(5, 120)):
        o = placed(box(), rng.choice(images), rng.choice(categories[:-1]))
        o["iscrowd"] = int(rng.random() < 0.15)
        if rng.random() < 0.4:
            o["area"] = rng.choice([32**2, 96**2, o["bbox"][2] * o["bbox"][3] * 0.6])
        objects.append(o)

    results = [
        placed(near(o["bbox"]), o["image_id"], o["category_id"])
        for o in objects
        for _ in range(rng.randint(0, 3))
        if o["category_id"] != categories[0]
    ]
    results += [placed(box(), rng.choice(images), rng.choice(categories[1:])) for _ in range(40)]
    results += [placed(box(), images[0], categories[1]) for _ in range(rng.choice([0, 130]))]
    rng.shuffle(results)
    digits = rng.choice([0, 1, 1, 6])
    for result in results:
        result["score"] = round(rng.random(), digits)
    named = [(i, f"class {i}") for i in categories]
    return make_truth(objects, images, named, first_id=seed % 2), results


@pytest.mark.parametrize(("given", "kind"), [("bbox", "bbox"), ("segm", "segm"), ("segm", "bbox")])
def test_real_annotations(mtrain, shared_data, given, kind):
    truth = shared_data("coco-eval-100/instances_val2014_100.json")
    results = shared_data(f"coco-eval-100/instances_val2014_fake{given}100_results.json")
    run = mtrain("score", "--truth", truth, "--results", results, "--metric", kind, "--json")
    files = json.loads(truth.read_text()), json.loads(results.read_text())
    assert_matches_pycocotools(json.loads(run.stdout), *files, kind=kind)


def outline(box):
    """The box with a corner cut off."""
    x, y, width, height = box
    return [[x + 8, y, x + width, y, x + width, y + height, x, y + height, x, y + 8]]


def compressed(polygons):
    (rle,) = coco_mask.frPyObjects(polygons, 640, 640)
    return {"counts": rle["counts"].decode(), "size": rle["size"]}


@pytest.mark.parametrize("form", ["runs and box", "runs", "polygons and box", "box"])
@pytest.mark.parametrize("seed", range(2))
def test_random_masks(score, seed, form):
    truth, results = random_case(seed)
    for o in truth["annotations"]:
        o["segmentation"] = compressed(outline(o["bbox"])) if o["iscrowd"] else outline(o["bbox"])
    for result in results if form != "box" else []:
        polygons = outline(result["bbox"] if "box" in form else result.pop("bbox"))
        result["segmentation"] = compressed(polygons) if "runs" in form else polygons
    run = score(truth, results, "--metric", "segm", "--json")
    ours = json.loads(run.stdout)
    assert_matches_pycocotools(ours, truth, results, kind="segm")
    assert ours["mask_stats"] == ours["stats"]
    assert ("which fill their box" in run.stderr) == (form == "box")


def test_masks_that_cannot_be_scored(score):
    box = [0, 0, 20, 20]
    results = [placed(box, score=1, segmentation={"size": [10, 64], "counts": [640]})]
    truth = make_truth([placed(box, segmentation=outline(box))])
    message = "detection 1: its mask has the size [10, 64], but image 1 has [640, 640]"
    assert message in score(truth, results, "--metric", "segm", status=2).stderr
    assert "COCO box metrics" in score(truth, results).stdout
    run = score(truth, [placed(box, score=1, segmentation=[])], "--metric", "segm")
    assert "no segmentation, which fill their box: 1" in run.stderr
    assert "COCO mask metrics" in score(truth, [], "--metric", "segm").stdout
    run = score(make_truth([placed(box)]), [], "--metric", "segm", status=2)
    assert "has no masks to measure against" in run.stderr


@pytest.mark.parametrize("seed", range(40))
def test_random_cases(score, seed):
    truth, results = random_case(seed)
    assert_matches_pycocotools(json.loads(score(truth, results, "--json").stdout), truth, results)


@pytest.mark.parametrize("cap", [12, 300])
@pytest.mark.parametrize("seed", range(3))
def test_other_caps(score, seed, cap):
    truth, results = random_case(seed)
    ours = json.loads(score(truth, results, "--json", "--max-detections", cap).stdout)
    assert_matches_pycocotools(ours, truth, results, cap)


def test_a_match_with_annotation_zero_is_a_miss(score):
    truth = make_truth([placed([0, 0, 9, 9]), placed([20, 20, 9, 9])], first_id=0)
    results = [placed([0, 0, 9, 9], score=0.9), placed([20, 20, 9, 9], score=0.8)]
    run = score(truth, results, "--json")
    assert "an annotation has the id 0" in run.stderr
    ours = json.loads(run.stdout)
    assert ours["ar"] == 0.5
    assert_matches_pycocotools(ours, truth, results)


def test_odd_boxes_in_truth_and_results(score):
    boxes = [[5, 5, 0, 9], [30, 8, -6, 5], [630, 630, 50, 50], [-9, -9, 30, 30], [0, 0, 2e5, 2e5]]
    truth = make_truth([placed(box) for box in boxes])
    results = [placed(box, score=-i) for i, box in enumerate(boxes)]
    run = score(truth, results, "--json")
    assert "negative width or height" in run.stderr
    assert_matches_pycocotools(json.loads(run.stdout), truth, results)


def test_no_detections_is_ap_zero(score):
    ours = json.loads(score(make_truth([placed([0, 0, 9, 9])]), [], "--json").stdout)
    assert ours["stats"] == [0, 0, 0, 0, -1, -1, 0, 0, 0, 0, -1, -1]


def test_an_image_over_the_cap(score):
    boxes = [[i % 15 * 20, i // 15 * 20, 10, 10] for i in range(150)]
    truth = make_truth([placed(box) for box in boxes])
    results = [placed(box, score=0.5) for box in boxes]
    standard = score(truth, results, "--json")
    assert "1 image is over the cap of 100" in standard.stderr
    assert_matches_pycocotools(json.loads(standard.stdout), truth, results)

    raised = score(truth, results, "--max-detections=200")
    assert raised.stderr == ""
    assert "up to 200 detections" in raised.stdout
    assert raised.stdout.splitlines()[-1].split() == ["cat", "150", "150", *["1.000"] * 4]


def test_unknown_categories_are_left_out_with_one_warning(score):
    truth = make_truth([placed([0, 0, 9, 9])])
    results = [placed([0, 0, 9, 9], category=c, score=0.5) for c in (1, 7, 8)]
    run = score(truth, results, "--json")
    (warning,) = run.stderr.splitlines()
    assert "their category: 2 (first: results.json, detection 2, category_id 7)" in warning
    assert_matches_pycocotools(json.loads(run.stdout), truth, results)


def test_bad_results_name_the_file_place_and_cause(score):
    results = json.dumps([placed([0, 0, 9, 9], image=5, score=1)], indent=1)
    run = score(make_truth([placed([0, 0, 9, 9])]), results, status=2)
    assert run.stdout == ""
    assert "results.json:3:" in run.stderr
    assert "no image with id 5" in run.stderr


def test_class_names_stay_text(score):
    shown = {
        "plain": ("plain", 5),
        "猫と犬": ("猫と犬", 6),
        "cafe\u0301": ("cafe\u0301", 4),
        '\x1b[2J\n"': ('\\x1b[2J\\x0a"', 12),
    }
    truth = make_truth([placed([0, 0, 9, 9])], categories=list(enumerate(shown, 1)))
    classes = json.loads(score(truth, [], "--json").stdout)["classes"]
    assert [c["name"] for c in classes] == list(shown)

    rows = score(truth, []).stdout.splitlines()[-len(shown) :]
    widths = set()
    for row, (text, columns) in zip(rows, shown.values(), strict=True):
        assert row.startswith(text)
        widths.add(columns + len(row) - len(text))
    assert len(widths) == 1


def test_the_best_threshold_is_printed(score):
    truth = make_truth([placed([0, 0, 9, 9]), placed([20, 20, 9, 9])])
    results = [placed([0, 0, 9, 9], score=0.8), placed([50, 50, 9, 9], score=0.4)]
    line = "Best F1 at IoU 0.5: 0.667 (precision 1.000, recall 0.500), with scores from 0.6"
    assert line in score(truth, results).stdout.splitlines()
    assert "Best F1" not in score(truth, []).stdout
