"""The PyTorch peers' training loop. It writes mtrain's metrics.jsonl until it is killed."""

import contextlib
import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

DTYPES = {"fp32": None, "bf16": torch.bfloat16, "fp16": torch.float16}


def join() -> SimpleNamespace:
    """The job that the harness gave as an argument, once its ranks have met."""
    job = SimpleNamespace(**json.loads(sys.argv[1]))
    job.device, job.ranks = torch.device(job.devices[job.rank]), len(job.devices)
    job.on_gpu = job.device.type == "cuda"
    Path(job.out).mkdir(exist_ok=True)
    torch.manual_seed(job.rank)
    if job.on_gpu:
        torch.cuda.set_device(job.device)
        torch.backends.cudnn.benchmark = True
        torch.set_float32_matmul_precision("high")
    if job.ranks > 1:
        # NCCL refuses two ranks on one card.
        backend = "nccl" if job.on_gpu and len(set(job.devices)) == job.ranks else "gloo"
        store = f"file://{job.out}/rendezvous"
        distributed.init_process_group(backend, store, world_size=job.ranks, rank=job.rank)
    return job


class ReductionTimer:
    """Times what follows the last gradient in backward: the reduction that was not hidden."""

    def __init__(self, parameters: list[torch.nn.Parameter], on_gpu: bool) -> None:
        self.on_gpu = on_gpu
        self.start: Any = None
        self.events: list[Any] = []
        self.seconds = 0.0
        self.hooks = {
            parameter: parameter.register_post_accumulate_grad_hook(self._on_gradient)  # type: ignore[no-untyped-call]
            for parameter in parameters
        }

    def _now(self) -> Any:
        if not self.on_gpu:
            return time.monotonic()
        return torch.cuda.current_stream().record_event(torch.cuda.Event(enable_timing=True))  # type: ignore[no-untyped-call]

    def _on_gradient(self, parameter: torch.Tensor) -> None:
        self.last, self.start = parameter, self._now()

    def stop(self) -> None:
        if self.on_gpu:  # reading this step's events now would stall the device
            if self.events:
                self.seconds = self.events[0].elapsed_time(self.events[1]) / 1e3
            self.events = [self.start, self._now()]
        else:
            self.seconds = self._now() - self.start
        while self.hooks:  # from the second step on, only the last gradient pays for a hook
            parameter, hook = self.hooks.popitem()
            if parameter is not self.last:
                hook.remove()


def gather(job: SimpleNamespace, loss: torch.Tensor, *seconds: float) -> torch.Tensor:
    """A row for each rank: its loss, then its times."""
    rows = torch.zeros(job.ranks, 1 + len(seconds), pin_memory=job.on_gpu)
    rows[job.rank, 1:] = torch.tensor(seconds)
    rows = rows.to(job.device, non_blocking=True)
    rows[job.rank, 0] = loss
    if job.ranks > 1:
        distributed.all_reduce(rows)
    return rows


def train(
    job: SimpleNamespace,
    model: torch.nn.Module,
    batches: Iterator[list[Any]],
    losses_of: Callable[[torch.nn.Module, list[Any]], dict[str, torch.Tensor]],
) -> None:
    model.to(job.device).train()
    if job.channels_last:
        model.to(memory_format=torch.channels_last)
    if job.compile:  # the heads' shapes depend on the data
        model.get_submodule("backbone").compile()
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    no_sync: Callable[[], Any] = contextlib.nullcontext
    timer = ReductionTimer(trained, job.on_gpu) if job.ranks > 1 else None
    if timer:
        model = DistributedDataParallel(
            model, broadcast_buffers=False, gradient_as_bucket_view=True
        )
        no_sync = model.no_sync
    groups = [
        {"params": [p for p in trained if p.ndim > 1], "weight_decay": job.weight_decay},
        {"params": [p for p in trained if p.ndim == 1], "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, job.lr, fused=job.fused, foreach=not job.fused)
    dtype = DTYPES[job.precision]
    scaler = torch.GradScaler(job.device.type, init_scale=4096, enabled=dtype == torch.float16)

    def backward(parts: list[list[Any]]) -> torch.Tensor:
        total = torch.zeros((), device=job.device)
        for part in parts:
            with contextlib.nullcontext() if part is parts[-1] else no_sync():
                with torch.autocast(job.device.type, dtype, enabled=dtype is not None):
                    loss = torch.stack(list(losses_of(model, part).values())).sum() / len(parts)
                torch.autograd.backward(scaler.scale(loss))
            total += loss.detach()
        return total

    start = time.monotonic()
    for step in itertools.count(1):
        asked = time.monotonic()
        batch = next(batches)
        waited = time.monotonic() - asked
        loss = backward([batch] if job.whole_batch else [[sample] for sample in batch])
        if timer:
            timer.stop()
        rows = gather(job, loss, waited, timer.seconds if timer else 0)
        scaler.unscale_(optimizer)
        torch.nn.utils.clip_grad_norm_(trained, job.clip_norm, foreach=True)
        scaler.step(optimizer)
        scaler.update()
        optimizer.zero_grad()
        losses, waits, reductions = rows.T.tolist()
        line = {"step": step, "loss": sum(losses) / job.ranks, "data_seconds": max(waits)}
        if timer:  # the last rank to finish waited for no other
            line["reduce_seconds"] = min(reductions)
        if job.on_gpu:
            line["device_bytes"] = torch.cuda.max_memory_reserved()
        now = time.monotonic()
        line["step_seconds"], start = now - start, now
        if job.rank == 0:
            with Path(job.out, "metrics.jsonl").open("a") as metrics:
                metrics.write(json.dumps(line) + "\n")
