"""shardloss train: stopping, resuming, and what failures do to a checkpoint."""

import json
import os
import random
import signal
import time
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from program_harness import (
    LIMIT,
    assert_fails,
    command,
    launch,
    listing,
    rank_pid,
    run,
    run_json,
    start,
    wait_for,
)
from train_harness import CHECKPOINT, CLASSES, DATA, WIDTH, curve, metrics, save_problem

RECIPE = (*DATA, "--steps", 12, "--batch", 37, "--lr", 0.05, "--seed", 2)
RESUME = (*DATA, "--checkpoint", "run", "--resume")
ENDLESS = ("--steps", 10**9, "--decay", "none", "--warmup", 0)


def saved_step():
    with safetensors.safe_open(CHECKPOINT, "numpy") as file:
        return int(file.metadata()["step"])


def stopped_run():
    """Leaves a checkpoint, and returns its bytes."""
    save_problem()
    run_json("train", *RECIPE, "--checkpoint", "run", "--stop-after", 5)
    return CHECKPOINT.read_bytes()


def test_resumes_on_other_ranks():
    save_problem()
    whole = curve(*RECIPE)
    assert len(curve(*RECIPE, "--checkpoint", "run", "--stop-after", 5, ranks=2)) == 5
    with safetensors.safe_open(CHECKPOINT, "numpy") as file:
        assert (file.metadata()["format_version"], file.metadata()["step"]) == ("1", "5")
        assert file.get_tensor("weight.exp_avg_sq").shape == (CLASSES, WIDTH)
    assert len(curve(*RESUME, "--stop-after", 3, ranks=3)) == 8
    assert curve(*RESUME, "--tensor-parallel", 1, ranks=2) == pytest.approx(whole, rel=1e-4)

    finished = CHECKPOINT.read_bytes()
    again = run_json("train", *RESUME)
    assert (again["steps"], again["finished"], again["loss"]) == (12, True, metrics()[-1])
    assert (CHECKPOINT.read_bytes(), listing("run")) == (finished, [CHECKPOINT.name])


def test_refuses_to_spoil_a_checkpoint():
    good = stopped_run()
    assert_fails(run("train", *RECIPE, "--checkpoint", "run", ranks=2), "exists", "--resume")
    assert_fails(run("train", *RESUME, "--batch", 8), "--batch differs")
    assert_fails(run("train", *RESUME, "--metrics", CHECKPOINT), "would replace")
    save_problem(seed=1)
    assert_fails(run("train", *RESUME), "other data")
    assert CHECKPOINT.read_bytes() == good


def test_refuses_a_damaged_or_later_checkpoint():
    good = stopped_run()
    CHECKPOINT.write_bytes(good[:-4])
    assert_fails(run("train", *RESUME), "cut short")
    CHECKPOINT.write_bytes(good.replace(b'"format_version":"1"', b'"format_version":"2"'))
    assert_fails(run("train", *RESUME), "format_version is '2'")


def test_outputs_cannot_take_the_checkpoints_place():
    save_problem()
    for option in "--save-weights", "--metrics":
        result = run("train", *RECIPE, "--checkpoint", "run", option, f"./{CHECKPOINT}")
        assert_fails(result, "checkpoint")
        assert listing("run") == []


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGUSR1])
def test_a_signal_to_one_rank_saves_and_stops(stop):
    save_problem()
    options = ("--checkpoint", "run", "--checkpoint-every", 10**9, "--metrics", "m", "--json")
    with start(command("train", *DATA, *ENDLESS, *options, ranks=2)) as process:
        try:
            wait_for(lambda: Path("m").exists() and Path("m").stat().st_size, process)
            second = run("train", *DATA, "--checkpoint", "run")
        finally:
            os.kill(rank_pid(process, 1), stop)
        result = json.loads(process.communicate(timeout=LIMIT)[0])
    assert_fails(second, "another run")
    assert (process.returncode, result["stopped_by"]) == (0, stop.name)
    assert saved_step() == result["steps"] == len(metrics(path="m"))


