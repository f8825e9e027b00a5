"""YOLOv3 and YOLOv3-tiny in PyTorch, with Ultralytics' loss, for the tests and the benchmarks.

Parameters have mtrain's names, in which the numbers are those of Darknet's layers.
"""

import math
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.ops import batched_nms, box_convert

FULL_ANCHORS = (10, 13, 16, 30, 33, 23, 30, 61, 62, 45, 59, 119, 116, 90, 156, 198, 373, 326)
TINY_ANCHORS = (10, 14, 23, 27, 37, 58, 81, 82, 135, 169, 344, 319)


class Unit(nn.Module):
    def __init__(self, inputs: int, outputs: int, size: int, stride: int, eps: float) -> None:
        super().__init__()
        self.conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
        self.norm = nn.BatchNorm2d(outputs, eps, momentum=0.03)

    def forward(self, x: Tensor) -> Tensor:
        return functional.leaky_relu(self.norm(self.conv(x)), 0.1, inplace=True)


def complete_iou(boxes: Tensor, truth: Tensor, eps: float = 1e-7) -> Tensor:
    """Of rows of centre x, centre y, width and height."""
    (centre, sides), (true_centre, true_sides) = boxes.chunk(2, 1), truth.chunk(2, 1)
    starts = torch.stack([centre - sides / 2, true_centre - true_sides / 2])
    ends = torch.stack([centre + sides / 2, true_centre + true_sides / 2])
    shared = (ends.amin(0) - starts.amax(0)).clamp(min=0).prod(1)
    iou = shared / (sides.prod(1) + true_sides.prod(1) - shared + eps)
    diagonal = (ends.amax(0) - starts.amin(0)).square().sum(1) + eps
    turn = (true_sides[:, 0] / true_sides[:, 1]).atan() - (sides[:, 0] / sides[:, 1]).atan()
    aspect = 4 / math.pi**2 * turn.square()
    weight = (aspect / (aspect - iou + 1 + eps)).detach()
    return iou - (centre - true_centre).square().sum(1) / diagonal - weight * aspect


