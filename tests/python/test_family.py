"""The RPN alone, Fast and Mask R-CNN and the classic models, against PyTorch."""

import contextlib
import json
import re

import family
import numpy as np
import onnx
import pytest
import reference
import torch
from conftest import ROOT
from pycocotools import mask as coco_masks
from safetensors.torch import load_file, save_file
from test_onnx import open_session, properties_of
from test_torchvision import STEMS, Pictures, assert_same_pass, torchvision_pass
from test_weights import changed, renamed, settings
from torch.nn import MaxPool2d
from torchvision.models import get_model
from torchvision.models.detection.transform import resize_boxes
from torchvision.ops import RoIPool

SIDE = 200


def drawn_proposals(pictures):
    """Whole pixels, best first: boxes near the objects, and others anywhere."""
    random, boxes = np.random.default_rng(0), {}
    for name, image in pictures.images.items():
        size = np.tile(image.shape[:0:-1], 2)
        near = np.repeat(pictures.targets[name]["boxes"].numpy(), 6, 0)
        anywhere = np.sort(random.integers(0, size[:2], (40, 2, 2)), 1).reshape(-1, 4)
        drawn = np.vstack([near + random.integers(-9, 10, near.shape), anywhere]).clip(0, size)
        boxes[name] = torch.tensor(drawn[(drawn[:, 2:] > drawn[:, :2]).all(1)]).float()
    rows = [
        {"image_id": i, "category_id": 1, "bbox": [x, y, x2 - x, y2 - y], "score": 1 - k / 1000}
        for i, own in enumerate(boxes.values(), 1)
        for k, (x, y, x2, y2) in enumerate(own.tolist())
    ]
    (pictures.folder / "proposals.json").write_text(json.dumps(rows))
    return boxes


@pytest.fixture(scope="module")
def pictures(shared_data, tmp_path_factory):
    return Pictures(shared_data("bccd"), tmp_path_factory.mktemp("pictures"), SIDE, masks=True)


class Pair:
    """One model in PyTorch, and its state dict for mtrain."""

    def __init__(self, kind, pictures, folder, size=SIDE, **options):
        self.kind, self.pictures = kind, pictures
        self.model = family.detector(kind, size, **options)
        self.weights = folder / "in.safetensors"
        save_file(self.model.state_dict(), self.weights)
        self.config, *own = family.KINDS[kind]
        self.settings = [
            *family.FEW,
            *own,
            f"data.min_size={size}",
            "roi.smooth_l1_beta=0.11111111",
        ]
        self.proposals = {}
        if kind == "fast":
            self.proposals = drawn_proposals(pictures)
            self.settings.append(f"data.proposals={pictures.folder}/proposals.json")

    def probe(self, tool, mode, *more):
        overrides = (f"model.weights={self.weights}", *self.settings, *more)
        return self.pictures.probe(tool, mode, *overrides, config=self.config)

    def proposals_in(self, image):
        (name,) = (name for name, own in self.pictures.images.items() if own is image)
        return self.proposals.get(name)

    def give_proposals(self, images):
        if self.proposals:
            sizes = self.model.eval().transform(images)[0].image_sizes
            self.model.rpn.boxes = [
                resize_boxes(self.proposals_in(image), image.shape[1:], size)
                for image, size in zip(images, sizes, strict=True)
            ]

    def training_pass(self, dump, images, targets, kinks=True):
        self.give_proposals(images)
        if "dropout.000" in dump:
            rois = dump["roi_picks"].flatten() >= 0
            self.model.roi_heads.box_head.kept = [
                dump[f"dropout.00{i}"].flatten(1)[rois] for i in (0, 1)
            ]
        one_map = self.kind not in ("rpn", "fast", "mask")
        relu = reference.GivenKinks(dump, *((1, 15) if one_map else (5, 3))) if kinks else None
        winners = reference.GivenWinners(dump)
        poolings = (m for m in self.model.modules() if isinstance(m, (MaxPool2d, RoIPool)))
        with contextlib.ExitStack() as hooks:
            for pooling in poolings:
                hooks.enter_context(pooling.register_forward_pre_hook(winners))
            result = reference.training_pass(self.model, images, targets, dump, relu=relu)
        assert not (relu and relu.signs) and not winners.maps
        return result[:2]

    def results(self, image):
        self.give_proposals([image])
        return reference.unpasted_results(self.model, image)


