"""The best threshold, curves, confusions and image quality, against a naive statement of each."""

import json
from collections import Counter
from fractions import Fraction

import numpy as np
import pytest
from test_score import evaluate_with_pycocotools, make_truth, placed, random_case


def iou(box, target):
    other = target["bbox"]
    sides = [
        min(box[k] + box[k + 2], other[k] + other[k + 2]) - max(box[k], other[k]) for k in (0, 1)
    ]
    if min(sides) <= 0:
        return 0
    shared, area = sides[0] * sides[1], box[2] * box[3]
    return shared / (area if target["iscrowd"] else area + other[2] * other[3] - shared)


def take_best(box, objects):
    fits = [(iou(box, o), i) for i, o in enumerate(objects) if iou(box, o) >= 0.5]
    return objects[max(fits)[1]] if fits else None


def judge(truth, results, threshold, cap):
    """(image, true class, predicted class) of each decision; None is nothing."""
    decisions = []
    for image in truth["images"]:
        objects = [o for o in truth["annotations"] if o["image_id"] == image["id"]]
        free, wrong, seen = [o for o in objects if not o["iscrowd"]], [], Counter()
        kept = [r for r in results if r["image_id"] == image["id"] and r["score"] >= threshold]
        for result in sorted(kept, key=lambda r: -r["score"]):
            kind = result["category_id"]
            seen[kind] += 1
            crowds = [o for o in objects if o["iscrowd"] and o["category_id"] == kind]
            if seen[kind] > cap:
                continue
            if found := take_best(result["bbox"], [o for o in free if o["category_id"] == kind]):
                free.remove(found)
                decisions.append((image["id"], kind, kind))
            elif not take_best(result["bbox"], crowds):
                wrong.append(result)
        for result in wrong:
            if found := take_best(result["bbox"], free):
                free.remove(found)
            decisions.append((image["id"], found and found["category_id"], result["category_id"]))
        decisions += [(image["id"], o["category_id"], None) for o in free]
    return decisions


def hits(decisions, image=None, kind=None):
    """Found, wrong and missed."""
    pairs = [(a, b) for i, a, b in decisions if image in (None, i)]

    def counts(category):
        return category is not None and kind in (None, category)

    return [
        sum(a == b and counts(a) for a, b in pairs),
        sum(a != b and counts(b) for a, b in pairs),
        sum(a != b and counts(a) for a, b in pairs),
    ]


def f1(found, wrong, missed):
    return Fraction(2 * found, 2 * found + wrong + missed)


@pytest.fixture
def analyse(mtrain, tool, tmp_path):
    def run(truth, results, cap=100):
        files = [tmp_path / "truth.json", tmp_path / "results.json"]
        for file, content in zip(files, (truth, results), strict=True):
            file.write_text(json.dumps(content))
        flags = ("--truth", files[0], "--results", files[1], "--max-detections", cap, "--json")
        scored = json.loads(mtrain("score", *flags).stdout)
        return scored | json.loads(tool("analyse")(*files, cap).stdout)

    return run


def assert_matches_statement(ours, truth, results, cap=100):
    decisions = judge(truth, results, ours["threshold"], cap)
    found, wrong, missed = hits(decisions)
    assert ours["f1"] == float(f1(found, wrong, missed))
    assert (ours["precision"], ours["recall"]) == (
        found / (found + wrong),
        found / (found + missed),
    )

    kinds = sorted(c["id"] for c in truth["categories"])
    assert [c["hits"] for c in ours["classes"]] == [hits(decisions, kind=k) for k in kinds]
    images = [hits(decisions, image=i) for i in sorted(i["id"] for i in truth["images"])]
    assert ours["images"] == [
        {"hits": h, "quality": float(f1(*h)) if any(h) else 1} for h in images
    ]
    place = [*kinds, None].index
    cells = Counter((place(a), place(b)) for _, a, b in decisions)
    assert ours["confusions"] == [[*cell, count] for cell, count in sorted(cells.items())]

    precision = evaluate_with_pycocotools(truth, results, cap).eval["precision"][0, :, :, 0, -1]
    curves = [c["curve"] for c in ours["classes"]]
    np.testing.assert_allclose(curves, np.maximum(precision.T, 0), rtol=0, atol=1e-7)
    return decisions


@pytest.mark.parametrize("seed", range(12))
def test_random_cases(analyse, seed):
    truth, results = random_case(seed)
    for result in results:
        result["score"] = round(result["score"], 1) - seed % 3 / 2  # some are negative
    cap = 12 if seed % 4 == 0 else 100
    ours = analyse(truth, results, cap)
    decisions = assert_matches_statement(ours, truth, results, cap)
    tried = [judge(truth, results, t, cap) for t in sorted({r["score"] for r in results})[::-1]]
    assert decisions == max(tried, key=lambda d: f1(*hits(d)))


def test_real_annotations(analyse, shared_data):
    truth, results = (
        json.loads(shared_data(f"coco-eval-100/instances_val2014_{name}.json").read_text())
        for name in ("100", "fakebbox100_results")
    )
    ours = analyse(truth, results)
    assert_matches_statement(ours, truth, results)
    assert any(a != b and max(a, b) < 80 for a, b, _ in ours["confusions"])


@pytest.mark.parametrize(
    ("right", "wrong", "threshold"),
    [(0.75, 0.25, 0.5), (0.75, 0.875, 0.375), (-3, 1, -3), (1, 1 - 2**-53, 1)],
)
def test_the_threshold_lies_between_scores(analyse, right, wrong, threshold):
    results = [placed([0, 0, 9, 9], score=right), placed([50, 50, 9, 9], score=wrong)]
    assert analyse(make_truth([placed([0, 0, 9, 9])]), results)["threshold"] == threshold


@pytest.mark.parametrize(("objects", "figure"), [([placed([0, 0, 9, 9])], 0), ([], -1)])
def test_with_no_right_detection_there_is_no_threshold(analyse, objects, figure):
    ours = analyse(make_truth(objects), [placed([50, 50, 9, 9], score=0.9)])
    assert [ours[key] for key in ("threshold", "f1", "precision", "recall")] == [
        None,
        *[figure] * 3,
    ]
    assert ours["confusions"] == [[0, 1, 1]] * len(objects)