class Yolo(nn.Module):
    """Takes RGB from 0 to 1, with sides that are multiples of 32; labels count from 1.

    In training it gives the three terms of the loss. The recipe takes the gradient of their sum
    times the batch size.
    """

    anchors: Tensor

    def __init__(
        self,
        tiny: bool,
        classes: int,
        width: int = 64,
        anchors: Sequence[float] = (),
        darknet_boxes: bool = False,
        eps: float = 1e-3,
    ) -> None:
        super().__init__()
        self.tiny, self.classes, self.width, self.eps = tiny, classes, width, eps
        self.darknet_boxes = darknet_boxes
        self.strides = (16, 32) if tiny else (8, 16, 32)
        sides = torch.tensor(anchors or (TINY_ANCHORS if tiny else FULL_ANCHORS))
        self.register_buffer("anchors", sides.float().view(-1, 3, 2), persistent=False)
        self.backbone = nn.ModuleDict({"darknet": nn.ModuleDict()})
        self.head = nn.ModuleDict({"darknet": nn.ModuleDict(), "output": nn.ModuleDict()})
        self.units: dict[int, nn.Module] = {}
        with torch.no_grad():  # a first pass makes the layers
            self.eval().logits(torch.zeros(1, 3, 32, 32))
        self.train()

    def unit(self, number: int, x: Tensor, channels: int, size: int, stride: int = 1) -> Tensor:
        if number not in self.units:
            outputs = 8 * math.ceil(channels * self.width // 64 / 8)
            self.units[number] = Unit(x.shape[1], outputs, size, stride, self.eps).eval()
            part = "backbone" if number < (13 if self.tiny else 75) else "head"
            self.get_submodule(f"{part}.darknet").add_module(str(number), self.units[number])
        y: Tensor = self.units[number](x)
        return y

    def predict(self, number: int, x: Tensor, channels: int) -> Tensor:
        """To [images, anchors, height, width, logits]."""
        x = self.unit(number, x, channels, 3)
        if number + 1 not in self.units:
            self.units[number + 1] = nn.Conv2d(x.shape[1], 3 * (5 + self.classes), 1)
            self.head["output"].add_module(str(number + 1), self.units[number + 1])
        y: Tensor = self.units[number + 1](x).unflatten(1, (3, -1)).permute(0, 1, 3, 4, 2)
        return y.to(self.anchors.dtype)

    def join(self, number: int, x: Tensor, channels: int, finer: Tensor) -> Tensor:
        doubled = functional.interpolate(self.unit(number, x, channels, 1), scale_factor=2.0)
        return torch.cat([doubled, finer], 1)

    def tiny_logits(self, x: Tensor) -> list[Tensor]:
        for stage in range(5):
            finer = self.unit(2 * stage, x, 16 << stage, 3)
            x = functional.max_pool2d(finer, 2)
        x = functional.pad(self.unit(10, x, 512, 3), (0, 1, 0, 1), value=-math.inf)
        x = self.unit(13, self.unit(12, functional.max_pool2d(x, 2, 1), 1024, 3), 256, 1)
        coarse = self.predict(14, x, 512)
        return [self.predict(21, self.join(18, x, 128, finer), 256), coarse]

    def logits(self, x: Tensor) -> list[Tensor]:
        """From the finest level."""
        if self.tiny:
            return self.tiny_logits(x)
        x, maps, levels = self.unit(0, x, 32, 3), [], []
        for stage, (first, end) in enumerate([(1, 5), (5, 12), (12, 37), (37, 62), (62, 75)]):
            x = self.unit(first, x, 64 << stage, 3, 2)
            for number in range(first + 1, end, 3):
                x = x + self.unit(number + 1, self.unit(number, x, 32 << stage, 1), 64 << stage, 3)
            maps.append(x)
        for first, channels in ((75, 512), (87, 256), (99, 128)):
            finer = maps.pop()
            x = finer if first == 75 else self.join(first - 3, x, channels, finer)
            for i in range(5):
                x = self.unit(first + i, x, channels << i % 2, 3 if i % 2 else 1)
            levels.append(self.predict(first + 5, x, 2 * channels))
        return levels[::-1]

    def decode(self, logits: Tensor, anchors: Tensor) -> tuple[Tensor, Tensor]:
        """The centre within its cell, and the sides."""
        place, growth = logits[..., :2].sigmoid(), logits[..., 2:4]
        if self.darknet_boxes:
            return place, anchors * growth.exp()
        return 2 * place - 0.5, anchors * (2 * growth.sigmoid()) ** 2

    def matches(self, boxes: Tensor, anchors: Tensor, grid: Tensor) -> Iterator[Tensor]:
        """Rows of object, anchor, x and y, for each of the cell and its four neighbours."""
        ratios = boxes[:, None, 2:] / anchors
        pairs = (torch.maximum(ratios, 1 / ratios).amax(2) < 4).nonzero()
        centres = boxes[pairs[:, 0], :2]
        choices = [(torch.ones_like(pairs[:, 0], dtype=torch.bool), centres)]
        for axis, step in enumerate([] if self.darknet_boxes else torch.eye(2).to(boxes) / 2):
            for reach, moved in ((centres, centres - step), (grid - centres, centres + step)):
                choices.append(((reach[:, axis] % 1 < 0.5) & (reach[:, axis] > 1), moved))
        for chosen, places in choices:
            cells = torch.minimum(places.clamp(min=0), grid - 1).long()
            yield torch.cat([pairs, cells], 1)[chosen]

    def losses(self, levels: list[Tensor], targets: list[dict[str, Tensor]]) -> dict[str, Tensor]:
        owners = torch.cat([torch.full_like(t["labels"], i) for i, t in enumerate(targets)])
        labels = torch.cat([t["labels"] for t in targets]) - 1
        pixels = box_convert(torch.cat([t["boxes"] for t in targets]), "xyxy", "cxcywh")
        box, objectness, classes = levels[0].new_zeros(3)
        for level, (logits, stride) in enumerate(zip(levels, self.strides, strict=True)):
            boxes, anchors = pixels.to(logits) / stride, self.anchors[level] / stride
            grid = logits.new_tensor([logits.shape[3], logits.shape[2]])
            which, anchor, x, y = torch.cat(list(self.matches(boxes, anchors, grid))).unbind(1)
            best = torch.zeros(logits.shape[:4], dtype=logits.dtype, device=logits.device)
            if len(which):
                own = logits[owners[which], anchor, y, x]
                centre, sides = self.decode(own, anchors[anchor])
                found = torch.cat([centre + torch.stack([x, y], 1), sides], 1)
                iou = complete_iou(found, boxes[which])
                box = box + (1 - iou).mean()
                slots = ((owners[which] * 3 + anchor) * best.shape[2] + y) * best.shape[3] + x
                best.view(-1).scatter_reduce_(0, slots, iou.detach(), "amax")
                if self.classes > 1:
                    hot = functional.one_hot(labels[which], self.classes).to(own)
                    classes = classes + functional.binary_cross_entropy_with_logits(own[:, 5:], hot)
            entropy = functional.binary_cross_entropy_with_logits(logits[..., 4], best)
            objectness = objectness + (4, 1, 0.4)[level] * entropy
        gain, area = 3 / len(levels), math.prod(levels[-1].shape[2:4]) * 32**2
        return {
            "loss_box": 0.05 * gain * box,
            "loss_objectness": gain * area / 640**2 * objectness,
            "loss_class": 0.5 * gain * self.classes / 80 * classes,
        }

    def candidates(self, levels: list[Tensor]) -> tuple[Tensor, Tensor]:
        """Boxes [images, n, 4] in pixels, and their scores [images, n, classes]."""
        boxes, scores = [], []
        for logits, stride, anchors in zip(levels, self.strides, self.anchors, strict=True):
            counts = [torch.arange(logits.shape[i], device=logits.device) for i in (3, 2)]
            cells = torch.stack(torch.meshgrid(counts, indexing="xy"), -1)
            centre, sides = self.decode(logits, anchors[:, None, None])
            boxes.append(torch.cat([(centre + cells) * stride, sides], -1).flatten(1, 3))
            scores.append((logits[..., 4:5].sigmoid() * logits[..., 5:].sigmoid()).flatten(1, 3))
        return box_convert(torch.cat(boxes, 1), "cxcywh", "xyxy"), torch.cat(scores, 1)

    def forward(
        self, images: Tensor | list[Tensor], targets: list[dict[str, Tensor]]
    ) -> dict[str, Tensor]:
        batch = images if isinstance(images, Tensor) else torch.stack(images)
        return self.losses(self.logits(batch), targets)


def suppress(
    boxes: Tensor, scores: Tensor, threshold: float = 0.001, iou: float = 0.6, limit: int = 300
) -> dict[str, Tensor]:
    """One image's detections from its candidates."""
    rows, classes = (scores > threshold).nonzero().unbind(1)
    boxes, scores = boxes[rows], scores[rows, classes]
    kept = batched_nms(boxes.double(), scores.double(), classes, iou)[:limit]
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": classes[kept] + 1}
