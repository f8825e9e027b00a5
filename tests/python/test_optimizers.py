"""Updates of a whole model, with every multiplier and clipping, against torch.optim."""

import math

import numpy as np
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


def gradient_of_step(step, mtrain, out, weights):
    """Of that step's images at `weights`: the velocity of SGD with no rate or momentum."""
    still = ("train.optimizer=sgd", "train.lr=0", "train.momentum=0", "train.weight_decay=0")
    settings = (*SETTINGS, *still, "train.clip_norm=0", f"train.steps={step}")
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
    second = gradient_of_step(2, mtrain, tmp_path / "still", tmp_path / "1/last.safetensors")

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


def test_the_ultralytics_recipe(mtrain, tmp_path):
    """Nesterov, the warm-ups, the linear schedule and the moving average."""
    steps, warmup, ramp = 4, 3, 2
    recipe = (
        *(f"train.lr={RATE}", f"train.weight_decay={DECAY}", f"train.clip_norm={CLIP}"),
        *("train.optimizer=sgd", "train.nesterov=true", "train.momentum=0.937"),
        *("train.schedule=linear", "train.final_factor=0.01", "train.warmup_factor=0"),
        *("train.warmup=1", f"train.warmup_min_steps={warmup}", f"train.steps={steps}"),
        *("train.warmup_momentum=0.8", "train.warmup_bias_lr=0.1", "train.precision=fp32"),
        *("train.batch=2", "checkpoint.every=1", "checkpoint.keep=9"),
    )
    runs.train(mtrain, tmp_path / "start", "train.steps=1", "train.batch=2", cpus=1)
    start = tmp_path / "start/last.safetensors"
    averaged = ("train.ema=0.9", f"train.ema_ramp={ramp}", "eval.every=2")
    for name, more in (("plain", ()), ("averaged", averaged)):
        runs.train(mtrain, tmp_path / name, *recipe, *more, cpus=1, flags=["--weights", start])

    def after(step, run):
        name = "last" if step == steps else f"step-{step:08}"
        return tmp_path / run / f"{name}.safetensors" if step else start

    average = {n: t for n, t in load_file(start).items() if not n.startswith("optimizer.")}
    parameters = {n: t.clone() for n, t in average.items() if "running_" not in n}
    groups = [
        {"params": [p], "weight_decay": DECAY * (p.ndim > 1), "first": 0.1 * n.endswith(".bias")}
        for n, p in parameters.items()
    ]
    optimizer = torch.optim.SGD(groups, momentum=0.937, nesterov=True)
    for done in range(steps):
        rate = RATE * ((1 - done / steps) * (1 - 0.01) + 0.01)
        for group in optimizer.param_groups:
            group["lr"] = float(np.interp(done, [0, warmup], [group["first"], rate]))
            group["momentum"] = float(np.interp(done, [0, warmup], [0.8, 0.937]))
        gradients = gradient_of_step(done + 1, mtrain, tmp_path / str(done), after(done, "plain"))
        for name, parameter in parameters.items():
            parameter.grad = gradients[name].clone()
        torch.nn.utils.clip_grad_norm_(parameters.values(), CLIP)
        optimizer.step()

        plain, found = (load_file(after(done + 1, run)) for run in ("plain", "averaged"))
        decay = 0.9 * (1 - math.exp(-(done + 1) / ramp))
        for name, mean in average.items():
            mean.mul_(decay).add_((1 - decay) * parameters.get(name, plain[name]))
            torch.testing.assert_close(found[name], mean, rtol=1e-6, atol=1e-7)
            assert torch.equal(found[f"optimizer.weights.{name}"], plain[name])
        for name, parameter in parameters.items():
            torch.testing.assert_close(plain[name], parameter, rtol=1e-6, atol=1e-7)
