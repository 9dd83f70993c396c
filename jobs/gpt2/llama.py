"""Trains a small Llama on GPT-2's tokens, on a 2 x 2 mesh, compiled whole. It needs 4 ranks.

One axis of the mesh splits the batch. The other splits the heads, the MLP and the classes, and
between those layers the sequence.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import common
import shardloss.torch
import torch
import torch.nn.functional as F
from torch import Tensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard, distribute_tensor

BATCH, LAYERS, WIDTH, HEAD, CLASSES = 4, 2, 64, 16, 50304

BY_SEQUENCE, WHOLE_SEQUENCE = (Shard(0), Shard(1)), (Shard(0), Replicate())


def placed(x: Any, placements: Any) -> Any:
    return x.redistribute(placements=placements) if isinstance(x, DTensor) else x


def normed(x: Tensor, gain: Tensor) -> Tensor:
    return x * (x.square().mean(-1, keepdim=True) + 1e-6).rsqrt() * gain


def rotated(x: Tensor) -> Tensor:
    angles = torch.arange(x.shape[-2])[:, None] * 1e4 ** (-torch.arange(0, HEAD, 2) / HEAD)
    a, b = x.chunk(2, -1)
    return torch.cat([a * angles.cos() - b * angles.sin(), b * angles.cos() + a * angles.sin()], -1)


def attend(*projections: Any) -> Tensor:
    """Each rank has whole sequences of its own heads."""
    first = projections[0]
    if isinstance(first, DTensor):
        local = attend(*(projection.to_local() for projection in projections))
        return DTensor.from_local(local, first.device_mesh, first.placements, run_check=False)
    q, k, v = (x.unflatten(-1, (-1, HEAD)).transpose(1, 2) for x in projections)
    mixed = F.scaled_dot_product_attention(rotated(q), rotated(k), v, is_causal=True)
    return mixed.transpose(1, 2).flatten(2)


def hidden_states(weights: dict[str, Tensor], tokens: Tensor) -> Tensor:
    x = placed(F.embedding(tokens, weights["embedding"]), BY_SEQUENCE)
    for n in range(LAYERS):
        y = placed(normed(x, weights[f"attention_norm{n}"]), WHOLE_SEQUENCE)
        y = attend(*(F.linear(y, weights[f"{name}{n}"]) for name in "qkv"))
        x = x + placed(F.linear(y, weights[f"o{n}"]), BY_SEQUENCE)
        y = placed(normed(x, weights[f"mlp_norm{n}"]), WHOLE_SEQUENCE)
        y = F.silu(F.linear(y, weights[f"gate{n}"])) * F.linear(y, weights[f"up{n}"])
        x = x + placed(F.linear(y, weights[f"down{n}"]), BY_SEQUENCE)
    return normed(x, weights["norm"])


def new_weights(mesh: Any) -> dict[str, Tensor]:
    torch.manual_seed(0)
    whole, by_rows, by_columns = Replicate(), Shard(0), Shard(1)
    table = {
        "embedding": (whole, CLASSES, WIDTH),
        "head": (by_rows, CLASSES, WIDTH),
        "norm": (whole, WIDTH),
    }
    for n in range(LAYERS):
        table |= {f"{name}{n}": (whole, WIDTH) for name in ("attention_norm", "mlp_norm")}
        table |= {f"{name}{n}": (by_rows, WIDTH, WIDTH) for name in "qkv"}
        table |= {f"{name}{n}": (by_rows, 4 * WIDTH, WIDTH) for name in ("gate", "up")}
        table |= {f"o{n}": (by_columns, WIDTH, WIDTH), f"down{n}": (by_columns, WIDTH, 4 * WIDTH)}
    weights = {}
    for name, (placement, *shape) in table.items():
        value = torch.ones(shape) if len(shape) == 1 else 0.05 * torch.randn(shape)
        value = distribute_tensor(value, mesh, (whole, placement)) if mesh else value
        weights[name] = value.requires_grad_()
    return weights


@torch.compile(fullgraph=True)
def sharded_loss(weights: dict[str, Tensor], tokens: Tensor, labels: Tensor) -> Tensor:
    # Redistributing a weight to its own placements makes backward sum its partial gradients.
    weights = {name: placed(weight, weight.placements) for name, weight in weights.items()}
    hidden = hidden_states(weights, tokens)
    return shardloss.torch.linear_cross_entropy(hidden, weights["head"], labels).to_local()


def plain_loss(weights: dict[str, Tensor], tokens: Tensor, labels: Tensor) -> Tensor:
    logits = F.linear(hidden_states(weights, tokens), weights["head"])
    return F.cross_entropy(logits.flatten(0, 1), labels.flatten())


def train(arguments: argparse.Namespace, mesh: Any) -> Iterator[float]:
    weights = new_weights(mesh)

    def loss_on(batch: Tensor) -> Tensor:
        pair = batch[:, :-1].clone(), batch[:, 1:].clone()
        if mesh is None:
            return plain_loss(weights, *pair)
        return sharded_loss(weights, *(distribute_tensor(x, mesh, WHOLE_SEQUENCE) for x in pair))

    batches = common.load_sequences(arguments, BATCH * arguments.steps).split(BATCH)
    yield from common.descend(
        map(loss_on, batches), torch.optim.AdamW(weights.values(), arguments.lr)
    )


def main() -> int:
    parser = common.parser_of(__doc__, steps=8, rate=3e-3)
    common.add_arguments(parser, length=65)
    arguments = parser.parse_args()
    mesh = init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))
    return common.compare(train(arguments, mesh), train(arguments, None))


if __name__ == "__main__":
    sys.exit(main())
