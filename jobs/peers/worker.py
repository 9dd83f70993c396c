"""Runs under mpirun: times the Python contestants that a pickled plan names."""

import copy
import json
import math
import os
import pickle
import statistics
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import batch as batches
import resident
import shardloss
import steps
import torch
import torch.distributed as dist
from batch import Batch
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
FEWEST_ITERATIONS, MOST_ITERATIONS = 3, 500

STEPS: dict[str, Callable[[Batch], steps.Step]] = {
    "python-1": lambda batch: steps.ours(batch, None, inplace=False),
    "python-mpi": lambda batch: steps.ours(batch, WORLD, inplace=False),
    "python-mpi-inplace": lambda batch: steps.ours(batch, WORLD, inplace=True),
    "python-gloo": lambda batch: steps.ours(batch, dist.group.WORLD, inplace=False),
    "python-gloo-inplace": lambda batch: steps.ours(batch, dist.group.WORLD, inplace=True),
    "torch": lambda batch: steps.pytorch(batch, compiled=False),
    "torch-compiled": lambda batch: steps.pytorch(batch, compiled=True),
    "megatron": lambda batch: steps.megatron(batch, fused=False),
    "megatron-fused": lambda batch: steps.megatron(batch, fused=True),
    "loss-parallel": steps.loss_parallel,
}


def time_once(batch: Batch, step: steps.Step) -> float:
    """The slowest rank's seconds."""
    logits = batch.fresh_logits()
    WORLD.Barrier()
    start = time.perf_counter()
    output = step(logits)
    seconds = time.perf_counter() - start
    del output
    return float(WORLD.allreduce(seconds, MPI.MAX))


def checksum(batch: Batch, output: torch.Tensor) -> float:
    """The size of the first row's result, which shows that contestants compute the same."""
    if output.ndim == 0:
        return output.item()
    row = output.detach().movedim(batch.axis, -1)[(0,) * (output.ndim - 1)].double()
    size = row.nan_to_num(math.nan, math.inf, 0).abs().sum().item()
    return size if batch.case.op == "topk" else float(WORLD.allreduce(size))


def measure(batch: Batch, step: steps.Step, seconds: float, memory: bool) -> dict[str, Any]:
    result: dict[str, Any] = {"checksum": checksum(batch, step(batch.fresh_logits()))}
    start = time.perf_counter()
    time_once(batch, step)
    iterations = WORLD.bcast(int(seconds / (time.perf_counter() - start)))
    iterations = min(max(iterations, FEWEST_ITERATIONS), MOST_ITERATIONS)
    result["time_us"] = 1e6 * statistics.median(time_once(batch, step) for _ in range(iterations))
    if memory:
        logits = batch.fresh_logits()
        result["peak_bytes"] = WORLD.allreduce(resident.peak_growth(lambda: step(logits)))
    return result


def main() -> None:
    folder = Path(sys.argv[1])
    plan, seconds, memory = pickle.loads((folder / "plan").read_bytes())
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    if WORLD.size > 1:
        store = (folder / "store").as_uri()
        dist.init_process_group("gloo", store, rank=WORLD.rank, world_size=WORLD.size)
    for index, case, names in plan:
        batch = batches.make(case, shardloss.even_shard(case.vocab, WORLD.rank, WORLD.size))
        batch.logits.requires_grad_(case.op.endswith(("grad", "backward")))
        for name in names:
            own = copy.copy(batch)
            result = measure(own, STEPS[name](own), seconds, memory)
            if WORLD.rank == 0:
                print(json.dumps([index, name, result]), flush=True)
    if WORLD.size > 1:
        dist.destroy_process_group()


if __name__ == "__main__":
    main()
