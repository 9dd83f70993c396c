"""Times `shardloss train` against the same job in PyTorch, on the same two cores.

Both read the same files in order, and train a linear layer with a bias from zeros, by AdamW at a
constant rate. The speed is the median over the steps after the first.
"""

import argparse
import json
import os
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import contest
import numpy as np
from cases import flags

# Each contestant's rank count. One rank gets both cores, as two threads.
RANKS = {"program": 2, "program-1": 1, "torch": 1, "torch-fused": 1}
COLUMNS = {
    "rows_per_second": ("rows/s", 1, 1),
    "vs_torch": ("x PyTorch", 1, 2),
    "loss": ("last loss", 1, 5),
}
LEGEND = """
torch: Linear, cross_entropy and fused AdamW. torch-fused: linear_cross_entropy in their place."""
LR = 0.01


def train_in_pytorch(arguments: argparse.Namespace) -> None:
    import torch
    import torch.nn.functional as F

    torch.set_num_threads(len(os.sched_getaffinity(0)))
    features, labels = (np.load(arguments.folder / f"{n}.npy", "r") for n in ("features", "labels"))
    weight = torch.zeros(arguments.classes, arguments.width, requires_grad=True)
    bias = torch.zeros(arguments.classes, requires_grad=True)
    optimizer = torch.optim.AdamW([weight, bias], LR, fused=True)
    one_chunk = torch.nn.LinearCrossEntropyOptions(
        batch_chunk_size=arguments.batch, chunking_method=None
    )
    with (arguments.folder / "metrics.jsonl").open("w") as metrics:
        for first in range(0, len(labels), arguments.batch):
            start = time.perf_counter()
            x, y = (torch.tensor(data[first:][: arguments.batch]) for data in (features, labels))
            if arguments.contestant == "torch":
                loss = F.cross_entropy(F.linear(x, weight, bias), y)
            else:
                loss = F.linear_cross_entropy(x, weight, y, linear_bias=bias, options=one_chunk)
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            rate = arguments.batch / (time.perf_counter() - start)
            print(json.dumps({"loss": loss.item(), "rows_per_second": rate}), file=metrics)


def save_problem(arguments: argparse.Namespace, folder: Path) -> None:
    """A few hundred of the classes are used, so that the loss soon shows the updates."""
    random, rows = np.random.default_rng(1), arguments.steps * arguments.batch
    kinds = random.integers(300, size=rows)
    centres = random.normal(size=(300, arguments.width))
    features = centres[kinds] + random.normal(size=(rows, arguments.width))
    np.save(folder / "features.npy", features.astype(np.float32))
    np.save(folder / "labels.npy", random.integers(arguments.classes, size=300)[kinds])


def run(arguments: argparse.Namespace, name: str, folder: Path) -> dict[str, Any]:
    options = {"classes": arguments.classes, "batch": arguments.batch, "steps": arguments.steps}
    if name.startswith("program"):
        command = [arguments.program, "train"]
        options |= {name: folder / f"{name}.npy" for name in ("features", "labels")}
        options |= {"lr": LR, "warmup": 0, "decay": "none", "no_shuffle": True}
        options["metrics"] = folder / "metrics.jsonl"
    else:
        command = [sys.executable, __file__]
        options |= {"contestant": name, "folder": folder, "width": arguments.width}
    contest.output_of(contest.launcher(arguments, RANKS[name], *command, *flags(options)))
    steps = [json.loads(line) for line in (folder / "metrics.jsonl").read_text().splitlines()]
    return {
        "case": f"{arguments.batch}x{arguments.width}x{arguments.classes}",
        "name": name,
        "rows_per_second": statistics.median(step["rows_per_second"] for step in steps[1:]),
        "loss": steps[-1]["loss"],
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, conflict_handler="resolve")
    contest.add_arguments(parser, seconds=0)
    parser.add_argument("--seconds", help=argparse.SUPPRESS)
    parser.add_argument("--only", nargs="+", choices=RANKS, default=list(RANKS))
    parser.add_argument("--classes", type=int, default=1_000_000)
    parser.add_argument("--width", type=int, default=128)
    parser.add_argument("--batch", type=int, default=256)
    parser.add_argument("--steps", type=int, default=6, help="at least 2")
    parser.add_argument("--contestant", help=argparse.SUPPRESS)
    parser.add_argument("--folder", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.contestant:
        train_in_pytorch(arguments)
        return 0
    with tempfile.TemporaryDirectory() as folder:
        save_problem(arguments, Path(folder))
        lines = [run(arguments, name, Path(folder)) for name in arguments.only]
    peers = [line["rows_per_second"] for line in lines if line["name"].startswith("torch")]
    for line in lines if peers else []:
        line["vs_torch"] = line["rows_per_second"] / max(peers)
    contest.print_table(lines, COLUMNS)
    print(LEGEND)
    return contest.finish(arguments, lines)


if __name__ == "__main__":
    sys.exit(main())
