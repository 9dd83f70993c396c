"""shardloss train: however a run is asked to stop, it saves its work."""

import contextlib
import json
import os
import signal
import time
from pathlib import Path

import pytest
from program_harness import LIMIT, command, listing, rank_pid, run, run_json, start, wait_for
from train_harness import (
    DATA,
    ENDLESS,
    HELD_OUT,
    metrics,
    save_problem,
    saved_step,
    wait_for_step,
)

TRAIN = ("train", *DATA, *ENDLESS, "--batch", 16)
METRICS = ("--metrics", "metrics.jsonl")
WEIGHTS = ("--save-weights", "head.safetensors")
FOLDER = ("--checkpoint", "run", "--checkpoint-every", 10**9)


@pytest.fixture(autouse=True)
def problem(in_empty_folder):
    save_problem()
    save_problem(40, "v", seed=1)


def finish(process):
    output, errors = process.communicate(timeout=LIMIT)
    assert (process.returncode, errors) == (0, "")
    return output


@contextlib.contextmanager
def full_pipe():
    """A pipe named "pipe". It holds its writer until it is read."""
    os.mkfifo("pipe")
    with open(os.open("pipe", os.O_RDWR | os.O_NONBLOCK), "r+b", buffering=0) as pipe:
        while pipe.write(b"\n" * 4096):
            pass
        yield pipe


@contextlib.contextmanager
def held_in_first_step(*arguments):
    """Gives the process, and the pipe of its metrics."""
    with full_pipe() as pipe, start(command(*arguments, "--metrics", "pipe")) as process:
        assert any(line.startswith("step 1/") for line in process.stdout)
        yield process, pipe


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGUSR2", "SIGINT", "SIGHUP", "SIGXCPU"])
def test_a_signal_saves_the_weights_without_a_checkpoint(name):
    with start(command(*TRAIN, *METRICS, *WEIGHTS, "--json")) as process:
        wait_for_step(process)
        process.send_signal(signal.Signals[name])
        result = json.loads(finish(process))
    assert (result["stopped_by"], result["finished"]) == (name, False)
    run_json(*TRAIN, "--stop-after", result["steps"], "--save-weights", "same.safetensors")
    assert Path("head.safetensors").read_bytes() == Path("same.safetensors").read_bytes()


@pytest.mark.parametrize("name", ["SIGTERM", "SIGUSR1", "SIGINT"])
def test_a_signal_to_one_rank_saves_the_checkpoint(name):
    with start(command(*TRAIN, *METRICS, *FOLDER, "--json", ranks=2)) as process:
        wait_for_step(process)
        os.kill(rank_pid(process, 1), signal.Signals[name])
        result = json.loads(finish(process))
    assert result["stopped_by"] == name
    assert saved_step() == result["steps"] == len(metrics())


def test_ctrl_c_to_mpirun_saves_the_checkpoint():
    words = command(*TRAIN, *METRICS, *FOLDER, "--json", ranks=2)
    words[words.index("odls_base_sigkill_timeout") + 1] = 1  # Open MPI's default
    with start(words) as process:
        wait_for_step(process)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=LIMIT)
    assert saved_step() == len(metrics())


def test_a_second_ctrl_c_ends_at_once():
    with held_in_first_step(*TRAIN, *FOLDER, *WEIGHTS) as (process, _):
        process.send_signal(signal.SIGINT)
        time.sleep(0.2)
        assert process.poll() is None
        while process.poll() is None:
            process.send_signal(signal.SIGINT)
            time.sleep(0.05)
    assert process.returncode == -signal.SIGINT
    assert not any(name.endswith(".safetensors") for name in listing() + listing("run"))


def test_a_run_under_nohup_outlives_its_terminal():
    words = ["nohup", *command(*TRAIN, *FOLDER, "--stop-after", 3, "--metrics", "pipe")]
    with full_pipe() as pipe, start(words) as process:
        assert any(line.startswith("step 1/") for line in process.stdout)
        process.send_signal(signal.SIGHUP)
        pipe.read()
        finish(process)
    assert saved_step() == 3


def test_a_log_that_nobody_reads_any_more_saves_the_run():
    """Ctrl-C ends the reader too, in `shardloss train | tee log`."""
    with start(command(*TRAIN, *METRICS, *FOLDER, *WEIGHTS)) as process:
        wait_for_step(process)
        process.stdout.close()
        assert process.wait(LIMIT) == 1
    assert saved_step() == len(metrics())
    assert "head.safetensors" in listing()


def test_metrics_that_cannot_be_written_save_the_run():
    result = run(*TRAIN, *FOLDER, *WEIGHTS, "--metrics", "/dev/full", ranks=2)
    assert (result.returncode, saved_step()) == (1, 1)
    assert "/dev/full: cannot write" in result.stderr
    assert "head.safetensors" in listing()


def test_a_validation_that_fails_saves_the_run():
    with held_in_first_step(*TRAIN, *HELD_OUT, *FOLDER, "--validate-every", 2) as (process, pipe):
        os.truncate("vx.npy", 0)
        pipe.read()
        errors = process.communicate(timeout=LIMIT)[1]
    assert (process.returncode, saved_step()) == (1, 2)
    assert "vx.npy: cannot read" in errors


def test_a_stop_before_the_first_step_leaves_older_weights():
    Path("head.safetensors").write_text("old")
    words = ["sh", "-c", 'exec "$@" >pipe', "sh", *command(*TRAIN, *METRICS, *WEIGHTS)]
    with full_pipe() as pipe, start(words) as process:
        wait_for(Path("metrics.jsonl").exists, process)
        process.send_signal(signal.SIGTERM)
        pipe.read()
        finish(process)
    assert (metrics(), Path("head.safetensors").read_text()) == ([], "old")


@pytest.mark.parametrize("steps", [1, 3])
def test_a_validation_that_was_cut_short_is_made_up_for(steps):
    recipe = ("train", *DATA, *HELD_OUT, "--steps", steps, "--batch", 16, "--validate-every", 1)
    run_json(*recipe, "--metrics", "unbroken.jsonl")
    with held_in_first_step(*recipe, *FOLDER) as (process, pipe):
        process.send_signal(signal.SIGTERM)
        written = pipe.read()
        assert "stopped_by       SIGTERM" in finish(process)
        Path("metrics.jsonl").write_bytes((written + (pipe.read() or b"")).lstrip())
    assert (metrics("step"), saved_step()) == ([1], 1)

    for _ in "the rest", "nothing more":
        run_json("train", *DATA, *HELD_OUT, *METRICS, "--checkpoint", "run", "--resume")
        for key in "step", "loss", "validation_loss", "top1":
            assert metrics(key) == metrics(key, "unbroken.jsonl")
