"""Makes seeded data in COCO's format, with its proportions and the length of its numbers.

The folder gets annotations/instances_train.json, and what the options ask for.
"""

import argparse
import functools
import io
import itertools
import json
import math
import os
import pickle
import random
import struct
from collections.abc import Iterable, Iterator
from pathlib import Path

WIDTH, HEIGHT, CLASSES = 640, 480, 80
OBJECTS_PER_IMAGE = 860_000 / 118_000
PICTURES = 32
Box = tuple[float, float, float, float]
Object = tuple[int, int, Box]  # image id, class id, box
# A few classes have most of the objects.
CLASS_WEIGHTS = list(itertools.accumulate(rank**-1.1 for rank in range(1, CLASSES + 1)))


def picture(seed: int) -> bytes:
    """Noise with a photograph's spectrum, which makes a file of COCO's mean size, 160 kB."""
    import numpy as np
    from PIL import Image

    rng = np.random.default_rng(seed)
    frequency = np.hypot(np.fft.fftfreq(HEIGHT)[:, None], np.fft.rfftfreq(WIDTH)) + 1 / WIDTH
    spectrum = np.fft.rfft2(rng.standard_normal((4, HEIGHT, WIDTH)))
    planes = np.fft.irfft2(spectrum / frequency ** np.array([1.3, 1.6, 1.6, 1.6])[:, None, None])
    planes /= planes.std(axis=(1, 2), keepdims=True)
    pixels = np.clip(115 + 50 * planes[0] + 20 * planes[1:], 0, 255).astype(np.uint8)
    file = io.BytesIO()
    Image.fromarray(pixels.transpose(1, 2, 0)).save(file, "JPEG", quality=88, subsampling=0)
    return file.getvalue()


def file_name(image_id: int) -> str:
    return f"{image_id:012}.jpg"


def write_pictures(folder: Path, image_ids: list[int]) -> None:
    folder.mkdir()
    paths = [folder / file_name(image_id) for image_id in image_ids]
    for index, path in enumerate(paths):
        if index < PICTURES:
            path.write_bytes(picture(index))
        else:
            os.link(paths[index % PICTURES], path)


def random_box(rng: random.Random) -> Box:
    side, stretch = 8 * 45 ** rng.random(), math.exp(rng.uniform(-0.5, 0.5))
    width, height = min(side * stretch, WIDTH), min(side / stretch, HEIGHT)
    return rng.uniform(0, WIDTH - width), rng.uniform(0, HEIGHT - height), width, height


def random_classes(rng: random.Random, count: int) -> list[int]:
    return rng.choices(range(1, CLASSES + 1), cum_weights=CLASS_WEIGHTS, k=count)


def random_objects(rng: random.Random, image_ids: list[int]) -> Iterator[Object]:
    """Not in image order, and some images are crowded."""
    count = round(OBJECTS_PER_IMAGE * len(image_ids))
    owners = rng.choices(image_ids, [0.3 + rng.expovariate(1) for _ in image_ids], k=count)
    boxes = [random_box(rng) for _ in range(min(count, 40_000))]
    return zip(owners, random_classes(rng, count), itertools.cycle(boxes))


def image_texts(image_ids: list[int]) -> Iterator[str]:
    for image_id in image_ids:
        name = file_name(image_id)
        yield (
            f'{{"license": 3,"file_name": "{name}",'
            f'"coco_url": "http://images.example.org/train2017/{name}",'
            f'"height": {HEIGHT},"width": {WIDTH},"date_captured": "2013-11-14 11:18:45",'
            f'"flickr_url": "http://photos.example.org/9/{image_id}_4469effdff_z.jpg",'
            f'"id": {image_id}}}'
        )


@functools.cache
def box_text(box: Box) -> str:
    x, y, width, height = box
    return f'"area": {0.6 * width * height},"bbox": [{x:.2f},{y:.2f},{width:.2f},{height:.2f}]'


def object_texts(rng: random.Random, objects: Iterable[Object]) -> Iterator[str]:
    def polygon() -> str:
        points = 4 + int(rng.expovariate(1 / 21.5))
        return ",".join(str(rng.randrange(100 * HEIGHT) / 100) for _ in range(2 * points))

    polygons = itertools.cycle([polygon() for _ in range(4001)])
    for index, (image_id, class_id, box) in enumerate(objects):
        scattered_id = 1 + index * 2654435761 % 2**31
        yield (
            f'{{"segmentation": [[{next(polygons)}]],{box_text(box)},'
            f'"iscrowd": {int(index % 100 == 99)},"image_id": {image_id},'
            f'"category_id": {class_id},"id": {scattered_id}}}'
        )


