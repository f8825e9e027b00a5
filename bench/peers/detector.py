"""torchvision's Faster R-CNN. As a script, it writes the weights that all trainers start from.

usage: detector.py FOLDER DEPTH FPN_CHANNELS ROI_CHANNELS [BACKBONE [ITS_DATE]]
"""

import sys
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_file, save_file
from torchvision import models
from torchvision.models.detection.backbone_utils import BackboneWithFPN
from torchvision.models.detection.faster_rcnn import FasterRCNN, FastRCNNPredictor, TwoMLPHead
from torchvision.ops import FrozenBatchNorm2d


def build(depth: int, fpn: int, hidden: int, classes: int, **options: Any) -> torch.nn.Module:
    """`classes` leaves out the background. The stem and the first stage are frozen."""
    body = getattr(models, f"resnet{depth}")(weights=None, norm_layer=FrozenBatchNorm2d)
    body.conv1.requires_grad_(False)
    body.layer1.requires_grad_(False)
    stages = {f"layer{index + 1}": str(index) for index in range(4)}
    widths = [body.inplanes >> shift for shift in (3, 2, 1, 0)]
    model: torch.nn.Module = FasterRCNN(
        BackboneWithFPN(body, stages, widths, fpn),
        box_head=TwoMLPHead(fpn * 7 * 7, hidden),
        box_predictor=FastRCNNPredictor(hidden, classes + 1),
        **options,
    )
    return model


def main() -> None:
    folder, (depth, fpn, hidden) = Path(sys.argv[1]), map(int, sys.argv[2:5])
    torch.manual_seed(0)
    model = build(depth, fpn, hidden, classes=80)
    body = model.get_submodule("backbone.body")
    if len(sys.argv) > 5:
        given = load_file(sys.argv[5])
        body.load_state_dict({name: given[name] for name in body.state_dict()})
    else:
        # Frozen norms with no statistics would let activations grow with every block.
        for name, scale in body.named_buffers():
            if name.endswith(".bn3.weight" if depth >= 50 else ".bn2.weight"):
                scale.fill_(0.25)
    folder.mkdir()
    save_file(model.state_dict(), folder / "detector.safetensors")


if __name__ == "__main__":
    main()
