"""Trains an ArcFace head on the hidden states that save.py wrote, on the ranks of torchrun.

Each rank has its own rows and a shard of the classes. The twin is the same recipe in PyTorch, on
the same sample of the classes.
"""

import argparse
import math
import sys
from collections.abc import Iterator
from pathlib import Path

import common
import numpy as np
import shardloss.torch
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

ANGLE, SCALE = 0.5, 64.0


def load(arguments: argparse.Namespace) -> tuple[Tensor, Tensor, Tensor]:
    """Hidden states, their labels, and GPT-2's own output weights to start from."""
    hidden, labels, weight = (
        torch.from_numpy(np.load(arguments.folder / f"{name}.npy"))
        for name in ("hidden", "labels", "weight")
    )
    return hidden[labels >= 0], labels[labels >= 0], weight


def train(arguments: argparse.Namespace, samples: list[Tensor]) -> Iterator[float]:
    """Adds each step's classes to `samples`."""
    hidden, labels, weight = load(arguments)
    head = shardloss.torch.MarginHead(
        weight.shape[1],
        len(weight),
        margin=(1, ANGLE, 0),
        scale=SCALE,
        sample_rate=arguments.sample_rate,
        group=dist.group.WORLD,
    )
    head.weight.data.copy_(weight[head.shard])

    def note_sample(gradient: Tensor) -> None:
        used = torch.zeros(len(weight), dtype=torch.int32)
        used[head.shard][gradient.coalesce().indices()[0] if gradient.is_sparse else ...] = 1
        dist.all_reduce(used)
        samples.append(used.nonzero()[:, 0])

    head.weight.register_hook(note_sample)
    rows = shardloss.even_shard(len(labels), dist.get_rank(), dist.get_world_size())
    losses = (head(hidden[rows], labels[rows]) for _ in range(arguments.steps))
    yield from common.descend(losses, torch.optim.SGD(head.parameters(), arguments.lr))


def train_plain(arguments: argparse.Namespace, samples: list[Tensor]) -> Iterator[float]:
    hidden, labels, weight = load(arguments)
    weight.requires_grad_()

    def loss_on(classes: Tensor) -> Tensor:
        target = torch.searchsorted(classes, labels)[:, None]
        cosines = F.normalize(hidden) @ F.normalize(weight[classes]).T
        angle = cosines.gather(1, target).acos() + ANGLE
        assert (angle < math.pi).all()
        return F.cross_entropy(SCALE * cosines.scatter(1, target, angle.cos()), target[:, 0])

    yield from common.descend(map(loss_on, samples), torch.optim.SGD([weight], arguments.lr))


def main() -> int:
    parser = common.parser_of(__doc__, steps=8, rate=0.02)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sample-rate", type=float, default=0.1)
    arguments = parser.parse_args()
    dist.init_process_group("gloo")
    samples: list[Tensor] = []
    return common.compare(train(arguments, samples), train_plain(arguments, samples))


if __name__ == "__main__":
    sys.exit(main())