def results_of(dump):
    count = dump["counts"].item()
    found = {"boxes": dump["boxes"].reshape(-1, 4)[:count]}
    found |= {name: dump[name].flatten()[:count] for name in ("scores", "labels")}
    return found | ({"masks": dump["masks"][:count, :, :, 0]} if "masks" in dump else {})


def assert_same_results(found, expected, pixels=0.01, score=1e-4, least=10):
    """Scores that nearly tie may swap places, so boxes and labels make the pairs."""
    assert len(found["boxes"]) == len(expected["boxes"]) >= least
    distances = torch.cdist(expected["boxes"].double(), found["boxes"].double(), p=float("inf"))
    if "labels" in expected:
        distances[expected["labels"][:, None] != found["labels"]] = torch.inf
    distances, twins = distances.min(1)
    errors = {
        name: (found[name][twins] - expected[name]).abs().max().item()
        for name in ("scores", "masks")
        if name in expected
    }
    listed = "".join(f", {name} within {error:.1e}" for name, error in errors.items())
    print(f"{len(twins)} boxes within {distances.max():.1e} px{listed}")
    assert len(twins.unique()) == len(twins) and distances.max() <= pixels
    assert max(errors.values(), default=0) <= score
    assert "masks" not in expected or expected["masks"].std() > 0.02


@pytest.mark.parametrize("kind", family.KINDS)
def test_losses_gradients_and_results(tool, pictures, tmp_path, kind):
    pair = Pair(kind, pictures, tmp_path)
    dump, images, targets = pair.probe(tool, "train")
    losses, gradients = pair.training_pass(dump, images, targets)
    assert min(losses.values()) > 0
    assert_same_pass(dump, losses, gradients)
    dump, images, _ = pair.probe(tool, "eval")
    assert_same_results(results_of(dump), pair.results(images[0]))


def mirrored(image, target):
    boxes = target["boxes"][:, [2, 1, 0, 3]] * torch.tensor([-1, 1, -1, 1])
    boxes[:, ::2] += image.shape[2]
    return image.flip(2), target | {"boxes": boxes, "masks": target["masks"].flip(2)}


@pytest.mark.parametrize("size", [133, 290])
def test_masks_follow_resize_and_flip(tool, pictures, tmp_path, size):
    pair = Pair("mask", pictures, tmp_path, size)
    dump, images, targets = pair.probe(tool, "train", "data.flip=1")
    images, targets = zip(*map(mirrored, images, targets), strict=True)
    losses, _ = pair.training_pass(dump, list(images), list(targets), kinks=False)
    assert reference.losses_of(dump) == pytest.approx(losses, abs=1e-4)


def test_a_batch_without_objects_has_no_mask_loss(tool, shared_data, tmp_path):
    # A data set needs some object, so each image gets a batch of its own.
    half_empty = Pictures(shared_data("bccd"), tmp_path, SIDE, empty=STEMS[1:], masks=True)
    pair = Pair("mask", half_empty, tmp_path)
    alone = ("train.batch=1", "train.micro_batch=1")
    passes = (pair.probe(tool, "train", *alone, f"train.seed={seed}") for seed in range(20))
    dump, images, targets = next(p for p in passes if len(p[2][0]["boxes"]) == 0)
    losses, gradients = pair.training_pass(dump, images, targets, kinks=False)
    assert reference.losses_of(dump)["loss_mask"] == 0
    assert reference.losses_of(dump) == pytest.approx(losses, abs=1e-4)
    for name, gradient in reference.with_prefix(dump, "gradient.").items():
        assert gradient.isfinite().all() and not ("mask" in name and gradient.any()), name
        assert torch.allclose(gradient, gradients[name], atol=1e-4), name


