"""Trains torchvision's Mask R-CNN as mtrain would with a recipe, and prints its APs as JSON.

The recipe is a config like recipes/small.ini: a ResNet with an FPN, AdamW and a cosine schedule.
The data is a COCO set in Roboflow's layout, with the splits `train` and `valid`.
"""

import argparse
import contextlib
import json
import math
import sys
from collections.abc import Iterator
from configparser import ConfigParser
from pathlib import Path
from typing import Literal

import detector
import numpy as np
import torch
from coco_images import Sample, as_bytes
from huggingface_hub import hf_hub_download
from pycocotools import mask as rle
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from safetensors.torch import load_file
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor
from torchvision.models.detection.rpn import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign


class Split:
    def __init__(self, folder: Path) -> None:
        self.folder, self.coco = folder, COCO(folder / "_annotations.coco.json")
        self.ids, self.classes = sorted(self.coco.imgs), sorted(self.coco.cats)

    def image(self, image_id: int, flip: bool = False) -> torch.Tensor:
        return as_bytes(self.folder / self.coco.imgs[image_id]["file_name"], flip) / 255

    def sample(self, image_id: int, flip: bool) -> Sample:
        image = self.image(image_id, flip)
        objects = [
            item
            for item in self.coco.imgToAnns[image_id]
            if not item.get("iscrowd") and min(item["bbox"][2:]) > 0
        ]
        boxes = torch.tensor([item["bbox"] for item in objects], dtype=torch.float32).view(-1, 4)
        boxes[:, 2:] += boxes[:, :2]
        bitmaps = np.array([self.coco.annToMask(item) for item in objects], np.uint8)
        masks = torch.from_numpy(bitmaps).reshape(-1, *image.shape[1:])
        if flip:
            boxes[:, [0, 2]] = image.shape[2] - boxes[:, [2, 0]]
            masks = masks.flip(-1)
        labels = torch.tensor([self.classes.index(item["category_id"]) + 1 for item in objects])
        return image, {"boxes": boxes, "labels": labels.long(), "masks": masks}

    def shuffled(self, flip: float) -> Iterator[Sample]:
        while True:
            for index in torch.randperm(len(self.ids)).tolist():
                yield self.sample(self.ids[index], bool(torch.rand(()) < flip))


def build(recipe: ConfigParser, classes: int) -> torch.nn.Module:
    fpn, channels = recipe.getint("model", "fpn_channels"), recipe.getint("mask", "channels")
    sizes = [[float(size)] for size in recipe["rpn"]["sizes"].split(",")]
    limits = {
        f"rpn_{when}_nms_top_n_{mode}": recipe.getint("rpn", f"{when}_nms_{mode}")
        for when in ("pre", "post")
        for mode in ("train", "test")
    }
    model = detector.build(
        int(recipe["model"]["backbone"].removeprefix("resnet")),
        fpn,
        recipe.getint("roi", "channels"),
        classes,
        min_size=recipe.getint("data", "min_size"),
        max_size=recipe.getint("data", "max_size"),
        rpn_anchor_generator=AnchorGenerator(sizes, [[0.5, 1, 2]] * len(sizes)),
        box_batch_size_per_image=recipe.getint("roi", "samples"),
        **limits,
    )
    # MaskRCNN is a FasterRCNN with these three.
    heads = model.get_submodule("roi_heads")
    heads.mask_roi_pool = MultiScaleRoIAlign(list("0123"), 14, 2)
    heads.mask_head = MaskRCNNHeads(fpn, [channels] * 4, 1)
    heads.mask_predictor = MaskRCNNPredictor(channels, channels, classes + 1)

    repository = recipe["model"]["weights"].removeprefix("hf:")
    given = load_file(hf_hub_download(repository, "model.safetensors"))
    body = model.get_submodule("backbone.body")
    body.load_state_dict({name: given[name] for name in body.state_dict()})
    return model


def rate_factor(recipe: ConfigParser, done: int) -> float:
    steps = recipe.getint("train", "steps")
    warmup = math.ceil(float(recipe["train"]["warmup"].removesuffix("%")) * steps / 100)
    first, last = (recipe.getfloat("train", f"{end}_factor") for end in ("warmup", "final"))
    rise = first + (1 - first) * min(done / warmup, 1)
    return rise * (last + (1 - last) * (1 + math.cos(math.pi * done / steps)) / 2)


def train(model: torch.nn.Module, recipe: ConfigParser, data: Split) -> None:
    trained = [p for p in model.parameters() if p.requires_grad]
    decay = recipe.getfloat("train", "weight_decay")
    bias_decay = decay * recipe.getfloat("train", "bias_decay_factor")
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": decay},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": bias_decay},
    ]
    optimizer = torch.optim.AdamW(groups, recipe.getfloat("train", "lr"))
    schedule = torch.optim.lr_scheduler.LambdaLR(optimizer, lambda done: rate_factor(recipe, done))
    samples = data.shuffled(recipe.getfloat("data", "flip"))
    micro_batch = recipe.getint("train", "micro_batch")
    passes = recipe.getint("train", "batch") // micro_batch
    for step in range(1, recipe.getint("train", "steps") + 1):
        optimizer.zero_grad()
        for _ in range(passes):
            images, targets = zip(*(next(samples) for _ in range(micro_batch)), strict=True)
            losses = model.train()(list(images), list(targets))
            torch.autograd.backward([loss / passes for loss in losses.values()])
        torch.nn.utils.clip_grad_norm_(trained, recipe.getfloat("train", "clip_norm"))
        optimizer.step()
        schedule.step()
        if step % 50 == 0:
            print(step, *(f"{name} {loss.item():.3f}" for name, loss in losses.items()))


@torch.no_grad()
def evaluate(model: torch.nn.Module, data: Split) -> dict[str, float]:
    results = []
    for image_id in data.ids:
        found = model.eval()([data.image(image_id)])[0]
        for index, (x1, y1, x2, y2) in enumerate(found["boxes"].tolist()):
            results.append(
                {
                    "image_id": image_id,
                    "category_id": data.classes[found["labels"][index] - 1],
                    "score": found["scores"][index].item(),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "segmentation": rle.encode(np.asfortranarray(found["masks"][index, 0] > 0.5)),
                }
            )
    figures: dict[str, float] = {}
    prefixes: dict[Literal["bbox", "segm"], str] = {"bbox": "", "segm": "mask_"}
    for kind, prefix in prefixes.items():
        scoring = COCOeval(data.coco, data.coco.loadRes(results), kind)
        scoring.evaluate()
        scoring.accumulate()
        scoring.summarize()
        figures |= {f"{prefix}ap": scoring.stats[0], f"{prefix}ap50": scoring.stats[1]}
    return figures


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recipe", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", help="in place of the recipe's")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    recipe = ConfigParser(interpolation=None, inline_comment_prefixes="#")
    recipe.read_string("[top]\n" + arguments.recipe.read_text())
    if arguments.steps:
        recipe["train"]["steps"] = arguments.steps

    torch.manual_seed(arguments.seed)
    with contextlib.redirect_stdout(sys.stderr):
        data = Split(arguments.data / "train")
        model = build(recipe, len(data.classes))
        train(model, recipe, data)
        figures = evaluate(model, Split(arguments.data / "valid"))
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
