"""Pasting against torchvision, and against grid_sample, with which Detectron2 does it."""

import json

import numpy as np
import pytest
import torch
from pycocotools import mask as coco_mask
from torchvision.models.detection.roi_heads import paste_masks_in_image

pytestmark = pytest.mark.filterwarnings("ignore:__array__ implementation:DeprecationWarning")

WIDTH, HEIGHT = 150, 101


def whole_pixels(squares, boxes):
    return paste_masks_in_image(squares[:, None], boxes, (HEIGHT, WIDTH))[:, 0]


def pixel_centres(squares, boxes):
    centres = torch.cartesian_prod(torch.arange(HEIGHT), torch.arange(WIDTH)).flip(1) + 0.5
    low, high = boxes[:, None, :2], boxes[:, None, 2:]
    grid = ((centres - low) / (high - low) * 2 - 1).reshape(-1, HEIGHT, WIDTH, 2)
    return torch.nn.functional.grid_sample(squares[:, None], grid, align_corners=False)[:, 0]


@pytest.fixture
def paste(tool, tmp_path):
    def run(rule, squares, boxes, threshold):
        torch.cat([boxes, squares.flatten(1)], 1).numpy().tofile(tmp_path / "floats")
        with (tmp_path / "floats").open() as floats:
            words = rule, WIDTH, HEIGHT, squares.shape[1], threshold
            lines = tool("masks")("paste", *words, stdin=floats).stdout.splitlines()
        return np.stack([coco_mask.decode(json.loads(line)) for line in lines])

    return run


@pytest.mark.parametrize("rule", [whole_pixels, pixel_centres])
@pytest.mark.parametrize(("side", "threshold"), [(28, 0.5), (14, 0.7)])
def test_pixels_are_the_same(paste, rule, side, threshold):
    torch.manual_seed(side)
    size = torch.tensor([WIDTH, HEIGHT])
    low = (torch.rand(100, 2) * 1.2 - 0.2) * size
    high = low.clamp(min=0) + torch.rand(100, 2) ** 3 * size + 0.01
    boxes = torch.cat([low.clamp(min=0), torch.minimum(high, size)], 1)
    boxes[:20] = boxes[:20].floor() + torch.tensor([0, 0, 1, 1])
    squares = torch.rand(100, side, side)
    theirs = rule(squares, boxes).numpy()
    ours = paste(rule.__name__, squares, boxes, threshold)
    clear = abs(theirs - threshold) > 1e-5  # PyTorch fuses multiplications and sums
    assert (ours == (theirs > threshold))[clear].all()
    assert ours.sum() > 1000 * (~clear).sum()


@pytest.mark.parametrize("rule", ["whole_pixels", "pixel_centres"])
def test_boxes_outside_the_image_or_not_numbers_give_nothing(paste, rule):
    boxes = [[-50, 5, -9, 30], [5, 200, 30, 300], [np.nan] * 4, [5, 5, np.inf, 30], [9, 9, 1, 1]]
    assert not paste(rule, torch.ones(5, 28, 28), torch.tensor(boxes), 0.5).any()
