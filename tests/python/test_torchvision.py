"""The whole model against torchvision itself, from real image files to gradients and detections."""

import json
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import numpy as np
import pytest
import reference
import torch
from huggingface_hub import hf_hub_download
from PIL import Image
from pycocotools import mask as coco_masks
from safetensors import safe_open
from safetensors.torch import load_file, save_file
from torchvision.transforms.functional import to_tensor

CLASSES = ["Platelets", "RBC", "WBC"]
STEMS = ("BloodImage_00001", "BloodImage_00004")


def outline(box, number, height, width):
    """A lopsided shape in the box, by turns as polygons and as runs; and its bitmap."""
    angles = np.linspace(0, 2 * np.pi, 11)[:-1]
    reach = np.random.default_rng(number).uniform(0.2, 0.5, (10, 1))
    corners = np.reshape(box, (2, 2))
    around = reach * np.stack([np.cos(angles), np.sin(angles)], 1)
    polygons = [(corners.mean(0) + around * (corners[1] - corners[0])).round(2).ravel().tolist()]
    (runs,) = coco_masks.frPyObjects(polygons, height, width)
    as_text = runs | {"counts": runs["counts"].decode()}
    return polygons if number % 2 else as_text, coco_masks.decode(runs)


class Pictures:
    """Real photographs and their boxes, as a COCO set for mtrain and as tensors for torchvision.

    They are cut to a wide and a tall size with the same short side, so both get padded.
    """

    def __init__(self, bccd, folder, side, empty=(), masks=False):
        self.folder, self.side = folder, side
        crops = zip(STEMS, [(side * 3 // 2, side), (side, side * 11 // 10)], strict=True)
        self.images, self.targets = {}, {}
        coco = {"images": [], "annotations": [], "categories": []}
        coco["categories"] = [{"id": i + 1, "name": name} for i, name in enumerate(CLASSES)]
        for image_id, (stem, (width, height)) in enumerate(crops, 1):
            name = f"{stem}.png"
            picture = Image.open(bccd / "JPEGImages" / f"{stem}.jpg").crop((0, 0, width, height))
            picture.save(folder / name)
            coco["images"].append(
                {"id": image_id, "file_name": name, "width": width, "height": height}
            )
            boxes, labels, bitmaps = [], [], []
            for item in ElementTree.parse(bccd / "Annotations" / f"{stem}.xml").iter("object"):
                x1, y1, x2, y2 = (int(side.text) for side in item.find("bndbox"))
                if x2 > width or y2 > height or stem in empty:
                    continue
                boxes.append([x1, y1, x2, y2])
                labels.append(CLASSES.index(item.findtext("name")) + 1)
                coco["annotations"].append(
                    {
                        "id": len(coco["annotations"]) + 1,
                        "image_id": image_id,
                        "category_id": labels[-1],
                        "bbox": [x1, y1, x2 - x1, y2 - y1],
                    }
                )
                if masks:
                    last = coco["annotations"][-1]
                    last["segmentation"], bitmap = outline(boxes[-1], last["id"], height, width)
                    bitmaps.append(bitmap)
            self.images[name] = to_tensor(picture)
            self.targets[name] = {
                "boxes": torch.tensor(boxes, dtype=torch.float32).reshape(-1, 4),
                "labels": torch.tensor(labels, dtype=torch.int64),
            }
            if masks:
                self.targets[name]["masks"] = torch.tensor(np.uint8(bitmaps)).view(
                    -1, height, width
                )
        self.annotations = folder / "annotations.json"
        self.annotations.write_text(json.dumps(coco))

    def probe(self, tool, mode, *overrides, config="res50_fpn.ini"):
        """mtrain's tensors for the first batch, with that batch's images and targets."""
        out = self.folder / "probe.safetensors"
        tool("probe")(
            mode,
            out,
            config,
            f"data.path={self.annotations}",
            f"data.min_size={self.side}",
            "data.val_fraction=0",
            "data.flip=0",
            "data.pad_to=32",
            "data.aspect_grouping=false",
            "train.batch=2",
            "train.micro_batch=2",
            *overrides,
        )
        with safe_open(out, "pt") as file:
            names = file.metadata()["images"].split()
            dump = {key: file.get_tensor(key).clone() for key in file.keys()}  # noqa: SIM118
        out.unlink()
        return dump, [self.images[name] for name in names], [self.targets[name] for name in names]


@pytest.fixture(scope="module")
def pictures(shared_data, tmp_path_factory):
    return Pictures(shared_data("bccd"), tmp_path_factory.mktemp("pictures"), side=410)


def torchvision_pass(dump, images, targets, autocast=False, **options):
    """Losses, gradients, torchvision's own proposals, and its model."""
    weights = reference.with_prefix(dump, "weight.")
    model = reference.build(weights, min_size=min(images[0].shape[1:]), **options)
    relu = reference.GivenKinks(dump) if "relu.000" in dump else None
    result = reference.training_pass(model, images, targets, dump, autocast, relu)
    if relu:
        print(f"{relu.followed} of {relu.units} ReLU inputs were zero but for rounding")
        assert not relu.signs
    return *result, model


def assert_same_pass(dump, losses, gradients):
    errors = reference.relative_errors(reference.with_prefix(dump, "gradient."), gradients)
    worst = max(errors, key=errors.get)
    assert reference.losses_of(dump).keys() == losses.keys()
    loss_error = max(abs(value - losses[name]) for name, value in reference.losses_of(dump).items())
    print(f"losses within {loss_error:.1e}; gradients within {errors[worst]:.1e} ({worst})")
    assert loss_error <= 1e-4
    assert errors[worst] <= 1e-3, worst


def unmatched_share(found, expected, tolerance):
    """Of the rows of either, those that have no row of the other within `tolerance`."""
    distances = torch.cdist(found.double(), expected.double(), p=float("inf"))
    far = sum(int((distances.min(axis).values > tolerance).sum()) for axis in (0, 1))
    return far / (len(found) + len(expected))


@pytest.fixture(scope="module")
def fp32_pass(tool, pictures):
    dump, images, targets = pictures.probe(tool, "train", "train.precision=fp32")
    return dump, *torchvision_pass(dump, images, targets)[:3]


def test_the_backbone_holds_the_imagenet_weights(fp32_pass):
    body = reference.with_prefix(fp32_pass[0], "weight.backbone.body.")
    imagenet = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    assert len(body) == 265
    assert all(torch.equal(tensor, imagenet[name]) for name, tensor in body.items())


def test_fp32_losses_and_gradients(fp32_pass):
    assert_same_pass(*fp32_pass[:3])


def test_proposals(fp32_pass):
    for found, expected in zip(reference.proposals_of(fp32_pass[0]), fp32_pass[3], strict=True):
        assert len(found) == len(expected) > 1000
        share = unmatched_share(found, expected, 0.01)
        print(f"{share:.2%} of {len(found)} proposals differ")
        # Rounding may turn a score tie or an IoU at the threshold the other way.
        assert share <= 0.002


@pytest.mark.long
def test_bf16_gradients_are_as_good_as_autocast(tool, pictures):
    if "avx512_bf16" not in Path("/proc/cpuinfo").read_text():
        pytest.skip("this processor has no bf16")
    dump, images, targets = pictures.probe(tool, "train", "train.precision=bf16")
    exact = torchvision_pass(dump, images, targets)[1]
    autocast = torchvision_pass(dump, images, targets, autocast=True)[1]
    ours = reference.relative_errors(reference.with_prefix(dump, "gradient."), exact)
    theirs = reference.relative_errors(autocast, exact)
    worst = max(ours, key=lambda name: ours[name] / theirs[name])
    print(
        f"mean error {sum(ours.values()) / len(ours):.4f} against autocast's "
        f"{sum(theirs.values()) / len(theirs):.4f}; "
        f"at worst {ours[worst] / theirs[worst]:.2f} times as much ({worst})"
    )
    assert ours[worst] <= 2 * theirs[worst], worst


# Resized pixels are kept to 1/256 of a level. That moves boxes by hundredths of a pixel, and so may
# turn an overlap at the NMS threshold the other way. Each such turn changes a few detections.
@pytest.mark.parametrize(
    ("size", "score_error", "pixels", "least"), [(410, 1e-4, 0.01, 100), (350, 1e-3, 0.05, 95)]
)
def test_detections(tool, pictures, fp32_pass, tmp_path, size, score_error, pixels, least):
    # An untrained head scores all boxes alike; larger last layers spread scores and deltas out.
    weights = reference.with_prefix(fp32_pass[0], "weight.")
    for layer in ("cls_score", "bbox_pred"):
        name = f"roi_heads.box_predictor.{layer}.weight"
        weights[name] = 4 * weights[name]
    save_file(weights, tmp_path / "detector.safetensors")
    dump, images, _ = pictures.probe(
        tool,
        "eval",
        f"data.min_size={size}",
        "train.precision=fp32",
        f"model.weights={tmp_path}/detector.safetensors",
    )
    with torch.no_grad():
        expected = reference.build(weights, min_size=size).eval()(images)[0]

    assert dump["counts"].item() == len(expected["boxes"]) == 100
    # Scores that nearly tie may swap places, so detections are paired by their boxes.
    boxes = dump["boxes"].reshape(-1, 4)
    distances, twins = torch.cdist(expected["boxes"], boxes, p=float("inf")).min(1)
    score_errors = (dump["scores"].flatten()[twins] - expected["scores"]).abs()
    same_label = dump["labels"].flatten()[twins] == expected["labels"]
    paired = same_label & (distances <= pixels) & (score_errors <= score_error)
    print(
        f"{int(paired.sum())} detections within {distances[paired].max():.1e} px "
        f"and {score_errors[paired].max():.1e} in score"
    )
    assert len(twins[paired].unique()) >= least


@pytest.mark.long
def test_without_given_kinks_fp32_is_as_near_to_fp64_as_torchvisions(tool, pictures):
    dump, images, targets = pictures.probe(tool, "train", "train.precision=fp32")

    def gradients(dtype):
        model = reference.build(reference.with_prefix(dump, "weight."), min_size=pictures.side)
        model.rpn.anchor_generator.register_forward_hook(
            lambda *call: [a.to(dtype) for a in call[2]]
        )
        return reference.training_pass(
            model.to(dtype),
            [image.to(dtype) for image in images],
            [{**target, "boxes": target["boxes"].to(dtype)} for target in targets],
            {**dump, "proposals": dump["proposals"].to(dtype)},
        )[1]

    def median_error(name, found, expected):
        errors = torch.tensor(list(reference.relative_errors(found, expected).values()))
        print(f"{name}: median {errors.median():.1e}, worst {errors.max():.1e}")
        return errors.median()

    ours = reference.with_prefix(dump, "gradient.")
    fp32, fp64 = gradients(torch.float32), gradients(torch.float64)
    median_error("mtrain against torchvision", ours, fp32)
    theirs = median_error("torchvision against its fp64", fp32, fp64)
    assert median_error("mtrain against that fp64", ours, fp64) <= 2 * theirs


@pytest.mark.parametrize(
    "backbone",
    ["resnet18", *(pytest.param(f"resnet{n}", marks=pytest.mark.long) for n in (34, 101))],
)
def test_other_backbones_with_a_background_image(tool, shared_data, tmp_path, backbone):
    pictures = Pictures(shared_data("bccd"), tmp_path, side=200, empty=STEMS[1:])
    dump, images, targets = pictures.probe(
        tool,
        "train",
        "train.precision=fp32",
        "model.weights=none",
        f"model.backbone={backbone}",
        "roi.samples=64",
    )
    options = {"backbone": backbone, "box_batch_size_per_image": 64}
    assert_same_pass(dump, *torchvision_pass(dump, images, targets, **options)[:2])


def test_trainable_batch_norm(tool, shared_data, tmp_path):
    pictures = Pictures(shared_data("bccd"), tmp_path, side=200)
    dump, images, targets = pictures.probe(
        tool,
        "train",
        "train.precision=fp32",
        "model.weights=none",
        "model.backbone=resnet18",
        "model.norm=batch",
        "model.freeze=0",
        "roi.samples=64",
    )
    options = {"backbone": "resnet18", "frozen_norm": False, "box_batch_size_per_image": 64}
    losses, gradients, _, model = torchvision_pass(dump, images, targets, **options)
    # mtrain sums a batch's statistics as it sums gradients; PyTorch has moved a tenth towards them.
    for name, after in model.named_buffers():
        if name.endswith(("running_mean", "running_var")):
            gradients[name] = (after - 0.9 * dump[f"weight.{name}"]) / 0.1
    assert_same_pass(dump, losses, gradients)
