"""The program on the CUDA back end. The driver is the tests' stand-in, and not a GPU."""

import json
from pathlib import Path

import numpy as np
import program_reference as reference
import pytest
from program_harness import PROGRAM, command, launch
from train_harness import DATA, HELD_OUT, curve, metrics, save_problem

ON_STAND_IN = [Path(__file__).parents[1] / "cuda/on-standin", Path(PROGRAM).parent]


@pytest.fixture(scope="module", autouse=True)
def stand_in():
    build = launch(["make", "--silent", "-C", Path(PROGRAM).parent, "standin"])
    assert build.returncode == 0, build.stderr


def run_on_cuda(*arguments, ranks=1):
    result = launch([*ON_STAND_IN, *command(*arguments, "--json", ranks=ranks)])
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_info():
    (rank,) = run_on_cuda("info")
    assert "CUDA" in rank["platform"]
    assert not rank["shares_host_memory"]


def test_loss():
    logits, labels = reference.random_batch((9, 131))
    np.save("x.npy", logits)
    np.save("y.npy", labels)
    files = ("--logits=x.npy", "--labels=y.npy", "--save-grad=g.npy")
    report = run_on_cuda("loss", *files, "--reduction=sum", ranks=2)
    want = reference.plain(logits, labels)
    reference.assert_losses(report["loss"], want.row_loss.sum())
    reference.assert_entries(np.load("g.npy"), want.grad, want.grad_size)


@pytest.mark.parametrize("rate", [1, 0.5])
def test_a_run_moves_between_back_ends(rate):
    save_problem()
    save_problem(9, "v", seed=1)
    recipe = (*DATA, *HELD_OUT, "--steps", 8, "--batch", 9, "--lr", 0.05, "--sample-rate", rate)
    whole, validation = curve(*recipe), metrics("validation_loss")
    call = (*recipe, "--checkpoint", "run", "--metrics", "metrics.jsonl", "--stop-after", 2)
    curve(*call)
    run_on_cuda("train", *call, "--resume")
    run_on_cuda("train", *call, "--resume", "--tensor-parallel", 1, ranks=2)
    assert curve(*call, "--resume") == pytest.approx(whole, rel=1e-4)
    assert metrics("validation_loss")[-1:] == pytest.approx(validation, rel=1e-4)
