"""`mtrain score` with Pascal VOC's AP and the recall of proposals, against plain statements."""

import json
import pickle
import random

import numpy as np
import pytest


def inclusive_iou(a, b):
    """Of VOC's boxes, whose corners are pixels that belong to them."""
    sides = np.minimum(a[2:], b[2:]) - np.maximum(a[:2], b[:2]) + 1
    shared = sides.clip(0).prod()
    return shared / (sum((c[2] - c[0] + 1) * (c[3] - c[1] + 1) for c in (a, b)) - shared)


@pytest.fixture
def score_voc(mtrain, tmp_path):
    """Objects are (image, class, corners, difficult); detections have a score for the last."""

    def run(objects, detections, *flags):
        (tmp_path / "Annotations").mkdir(exist_ok=True)
        for image in {row[0] for row in objects + detections}:
            parts = [
                f"<object><name>{name}</name><difficult>{difficult}</difficult><bndbox>"
                f"<xmin>{c[0]}</xmin><ymin>{c[1]}</ymin><xmax>{c[2]}</xmax><ymax>{c[3]}</ymax>"
                "</bndbox></object>"
                for owner, name, c, difficult in objects
                if owner == image
            ]
            size = "<size><width>300</width><height>300</height></size>"
            text = f"<annotation>{size}{''.join(parts)}</annotation>"
            (tmp_path / "Annotations" / f"{image:05}.xml").write_text(text)
        names = sorted({row[1] for row in objects})
        results = [
            {
                "image_id": image,
                "category_id": names.index(name) + 1,
                "bbox": [c[0] - 1, c[1] - 1, c[2] - c[0] + 1, c[3] - c[1] + 1],
                "score": score,
            }
            for image, name, c, score in detections
        ]
        (tmp_path / "results.txt").write_text(json.dumps(results))
        return mtrain("score", "--truth", tmp_path, "--results", tmp_path / "results.txt", *flags)

    return run


@pytest.mark.parametrize(("metric", "published"), [("voc", "0.2457"), ("voc07", "0.2684")])
def test_the_published_example(score_voc, shared_data, metric, published):
    def rows(folder):
        for path in sorted(shared_data(f"voc-eval-padilla/{folder}").glob("*.txt")):
            for name, *numbers in map(str.split, path.read_text().strip().splitlines()):
                x, y, width, height = map(int, numbers[-4:])
                last = float(numbers[0]) if len(numbers) == 5 else 0
                yield int(path.stem), name, [x, y, x + width, y + height], last

    case = [*rows("groundtruths")], [*rows("detections")], "--metric", metric, "--iou", 0.3
    assert f"{json.loads(score_voc(*case, '--json').stdout)['voc_ap']:.4f}" == published
    assert f"at IoU 0.3: {published}\n" in score_voc(*case).stdout


def voc_ap(objects, detections, eleven_points):
    wanted = sum(not difficult for *_, difficult in objects)
    taken, right = set(), []
    for image, _, corners, _ in sorted(detections, key=lambda d: (-d[3], d[0])):
        ious = [inclusive_iou(corners, o[2]) if o[0] == image else 0 for o in objects]
        best = int(np.argmax(ious))
        if ious[best] <= 0.5:
            right.append(False)
        elif not objects[best][3]:
            right.append(best not in taken)
            taken.add(best)
    recall = np.cumsum(right) / wanted
    precision = np.cumsum(right) / np.arange(1, len(right) + 1)
    points = np.arange(0, 1.1, 0.1) if eleven_points else np.arange(1, wanted + 1) / wanted
    return np.mean([precision[recall >= point].max(initial=0) for point in points])


@pytest.mark.parametrize("metric", ["voc", "voc07"])
@pytest.mark.parametrize("seed", range(5))
def test_random_cases_with_difficult_objects(score_voc, metric, seed):
    rng = random.Random(seed)

    def placed(name):
        x, y = rng.randint(1, 3), rng.randint(1, 3)
        return rng.randint(1, 4), name, [x, y, x + rng.randint(1, 5), y + rng.randint(2, 4)]

    objects = [(*placed(name), int(i >= 10)) for name in "abc" for i in range(14)]
    objects.append((*placed("only difficult"), 1))
    rng.shuffle(objects)
    detections = [(*placed(name), round(rng.random(), 1)) for name in "ab" * 30]
    ours = json.loads(score_voc(objects, detections, "--metric", metric, "--json").stdout)
    expected = [
        voc_ap(*([r for r in rows if r[1] == n] for rows in (objects, detections)), metric != "voc")
        for n in "abc"
    ]
    assert [c["voc_ap"] for c in ours["classes"]] == pytest.approx([*expected, -1], abs=1e-12)
    assert ours["ap"] == ours["voc_ap"] == pytest.approx(np.mean(expected), abs=1e-12)
    assert [c["objects"] for c in ours["classes"]] == [10, 10, 10, 0]


