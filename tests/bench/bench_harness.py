"""Runs `shardloss bench` for the tests in this folder."""

import json
import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = os.environ.get("SHARDLOSS_PROGRAM", str(ROOT / "build/shardloss"))
QUICK = ["--warmup", "0", "--iterations", "2"]
LOSS_OPS = [
    "loss",
    "loss-grad",
    "three-allreduce",
    "steps",
    "enqueue",
    "backward",
    "softmax",
    "log-softmax",
    "softmax-backward",
    "log-softmax-backward",
    "topk",
]


def run(command, env=None, timeout=300):
    return subprocess.run(
        [str(word) for word in command],
        env=os.environ | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        timeout=timeout,
        check=False,
    )


def bench(options, ranks=1, env=None):
    launcher = ["mpirun", "--oversubscribe", "-np", ranks] if ranks > 1 else []
    return run([*launcher, PROGRAM, "bench", *QUICK, *options.split()], env)


def results(options, ranks=1, env=None):
    done = bench(options + " --json", ranks, env)
    assert (done.returncode, done.stderr) == (0, ""), done.stdout
    return json.loads(done.stdout)
