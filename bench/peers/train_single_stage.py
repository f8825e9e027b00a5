"""One rank of YOLOv3 or SSH in PyTorch. The argument is the harness's job, as JSON.

Its batches are made once and kept, so it spends nothing on decoding or augmentation.
"""

import itertools
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
import torch_loop
from coco_images import CocoImages, Sample
from ssh import SSH
from torch.nn import functional
from yolo import Yolo

BATCHES = 2


def resized(job: SimpleNamespace, sample: Sample) -> Sample:
    """To a short side of `job.size`, which for YOLO is also the long one."""
    image, target = sample
    height, width = image.shape[1:]
    long = (
        job.size if job.detector != "ssh" else job.size * max(height, width) // min(height, width)
    )
    sides = (job.size, long) if height <= width else (long, job.size)
    scales = torch.tensor([sides[1] / width, sides[0] / height] * 2)
    pixels = functional.interpolate(image[None] / 255, sides, mode="bilinear")[0]
    return pixels, {"boxes": target["boxes"] * scales, "labels": target["labels"]}


def micro_batch(job: SimpleNamespace, samples: list[Sample]) -> Any:
    layout = torch.channels_last if job.channels_last else torch.contiguous_format
    images = torch.stack([image for image, _ in samples]).to(job.device, memory_format=layout)
    return images, [{key: t.to(job.device) for key, t in target.items()} for _, target in samples]


def main() -> None:
    job = torch_loop.join()
    data = CocoImages(Path(job.data), job.flip)
    drawn = data.batches(job.micro_batch, 0, job.rank, job.ranks)
    batches = [
        [
            micro_batch(job, [resized(job, sample) for sample in next(drawn)])
            for _ in range(job.images // job.micro_batch)
        ]
        for _ in range(BATCHES)
    ]
    model: torch.nn.Module
    if job.detector == "ssh":
        model = SSH(
            width=job.width, channels=2 * job.width, min_size=job.size, max_size=job.max_size
        )
    else:
        model = Yolo(job.detector == "yolov3_tiny", len(data.labels), job.width)
    job.whole_batch = False  # each item of a batch is a micro-batch, and has a pass of its own
    torch_loop.train(job, model, itertools.cycle(batches), lambda net, part: dict(net(*part[0])))


if __name__ == "__main__":
    main()
