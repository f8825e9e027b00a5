"""Two updates of a whole model, with every multiplier and clipping, against torch.optim."""

import pytest
import reference
import runs
import torch
from safetensors.torch import load_file

RATE, DECAY, CLIP = 0.01, 0.2, 0.5
SETTINGS = (
    *(f"train.lr={RATE}", f"train.weight_decay={DECAY}", f"train.clip_norm={CLIP}"),
    *("train.bias_lr_factor=2", "train.backbone_lr_factor=0.25"),
    *("train.bias_decay_factor=0.5", "train.norm_decay_factor=0.1"),
    *("train.schedule=constant", "train.warmup=0", "train.precision=fp32", "train.batch=2"),
    "train.eps=1e-4",  # keeps AdamW from magnifying the rounding of gradients near zero
)


def group_for(name, parameter):
    norm = parameter.ndim == 1 and "body" in name
    bias = parameter.ndim == 1 and not norm
    return {
        "params": [parameter],
        "lr": RATE * (2 if bias else 1) * (0.25 if "body" in name else 1),
        "weight_decay": DECAY * (0.1 if norm else 0.5 if bias else 1),
    }


def second_gradient(mtrain, out, weights):
    """Of the second step's images at `weights`: the velocity of SGD with no rate or momentum."""
    still = ("train.optimizer=sgd", "train.lr=0", "train.momentum=0", "train.weight_decay=0")
    settings = (*SETTINGS, *still, "train.clip_norm=0", "train.steps=2")
    runs.train(mtrain, out, *settings, cpus=1, flags=["--weights", weights])
    return reference.with_prefix(load_file(out / "last.safetensors"), "optimizer.first_moment.")


@pytest.mark.parametrize("kind", ["sgd", "adamw"])
def test_two_steps(mtrain, tool, tmp_path, kind):
    settings = (*SETTINGS, f"train.optimizer={kind}")
    for steps in (1, 2):
        runs.train(mtrain, tmp_path / str(steps), *settings, f"train.steps={steps}", cpus=1)
    tool("probe")("train", tmp_path / "probe", runs.TINY, *settings)
    start = load_file(tmp_path / "probe")
    first = reference.with_prefix(start, "gradient.")
    second = second_gradient(mtrain, tmp_path / "still", tmp_path / "1/last.safetensors")

    parameters = {name: start[f"weight.{name}"].clone() for name in second}
    groups = [group_for(name, parameter) for name, parameter in parameters.items()]
    optimizer = (
        torch.optim.SGD(groups, momentum=0.9)
        if kind == "sgd"
        else torch.optim.AdamW(groups, eps=1e-4)
    )
    for steps, gradients in enumerate((first, second), 1):
        for name, parameter in parameters.items():
            parameter.grad = gradients[name].clone()
        assert torch.nn.utils.clip_grad_norm_(parameters.values(), CLIP) > CLIP
        optimizer.step()
        found = load_file(tmp_path / f"{steps}/last.safetensors")
        for name, parameter in parameters.items():
            torch.testing.assert_close(found[name], parameter, rtol=1e-6, atol=1e-7)

    after_one = load_file(tmp_path / "1/last.safetensors")
    statistics = first.keys() - second.keys()
    assert len(statistics) == 40
    for name in statistics:
        torch.testing.assert_close(
            after_one[name], 0.9 * start[f"weight.{name}"] + 0.1 * first[name]
        )