def detection_texts(
    rng: random.Random, image_ids: list[int], objects: list[Object], each: int
) -> Iterator[str]:
    """As from a fair detector: good and poor finds, wrong classes and background, in fp32."""
    truths: dict[int, list[Object]] = {image_id: [] for image_id in image_ids}
    for truth in objects:
        truths[truth[0]].append(truth)
    for image_id, own in truths.items():
        found = []
        for index, class_id in enumerate(random_classes(rng, each)):
            box, score = random_box(rng), 0.05 + 0.3 * rng.random() ** 3
            if index < 5 * len(own):
                _, true_class, (x, y, w, h) = rng.choice(own)
                error = rng.uniform(0.01, 0.3)
                dx, dy, dw, dh = (rng.gauss(0, error) for _ in range(4))
                box = x + dx * w, y + dy * h, w * math.exp(dw), h * math.exp(dh)
                if rng.random() < 0.7:
                    class_id, score = true_class, max(score, rng.gauss(0.8 - 2.5 * error, 0.1))
            found.append((struct.unpack("5f", struct.pack("5f", min(score, 1), *box)), class_id))
        for (score, *sides), class_id in sorted(found, reverse=True):
            yield json.dumps(
                {"image_id": image_id, "category_id": class_id, "bbox": sides, "score": score}
            )


def write_proposals(path: Path, rng: random.Random, image_ids: list[int], each: int) -> None:
    """As Detectron2's evaluator saves an RPN's: in fp32, best first."""
    import numpy as np

    pool = np.array([random_box(rng) for _ in range(20 * each)], np.float32)
    pool[:, 2:] += pool[:, :2]
    logits = np.linspace(8, -4, each, dtype=np.float32)
    starts = [rng.randrange(len(pool) - each) for _ in image_ids]
    table = {
        "boxes": [pool[start : start + each] for start in starts],
        "objectness_logits": [logits[:] for _ in starts],
        "ids": image_ids,
        "bbox_mode": 0,
    }
    with path.open("wb") as file:
        pickle.dump(table, file, protocol=4)


def write_lists(path: Path, lists: dict[str, Iterable[str]], ending: str) -> None:
    """Each key is the text before its list."""
    with path.open("w", buffering=1 << 20) as file:
        for opening, items in lists.items():
            file.write(opening + "[")
            file.writelines("," + item if index else item for index, item in enumerate(items))
            file.write("]")
        file.write(ending)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--images", type=int, required=True)
    parser.add_argument("--pictures", action="store_true", help="JPEG files in train/")
    parser.add_argument("--detections", type=int, default=0, help="per image, in results.json")
    parser.add_argument("--proposals", type=int, default=0, help="per image, in proposals.pkl")
    parser.add_argument("--one-class", action="store_true", help="as in a set of faces")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    rng = random.Random(options.seed)
    image_ids = rng.sample(range(1, 5 * options.images), options.images)
    objects: Iterable[Object] = random_objects(rng, image_ids)
    classes = 1 if options.one_class else CLASSES
    if options.one_class:
        objects = ((image_id, 1, box) for image_id, _, box in objects)
    (options.folder / "annotations").mkdir(parents=True)
    if options.detections:
        objects = list(objects)
        detections = detection_texts(rng, image_ids, objects, options.detections)
        write_lists(options.folder / "results.json", {"": detections}, "")
    lists: dict[str, Iterable[str]] = {
        '{"info": {},"images": ': image_texts(image_ids),
        ',"annotations": ': object_texts(rng, objects),
        ',"categories": ': (f'{{"id": {i},"name": "class {i}"}}' for i in range(1, classes + 1)),
    }
    write_lists(options.folder / "annotations/instances_train.json", lists, "}")
    if options.proposals:
        write_proposals(options.folder / "proposals.pkl", rng, image_ids, options.proposals)
    if options.pictures:
        write_pictures(options.folder / "train", image_ids)


if __name__ == "__main__":
    main()
