"""Saves what GPT-2 computes for a text, as .npy files with one row for each token.

logits.npy is hidden.npy times the transpose of weight.npy. labels.npy holds each row's next token,
and -100 at the end of a sequence. expected.json holds the loss that transformers reports.
"""

import argparse
import json
from pathlib import Path

import common
import numpy as np
import torch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--sequences", type=int, default=2)
    common.add_arguments(parser, length=512)
    arguments = parser.parse_args()

    model = common.load_model(arguments)
    tokens = common.load_sequences(arguments, arguments.sequences)
    with torch.no_grad():
        output = model(tokens, labels=tokens, output_hidden_states=True)
    labels = tokens.roll(-1, dims=1)
    labels[:, -1] = -100

    arguments.folder.mkdir(parents=True, exist_ok=True)
    tensors = {
        "logits": output.logits.flatten(0, 1),
        "labels": labels.flatten(),
        "hidden": output.hidden_states[-1].flatten(0, 1),
        "weight": model.lm_head.weight.detach(),
    }
    for name, tensor in tensors.items():
        np.save(arguments.folder / f"{name}.npy", tensor.numpy())
    expected = json.dumps({"loss": output.loss.item(), "count": int((labels != -100).sum())})
    (arguments.folder / "expected.json").write_text(expected + "\n")
    print(expected)


if __name__ == "__main__":
    main()
