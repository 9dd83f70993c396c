"""Distils GPT-2 into distilgpt2 from their hidden states, and again with TRL's Jensen-Shannon."""

import argparse
import sys
from collections.abc import Callable, Iterator
from typing import Any

import common
import shardloss.torch
import torch
from torch import Tensor
from trl.experimental.gkd import GKDTrainer

BETA, TEMPERATURE = 0.3, 1.5

Loss = Callable[[Any, Any, Tensor, Tensor], Tensor]  # of the student, teacher, tokens and labels


def fused_loss(student: Any, teacher: Any, tokens: Tensor, labels: Tensor) -> Tensor:
    ours, theirs = (model.transformer(tokens).last_hidden_state for model in (student, teacher))
    return shardloss.torch.linear_js_div(
        ours,
        student.lm_head.weight,
        theirs,
        teacher.lm_head.weight,
        BETA,
        labels=labels,
        temperature=TEMPERATURE,
    )


def trl_loss(student: Any, teacher: Any, tokens: Tensor, labels: Tensor) -> Tensor:
    return GKDTrainer.generalized_jsd_loss(
        student(tokens).logits, teacher(tokens).logits, labels, beta=BETA, temperature=TEMPERATURE
    )


def train(arguments: argparse.Namespace, loss_of: Loss) -> Iterator[float]:
    teacher = common.load_model(arguments).requires_grad_(False)
    student = common.load_model(arguments, arguments.student)
    batches = common.load_sequences(arguments, arguments.steps).split(1)
    is_prompt = torch.arange(arguments.length) < arguments.length // 4
    yield from common.descend(
        (loss_of(student, teacher, x, x.masked_fill(is_prompt, -100)) for x in batches),
        torch.optim.AdamW(student.parameters(), arguments.lr, fused=True),
    )


def main() -> int:
    parser = common.parser_of(__doc__, steps=5, rate=5e-5)
    parser.add_argument("--student", default="distilbert/distilgpt2")
    common.add_arguments(parser, length=128)
    arguments = parser.parse_args()
    return common.compare(train(arguments, fused_loss), train(arguments, trl_loss))


if __name__ == "__main__":
    sys.exit(main())
