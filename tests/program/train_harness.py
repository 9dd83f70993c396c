"""A small training problem in files, and its training in float64."""

import json
import math
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from program_harness import run_json

ROWS, WIDTH, CLASSES = 200, 12, 131
DATA = ("--features", "x.npy", "--labels", "y.npy")
CHECKPOINT = Path("run/checkpoint.safetensors")


def save_problem(rows=ROWS, prefix="", seed=0):
    centres = np.random.default_rng(7).normal(size=(CLASSES, WIDTH))
    random = np.random.default_rng(seed)
    labels = random.integers(CLASSES, size=rows)
    labels[0] = CLASSES - 1
    features = (centres[labels] + random.normal(size=(rows, WIDTH)) / 2).astype(np.float32)
    labels[3::10] = -100
    np.save(f"{prefix}x.npy", features)
    np.save(f"{prefix}y.npy", labels)
    return torch.from_numpy(features), torch.from_numpy(labels)


def metrics(key="loss", path="metrics.jsonl"):
    lines = map(json.loads, Path(path).read_text().splitlines())
    return [line[key] for line in lines if key in line]


def curve(*arguments, **options):
    run_json("train", *arguments, "--metrics", "metrics.jsonl", **options)
    return metrics()


def train_in_float64(features, labels, steps, batch, warmup, lr, loss=F.cross_entropy):
    """In the file's order, with a cosine decay. Returns the layer and the losses."""
    layer = torch.nn.Linear(WIDTH, CLASSES, dtype=torch.float64)
    for parameter in layer.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer, losses = torch.optim.AdamW(layer.parameters()), []
    for step in range(steps):
        decay = (1 + math.cos(math.pi * (step - warmup) / (steps - warmup))) / 2
        optimizer.param_groups[0]["lr"] = lr * ((step + 1) / warmup if step < warmup else decay)
        rows = torch.arange(step * batch, (step + 1) * batch) % len(labels)
        value = loss(layer(features[rows].double()), labels[rows])
        optimizer.zero_grad()
        value.backward()
        optimizer.step()
        losses.append(value.item())
    return layer, losses
