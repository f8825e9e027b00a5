"""Evaluation of a model at its edges: no detections, few images, crowded images, odd shapes."""

import json

import numpy as np
import pytest
import runs
from PIL import Image
from test_score import assert_matches_pycocotools, make_truth, placed

LIGHT = ("train.batch=2", "train.steps=2", "train.precision=fp32")


@pytest.fixture(scope="module")
def weights(mtrain, tmp_path_factory):
    out = tmp_path_factory.mktemp("evaluation")
    runs.train(mtrain, out, *LIGHT, cpus=1)
    return out / "last.safetensors"


@pytest.fixture
def evaluate(mtrain, weights, tmp_path):
    """Evaluates on noise of the given {id: (width, height)}; gives the run, truth and results."""

    def run(sizes, *settings, objects=None, cpus=1, flags=("--json",)):
        objects = objects or [placed([2, 2, 20, 20], image) for image in sizes]
        truth = make_truth(objects, sizes, [(1, "circle"), (2, "square"), (3, "triangle")])
        for image in truth["images"]:
            image["width"], image["height"] = size = sizes[image["id"]]
            noise = np.random.default_rng(image["id"]).integers(0, 256, (*size[::-1], 3), np.uint8)
            Image.fromarray(noise).save(tmp_path / image["file_name"])
        data, results = tmp_path / "val.json", tmp_path / "results"
        data.write_text(json.dumps(truth))
        words = ["--weights", weights, "--data", data, "--results", results, "--cpus", cpus]
        done = mtrain("eval", *words, *flags, *(f"--set={setting}" for setting in settings))
        return done, truth, json.loads(results.read_text())

    return run


def test_no_detections_is_ap_zero_and_training_goes_on(mtrain, evaluate, tmp_path):
    run, _, results = evaluate({1: (64, 64)}, "roi.score_threshold=1")
    assert results == [] and json.loads(run.stdout)["ap"] == 0

    runs.train(mtrain, tmp_path / "run", *LIGHT, "roi.score_threshold=1", "eval.every=1", cpus=1)
    evaluations = [line for line in runs.lines(tmp_path / "run") if "ap" in line]
    figures = [(e["step"], e["ap"], e["f1"], e["threshold"]) for e in evaluations]
    assert figures == [(1, 0, 0, None), (2, 0, 0, None)]


@pytest.mark.parametrize("count", [1, 3])
def test_each_image_counts_once_on_two_devices(evaluate, count):
    sizes = dict.fromkeys(range(1, count + 1), (64, 64))
    results = evaluate(sizes)[2]
    assert {result["image_id"] for result in results} == set(sizes)
    one, two = (evaluate(sizes, objects=results[::2], cpus=cpus) for cpus in (1, 2))
    assert one[0].stdout == two[0].stdout and two[2] == results
    assert json.loads(two[0].stdout)["images"] == count
    assert_matches_pycocotools(json.loads(two[0].stdout), two[1], results)


def test_an_image_over_the_cap(evaluate):
    sizes = {1: (64, 64)}
    many = ("rpn.pre_nms_test=150", "rpn.post_nms_test=150", "rpn.nms_iou=1", "roi.nms_iou=1")
    many += ("roi.score_threshold=0", "roi.detections=450")
    objects = [result for result in evaluate(sizes, *many)[2] if result["category_id"] == 1]
    assert len(objects) == 150

    standard, truth, results = evaluate(sizes, *many, objects=objects)
    assert "1 image is over the cap of 100" in standard.stderr
    assert json.loads(standard.stdout)["ar"] == pytest.approx(100 / 150)
    assert_matches_pycocotools(json.loads(standard.stdout), truth, results)

    raised = evaluate(sizes, *many, "eval.max_detections=200", objects=objects, flags=())[0]
    assert "over the cap" not in raised.stderr and "up to 200 detections" in raised.stdout
    assert raised.stdout.splitlines()[-3].split() == ["circle", "150", "150", *["1.000"] * 4]


def test_an_image_does_not_depend_on_its_neighbour(evaluate):
    wide, tall = {1: (96, 32)}, {2: (32, 96)}
    alone = [evaluate(sizes)[2] for sizes in (wide, tall)]
    assert all(alone) and evaluate(wide | tall)[2] == alone[0] + alone[1]
