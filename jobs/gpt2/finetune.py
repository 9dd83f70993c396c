"""Fine-tunes GPT-2 with its output layer sharded over the ranks of torchrun.

Every rank holds the whole transformer, and one shard of the output layer, which starts as a copy
of the token embedding.
"""

import argparse
import sys
from collections.abc import Callable, Iterator

import common
import shardloss.torch
import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

Loss = Callable[[Tensor, Tensor, Tensor], Tensor]  # of hidden states, output weights and labels


def sum_over_ranks(gradient: Tensor) -> Tensor:
    total = gradient.clone()
    dist.all_reduce(total)
    return total


def sharded_loss(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    # Each shard of the output layer gives one part of the hidden states' gradient.
    hidden.register_hook(sum_over_ranks)
    logits = F.linear(hidden, weight)
    return shardloss.torch.cross_entropy(logits, labels, group=dist.group.WORLD, inplace=True)


def plain_loss(hidden: Tensor, weight: Tensor, labels: Tensor) -> Tensor:
    return F.cross_entropy(F.linear(hidden, weight), labels)


def train(arguments: argparse.Namespace, loss_of: Loss, rank: int, ranks: int) -> Iterator[float]:
    model = common.load_model(arguments)
    shard = shardloss.even_shard(model.config.vocab_size, rank, ranks)
    weight = torch.nn.Parameter(model.lm_head.weight.detach()[shard].clone())
    optimizer = torch.optim.AdamW(
        [*model.transformer.parameters(), weight], arguments.lr, fused=True
    )
    sequences = common.load_sequences(arguments, arguments.steps * arguments.batch)

    def loss_on(tokens: Tensor) -> Tensor:
        hidden = model.transformer(tokens[:, :-1], use_cache=False).last_hidden_state
        return loss_of(hidden.flatten(0, 1), weight, tokens[:, 1:].flatten())

    yield from common.descend(map(loss_on, sequences.split(arguments.batch)), optimizer)


def main() -> int:
    parser = common.parser_of(__doc__, steps=10, rate=5e-5)
    parser.add_argument("--batch", type=int, default=1, help="sequences in a step")
    parser.add_argument(
        "--compare",
        action="store_true",
        help="then train unsharded in plain PyTorch, and fail if the curves differ",
    )
    common.add_arguments(parser, length=128)
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    curve = train(arguments, sharded_loss, dist.get_rank(), dist.get_world_size())
    if arguments.compare:
        return common.compare(curve, train(arguments, plain_loss, 0, 1))
    for step, loss in enumerate(curve, 1):
        if dist.get_rank() == 0:
            print(f"step {step}: loss {loss:.5f}", flush=True)
    dist.destroy_process_group()
    return 0


if __name__ == "__main__":
    sys.exit(main())
