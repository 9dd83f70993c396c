"""Fine-tunes GPT-2 with Hugging Face's Trainer and gradient accumulation, patched and not."""

import argparse
import sys
import tempfile
from collections.abc import Iterator

import common
import shardloss.transformers
import torch
import transformers


def train(arguments: argparse.Namespace, patched: bool) -> Iterator[float]:
    model = common.load_model(arguments)
    if patched:
        shardloss.transformers.patch(model)
    # Prompts of several lengths give the micro-batches unequal counts of labels.
    examples = []
    for number, tokens in enumerate(common.load_sequences(arguments, 2 * arguments.steps)):
        is_prompt = torch.arange(len(tokens)) < 11 * number % (len(tokens) // 2)
        examples.append({"input_ids": tokens, "labels": tokens.masked_fill(is_prompt, -100)})
    with tempfile.TemporaryDirectory() as folder:
        settings = transformers.TrainingArguments(
            folder,
            max_steps=arguments.steps,
            learning_rate=arguments.lr,
            per_device_train_batch_size=1,
            gradient_accumulation_steps=2,
            logging_steps=1,
            save_strategy="no",
            disable_tqdm=True,
            dataloader_pin_memory=False,
        )
        trainer = transformers.Trainer(model, settings, train_dataset=examples)
        trainer.remove_callback(transformers.PrinterCallback)
        trainer.train()
    yield from (entry["loss"] for entry in trainer.state.log_history if "loss" in entry)


def main() -> int:
    parser = common.parser_of(__doc__, steps=5, rate=5e-5)
    common.add_arguments(parser, length=64)
    arguments = parser.parse_args()
    return common.compare(train(arguments, patched=True), train(arguments, patched=False))


if __name__ == "__main__":
    sys.exit(main())