def test_frozen_parts_leave_the_others_gradients_alone(mtrain, tool, pictures, tmp_path):
    pair = Pair("mask", pictures, tmp_path)
    whole = reference.with_prefix(pair.probe(tool, "train")[0], "gradient.")
    for frozen, trained, loss_count in [
        ("backbone", ("rpn", "roi_heads"), 5),
        ("rpn,head", ("backbone",), 5),
        ("backbone,head", ("rpn",), 2),
        ("backbone,rpn", ("roi_heads",), 3),
    ]:
        dump = pair.probe(tool, "train", f"model.frozen={frozen}")[0]
        expected = {name: t for name, t in whole.items() if name.startswith(trained)}
        errors = reference.relative_errors(reference.with_prefix(dump, "gradient."), expected)
        assert max(errors.values()) <= 1e-6 and len(reference.losses_of(dump)) == loss_count
        assert not changed(pair.model.state_dict(), reference.with_prefix(dump, "weight."))
    flags = ("--cfg", "demo.ini", "--out", tmp_path / "run", "--cpus", 1)
    log = mtrain(*flags, "--set=model.frozen=backbone,rpn,head", status=2).stderr
    assert "model.frozen leaves nothing to train" in log


def test_a_c4_heads_norms_stay_frozen(tool, pictures, tmp_path):
    dump = Pair("c4", pictures, tmp_path).probe(tool, "train", "model.norm=batch")[0]
    moving = [name for name in reference.with_prefix(dump, "gradient.") if "running" in name]
    assert moving and all(name.startswith("backbone.") for name in moving)


def nearest(boxes, to):
    return boxes[(to[:, None] - boxes).abs().amax(2).argmin(1)]


@pytest.mark.long
def test_full_size_mask_rcnn(mtrain, tool, shared_data, tmp_path):
    pictures = Pictures(shared_data("bccd"), tmp_path, side=410, masks=True)
    few = ("train.precision=fp32", "roi.samples=128")
    dump, images, targets = pictures.probe(tool, "train", *few, config="res50_fpn_mask.ini")
    theirs = torchvision_pass(dump, images, targets, box_batch_size_per_image=128)
    assert_same_pass(dump, *theirs[:2])

    weights = reference.with_prefix(dump, "weight.")
    for layer in ("cls_score", "bbox_pred"):
        weights[f"roi_heads.box_predictor.{layer}.weight"] *= 4
    save_file(weights, tmp_path / "spread")
    dump, images, _ = pictures.probe(
        tool, "eval", *few, f"model.weights={tmp_path}/spread", config="res50_fpn_mask.ini"
    )
    found = results_of(dump)
    model = reference.build(weights, min_size=410)
    # This untrained head's logits are so steep that a thousandth of a pixel shows in its masks. So
    # it pools from mtrain's boxes, which are themselves compared below.
    model.roi_heads.mask_roi_pool.register_forward_pre_hook(
        lambda _, inputs: (inputs[0], [nearest(found["boxes"], inputs[1][0])], inputs[2])
    )
    assert_same_results(found, reference.unpasted_results(model, images[0]), least=100)

    mtrain("export", "--weights", tmp_path / "spread", "--out", tmp_path / "out.pth")
    stock = get_model("maskrcnn_resnet50_fpn", weights_backbone=None, num_classes=4)
    stock.load_state_dict(torch.load(tmp_path / "out.pth", weights_only=True), strict=True)


@pytest.mark.long
@pytest.mark.parametrize("kind", ["alexnet", "vgg16", "c4"])
def test_full_size_classic_models(tool, pictures, tmp_path, kind):
    pair = Pair(kind, pictures, tmp_path, width=64)
    dump, images, targets = pair.probe(tool, "train")
    assert_same_pass(dump, *pair.training_pass(dump, images, targets))
    dump, images, _ = pair.probe(tool, "eval")
    assert_same_results(results_of(dump), pair.results(images[0]))
    pair.weights.unlink()


