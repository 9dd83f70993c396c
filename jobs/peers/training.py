"""`shardloss train`, and the same job in PyTorch: a linear layer from zeros, by AdamW."""

import functools
import json
import statistics
import tempfile
import time
from argparse import Namespace
from pathlib import Path

import answers
import launch
import numpy as np
import products
import programs
import torch
import torch.nn.functional as F
from cases import Case
from torch import Tensor
from torch.optim.adamw import adamw

STEPS, LEARNING_RATE, KINDS = 5, 0.01, 300
ADAMW = {"lr": LEARNING_RATE, "beta1": 0.9, "beta2": 0.999, "eps": 1e-8, "weight_decay": 0.01}
TOLERANCE = 1e-3  # of the losses

Curve = list[tuple[float, float]]  # each step's loss and seconds


def _problem(batch: int, classes: int, width: int) -> tuple[Tensor, Tensor]:
    """Features and labels. Few of the classes are used, so that the loss soon shows the updates."""
    torch.manual_seed(1)
    kinds = torch.randint(KINDS, (STEPS * batch,))
    features = torch.randn(KINDS, width)[kinds] + torch.randn(len(kinds), width)
    return features, torch.randint(classes, (KINDS,))[kinds]


def _chances(step: int, classes: int) -> Tensor:
    """The uniform numbers by which the program samples its classes: SplitMix64, from the seed 0."""
    keys = np.zeros(1, np.uint64)
    for counts in (0, step + 1, range(classes)):
        keys = keys + (np.array(counts, np.uint64, ndmin=1) + 1) * np.uint64(0x9E3779B97F4A7C15)
        keys = (keys ^ keys >> 30) * np.uint64(0xBF58476D1CE4E5B9)
        keys = (keys ^ keys >> 27) * np.uint64(0x94D049BB133111EB)
        keys ^= keys >> 31
    return torch.from_numpy((keys >> 11) / 2**53)


def _update(state: list[Tensor], x: Tensor, labels: Tensor, step: int) -> float:
    """`state` is the weight and the bias, then their first moments, then their second."""
    parameters = [tensor.detach().requires_grad_() for tensor in state[:2]]
    loss = F.cross_entropy(products.linear_for(x)(x, *parameters), labels)
    gradients = list(torch.autograd.grad(loss, parameters))
    steps = [torch.tensor(float(step)) for _ in parameters]
    flags = {"fused": True, "amsgrad": False, "maximize": False}
    adamw(state[:2], gradients, state[2:4], state[4:], [], steps, **flags, **ADAMW)
    return loss.item()


@functools.cache
def _in_pytorch(batch: int, classes: int, width: int, rate: float) -> Curve:
    features, labels = _problem(batch, classes, width)
    state = [torch.zeros(shape) for shape in [(classes, width), (classes,)] * 3]
    curve = []
    for step, (x, y) in enumerate(zip(features.split(batch), labels.split(batch), strict=True)):
        chances = _chances(step, classes)  # which PyTorch gets for nothing
        began = time.perf_counter()
        if rate == 1:
            loss = _update(state, x, y, step)
        else:
            chosen = (chances < rate).index_fill_(0, y, True).nonzero()[:, 0]
            part = [tensor.index_select(0, chosen) for tensor in state]
            loss = _update(part, x, torch.searchsorted(chosen, y), step)
            for tensor, rows in zip(state, part, strict=True):
                tensor.index_copy_(0, chosen, rows)
        curve.append((loss, time.perf_counter() - began))
    return curve


def _in_the_program(
    settings: Namespace, batch: int, classes: int, width: int, rate: float
) -> Curve:
    options = {"classes": classes, "batch": batch, "steps": STEPS, "lr": LEARNING_RATE}
    options |= {"warmup": 0, "decay": "none", "no_shuffle": True}
    options |= {"sample_rate": rate} if rate < 1 else {}
    with tempfile.TemporaryDirectory() as folder:
        files = {name: Path(folder, f"{name}.npy") for name in ("features", "labels")}
        for path, tensor in zip(files.values(), _problem(batch, classes, width), strict=True):
            np.save(path, tensor.numpy())
        files["metrics"] = Path(folder, "metrics.jsonl")
        arguments = programs.flags(options | files)
        programs.run(launch.mpirun(settings.ranks, settings.program, "train", *arguments))
        steps = map(json.loads, files["metrics"].read_text().splitlines())
    return [(step["loss"], batch / step["rows_per_second"]) for step in steps]


def train(settings: Namespace, case: Case, name: str) -> dict[str, float]:
    """The time is a step's, after the first. The losses are held against PyTorch's."""
    job = *case.shape, case.options["hidden"], case.options.get("sample_rate", 1)
    theirs = _in_pytorch(*job)
    curve = _in_the_program(settings, *job) if name == "program" else theirs
    losses, wanted = (np.array(steps, float)[:, 0] for steps in (curve, theirs))
    error = answers.require_within(float(np.abs(losses / wanted - 1).max()), TOLERANCE)
    return {"time": 1e3 * statistics.median(seconds for _, seconds in curve[1:]), "error": error}
