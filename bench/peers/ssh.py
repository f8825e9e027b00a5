"""SSH (Najibi et al. 2017) in PyTorch, with mtrain's parameter names.

It is called as torchvision's detectors are: with targets it gives losses, and without, detections.
"""

from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision import models, ops
from torchvision.models.detection.transform import GeneralizedRCNNTransform

SIZES = (16, 32, 64, 128, 256, 512)
BORDERS = (0, 0, 512)  # how far an anchor may leave the image and still be learnt from
Labels = dict[str, Tensor]


def vgg16(width: int) -> nn.Sequential:
    """Without its last pooling, and frozen below conv3_1."""
    layers: list[nn.Module] = []
    inputs = 3
    for convs, widths in ((2, 1), (2, 2), (3, 4), (3, 8), (3, 8)):
        for _ in range(convs):
            layers += [nn.Conv2d(inputs, widths * width, 3, padding=1), nn.ReLU(inplace=True)]
            inputs = widths * width
        layers.append(nn.MaxPool2d(2))
    body = nn.Sequential(*layers[:-1])
    body[:10].requires_grad_(False)
    return body


def resnet(name: str) -> nn.Sequential:
    """Up to layer3, and frozen below layer2."""
    whole = getattr(models, name)(weights=None, norm_layer=ops.FrozenBatchNorm2d)
    body = nn.Sequential(OrderedDict(list(whole.named_children())[:7]))
    body[:5].requires_grad_(False)
    return nn.Sequential(OrderedDict(body=body))


