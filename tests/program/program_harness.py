"""Runs the built program, alone or under mpirun."""

import contextlib
import json
import os
import signal
import subprocess
import time
from pathlib import Path

PROGRAM = os.path.abspath(os.environ["SHARDLOSS_PROGRAM"])
# After a failure, mpirun would add a note of its own and pause for seconds.
MPIRUN = ["mpirun", "--quiet", "--oversubscribe", "--mca", "odls_base_sigkill_timeout", "0"]
LIMIT = 180


def command(*arguments, ranks=1):
    launcher = [*MPIRUN, "-np", str(ranks)] if ranks > 1 else []
    return [*launcher, PROGRAM, *map(str, arguments)]


def launch(words, env=None, **options):
    return subprocess.run(
        list(map(str, words)),
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        errors="replace",
        timeout=LIMIT,
        check=False,
        **options,
    )


def run(*arguments, ranks=1, **options):
    return launch(command(*arguments, ranks=ranks), **options)


def run_json(*arguments, **options):
    result = run(*arguments, "--json", **options)
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout, parse_constant=lambda word: 1 / 0)


def assert_fails(result, *words, status=2):
    """One message, with all these words in it, and nothing on stdout."""
    assert (result.returncode, result.stdout) == (status, ""), result.stderr
    assert result.stderr.count("shardloss: ") == 1, result.stderr
    for word in words:
        assert str(word) in result.stderr


def restore_signals():
    """The tests themselves may run under nohup, or in a script's background."""
    for number in signal.SIGINT, signal.SIGHUP:
        signal.signal(number, signal.SIG_DFL)


@contextlib.contextmanager
def start(words, env=None):
    """A process that does not outlive a failed test."""
    with subprocess.Popen(
        list(map(str, words)),
        env={**os.environ, **(env or {})},
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=restore_signals,
    ) as process:
        try:
            yield process
        finally:
            process.terminate()
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(10)
            process.kill()


def wait_for(condition, process):
    deadline = time.monotonic() + LIMIT
    while not (value := condition()):
        assert process.poll() is None, process.communicate()
        assert time.monotonic() < deadline
        time.sleep(0.002)
    return value


def rank_pid(mpirun, rank):
    """The process of that rank, among mpirun's children; None until it has started."""
    for task in Path(f"/proc/{mpirun.pid}/task").iterdir():
        for child in (task / "children").read_text().split():
            variables = Path(f"/proc/{child}/environ").read_bytes().split(b"\0")
            if f"OMPI_COMM_WORLD_RANK={rank}".encode() in variables:
                return int(child)
    return None


def listing(folder="."):
    return sorted(os.listdir(folder))