class TestWeightsIn:
    @pytest.fixture
    def tune(self, mtrain, pictures, tmp_path):
        """Trains with no rate; gives the tensors and the log."""

        def run(config, weights, *more, data=pictures.annotations, out="run"):
            if isinstance(weights, dict):
                torch.save(weights, weights := tmp_path / "in.pth")
            still = ("train.steps=1", "train.lr=0", "train.batch=1", "eval.every=never")
            flags = ("--cfg", config, "--weights", weights, "--data", data, "--cpus", 1)
            flags += (*settings(*family.FEW, *still, "data.min_size=64", *more), "--overwrite")
            log = mtrain(*flags, "--out", tmp_path / out).stderr
            tensors = load_file(tmp_path / out / "last.safetensors")
            return {name: t for name, t in tensors.items() if "optimizer" not in name}, log

        return run

    @pytest.mark.parametrize(
        ("kind", "library"),
        [("alexnet", "torchvision"), ("vgg16", "torchvision"), ("vgg16", "timm"), ("c4", "timm")],
    )
    def test_a_classifier_gives_the_backbone_and_the_head(self, tune, kind, library):
        net = family.classifier(kind)
        weights = net.state_dict()
        if (kind, library) == ("vgg16", "timm"):
            layers = {"0": "pre_logits.fc1", "3": "pre_logits.fc2", "6": "head.fc"}
            weights = renamed(
                weights, lambda name: re.sub(r"classifier\.(\d)", lambda m: layers[m[1]], name)
            )
            for name, side in (("pre_logits.fc1.weight", 7), ("pre_logits.fc2.weight", 1)):
                weights[name] = weights[name].unflatten(1, (-1, side, side))
        tensors, log = tune(family.KINDS[kind][0], weights)
        backbone, _, head, _ = family.parts_of(kind, net)
        expected = backbone.state_dict(prefix="backbone.")
        expected |= head.state_dict(prefix="roi_heads.box_head.")
        assert not changed(expected, tensors)
        assert "2 left out" in log and "10 newly initialised" in log and "warning" not in log

    @pytest.mark.parametrize("name", ["vgg13", "vgg19", "vgg16_bn"])
    def test_other_vggs_are_named(self, mtrain, tmp_path, name):
        with torch.device("meta"):
            shapes = get_model(name).features.state_dict(prefix="features.")
        torch.save({n: torch.zeros(()).expand(t.shape) for n, t in shapes.items()}, tmp_path / "in")
        log = mtrain("eval", "--weights", tmp_path / "in", status=2).stderr
        assert re.search("this model is built on (another VGG|a VGG with batch norm)", log)

    def test_an_rpn_on_c4_leaves_layer4_and_a_head_can_follow(self, tune, tmp_path):
        tensors, _ = tune("res50_c4.ini", family.classifier("c4").state_dict(), "model.type=rpn")
        assert not any("layer4" in name for name in tensors)
        later, log = tune("res50_c4.ini", tmp_path / "run/last.safetensors", out="later")
        assert not changed(tensors, later) and "newly initialised: roi_heads.box_head" in log

    def test_a_faster_rcnn_starts_a_mask_rcnn(self, tune, tmp_path):
        weights = family.detector("mask", SIDE).state_dict()
        faster, log = tune("res50_fpn.ini", weights)
        assert "model.type = mask_rcnn would use it" in log
        assert faster.keys() == {name for name in weights if "mask" not in name}
        narrow = ("mask.channels=8", "mask.layers=1")
        tensors, log = tune(
            "res50_fpn_mask.ini", tmp_path / "run/last.safetensors", *narrow, out="mask"
        )
        assert not changed(faster, tensors) and "warning" not in log
        assert "6 newly initialised: roi_heads.mask_head, roi_heads.mask_predictor" in log

    def test_a_checkpoint_serves_as_any_of_its_parts(self, mtrain, tune, pictures, tmp_path):
        tune("res50_fpn_mask.ini", family.detector("mask", SIDE).state_dict())
        flags = ("--weights", tmp_path / "run/last.safetensors", "--data", pictures.annotations)
        for kind, measure in (("rpn", "ar1000"), ("faster_rcnn", "ap"), ("mask_rcnn", "mask_ap")):
            shown = mtrain("eval", *flags, "--cpus", 1, "--json", f"--set=model.type={kind}").stdout
            assert measure in json.loads(shown) and ("mask" in shown) == (kind == "mask_rcnn")

    def test_other_classes_renew_only_the_last_layers(self, tune):
        weights = family.detector("mask", SIDE, classes=5).state_dict()
        older = renamed(
            weights,
            lambda n: re.sub(
                r"mask_head\.(\d)\.0", lambda m: f"mask_head.mask_fcn{int(m[1]) + 1}", n
            ),
        )
        tensors, _ = tune("res50_fpn_mask.ini", older)
        last = {name for name in weights if "box_predictor" in name or "mask_fcn_logits" in name}
        assert changed(weights, tensors) == last

    def test_mask_logits_follow_their_class(self, tune, pictures, tmp_path):
        before, _ = tune("res50_fpn_mask.ini", family.detector("mask", SIDE).state_dict())
        coco = json.loads(pictures.annotations.read_text())
        for category, name in zip(coco["categories"], ("WBC", "other", "Platelets"), strict=True):
            category["name"] = name
        data = pictures.folder / "renamed.json"
        data.write_text(json.dumps(coco))
        start = tmp_path / "run/last.safetensors"
        after, _ = tune("res50_fpn_mask.ini", start, "roi.background=last", data=data, out="b")
        name = "roi_heads.mask_predictor.mask_fcn_logits.weight"
        assert len(after[name]) == 3 and torch.equal(after[name][[0, 2]], before[name][[3, 1]])
        assert not any(torch.equal(after[name][1], row) for row in before[name])

    def test_predict_pastes_torchvisions_masks(self, mtrain, pictures, tmp_path):
        pair = Pair("mask", pictures, tmp_path)
        name, image = next(iter(pictures.images.items()))
        flags = ("--out", tmp_path / "found", "--no-pictures", "--threshold", 0.05, "--cpus", 1)
        flags += tuple(settings(*pair.settings))
        log = mtrain("predict", "--weights", pair.weights, pictures.folder / name, *flags).stderr
        assert "Mask R-CNN in torchvision's names" in log and "left out" not in log
        found = json.loads((tmp_path / "found/results.json").read_text())
        with torch.no_grad():
            expected = pair.model([image])[0]["masks"][:, 0]
        masks = torch.tensor(np.stack([coco_masks.decode(row["segmentation"]) for row in found]))
        disputed = masks.bool() != (expected > 0.5)
        print(f"{int(disputed.sum())} of {int(masks.sum())} mask pixels differ")
        assert masks.sum() > 1000 and torch.all((expected[disputed] - 0.5).abs() <= 1e-4)


