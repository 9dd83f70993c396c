"""The model and the text that the GPT-2 scripts share."""

import argparse
from pathlib import Path
from typing import Any

import torch
import transformers


def add_arguments(parser: argparse.ArgumentParser, length: int) -> None:
    parser.add_argument("--model", default="openai-community/gpt2", help="a hub name or a folder")
    parser.add_argument(
        "--text", type=Path, default="/usr/share/common-licenses/GPL-3", help="a UTF-8 file"
    )
    parser.add_argument("--length", type=int, default=length, help="tokens in a sequence")


def load_model(arguments: argparse.Namespace) -> Any:
    """In evaluation mode: without dropout, runs and replicas agree."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    return transformers.GPT2LMHeadModel.from_pretrained(arguments.model).eval()


def load_sequences(arguments: argparse.Namespace, count: int) -> torch.Tensor:
    """The text's first `count` sequences of tokens."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(arguments.model)
    tokens = tokenizer(arguments.text.read_text(encoding="utf-8"), verbose=False)["input_ids"]
    needed = count * arguments.length
    if len(tokens) < needed:
        raise SystemExit(f"{arguments.text} has {len(tokens)} tokens, and {needed} are needed")
    return torch.tensor(tokens[:needed]).view(count, arguments.length)
