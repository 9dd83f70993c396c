"""What the scripts share: the model, the text, and the comparison with plain PyTorch."""

import argparse
import os
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import torch
import transformers
from torch import Tensor

TOLERANCE = 1e-3


def add_arguments(parser: argparse.ArgumentParser, length: int) -> None:
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument(
        "--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="a UTF-8 file"
    )
    parser.add_argument("--length", type=int, default=length, help="tokens in a sequence")


def parser_of(description: str | None, steps: int, rate: float) -> argparse.ArgumentParser:
    """For a script that trains."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--steps", type=int, default=steps)
    parser.add_argument("--lr", type=float, default=rate)
    return parser


def load_model(arguments: argparse.Namespace, name: str | None = None) -> Any:
    """In evaluation mode: without dropout, runs and replicas agree."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.GPT2LMHeadModel.from_pretrained(name or arguments.model).eval()


def load_sequences(arguments: argparse.Namespace, count: int) -> torch.Tensor:
    """The text's first `count` sequences of tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.text.read_text(encoding="utf-8"), verbose=False)["input_ids"]
    needed = count * arguments.length
    if len(tokens) < needed:
        raise SystemExit(f"{arguments.text} has {len(tokens)} tokens, and {needed} are needed")
    return torch.tensor(tokens[:needed]).view(count, arguments.length)


def descend(losses: Iterable[Tensor], *optimizers: torch.optim.Optimizer) -> Iterator[float]:
    """Takes a step on each loss, before the next is made."""
    for loss in losses:
        loss.backward()
        for optimizer in optimizers:
            optimizer.step()
            optimizer.zero_grad()
        yield loss.item()


def compare(ours: Iterable[float], plain: Iterable[float]) -> int:
    """Runs ours on all ranks, then its twin on the first. Returns the script's exit status."""
    curve = list(ours)
    if torch.distributed.is_initialized():
        torch.distributed.destroy_process_group()
    if os.environ.get("RANK", "0") != "0":
        return 0
    print("step  shardloss    PyTorch")
    gaps = []
    for step, (found, expected) in enumerate(zip(curve, plain, strict=True), 1):
        print(f"{step:4}  {found:9.5f}  {expected:9.5f}", flush=True)
        gaps.append(abs(found - expected))
    print(f"The curves differ by at most {max(gaps):.1e}.")
    return 0 if all(gap <= TOLERANCE for gap in gaps) else 1
