"""Times torchvision's Faster R-CNN in one mode, for train_step.py. Prints one JSON object.

It gets every advantage that is fair: images decoded beforehand, a fused optimiser, no logging.
"""

import argparse
import json
import os
import time
import xml.etree.ElementTree as ElementTree
from pathlib import Path

import torch
import torch.distributed as distributed
from PIL import Image
from safetensors.torch import load_file
from torchvision.models import resnet50
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops import FrozenBatchNorm2d
from torchvision.transforms.functional import to_tensor

Sample = tuple[torch.Tensor, dict[str, torch.Tensor]]


def read_voc(folder: Path, device: torch.device) -> tuple[list[Sample], int]:
    files = {path: ElementTree.parse(path) for path in sorted(folder.glob("Annotations/*.xml"))}
    names = sorted({o.findtext("name", "") for tree in files.values() for o in tree.iter("object")})
    samples = []
    for path, tree in files.items():
        objects = list(tree.iter("object"))
        sides = ("xmin", "ymin", "xmax", "ymax")
        boxes = torch.tensor(
            [[float(o.findtext(f"bndbox/{s}", "")) for s in sides] for o in objects]
        )
        labels = torch.tensor([names.index(o.findtext("name", "")) + 1 for o in objects])
        boxes[:, :2] = (boxes[:, :2] - 1).clamp(min=0)
        image = to_tensor(Image.open(folder / "JPEGImages" / f"{path.stem}.jpg").convert("RGB"))
        samples.append((image.to(device), {"boxes": boxes.to(device), "labels": labels.to(device)}))
    return samples, len(names) + 1


def build_model(weights: Path, classes: int, size: int) -> torch.nn.Module:
    body = resnet50(weights=None, norm_layer=FrozenBatchNorm2d)
    body.load_state_dict(load_file(weights))
    model: torch.nn.Module = FasterRCNN(_resnet_fpn_extractor(body, 3), classes, min_size=size)
    return model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--weights", type=Path, required=True)
    parser.add_argument("--device", required=True)
    for number in ("size", "steps", "threads"):
        parser.add_argument(f"--{number}", type=int, required=True)
    for switch in ("autocast", "channels-last"):
        parser.add_argument(f"--{switch}", action="store_true")
    options = parser.parse_args()

    rank, ranks = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
    device = torch.device(options.device)
    on_gpu = device.type == "cuda"
    torch.set_num_threads(options.threads)
    torch.manual_seed(0)
    if on_gpu:
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    half = torch.float16 if on_gpu and torch.cuda.get_device_capability()[0] < 8 else torch.bfloat16

    samples, classes = read_voc(options.data, device)
    images, targets = (list(part) for part in zip(*samples[rank::ranks], strict=True))
    model = build_model(options.weights, classes, options.size).to(device).train()
    if options.channels_last:
        model = model.to(memory_format=torch.channels_last)
    if ranks > 1:
        store = f"file://{options.data / 'rendezvous'}"
        distributed.init_process_group("nccl" if on_gpu else "gloo", store, None, ranks, rank)
        model = torch.nn.parallel.DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    optimizer = torch.optim.AdamW(trained, lr=1e-5, weight_decay=0.05, fused=True)
    scaler = torch.GradScaler(device.type, enabled=options.autocast and half == torch.float16)

    seconds, losses = [], []
    for _ in range(options.steps):
        start = time.perf_counter()
        with torch.autocast(device.type, half, enabled=options.autocast):
            loss = torch.stack(list(model(images, targets).values())).sum()
        optimizer.zero_grad()
        torch.autograd.backward(scaler.scale(loss))
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trained, 10, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        losses.append(loss.item())
        seconds.append(time.perf_counter() - start)
    print(json.dumps({"seconds": seconds, "loss": losses[0], "version": torch.__version__}))
    if ranks > 1:
        distributed.destroy_process_group()


if __name__ == "__main__":
    main()
