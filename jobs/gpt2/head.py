"""Checks the fused output layer and `shardloss train` on the files that save.py wrote.

GPT-2's hidden states and output weights must give transformers' loss, and the gradients that
PyTorch gives in float64. A head trained on those hidden states must follow PyTorch's curve.
"""

import argparse
import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import shardloss.torch
import torch
import torch.nn.functional as F
from torch import Tensor

LOSS_TOLERANCE = 1e-4
GRADIENT_TOLERANCE = 1e-3  # of the norm
CURVE_TOLERANCE = 1e-3


def report(name: str, gap: float, tolerance: float) -> bool:
    print(f"{name:44} off by {gap:.1e}  {'ok' if gap <= tolerance else 'WRONG'}", flush=True)
    return gap <= tolerance


def check_layer(hidden: Tensor, weight: Tensor, labels: Tensor, expected: float) -> list[bool]:
    ours = [part.clone().requires_grad_() for part in (hidden, weight)]
    wide = [part.double().requires_grad_() for part in (hidden, weight)]
    loss = shardloss.torch.linear_cross_entropy(ours[0], ours[1], labels)
    found = torch.autograd.grad(loss, ours)
    exact = torch.autograd.grad(F.cross_entropy(F.linear(*wide), labels), wide)
    gaps = [((a - b).norm() / b.norm()).item() for a, b in zip(found, exact, strict=True)]
    return [
        report(f"fused loss {loss.item():.6f}", abs(loss.item() - expected), LOSS_TOLERANCE),
        report("gradient of the hidden states", gaps[0], GRADIENT_TOLERANCE),
        report("gradient of the weight", gaps[1], GRADIENT_TOLERANCE),
    ]


def train(arguments: argparse.Namespace, ranks: int, *options: str) -> list[float]:
    launch = ["mpirun", "--oversubscribe", "-np", str(ranks), arguments.program, "train"]
    files = [f"--features={arguments.folder}/hidden.npy", f"--labels={arguments.folder}/labels.npy"]
    with tempfile.NamedTemporaryFile("r") as metrics:
        constant = ["--no-shuffle", "--warmup=0", "--decay=none", f"--metrics={metrics.name}"]
        subprocess.check_output([*launch, *files, *constant, *options])
        return [json.loads(line)["loss"] for line in metrics]


def train_in_pytorch(
    arguments: argparse.Namespace, hidden: Tensor, labels: Tensor, classes: int
) -> list[float]:
    head, curve = torch.nn.Linear(hidden.shape[1], classes), []
    for parameter in head.parameters():
        torch.nn.init.zeros_(parameter)
    optimizer = torch.optim.AdamW(head.parameters(), arguments.lr, fused=True)
    for step in range(arguments.steps):
        rows = (step * arguments.batch + torch.arange(arguments.batch)) % len(labels)
        loss = F.cross_entropy(head(hidden[rows]), labels[rows])
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        curve.append(loss.item())
    return curve


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--program", default="shardloss")
    parser.add_argument("--ranks", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--steps", type=int, default=24)
    parser.add_argument("--batch", type=int, default=128)
    parser.add_argument("--lr", type=float, default=1e-3)
    arguments = parser.parse_args()

    hidden, weight, labels = (
        torch.from_numpy(np.load(arguments.folder / f"{name}.npy"))
        for name in ("hidden", "weight", "labels")
    )
    expected = json.loads((arguments.folder / "expected.json").read_text())["loss"]
    print(f"transformers' loss {expected:.6f}")
    verdicts = check_layer(hidden, weight, labels, expected)

    theirs = train_in_pytorch(arguments, hidden, labels, len(weight))
    print(f"PyTorch's head goes from {theirs[0]:.4f} to {theirs[-1]:.4f}")
    classes = f"--classes={len(weight)}"
    as_given = ["--steps=1", f"--batch={len(labels)}", "--no-bias"]
    as_given.append(f"--initial-weight={arguments.folder}/weight.npy")
    recipe = [f"--{name}={getattr(arguments, name)}" for name in ("steps", "batch", "lr")]
    for ranks in arguments.ranks:
        (loss,) = train(arguments, ranks, classes, *as_given)
        verdicts.append(report(f"ranks: {ranks}, first loss", abs(loss - expected), LOSS_TOLERANCE))
        gap = np.abs(np.subtract(train(arguments, ranks, classes, *recipe), theirs)).max()
        verdicts.append(report(f"ranks: {ranks}, the head's curve", gap, CURVE_TOLERANCE))
    return 0 if all(verdicts) else 1


if __name__ == "__main__":
    sys.exit(main())