def recalls(truth, proposals, limit, low, high):
    """At each IoU threshold. The closest pair left is taken out, again and again."""
    covered = []
    for image in truth["images"]:
        own = [p for p in proposals if p["image_id"] == image["id"]]
        boxes = [
            a["bbox"]
            for a in truth["annotations"]
            if a["image_id"] == image["id"] and not a["iscrowd"] and low <= a["area"] <= high
        ]
        if not own or not boxes:
            continue
        a = np.array(boxes, float)[:, None]
        b = np.array([p["bbox"] for p in sorted(own, key=lambda p: -p["score"])[:limit]])[None]
        ends = np.minimum(a[..., :2] + a[..., 2:], b[..., :2] + b[..., 2:])
        shared = (ends - np.maximum(a[..., :2], b[..., :2])).clip(0).prod(2)
        ious = shared / (a[..., 2:].prod(2) + b[..., 2:].prod(2) - shared)
        for _ in boxes:
            row, column = np.unravel_index(ious.argmax(), ious.shape)
            covered.append(ious[row, column])
            ious[row] = ious[:, column] = -1
    return [np.mean(np.float32(covered) >= np.float32(t / 100)) for t in range(50, 100, 5)]


def test_average_recall(mtrain, tmp_path):
    rng = random.Random(0)

    def box():
        return [rng.randint(0, 6) * 8, rng.randint(0, 6) * 8, *rng.choices(range(16, 136, 8), k=2)]

    boxes = [box() for _ in range(200)]
    truth = {
        "images": [{"id": i, "width": 300, "height": 300} for i in range(5)],
        "categories": [{"id": 1, "name": "a"}, {"id": 2, "name": "b"}],
        "annotations": [
            {"image_id": i % 5, "category_id": i % 2 + 1, "iscrowd": int(i % 11 == 0)}
            | {"bbox": b, "area": b[2] * b[3]}
            for i, b in enumerate(boxes)
        ],
    }
    proposals = [
        {"image_id": image, "bbox": box(), "score": round(rng.gauss(0, 3), 1)}
        for image, count in enumerate([1300, 400, 100, 7, 0])
        for _ in range(count)
    ]
    rng.shuffle(proposals)
    (tmp_path / "t.json").write_text(json.dumps(truth))
    (tmp_path / "p.json").write_text(json.dumps(proposals))
    command = ["score", "--truth", "t.json", "--results", "p.json", "--metric", "recall"]
    run = mtrain(*command, "--json", cwd=tmp_path)
    assert "no proposals, left out of recall as in Detectron2: 1" in run.stderr
    ours = json.loads(run.stdout)
    ranges = {"ar": (0, 1e10), "ar_small": (0, 32**2), "ar_medium": (32**2, 96**2)}
    ranges["ar_large"] = (96**2, 1e10)
    table = mtrain(*command, cwd=tmp_path).stdout.splitlines()[-2:]
    for limit, figures, row in zip((100, 1000), ours["proposal_recall"], table, strict=True):
        expected = {key: np.mean(recalls(truth, proposals, limit, *r)) for key, r in ranges.items()}
        expected["recall50"] = recalls(truth, proposals, limit, 0, 1e10)[0]
        assert figures == pytest.approx(expected | {"proposals": limit}, abs=1e-12)
        assert ours[f"ar{limit}"] == figures["ar"]
        assert row.split() == [str(limit), *(f"{figures[key]:.3f}" for key in expected)]

    lists = [[p for p in proposals if p["image_id"] == image] for image in range(5)]
    pickled = {
        "ids": [*range(5)],
        "boxes": [np.float32([p["bbox"] for p in own]).reshape(-1, 4) for own in lists],
        "objectness_logits": [np.float32([p["score"] for p in own]) for own in lists],
        "bbox_mode": 1,
    }
    (tmp_path / "p.pkl").write_bytes(pickle.dumps(pickled))
    assert json.loads(mtrain(*command, "--json", "--results", "p.pkl", cwd=tmp_path).stdout) == ours


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--metric", "mask"], "--metric must be bbox, segm, voc, voc07, wider, recall or vqa"),
        (["--iou", "0.3"], "--iou is for --metric voc"),
        (["--metric", "voc", "--iou", "1"], "below 1"),
        (["--metric", "recall", "--max-detections", "5"], "--max-detections is for"),
    ],
)
def test_flags_that_do_not_fit(mtrain, flags, cause):
    assert cause in mtrain("score", "--truth", "t", "--results", "r", *flags, status=2).stderr
