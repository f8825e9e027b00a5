"""Times one DataLoader worker. usage: loader_rate.py DATA SECONDS MAX_SIZE SIZE..."""

import functools
import json
import sys
import time
from pathlib import Path

import torch
from coco_images import CocoImages, Recipe, as_bytes
from PIL import Image
from torchvision.transforms import functional

BATCH = 2


def as_reference(path: Path, flip: bool) -> torch.Tensor:
    """What torchvision's reference training script does; the model resizes later."""
    image = Image.open(path).convert("RGB")
    pixels = functional.pil_to_tensor(functional.hflip(image) if flip else image)
    floats: torch.Tensor = functional.convert_image_dtype(pixels)
    return floats


def resized(size: int, max_size: int, path: Path, flip: bool) -> torch.Tensor:
    """With the model's resizing, which mtrain's loader does too."""
    image = as_reference(path, flip)
    scaled: torch.Tensor = functional.resize(image, [size], max_size=max_size, antialias=False)
    return scaled


def rate(data: CocoImages, recipe: Recipe, seconds: float) -> float:
    data.recipe = recipe
    batches = data.batches(BATCH, workers=1)
    for _ in range(4):
        next(batches)
    start, images = time.monotonic(), 0
    while (elapsed := time.monotonic() - start) < seconds:
        images += len(next(batches))
    return images / elapsed


def main() -> None:
    data, seconds = CocoImages(Path(sys.argv[1]), flip=0.5), float(sys.argv[2])
    max_size, *sizes = map(int, sys.argv[3:])
    rates = {"reference": rate(data, as_reference, seconds), "bytes": rate(data, as_bytes, seconds)}
    report = {
        size: {**rates, "resized": rate(data, functools.partial(resized, size, max_size), seconds)}
        for size in sizes
    }
    print(json.dumps(report))


if __name__ == "__main__":
    main()
