"""A PyTorch data set over pycocotools' index, as torchvision's CocoDetection is."""

import importlib.util
import itertools
import json
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch.utils.data import DataLoader, Dataset
from torchvision.io import ImageReadMode, decode_image, read_file

Sample = tuple[torch.Tensor, dict[str, torch.Tensor]]
# Takes a file and whether to flip it.
Recipe = Callable[[Path, bool], torch.Tensor]


def as_bytes(path: Path, flip: bool) -> torch.Tensor:
    """The least that a worker can do, and the least to send to the trainer."""
    image: torch.Tensor = decode_image(read_file(str(path)), ImageReadMode.RGB)
    return image.flip(-1) if flip else image


def read_index(path: Path) -> tuple[Any, Any, list[int]]:
    """Images by id, objects by image id, and the class ids."""
    if importlib.util.find_spec("pycocotools"):
        from pycocotools.coco import COCO

        coco = COCO(path)
        return coco.imgs, coco.imgToAnns, sorted(coco.cats)
    data, objects = json.loads(path.read_bytes()), defaultdict(list)
    for item in data["annotations"]:
        objects[item["image_id"]].append(item)
    images = {image["id"]: image for image in data["images"]}
    return images, objects, sorted(category["id"] for category in data["categories"])


class CocoImages(Dataset[Sample]):
    def __init__(self, folder: Path, flip: float) -> None:
        self.images, self.objects, classes = read_index(folder / "annotations/instances_train.json")
        self.labels = {class_id: index + 1 for index, class_id in enumerate(classes)}
        self.ids = sorted(self.images)
        self.folder, self.flip = folder / "train", flip
        self.recipe: Recipe = as_bytes

    def __getitem__(self, index: int) -> Sample:
        record, flip = self.images[self.ids[index]], bool(torch.rand(()) < self.flip)
        objects = [item for item in self.objects[record["id"]] if not item.get("iscrowd")]
        boxes = torch.tensor([item["bbox"] for item in objects], dtype=torch.float32).view(-1, 4)
        labels = torch.tensor([self.labels[item["category_id"]] for item in objects]).long()
        boxes[:, 2:] += boxes[:, :2]
        boxes[:, 0::2].clamp_(0, record["width"])
        boxes[:, 1::2].clamp_(0, record["height"])
        if flip:
            boxes[:, [0, 2]] = record["width"] - boxes[:, [2, 0]]
        usable = (boxes[:, 2:] > boxes[:, :2]).all(dim=1)
        image = self.recipe(self.folder / record["file_name"], flip)
        return image, {"boxes": boxes[usable], "labels": labels[usable]}

    def _shuffled(self) -> Iterator[int]:
        generator = torch.Generator().manual_seed(0)
        while True:
            yield from torch.randperm(len(self.ids), generator=generator).tolist()

    def batches(
        self, size: int, workers: int, rank: int = 0, ranks: int = 1, pin: bool = False
    ) -> Iterator[list[Sample]]:
        """Without end, so that no epoch restarts the workers."""
        order = itertools.islice(self._shuffled(), rank, None, ranks)
        loader = DataLoader(
            self, size, sampler=order, num_workers=workers, collate_fn=list, pin_memory=pin
        )
        return iter(loader)
