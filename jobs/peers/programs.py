"""The contestants that are processes of their own: `shardloss bench`, `loss` and `train`."""

import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import launch
import torch
from answers import ContestantError
from batch import Batch
from cases import Case
from formulas import Answers, Forward
from torch import Tensor

FIRST_CALL = (
    "import numpy, shardloss; "
    "shardloss.cross_entropy_grad(numpy.zeros({}, 'f4'), numpy.zeros({}, int))"
)


def flags(options: dict[str, Any]) -> list[str]:
    def value(given: Any) -> str:
        return ",".join(map(str, given)) if isinstance(given, tuple | list) else str(given)

    return [
        "--" + name.replace("_", "-") + ("" if given is True else "=" + value(given))
        for name, given in options.items()
    ]


def run(command: Sequence[str], **variables: str) -> str:
    done = subprocess.run(
        command,
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise ContestantError(done.stderr.strip().partition("\n")[0] or f"status {done.returncode}")
    return done.stdout


def bench(settings: Namespace, case: Case, name: str) -> dict[str, float]:
    """It checks its own answers, and fails if any entry is wrong."""
    # A guess at what a call takes with its refresh and its floor's passes.
    seconds = case.rows * case.classes * (5e-8 if case.op == "linear" else 1e-9)
    fewest = 1 if case.op == "linear" else 20 if settings.device == "cuda" else 5
    options = {
        "op": case.op,
        "dtype": case.dtype,
        "shape": case.shape,
        "axis": case.axis,
        **case.options,
    }
    options["iterations"] = min(max(int(settings.seconds / seconds), fewest), 500)
    options["warmup"] = 1
    if name == "c-separate":
        options["separate"] = True
    if case.op.endswith("softmax-backward"):
        options["from_output"] = True
    ranks = 1 if name == "c-1" else settings.ranks
    command = launch.mpirun(ranks, settings.program, "bench", "--json", *flags(options))
    (found,) = json.loads(run(command))
    return {key: found[f"{key}_us"] / 1e3 for key in ("time", "floor") if found[f"{key}_us"]}


def start(settings: Namespace, case: Case, name: str) -> dict[str, float]:
    """A whole process on a small batch. A cold one has an empty kernel cache."""
    command = [sys.executable, "-c", FIRST_CALL.format(case.shape, case.rows)]
    if name == "program":
        command = launch.mpirun(settings.ranks, settings.program, "loss")
    times = []
    with tempfile.TemporaryDirectory() as cache:
        for _ in range(1 if "cold" in case.options else 4):
            began = time.perf_counter()
            run(command, POCL_CACHE_DIR=cache)
            times.append(1e3 * (time.perf_counter() - began))
    return {"time": statistics.median(times[1:] or times)}


def loss(settings: Namespace, batch: Batch, folder: Path) -> Forward:
    """The whole of `shardloss loss`, from mpirun's start to the gradient's file."""
    from safetensors.torch import load_file, save_file

    inputs, output = folder / "in.safetensors", folder / "gradient.safetensors"
    save_file({"logits": batch.rows["x"], "labels": batch.rows["labels"]}, inputs)
    options = {name: f"{inputs}:{name}" for name in ("logits", "labels")}
    command = [settings.program, "loss", "--json", *flags({**options, "save_grad": output})]

    def step(_: Tensor) -> Answers:
        found = json.loads(run(launch.mpirun(settings.ranks, *command)))
        (gradient,) = load_file(output).values()
        return {"loss": torch.tensor(found["loss"]), "gradient": gradient}

    return step
