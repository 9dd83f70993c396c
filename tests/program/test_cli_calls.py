"""The command line, and `info`."""

import os
import pty
import re
import socket
import subprocess

import pytest
from program_harness import LIMIT, MPIRUN, PROGRAM, assert_fails, command, launch, run, run_json


def test_help_and_version_come_once():
    assert re.fullmatch(r"shardloss \d+\.\d+\.\d+\n", run("--version", ranks=2).stdout)
    assert re.search(r"(?s)\n  loss .*\n  info ", run("--help").stdout)
    result = run("loss", "--help", ranks=2)
    assert (result.returncode, result.stderr, result.stdout.count("--save-grad")) == (0, "", 1)


@pytest.mark.parametrize(
    ("call", "words"),
    [
        ("", "subcommand"),
        ("lose", "'lose'"),
        ("loss --bogus", "'--bogus'"),
        ("loss stray", "'stray'"),
        ("loss --axis", "--axis needs a value"),
        ("loss --json=1", "--json takes no value"),
        ("loss --axis=1x", "an integer, not '1x'"),
        ("loss --axis 4294967297", "no axis 4294967297"),
        ("loss --axis 2", "no axis 2"),
        ("loss --ignore-index 99999999999999999999", "an integer"),
        ("loss --reduction none", "mean|sum"),
        ("loss --label-smoothing 1.5", "from 0 to 1"),
        ("loss --softcap 0", "above 0"),
        ("loss --logit-scale nan", "finite"),
        ("loss --margin 1,0.5", "3 finite numbers"),
        ("loss --margin 1,0.5,0,0", "3 finite numbers"),
        ("loss --margin 1,nan,0", "3 finite numbers"),
        ("loss --beta 1.5", "from 0 to 1"),
        ("train --sample-rate 0", "above 0 and at most 1"),
        ("train --sample-rate 1.01", "above 0 and at most 1"),
        ("loss --top-k 32001", "more than the 32000 classes"),
        ("loss --labels y.npy", "need --logits"),
        ("loss --logits x.npy", "--labels"),
    ],
)
def test_wrong_call(call, words):
    assert_fails(run(*call.split()), words)


NO_TARGET = "loss --logits x --entropy"
TEACHER = "loss --logits x --teacher t"
FILES = "train --features x --labels y"


@pytest.mark.parametrize(
    ("call", "unused", "words"),
    [
        (NO_TARGET, "--reduction sum", "needs a target"),
        (NO_TARGET, "--denominator 2", "needs a target"),
        (NO_TARGET, "--z-loss 0.1", "needs a target"),
        (NO_TARGET, "--label-smoothing 0.1", "needs a target"),
        (NO_TARGET, "--class-weights w", "needs a target"),
        (NO_TARGET, "--row-weights w", "needs a target"),
        (NO_TARGET, "--save-grad g", "needs a target"),
        (NO_TARGET, "--save-loss l", "needs a target"),
        (NO_TARGET, "--save-z-loss l", "needs a target"),
        (TEACHER, "--ignore-index 0", "needs --labels"),
        (TEACHER, "--multi-label", "needs --labels"),
        (TEACHER, "--accuracy", "needs --labels"),
        (TEACHER, "--save-log-probs l", "needs --labels"),
        (TEACHER, "--top-k 3", "needs --labels, --save-top-k"),
        (TEACHER, "--soft-targets q", "does not go with --teacher"),
        (TEACHER, "--label-smoothing 0.1", "does not go with --teacher"),
        (TEACHER, "--class-weights w", "does not go with --teacher"),
        (f"{TEACHER} --labels y", "--label-weights w", "goes with neither --soft-targets"),
        ("loss --multi-label", "--save-log-probs l", "goes with neither --multi-label"),
        ("loss", "--divergence forward", "needs --teacher"),
        (TEACHER, "--beta 0.5", "needs --divergence js"),
        (f"{TEACHER} --divergence reverse", "--beta 0.5", "needs --divergence js"),
        (NO_TARGET, "--margin 1,0.5,0", "needs --labels"),
        (f"{TEACHER} --labels y", "--margin 1,0.5,0", "goes with neither --soft-targets"),
        ("loss --logits x --labels y --soft-targets q", "--margin 1,0,0.3", "goes with neither"),
        ("loss --multi-label", "--margin 1,0.5,0", "goes with neither --multi-label"),
        ("loss --top-k 5", "--margin 1,0.5,0", "does not go with --top-k"),
        ("loss", "--save-top-k k", "needs --top-k"),
        ("loss", "--save-top-k-log-probs k", "needs --top-k"),
        ("loss --reduction sum", "--denominator 2", "needs --reduction mean"),
        ("train", "--resume", "needs --checkpoint"),
        ("train", "--checkpoint-every 1000", "needs --checkpoint"),
        ("train --json", "--log-every 5", "does not go with --json"),
        ("train --no-shuffle", "--seed 0", "has nothing to choose"),
        ("train --no-bias", "--initial-bias b", "goes with neither --no-bias"),
        ("train --normalize", "--initial-bias b", "goes with neither --no-bias nor --normalize"),
        ("train", "--margin 1,0.5,0", "needs --normalize"),
        ("train --no-shuffle --sample-rate 1", "--seed 1", "has nothing to choose"),
        ("train --validation-labels y", "--validation-features x", "needs --features"),
        (FILES, "--width 8", "is for the built-in problem"),
        (FILES, "--validate-every 5", "needs --validation-features"),
    ],
)
def test_an_option_that_would_have_no_effect_is_refused(call, unused, words):
    assert_fails(run(*call.split(), *unused.split()), f"{unused.split()[0]} {words}")


def test_wrong_timeout():
    assert_fails(run("info", env={"SHARDLOSS_TIMEOUT": "soon"}), "SHARDLOSS_TIMEOUT")


def test_every_rank_exits_with_2():
    script = '"$0" loss --logits none.npy --labels none.npy; echo $?'
    result = launch([*MPIRUN, "-np", 3, "sh", "-c", script, PROGRAM])
    assert result.stdout.split() == ["2"] * 3
    assert result.stderr == "shardloss: none.npy: cannot open: No such file or directory\n"


def test_results_that_cannot_be_printed_are_a_failure():
    assert_fails(launch(["sh", "-c", '"$0" info >/dev/full', PROGRAM]), "No space", status=1)


def test_info():
    ranks = run_json("info", ranks=3, env={"SHARDLOSS_KERNEL_SHAPE": "gpu"})
    assert [rank["rank"] for rank in ranks] == [0, 1, 2]
    assert {(r["host"], r["kernel_shape"]) for r in ranks} == {(socket.gethostname(), "gpu")}
    cpu = min(os.sched_getaffinity(0))
    text = run("info", preexec_fn=lambda: os.sched_setaffinity(0, {cpu})).stdout
    assert f"CPUs {cpu}: {ranks[0]['device']}" in text


@pytest.mark.parametrize("ranks", [1, 2])
def test_progress_on_a_terminal(ranks):
    screen, terminal = pty.openpty()
    with os.fdopen(screen, "rb", buffering=0) as shown:
        words = command("loss", ranks=ranks)
        subprocess.run(words, stdin=subprocess.DEVNULL, stderr=terminal, timeout=LIMIT, check=True)
        os.close(terminal)
        assert re.fullmatch(
            rb"(\r\[[# ]+\] +\d+% .* of 256 rows\033\[K)+\r\033\[K", shown.read(4096)
        )
