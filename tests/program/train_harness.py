"""A small training problem in files, and what its runs leave."""

import json
from pathlib import Path

import numpy as np
import safetensors
from program_harness import run_json, wait_for

ROWS, WIDTH, CLASSES = 200, 12, 131
DATA = ("--features", "x.npy", "--labels", "y.npy")
HELD_OUT = ("--validation-features", "vx.npy", "--validation-labels", "vy.npy")
ENDLESS = ("--steps", 10**9, "--decay", "none", "--warmup", 0)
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
    return features, labels


def metrics(key="loss", path="metrics.jsonl"):
    lines = map(json.loads, Path(path).read_text().splitlines())
    return [line[key] for line in lines if key in line]


def curve(*arguments, **options):
    run_json("train", *arguments, "--metrics", "metrics.jsonl", **options)
    return metrics()


def saved_metadata():
    with safetensors.safe_open(CHECKPOINT, "numpy") as file:
        return file.metadata()


def saved_step():
    return int(saved_metadata()["step"])


def wait_for_step(process):
    path = Path("metrics.jsonl")
    wait_for(lambda: path.exists() and path.stat().st_size, process)