def conv(inputs: int, outputs: int, size: int) -> nn.Conv2d:
    layer = nn.Conv2d(inputs, outputs, size, padding=size // 2)
    assert layer.bias is not None
    nn.init.normal_(layer.weight, std=0.01)
    nn.init.zeros_(layer.bias)
    return layer


class DetectionModule(nn.Module):
    def __init__(self, inputs: int, channels: int, anchors: int) -> None:
        super().__init__()
        half = channels // 2
        self.window3, self.context = conv(inputs, channels, 3), conv(inputs, half, 3)
        self.window5, self.deeper, self.window7 = (conv(half, half, 3) for _ in range(3))
        self.cls_score = conv(2 * channels, 2 * anchors, 1)
        self.bbox_pred = conv(2 * channels, 4 * anchors, 1)

    def forward(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """For each image and anchor: the scores of background and face, and four deltas."""
        relu = functional.relu
        context = relu(self.context(x))
        windows = [relu(self.window3(x)), relu(self.window5(context))]
        features = torch.cat([*windows, relu(self.window7(relu(self.deeper(context))))], dim=1)
        scores = self.cls_score(features).unflatten(1, (2, -1)).permute(0, 3, 4, 2, 1)
        deltas = self.bbox_pred(features).permute(0, 2, 3, 1)
        return scores.reshape(len(x), -1, 2).float(), deltas.reshape(len(x), -1, 4).float()


class FinestModule(DetectionModule):
    """M1, which first joins the maps at strides 8 and 16."""

    def __init__(self, fine: int, coarse: int, channels: int, anchors: int) -> None:
        super().__init__(channels, channels, anchors)
        self.fine, self.coarse = conv(fine, channels, 1), conv(coarse, channels, 1)
        self.merge = conv(channels, channels, 3)
        taps = torch.tensor([0.25, 0.75, 0.75, 0.25])
        self.bilinear: Tensor
        self.register_buffer(
            "bilinear", taps.outer(taps).repeat(channels, 1, 1, 1), persistent=False
        )

    def joined(self, fine: Tensor, coarse: Tensor) -> Tensor:
        fine, coarse = functional.relu(self.fine(fine)), functional.relu(self.coarse(coarse))
        doubled = functional.conv_transpose2d(
            coarse, self.bilinear, stride=2, padding=1, groups=len(self.bilinear)
        )
        return functional.relu(self.merge(fine + doubled[..., : fine.shape[2], : fine.shape[3]]))


def square_anchors(sides: Sequence[float], stride: int, like: Tensor) -> Tensor:
    """Centre x, centre y, width and height, by row, column and side."""
    y, x = (8.0 + stride * torch.arange(count, device=like.device) for count in like.shape[2:])
    grid = torch.cartesian_prod(y, x, torch.tensor(sides, dtype=y.dtype, device=like.device))
    return grid[:, [1, 0, 2, 2]]


def corners(boxes: Tensor) -> Tensor:
    return torch.cat([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2], dim=1)


def lowest(values: Tensor, allowed: Tensor, count: int) -> Tensor:
    indices = allowed.nonzero()[:, 0]
    return indices[values[indices].argsort(stable=True)[:count]]


def hard_examples(
    anchors: Tensor, scores: Tensor, faces: Tensor, size: Sequence[int], border: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The indices of the positives and of the negatives, and the positives' target deltas."""
    boxes, end = corners(anchors), anchors.new_tensor([size[1], size[0]])
    inside = (boxes[:, :2] >= -border) & (boxes[:, 2:] <= end + border) & (anchors[:, :2] < end)
    if not len(faces):
        faces = anchors.new_zeros(1, 4)
    overlap, closest = ops.box_iou(boxes, faces).max(dim=1)
    odds = scores[:, 1] - scores[:, 0]  # in the order of the probabilities, which may round to 1
    positives = lowest(odds, inside.all(dim=1) & (overlap >= 0.5), 64)
    negatives = lowest(-odds, inside.all(dim=1) & (overlap < 0.3), 256 - len(positives))
    to, start = ops.box_convert(faces[closest[positives]], "xyxy", "cxcywh"), anchors[positives]
    moves = [(to[:, :2] - start[:, :2]) / start[:, 2:], (to[:, 2:] / start[:, 2:]).log()]
    return positives, negatives, torch.cat(moves, dim=1)


class SSH(nn.Module):
    """`width` is that of VGG16's first layers; a ResNet's is 64."""

    def __init__(
        self,
        backbone: str = "vgg16",
        width: int = 64,
        channels: int = 128,
        sizes: Sequence[float] = SIZES,
        min_size: int = 1200,
        max_size: int = 1600,
    ) -> None:
        super().__init__()
        mean, spread = [0.485, 0.456, 0.406], [0.229, 0.224, 0.225]
        self.transform = GeneralizedRCNNTransform(min_size, max_size, mean, spread)
        self.plain = backbone == "vgg16"
        self.backbone = vgg16(width) if self.plain else resnet(backbone)
        coarse = 8 * width if self.plain else 256 if backbone in ("resnet18", "resnet34") else 1024
        anchors = len(sizes) // 3
        self.sides = [sizes[i : i + anchors] for i in range(0, len(sizes), anchors)]
        modules = {
            "m1": FinestModule(coarse if self.plain else coarse // 2, coarse, channels, anchors),
            "m2": DetectionModule(coarse, 2 * channels, anchors),
            "m3": DetectionModule(coarse, 2 * channels, anchors),
        }
        self.ssh = nn.ModuleDict(modules)
        self.picks: dict[str, list[Tensor]] = {}  # of the last pass, by module and image

    def heads(self, pixels: Tensor) -> list[tuple[Tensor, Tensor, Tensor]]:
        """Each module's anchors, scores and deltas."""
        layers = list((self.backbone if self.plain else self.backbone[0]).children())
        last_stage = 23 if self.plain else 6
        fine = nn.Sequential(*layers[:last_stage])(pixels)
        coarse = nn.Sequential(*layers[last_stage:])(fine)
        finest = self.ssh["m1"]
        assert isinstance(finest, FinestModule)
        maps = [
            finest.joined(fine, coarse),
            coarse,
            functional.max_pool2d(coarse, 2, ceil_mode=True),
        ]
        heads = []
        for i, module in enumerate(self.ssh.values()):
            scores, deltas = module(maps[i])
            heads.append((square_anchors(self.sides[i], 8 << i, maps[i]), scores, deltas))
        return heads

    def losses(self, images: list[Tensor], targets: list[Labels]) -> Labels:
        batch, targets = self.transform(images, targets)
        losses: Labels = {}
        for i, (anchors, scores, deltas) in enumerate(self.heads(batch.tensors)):
            name, entropy, miss, picks = f"m{i + 1}", scores.new_zeros(()), scores.new_zeros(()), []
            for n, size in enumerate(batch.image_sizes):
                positives, negatives, wanted = hard_examples(
                    anchors, scores[n].detach(), targets[n]["boxes"], size, BORDERS[i]
                )
                picks.append(torch.cat([positives, negatives]))
                labels = torch.cat([torch.ones_like(positives), torch.zeros_like(negatives)])
                entropy += functional.cross_entropy(scores[n, picks[-1]], labels, reduction="sum")
                miss += functional.smooth_l1_loss(
                    deltas[n, positives], wanted, reduction="sum", beta=1 / 9
                )
            self.picks[name] = picks
            count = max(sum(map(len, picks)), 1)
            losses |= {f"loss_{name}_class": entropy / count, f"loss_{name}_box": miss / count}
        return losses

    def detect(self, image: Tensor, modules: int = 3, per_module: int = 1000) -> Labels:
        batch, _ = self.transform([image])
        all_boxes, all_scores = [], []
        for anchors, scores, deltas in self.heads(batch.tensors)[:modules]:
            chance = scores[0].softmax(dim=1)[:, 1]
            best = chance.argsort(descending=True, stable=True)[:per_module]
            start, moves = anchors[best], deltas[0, best]
            centres = start[:, :2] + moves[:, :2] * start[:, 2:]
            all_boxes.append(corners(torch.cat([centres, start[:, 2:] * moves[:, 2:].exp()], 1)))
            all_scores.append(chance[best])
        boxes = ops.clip_boxes_to_image(torch.cat(all_boxes), batch.image_sizes[0])
        chance = torch.cat(all_scores)
        usable = (chance > 0.05) & (boxes[:, 2:] - boxes[:, :2] >= 0.01).all(dim=1)
        boxes, chance = boxes[usable], chance[usable]
        kept = ops.nms(boxes, chance, 0.3)
        found = {"boxes": boxes[kept], "scores": chance[kept], "labels": torch.ones_like(kept)}
        result: Labels = self.transform.postprocess([found], batch.image_sizes, [image.shape[1:]])[
            0
        ]
        return result

    def forward(
        self, images: list[Tensor], targets: list[Labels] | None = None
    ) -> Labels | list[Labels]:
        return self.losses(images, targets) if targets else [self.detect(one) for one in images]
