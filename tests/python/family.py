"""The R-CNN family as PyTorch states it, narrow and with seeded weights."""

from collections import OrderedDict

import torch
from torch import nn
from torchvision import models, ops
from torchvision.models import resnet, vgg
from torchvision.models._utils import IntermediateLayerGetter
from torchvision.models.detection import FasterRCNN, MaskRCNN, backbone_utils, rpn
from torchvision.models.detection.faster_rcnn import FastRCNNPredictor, TwoMLPHead
from torchvision.models.detection.mask_rcnn import MaskRCNNHeads, MaskRCNNPredictor

SIZES, RATIOS = (32, 64, 128, 256, 512), (0.5, 1, 2)
# Each model's shipped config, and what no state dict records of it.
KINDS = {
    "rpn": ("res50_fpn_rpn.ini",),
    "fast": ("res50_fpn_fast.ini",),
    "mask": ("res50_fpn_mask.ini",),
    "alexnet": ("alexnet.ini",),
    "vgg16": ("vgg16.ini",),
    "c4": ("res50_c4.ini",),
    "c4 mask": ("res50_c4.ini", "model.type=mask_rcnn", "roi.pool=align"),
}
FEW = (
    "train.precision=fp32",
    "rpn.pre_nms_train=200",
    "rpn.post_nms_train=100",
    "rpn.pre_nms_test=200",
    "rpn.post_nms_test=40",
    "roi.samples=32",
    "roi.detections=20",
)


def classifier(kind, width=8):
    """An ImageNet model of torchvision's; at a width of 64, the very one."""
    torch.manual_seed(0)
    if kind not in ("alexnet", "vgg16"):
        return residual_classifier(width)
    if width == 64:
        return models.get_model(kind)
    with torch.device("meta"):
        net = models.alexnet() if kind == "alexnet" else vgg.vgg16()
    inputs = 3
    for i, old in enumerate(net.features):
        if isinstance(old, nn.Conv2d):
            outputs = old.out_channels * width // 64
            net.features[i] = nn.Conv2d(inputs, outputs, old.kernel_size, old.stride, old.padding)
            inputs = outputs
    inputs *= net.avgpool.output_size[0] ** 2
    for i, old in enumerate(net.classifier):
        if isinstance(old, nn.Linear):
            net.classifier[i], inputs = nn.Linear(inputs, 48), 48
    return net


def residual_classifier(width):
    if width == 64:
        return resnet.resnet50(norm_layer=ops.FrozenBatchNorm2d)
    with torch.device("meta"):
        net = resnet.resnet18(norm_layer=ops.FrozenBatchNorm2d)
    net.inplanes, net.bn1 = width, ops.FrozenBatchNorm2d(width)
    net.conv1, net.fc = nn.Conv2d(3, width, 7, 2, 3, bias=False), nn.Linear(8 * width, 10)
    for i in range(4):
        stage = net._make_layer(resnet.BasicBlock, width << i, 2, 2 if i else 1)
        setattr(net, f"layer{i + 1}", stage)
    return net


class OneMap(ops.MultiScaleRoIAlign):
    """FasterRCNN insists on this base class."""

    def __init__(self, pool, size, **options):
        super().__init__(["0"], size, 0)
        self.pool = pool(size, 1 / 16, **options)

    def forward(self, maps, boxes, sizes):
        return self.pool(maps["0"], boxes)


class DroppingHead(nn.Module):
    """A classifier's two hidden layers. In training, `kept` says which units stay."""

    def __init__(self, net):
        super().__init__()
        self.fc6, self.fc7, _ = (m for m in net.classifier if isinstance(m, nn.Linear))
        self.kept = []

    def forward(self, x):
        for layer in (self.fc6, self.fc7):
            x = nn.functional.relu(layer(x.flatten(1)))
            if self.training:
                kept = self.kept.pop(0)
                assert abs(kept[x > 0].float().mean() - 0.5) < 0.08
                x = x * kept / 0.5
        return x


