"""torchvision's R-CNNs, made to use the proposals and samples that mtrain chose."""

import contextlib
from unittest import mock

import torch
from torchvision.models import resnet
from torchvision.models.detection import FasterRCNN, MaskRCNN
from torchvision.models.detection.backbone_utils import _resnet_fpn_extractor
from torchvision.ops import FrozenBatchNorm2d

LOSSES = {
    "loss_objectness": ("loss_rpn_box_reg", 0),
    "loss_rpn_box_reg": ("loss_rpn_box_reg", 1),
    "loss_classifier": ("loss_box_reg", 0),
    "loss_box_reg": ("loss_box_reg", 1),
    "loss_mask": ("loss_mask", 0),
}


def with_prefix(tensors, prefix):
    return {name[len(prefix) :]: t for name, t in tensors.items() if name.startswith(prefix)}


def build(weights, backbone="resnet50", frozen_norm=True, **options):
    """Loads strictly, so every tensor must have torchvision's name and shape."""
    norm = FrozenBatchNorm2d if frozen_norm else torch.nn.BatchNorm2d
    body = getattr(resnet, backbone)(weights=None, norm_layer=norm)
    classes = len(weights["roi_heads.box_predictor.cls_score.bias"])
    kind = MaskRCNN if any("mask" in name for name in weights) else FasterRCNN
    model = kind(_resnet_fpn_extractor(body, 3 if frozen_norm else 5), classes, **options)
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

    def __init__(self, dump, levels=5, anchors=3):
        signs = [t for _, t in sorted(with_prefix(dump, "relu.").items())]
        maps = [t for t in signs if len(t) == len(signs[0])]
        lists = signs[len(maps) :]
        if "anchor_picks" in dump and "proposals" in dump:
            maps[-levels:] = self.with_windows(maps[-levels:], lists.pop(0), dump, anchors)
        elif "anchor_picks" in dump:  # an RPN alone makes no pass over whole maps
            maps, lists = maps + [None] * levels, []
        filled = [dump["roi_picks"].flatten() >= 0] if lists else []
        filled += [dump["mask_labels"].flatten() > 0] if "mask_labels" in dump else []
        self.signs = maps + [t[rows] for t in lists for rows in filled if len(rows) == len(t)]
        self.followed = self.units = 0

    @staticmethod
    def with_windows(levels, windows, dump, anchors):
        """mtrain's RPN gradient comes from a second pass over the sampled positions."""
        cells = torch.cat([level.flatten(1, 2) for level in levels], dim=1)
        picks = dump["anchor_picks"].flatten(1).long()
        for image, signs in enumerate(windows.reshape(*picks.shape, -1)):
            cells[image, picks[image][picks[image] >= 0] // anchors] = signs[picks[image] >= 0]
        parts = cells.split([level.shape[1] * level.shape[2] for level in levels], dim=1)
        return [new.reshape(old.shape) for new, old in zip(parts, levels, strict=True)]

    def __call__(self, x, inplace=False):
        positive = self.signs.pop(0)
        if positive is None:
            return x * (x > 0)
        positive = positive.flatten(1) if x.ndim == 2 else positive.permute(0, 3, 1, 2)
        assert positive.shape == x.shape
        disputed = x.detach()[positive != (x > 0)]
        assert torch.all(disputed.abs() <= 1e-4 * x.detach().std())
        self.followed += len(disputed)
        self.units += x.numel()
        return x * positive


class GivenWinners:
    """A hook that lets max pooling choose by mtrain's map, which must be the same but for rounding.

    Two cells that nearly tie are a kink like a ReLU's.
    """

    def __init__(self, dump):
        self.maps = [t.permute(0, 3, 1, 2) for _, t in sorted(with_prefix(dump, "pooled.").items())]

    def __call__(self, _, inputs):
        x, *others = inputs
        if not x.requires_grad:
            return inputs
        given = self.maps.pop(0)
        assert (given - x).abs().max() <= 1e-4 * x.std()
        return given + (x - x.detach()), *others


def training_pass(model, images, targets, dump, autocast=False, relu=None):
    """Losses, gradients, and the proposals that torchvision would have used."""
    own_proposals = []

    def given_proposals(*arguments):
        own_proposals.extend(type(model.rpn).filter_proposals(model.rpn, *arguments)[0])
        return proposals_of(dump) if "proposals" in dump else own_proposals, None

    if "anchor_picks" in dump:
        # Under autocast torchvision would round the anchors to bf16, and so match other ones.
        model.rpn.anchor_generator.register_forward_pre_hook(
            lambda _, inputs: (inputs[0], [level.float() for level in inputs[1]])
        )
        model.rpn.fg_bg_sampler = GivenSamples(model.rpn.fg_bg_sampler, dump["anchor_picks"])
    if "roi_picks" in dump:
        heads = model.roi_heads
        heads.fg_bg_sampler = GivenSamples(heads.fg_bg_sampler, dump["roi_picks"])
    with (
        mock.patch.object(model.rpn, "filter_proposals", given_proposals, create=True),
        torch.autocast("cpu", torch.bfloat16, enabled=autocast),
        mock.patch("torch.nn.functional.relu", relu) if relu else contextlib.nullcontext(),
    ):
        losses = model.train()(images, targets)
    sum(losses.values()).backward()
    gradients = {name: p.grad for name, p in model.named_parameters() if p.requires_grad}
    return {name: loss.item() for name, loss in losses.items()}, gradients, own_proposals


def unpasted_results(model, image):
    """With each mask as the square of probabilities that the head gives."""
    paste = "torchvision.models.detection.transform.paste_masks_in_image"
    with torch.no_grad(), mock.patch(paste, lambda masks, *_: masks[:, 0]):
        return model.eval()([image])[0]


def losses_of(dump):
    found = {name: place for name, place in LOSSES.items() if place[0] in dump}
    return {name: dump[value].flatten()[index].item() for name, (value, index) in found.items()}


def relative_errors(found, expected):
    assert found.keys() == expected.keys()
    return {
        name: ((found[name].double() - t.double()).norm() / t.double().norm()).item()
        for name, t in expected.items()
    }
