"""The examples that open the manual's pages, as they stand there."""

import math
import os
import re
import sys
from pathlib import Path

import numpy as np
import pytest
from program_harness import PROGRAM, launch

DOCS = Path(__file__).resolve().parents[2] / "docs"
PATH = os.pathsep.join([*map(os.path.dirname, (PROGRAM, sys.executable)), os.environ["PATH"]])


def first_example(page, language):
    return re.search(rf"(?s)```{language}\n(.*?)```", (DOCS / page).read_text())[1]


def run_example(page):
    result = launch(["sh", "-ec", first_example(page, "sh")], {"PATH": PATH})
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def numbers(name, output):
    return [float(text) for text in re.findall(rf"(?m)^{name} +([\d.]+)$", output)]


def test_program():
    assert numbers("loss", run_example("program.md")) == [pytest.approx(math.log(1000))]
    want = (np.full((8, 1000), 1e-3) - np.eye(8, 1000)) / 8
    np.testing.assert_allclose(np.load("grad.npy"), want, rtol=3e-5)


def test_training():
    output = run_example("training.md")
    assert (numbers("steps", output), numbers("ranks", output)) == ([30, 60], [2, 1])
    assert numbers("top1", output)[-1] > 0.5
    names = {}
    exec(first_example("training.md", "python"), names)
    assert names["head"].weight.abs().max() > 0.125  # more than PyTorch starts with


def test_clusters():
    output = run_example("clusters.md")
    assert re.findall(r"(?m)^rank (\d) on ", output) == ["0", "1"]
    assert numbers("ranks", output) == [2]


def test_mathematics():
    exec(first_example("mathematics.md", "python"), {})


def test_performance():
    assert len(re.findall(r"(?m)^ *loss-grad .* 0$", run_example("performance.md"))) == 2


def test_architecture():
    script = first_example("architecture.md", "sh")
    result = launch(["sh", "-ec", script], {"PATH": PATH})
    assert result.returncode == 0
    assert re.findall(r"built (\w+)", result.stderr) == ["prepare", "finish", "walk"]


def save_small_gpt2(folder):
    import tokenizers
    import transformers

    tokenizer = tokenizers.ByteLevelBPETokenizer()
    tokenizer.train_from_iterator([(DOCS / "python.md").read_text()], 1001, show_progress=False)
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer).save_pretrained(folder)
    transformers.set_seed(0)
    sizes = {"vocab_size": 1001, "n_embd": 32, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(**sizes, initializer_range=0.5, bos_token_id=0, eos_token_id=0)
    transformers.GPT2LMHeadModel(config).save_pretrained(folder)


def test_gpt2():
    """transformers prefers a folder to the hub's model of the same name."""
    save_small_gpt2("openai-community/gpt2")
    Path("jobs").symlink_to(DOCS.parent / "jobs")
    output = run_example("gpt2.md")
    assert re.findall(r"(?m)^ranks: (\d) .* ok$", output) == ["1", "2", "3"]
    assert numbers("loss", output) == pytest.approx(numbers("transformers", output), abs=1e-4)


@pytest.mark.parametrize(
    ("page", "program"),
    [("c-api.md", "loss.c"), ("queued.md", "queued.c"), ("data.md", "two_heads.c")],
)
def test_c_pages_quote_the_programs_that_other_tests_run(page, program):
    source = (DOCS.parent / "jobs" / "examples" / program).read_text()
    assert " ".join(first_example(page, "c").split()) in " ".join(source.split())