class FixedProposals(nn.Module):
    """In the RPN's place. `boxes` are in the pixels of the resized images."""

    def forward(self, *_):
        return self.boxes, {}


class NoHeads(nn.Module):
    def forward(self, maps, proposals, *_):
        return [{"boxes": boxes} for boxes in proposals], {}


def parts_of(kind, net):
    """The backbone, its pooler and box head, and the width of that head's output."""
    if kind in ("alexnet", "vgg16"):
        backbone = IntermediateLayerGetter(net.features, {str(len(net.features) - 2): "0"})
        backbone.out_channels = net.features[-3].out_channels
        net.features[: 10 if kind == "vgg16" else 0].requires_grad_(False)
        head = DroppingHead(net)
        pool = OneMap(ops.RoIPool, net.avgpool.output_size[0])
        return backbone, pool, head, head.fc7.out_features

    nn.ModuleList([net.conv1, net.layer1]).requires_grad_(False)
    widest = net.fc.in_features
    if kind.startswith("c4"):
        backbone = nn.Sequential(OrderedDict(body=IntermediateLayerGetter(net, {"layer3": "0"})))
        backbone.out_channels = widest // 2
        head = nn.Sequential(OrderedDict(layer4=net.layer4, average=net.avgpool))
        aligning = OneMap(ops.RoIAlign, 14, sampling_ratio=2)
        return backbone, OneMap(ops.RoIPool, 14) if kind == "c4" else aligning, head, widest

    levels = {f"layer{i + 1}": str(i) for i in range(4)}
    channels = [widest >> 3 - i for i in range(4)]
    backbone = backbone_utils.BackboneWithFPN(net, levels, channels, 16)
    return backbone, ops.MultiScaleRoIAlign(list("0123"), 7, 2), TwoMLPHead(16 * 49, 24), 24


def detector(kind, size, classes=3, width=8):
    backbone, pool, head, hidden = parts_of(kind, classifier(kind, width))
    pyramid = not isinstance(pool, OneMap)
    sizes = [[size] for size in SIZES] if pyramid else [SIZES]
    options = {
        "min_size": size,
        "rpn_anchor_generator": rpn.AnchorGenerator(sizes, [RATIOS] * len(sizes)),
        "rpn_pre_nms_top_n_train": 200,
        "rpn_post_nms_top_n_train": 100,
        "rpn_pre_nms_top_n_test": 200,
        "rpn_post_nms_top_n_test": 40,
        "box_roi_pool": pool,
        "box_head": head,
        "box_predictor": FastRCNNPredictor(hidden, classes + 1),
        "box_batch_size_per_image": 32,
        "box_detections_per_img": 20,
    }
    if "mask" in kind:
        options |= {
            "mask_roi_pool": None if pyramid else OneMap(ops.RoIAlign, 14, sampling_ratio=2),
            "mask_head": MaskRCNNHeads(backbone.out_channels, [8] * 2, 1),
            "mask_predictor": MaskRCNNPredictor(8, 8, classes + 1),
        }
    model = (MaskRCNN if "mask" in kind else FasterRCNN)(backbone, **options)
    if kind == "fast":
        model.rpn = FixedProposals()
    if kind == "rpn":
        model.roi_heads = NoHeads()
    return enliven(model).eval()


def enliven(model):
    """Keeps activations near unit size, spreads scores out, and lets no norm be the identity."""
    for name, tensor in model.state_dict().items():
        if tensor.ndim > 1:
            gain = 0.1 if "bbox_pred" in name else 0.8 if "body" in name or "layer" in name else 1.4
            tensor.normal_(0, gain / tensor[0].numel() ** 0.5)
        elif name.endswith(("weight", "running_var")):
            tensor.uniform_(0.6, 1.4)
        else:
            tensor.normal_(0, 0.1)
    return model