class TestModelsOut:
    @pytest.fixture
    def export(self, mtrain, tmp_path):
        def run(pair, name, *more, status=0):
            flags = ("--weights", pair.weights, "--cfg", pair.config, "--out", tmp_path / name)
            return mtrain(
                "export", *flags, "--json", *settings(*pair.settings, *more), status=status
            )

        return run

    @pytest.mark.parametrize("kind", family.KINDS)
    def test_the_printed_python_loads_strictly(self, export, pictures, tmp_path, kind):
        pair, names = Pair(kind, pictures, tmp_path, size=150), {}
        exec(json.loads(export(pair, "out.pth").stdout)["python"], names)
        written = torch.load(tmp_path / "out.pth", weights_only=True)
        assert written.keys() == pair.model.state_dict().keys()
        image = next(iter(pictures.images.values()))
        with torch.no_grad():
            if kind == "rpn":
                found = {"boxes": names["propose"](image)}
            elif kind == "fast":
                found = names["detect"](image, pair.proposals_in(image))
            else:
                found = reference.unpasted_results(names["model"], image)
        assert_same_results(found, pair.results(image), pixels=1e-4, score=1e-6)

    def run_onnx(self, pair, session, image):
        inputs = {"image": (image * 255).round().byte().permute(1, 2, 0).contiguous().numpy()}
        if pair.proposals:
            empty = np.float32([[5, 5, 5, 9], [-9, -9, -1, -1]])
            inputs["proposals"] = np.vstack([empty, pair.proposals_in(image)])
        names = [output.name for output in session.get_outputs()]
        found = dict(zip(names, map(torch.tensor, session.run(None, inputs)), strict=True))
        return found | {"labels": found["labels"] + 1}

    @pytest.mark.parametrize(
        ("kind", "more"),
        [
            *((kind, ()) for kind in family.KINDS),
            ("mask", ("roi.background=last", "roi.pool=max")),
        ],
    )
    def test_onnx_gives_our_results(self, tool, export, pictures, tmp_path, kind, more):
        pair = Pair(kind, pictures, tmp_path, size=150)
        pair.settings += more
        export(pair, "out.onnx")
        onnx.checker.check_model(tmp_path / "out.onnx", full_check=True)
        dump, images, _ = pair.probe(tool, "eval")
        found = self.run_onnx(pair, open_session(tmp_path / "out.onnx"), images[0])
        assert found.keys() == results_of(dump).keys()
        properties = properties_of(tmp_path / "out.onnx")
        assert properties.get("mtrain.mask_paste") == ("whole_pixels" if "mask" in kind else None)
        assert len(properties["mtrain.classes"]) == (1 if kind == "rpn" else 3)
        assert_same_results(found, results_of(dump))

    @pytest.mark.parametrize("kind", ["rpn", "mask", "alexnet", "c4"])
    def test_onnx_with_no_proposals(self, export, pictures, tmp_path, kind):
        pair = Pair(kind, pictures, tmp_path, size=64)
        export(pair, "out.onnx", "rpn.min_side=1000")
        image = next(iter(pictures.images.values()))
        found = self.run_onnx(pair, open_session(tmp_path / "out.onnx"), image)
        assert all(len(values) == 0 for values in found.values())

    @pytest.mark.parametrize(
        "key", ["mask.paste=pixel_centres", "roi.pool=max", "data.letterbox=true"]
    )
    def test_what_torchvision_cannot_compute_is_refused(self, export, pictures, tmp_path, key):
        result = export(Pair("mask", pictures, tmp_path), "out.pth", key, status=2)
        assert key.replace("=", " = ") in result.stderr


# test_vqa.py trains the others.
DETECTOR_CONFIGS = sorted(p.name for p in (ROOT / "data").glob("*.ini") if "vqa" not in p.name)


@pytest.mark.long
@pytest.mark.parametrize("config", DETECTOR_CONFIGS)
def test_every_shipped_detector_trains(mtrain, pictures, tmp_path, config):
    narrow = ("model.width=8", "model.fpn_channels=8", "roi.channels=8", "mask.channels=8")
    brief = ("train.steps=1", "train.batch=4", "data.min_size=96", "eval.min_size=96")
    flags = ("--data", pictures.annotations, "--weights", "none", "--out", tmp_path, "--cpus", 1)
    if "yolo" in config:
        flags += ("--set", "train.micro_batch=4")
    if "ssh" in config:
        flags += ("--set", "data.classes=RBC")
    if "fast" in config:
        drawn_proposals(pictures)
        flags += ("--proposals", pictures.folder / "proposals.json")
    mtrain("--cfg", config, *flags, *settings(*narrow, *brief))
    assert all(t.isfinite().all() for t in load_file(tmp_path / "last.safetensors").values())