def test_loss_that_is_not_finite_keeps_the_checkpoint():
    features, _ = save_problem()
    features[150, 2] = np.inf
    np.save("x.npy", features.numpy())
    options = ("--no-shuffle", "--checkpoint", "run", "--checkpoint-every", 3, "--json")
    assert_fails(run("train", *RECIPE, *options, ranks=2), "step 5", "row 150", status=1)
    assert saved_step() == 3


def test_ruined_weights_are_not_saved():
    good = stopped_run()
    result = run("train", *RESUME, "--lr", 1e38, "--stop-after", 1, "--json")
    assert_fails(result, "not finite", status=1)
    assert CHECKPOINT.read_bytes() == good


def test_full_disk_keeps_the_checkpoint():
    """The disk is a small tmpfs, which a file fills while the run goes on."""
    if launch(["unshare", "-rm", "mount", "-t", "tmpfs", "none", "."]).returncode != 0:
        pytest.skip("this user may not mount a tmpfs")
    stopped_run()
    script = f"""
        mv run before && mkdir run && mount -t tmpfs -o size=256k none run && cp before/* run
        "$@" &
        while cmp -s before/* {CHECKPOINT} && kill -0 $! 2>/dev/null; do sleep 0.01; done
        while kill -0 $! 2>/dev/null; do cat /dev/zero >>run/filler 2>/dev/null; done
        wait $!; status=$?
        rm run/filler; cp -a run after; exit $status
    """
    train = command("train", *RESUME, *ENDLESS, "--checkpoint-every", 1, "--json", ranks=2)
    assert_fails(launch(["unshare", "-rm", "sh", "-c", script, "sh", *train]), "space", status=1)
    assert listing("after") == [CHECKPOINT.name]
    os.replace(f"after/{CHECKPOINT.name}", CHECKPOINT)
    assert saved_step() > 5
    assert_is_a_true_checkpoint(RECIPE, stop_first_after=5)


def assert_is_a_true_checkpoint(recipe, stop_first_after=None):
    """It holds what a run without failures has at the same step."""
    step, clean = saved_step(), ("--checkpoint", "clean")
    if stop_first_after:
        run_json("train", *recipe, *clean, "--stop-after", stop_first_after)
        recipe, step = (*DATA, *ENDLESS, "--resume"), step - stop_first_after
    run_json("train", *recipe, *clean, "--stop-after", step, ranks=2)
    found = safetensors.numpy.load_file(CHECKPOINT)
    for name, expected in safetensors.numpy.load_file(f"clean/{CHECKPOINT.name}").items():
        assert np.array_equal(found[name], expected), name


def test_ranks_killed_at_random_moments():
    """Each step is saved, so most of the time goes to writing. Each run resumes the last."""
    chance = random.Random(0)
    recipe = ("--classes", 3000, "--width", 32, "--batch", 4, *ENDLESS)
    options = ("--checkpoint", "run", "--checkpoint-every", 1, "--metrics", "metrics.jsonl")
    run_json("train", *recipe, *options, "--stop-after", 1, ranks=2)
    for _ in range(20):
        before = saved_step()
        with start(command("train", *options, "--resume", "--json", ranks=2)) as process:
            try:
                wait_for(lambda: saved_step() > before, process)  # noqa: B023
                time.sleep(chance.uniform(0, 0.03))
            finally:
                os.kill(rank_pid(process, chance.randrange(2)), signal.SIGKILL)
            process.communicate(timeout=LIMIT)
        assert process.returncode != 0
        assert saved_step() > before
    run_json("train", *options, "--resume", "--stop-after", 1, ranks=2)
    assert len(metrics()) == saved_step()
    assert listing("run") == [CHECKPOINT.name]
    assert_is_a_true_checkpoint(recipe)
