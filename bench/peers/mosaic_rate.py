"""Times Ultralytics' augmentation, stated in OpenCV. usage: mosaic_rate.py DATA SECONDS SIZE..."""

import functools
import json
import random
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from coco_images import read_index

GREY, SCALE, SHIFT, GAINS = 114, 0.5, 0.1, (0.015, 0.7, 0.4)
# Pixels and boxes.
Sample = tuple[Any, Any]


def load(folder: Path, record: dict[str, Any], objects: list[Any], size: int) -> Sample:
    image: Any = cv2.imread(str(folder / "train" / record["file_name"]))
    ratio = size / max(image.shape[:2])
    if ratio != 1:
        image = cv2.resize(image, None, fx=ratio, fy=ratio)
    boxes = np.array([item["bbox"] for item in objects]).reshape(-1, 4) * ratio
    boxes[:, 2:] += boxes[:, :2]
    return image, boxes


def mosaic(parts: list[Sample], size: int) -> Sample:
    canvas, boxes = np.full((2 * size, 2 * size, 3), GREY, np.uint8), []
    x, y = (int(random.uniform(0.5, 1.5) * size) for _ in range(2))
    for corner, (image, own) in enumerate(parts):
        height, width, _ = image.shape
        left, top = x - width * (corner % 2 == 0), y - height * (corner < 2)
        part = image[max(-top, 0) : 2 * size - top, max(-left, 0) : 2 * size - left]
        canvas[max(top, 0) : top + height, max(left, 0) : left + width] = part
        boxes.append(own + np.array([left, top, left, top]))
    return canvas, np.concatenate(boxes).clip(0, 2 * size)


def augment(canvas: Any, boxes: Any, size: int) -> Sample:
    zoom = 1 + random.uniform(-SCALE, SCALE)
    x, y = ((0.5 + random.uniform(-SHIFT, SHIFT) - zoom) * size for _ in range(2))
    matrix = np.array([[zoom, 0, x], [0, zoom, y]])
    image = cv2.warpAffine(canvas, matrix, (size, size), borderValue=(GREY,) * 3)
    moved = (boxes * zoom + [x, y, x, y]).clip(0, size)
    sides, before = moved[:, 2:] - moved[:, :2], (boxes[:, 2:] - boxes[:, :2]) * zoom
    kept = (sides.min(1) > 2) & (sides.prod(1) > 0.1 * before.prod(1))
    moved = moved[kept & (sides.max(1) < 100 * sides.min(1))]

    h, s, v = (np.arange(256) * (1 + random.uniform(-gain, gain)) for gain in GAINS)
    table = np.dstack([h % 180, s.clip(0, 255), v.clip(0, 255)]).astype(np.uint8)
    image = cv2.cvtColor(cv2.LUT(cv2.cvtColor(image, cv2.COLOR_BGR2HSV), table), cv2.COLOR_HSV2RGB)
    if random.random() < 0.5:
        image = cv2.flip(image, 1)
        moved[:, [0, 2]] = size - moved[:, [2, 0]]
    return image, moved


def rate(read: Callable[[int], Sample], ids: list[int], size: int, seconds: float) -> float:
    start, images = time.process_time(), 0
    while (used := time.process_time() - start) < seconds:
        augment(*mosaic([read(each) for each in random.choices(ids, k=4)], size), size)
        images += 1
    return images / used


def rates(folder: Path, size: int, seconds: float) -> dict[str, float]:
    """Per CPU second. Its cache holds images that are resized already."""
    images, objects, _ = read_index(folder / "annotations/instances_train.json")
    ids = sorted(images)

    def read(each: int) -> Sample:
        return load(folder, images[each], objects[each], size)

    cached = functools.cache(read)
    for each in ids:
        cached(each)
    return {"files": rate(read, ids, size, seconds), "pixels": rate(cached, ids, size, seconds)}


def main() -> None:
    cv2.setNumThreads(1)
    folder, seconds = Path(sys.argv[1]), float(sys.argv[2])
    print(json.dumps({size: rates(folder, int(size), seconds) for size in sys.argv[3:]}))


if __name__ == "__main__":
    main()
