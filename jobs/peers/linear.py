"""Times the fused output layer against PyTorch, and measures the memory of both.

Every contestant computes the mean loss and the gradients of the hidden states and of the weight,
in a process of its own, on the same two cores, with a caching allocator.
"""

import argparse
import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from typing import Any

import contest
from cases import DTYPES, flags

# Each contestant's rank count. One rank gets both cores, as two threads.
RANKS = {
    "c-1": 1,
    "c": 2,
    "python-1": 1,
    "python-mpi": 2,
    "torch": 1,
    "torch-fused": 1,
    "torch-fused-tuned": 1,
}
COLUMNS = {
    "time_us": ("ms", 1e3, 0),
    "of_products": ("of products", 1, 2),
    "temporary_bytes": ("temp MiB", 2**20, 0),
    "loss": ("loss", 1, 4),
}
LEGEND = """
torch: linear, then cross_entropy. torch-fused: linear_cross_entropy with its default chunks.
torch-fused-tuned: the same with chunks of 1024 rows and products in f32, which is its fastest
where the processor has no bf16.
of products: the speed, as a share of that of the three bare products in f32.
temp MiB: what a first call adds to resident memory beyond the gradients, on all ranks together."""


def loss_function(name: str, world: Any) -> Callable[..., Any]:
    import shardloss.torch
    import torch
    import torch.nn.functional as F

    if name.startswith("python"):
        return functools.partial(shardloss.torch.linear_cross_entropy, group=world)
    if name == "torch":
        return lambda hidden, weight, labels: F.cross_entropy(F.linear(hidden, weight), labels)
    tuned = {"batch_chunk_size": 1024, "chunking_method": None, "acc_policy": "accurate"}
    tuned["acc_dtype"] = torch.float32
    options = torch.nn.LinearCrossEntropyOptions(**(tuned if name.endswith("tuned") else {}))
    return functools.partial(F.linear_cross_entropy, options=options)


def measure(arguments: argparse.Namespace) -> None:
    import resident
    import shardloss
    import torch
    from mpi4py import MPI

    world, dtype = MPI.COMM_WORLD, getattr(torch, DTYPES[arguments.dtypes[0]])
    torch.set_num_threads(len(os.sched_getaffinity(0)))
    torch.manual_seed(1)
    hidden = torch.randn(arguments.rows, arguments.hidden).to(dtype)
    weight = torch.randn(arguments.vocab, arguments.hidden).mul_(2 / arguments.hidden**0.5)
    weight = weight[shardloss.even_shard(arguments.vocab, world.rank, world.size)].to(dtype)
    labels = torch.randint(arguments.vocab, (arguments.rows,))
    labels[torch.randperm(arguments.rows)[: int(arguments.ignored * arguments.rows)]] = -100
    loss_of, result = loss_function(arguments.contestant, world), {}

    def step(hidden: torch.Tensor, weight: torch.Tensor, labels: torch.Tensor) -> float:
        world.Barrier()
        start = time.perf_counter()
        loss = loss_of(hidden.detach().requires_grad_(), weight.detach().requires_grad_(), labels)
        loss.backward()
        result["loss"] = loss.item()
        return float(world.allreduce(time.perf_counter() - start, MPI.MAX))

    # A tiny call starts the runtimes, and leaves the buffers that a context keeps to be counted.
    step(hidden[:2], weight[:64], torch.zeros(2, dtype=torch.int64))
    peak = resident.peak_growth(lambda: step(hidden, weight, labels))
    result["temporary_bytes"] = world.allreduce(peak - hidden.nbytes - weight.nbytes)
    times = [step(hidden, weight, labels) for _ in range(arguments.iterations)]
    if times:
        result["time_us"] = 1e6 * statistics.median(times)
    if world.rank == 0:
        print(json.dumps(result))


def run(arguments: argparse.Namespace, name: str, dtype: str) -> dict[str, Any]:
    sizes = ("rows", "hidden", "vocab", "ignored", "iterations")
    options = flags({size: getattr(arguments, size) for size in sizes})
    in_c = name.split("-")[0] == "c"
    command = (
        [arguments.program, "bench", "--op=linear", f"--dtype={dtype}", "--warmup=1", "--json"]
        if in_c
        else [sys.executable, __file__, f"--contestant={name}", f"--dtypes={dtype}"]
    )
    output, _ = contest.output_of(contest.launcher(arguments, RANKS[name], *command, *options))
    result = json.loads(output)
    if in_c:
        (line,) = result
        result = {key: line[key] for key in ("time_us", "wrong")}
        result["of_products"] = line["floor_us"] / line["time_us"]
    case = f"{dtype} {arguments.rows}x{arguments.hidden}x{arguments.vocab}"
    return {"case": case, "name": name, **result}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, conflict_handler="resolve")
    contest.add_arguments(parser, seconds=0)
    parser.add_argument("--seconds", help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=RANKS, default=list(RANKS))
    parser.add_argument("--dtypes", nargs="+", choices=["f32", "bf16"], default=["f32", "bf16"])
    parser.add_argument("--rows", type=int, default=4096)
    parser.add_argument("--hidden", type=int, default=768)
    parser.add_argument("--vocab", type=int, default=50257)
    parser.add_argument("--ignored", type=float, default=0, help="the share of rows")
    parser.add_argument("--iterations", type=int, default=3, help="timed calls, after a first")
    parser.add_argument("--contestant", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contestant:
        measure(arguments)
        return 0
    lines = [run(arguments, name, dtype) for dtype in arguments.dtypes for name in arguments.only]
    contest.print_table(lines, COLUMNS)
    print(LEGEND)
    return contest.finish(arguments, lines)


if __name__ == "__main__":
    sys.exit(main())
