"""torchvision's Faster R-CNN, made to use the proposals and samples that mtrain chose."""

import contextlib
from unittest import mock

import torch
from torchvision.models import resnet
from torchvision.models.detection import FasterRCNN
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops import FrozenBatchNorm2d

LOSSES = {
    "loss_objectness": ("loss_rpn_box_reg", 0),
    "loss_rpn_box_reg": ("loss_rpn_box_reg", 1),
    "loss_classifier": ("loss_box_reg", 0),
    "loss_box_reg": ("loss_box_reg", 1),
}


def with_prefix(tensors, prefix):
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def build(weights, backbone="resnet50", frozen_norm=True, **options):
    """Loads strictly, so every tensor must have torchvision's name and shape."""
    norm = FrozenBatchNorm2d if frozen_norm else torch.nn.BatchNorm2d
    body = getattr(resnet, backbone)(weights=None, norm_layer=norm)
    classes = len(weights["roi_heads.box_predictor.cls_score.bias"])
    model = FasterRCNN(_resnet_fpn_extractor(body, 3 if frozen_norm else 5), classes, **options)
    model.load_state_dict(weights, strict=True)
    return model


def proposals_of(dump):
    counts = dump["proposal_counts"].flatten()
    return [boxes[:count, 0] for boxes, count in zip(dump["proposals"], counts, strict=True)]


class GivenSamples:
    """Stands in for the random sampler, and checks that the picks are a sample it could draw."""

    def __init__(self, sampler, picks):
        self.size = sampler.batch_size_per_image
        self.most_positives = int(self.size * sampler.positive_fraction)
        self.picks = [row[row >= 0].long() for row in picks.flatten(1)]

    def __call__(self, labels_per_image):
        positives, negatives = [], []
        for labels, picks in zip(labels_per_image, self.picks, strict=True):
            picked = torch.zeros_like(labels, dtype=torch.bool)
            picked[picks] = True
            positives.append(picked & (labels >= 1))
            negatives.append(picked & (labels == 0))
            wanted = min(int((labels >= 1).sum()), self.most_positives)
            assert int(positives[-1].sum()) == wanted
            assert int(negatives[-1].sum()) == min(int((labels == 0).sum()), self.size - wanted)
            assert int(positives[-1].sum() + negatives[-1].sum()) == len(picks)
        return positives, negatives


class GivenKinks:
    """A ReLU that follows mtrain's where its input is zero but for rounding.

    There the derivative may be 0 or 1, and one such unit moves a tensor's gradient by parts in a
    thousand, between two runs of PyTorch too. Any other disagreement fails.
    """

    def __init__(self, dump):
        *body, windows, fc6, fc7 = (t for _, t in sorted(with_prefix(dump, "relu.").items()))
        # mtrain's RPN gradient comes from a second pass over the sampled positions.
        cells = torch.cat([level.flatten(1, 2) for level in body[-5:]], dim=1)
        picks = dump["anchor_picks"].flatten(1).long()
        for image, signs in enumerate(windows.reshape(*picks.shape, -1)):
            cells[image, picks[image][picks[image] >= 0] // 3] = signs[picks[image] >= 0]
        levels = cells.split([level.shape[1] * level.shape[2] for level in body[-5:]], dim=1)
        body[-5:] = [new.reshape(old.shape) for new, old in zip(levels, body[-5:], strict=True)]
        rois = dump["roi_picks"].flatten() >= 0
        self.signs = [t.permute(0, 3, 1, 2) for t in body] + [
            t.flatten(1)[rois] for t in (fc6, fc7)
        ]
        self.followed = self.units = 0

    def __call__(self, x, inplace=False):
        positive = self.signs.pop(0)
        assert positive.shape == x.shape
        disputed = x.detach()[positive != (x > 0)]
        assert torch.all(disputed.abs() <= 1e-4 * x.detach().std())
        self.followed += len(disputed)
        self.units += x.numel()
        return x * positive


def training_pass(model, images, targets, dump, autocast=False, relu=None):
    """Losses, gradients, and the proposals that torchvision would have used."""
    own_proposals = []
    propose = type(model.rpn).filter_proposals

    def given_proposals(*arguments):
        own_proposals.extend(propose(model.rpn, *arguments)[0])
        return proposals_of(dump), None

    # Under autocast torchvision would round the anchors to bf16, and so match other ones.
    model.rpn.anchor_generator.register_forward_pre_hook(
        lambda _, inputs: (inputs[0], [level.float() for level in inputs[1]])
    )
    model.rpn.filter_proposals = given_proposals
    model.rpn.fg_bg_sampler = GivenSamples(model.rpn.fg_bg_sampler, dump["anchor_picks"])
    model.roi_heads.fg_bg_sampler = GivenSamples(model.roi_heads.fg_bg_sampler, dump["roi_picks"])
    with (
        torch.autocast("cpu", torch.bfloat16, enabled=autocast),
        mock.patch("torch.nn.functional.relu", relu) if relu else contextlib.nullcontext(),
    ):
        losses = model.train()(images, targets)
    sum(losses.values()).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    return {name: loss.item() for name, loss in losses.items()}, gradients, own_proposals


def losses_of(dump):
    return {name: dump[value].flatten()[index].item() for name, (value, index) in LOSSES.items()}


def relative_errors(found, expected):
    assert found.keys() == expected.keys()
    return {
        name: ((found[name].double() - t.double()).norm() / t.double().norm()).item()
        for name, t in expected.items()
    }
