"""Ranks that stop, die or fail alone."""

import os
import signal
from pathlib import Path

import numpy as np
import program_reference as reference
import pytest
from program_harness import (
    LIMIT,
    MPIRUN,
    PROGRAM,
    assert_fails,
    command,
    launch,
    listing,
    rank_pid,
    run_json,
    start,
    wait_for,
)

CALL = ["loss", "--logits=x.npy", "--labels=y.npy", "--save-grad=g.npy"]
ELSEWHERE = ["unshare", "--user", "--map-root-user", "--uts", "sh", "-c"]
RENAME_HOST = 'hostname elsewhere && exec "$0" "$@"'


@pytest.fixture
def long_job():
    """Files that take a second or so, and an older output."""
    np.save("y.npy", np.zeros(2048, np.int64))
    np.lib.format.open_memmap("x.npy", "w+", np.float32, (2048, 1 << 16))
    Path("g.npy").write_text("old")
    yield
    assert (listing(), Path("g.npy").read_text()) == (["g.npy", "x.npy", "y.npy"], "old")


def two_hosts(*arguments):
    """Two ranks, one of which has another host's name."""
    if launch([*ELSEWHERE, RENAME_HOST, "true"]).returncode != 0:
        pytest.skip("needs a namespace for the host's name")
    first = ["-np", 1, PROGRAM, *arguments]
    # The shared-memory transport cannot copy straight between user namespaces.
    copying = ["--mca", "btl_vader_single_copy_mechanism", "none"]
    return [*MPIRUN, *copying, *first, ":", "-np", 1, *ELSEWHERE, RENAME_HOST, PROGRAM, *arguments]


def when_writing(process, rank):
    """Returns the rank's process once it has written some blocks."""
    pid = wait_for(lambda: rank_pid(process, rank), process)

    def written():
        return int(Path(f"/proc/{pid}/io").read_text().split("wchar:")[1].split()[0])

    wait_for(lambda: written() > 16 << 20, process)
    return pid


@pytest.mark.usefixtures("long_job")
@pytest.mark.parametrize("rank", [0, 1])
def test_a_stopped_rank_gives_a_timeout(rank):
    # Builds the kernels, which could itself outlast so short a deadline.
    run_json(*CALL[:-1], "--save-grad=warm.npy", ranks=2)
    os.remove("warm.npy")
    with start(command(*CALL, ranks=2), {"SHARDLOSS_TIMEOUT": "3"}) as process:
        os.kill(when_writing(process, rank), signal.SIGSTOP)
        output, errors = process.communicate(timeout=LIMIT)
    assert (process.returncode, output) == (1, "")
    assert f"shardloss: rank {1 - rank}: " in errors
    assert "timeout" in errors or "timed out" in errors


@pytest.mark.usefixtures("long_job")
@pytest.mark.parametrize("victims", [[0], [1], [0, 1]])
def test_a_killed_rank_leaves_no_partial_output(victims):
    with start(command(*CALL, ranks=2)) as process:
        for pid in [when_writing(process, rank) for rank in victims]:
            os.kill(pid, signal.SIGKILL)
        assert process.communicate(timeout=LIMIT)[0] == ""
    assert process.returncode != 0


@pytest.mark.usefixtures("long_job")
def test_across_hosts_the_survivor_removes_the_partial_output():
    words = two_hosts(*CALL)
    words[words.index("odls_base_sigkill_timeout") + 1] = 1
    with start(words) as process:
        pid = when_writing(process, 0)
        assert any(name.startswith(".shardloss-partial-") for name in listing())
        os.kill(pid, signal.SIGKILL)
        process.communicate(timeout=LIMIT)
    assert process.returncode != 0


def test_across_hosts_the_output_is_whole():
    logits, labels = reference.random_batch((50, 11))
    np.save("x.npy", logits)
    np.save("y.npy", labels)
    assert launch(two_hosts(*CALL, "--reduction=sum")).returncode == 0
    want = reference.plain(logits, labels)
    reference.assert_entries(np.load("g.npy"), want.grad, want.grad_size)
    assert listing() == ["g.npy", "x.npy", "y.npy"]


@pytest.mark.usefixtures("long_job")
def test_a_rank_that_alone_cannot_open_its_file_is_named(tmp_path_factory):
    empty = tmp_path_factory.mktemp("empty")
    words = [*command(*CALL, ranks=2), ":", "-np", 1, "--wdir", empty, PROGRAM, *CALL]
    assert_fails(launch(words), "rank 2: x.npy: cannot open")


@pytest.mark.usefixtures("long_job")
def test_a_rank_whose_part_is_cut_off_in_mid_run_is_named():
    with start(command(*CALL, ranks=2)) as process:
        when_writing(process, 1)
        os.truncate("x.npy", os.path.getsize("x.npy") - 4)
        errors = process.communicate(timeout=LIMIT)[1]
    assert (process.returncode, errors) == (2, "shardloss: rank 1: x.npy: the file is cut short\n")


def test_a_rank_without_a_device_is_named():
    words = [*command("loss", ranks=2), ":", "-np", 1, "env", "SHARDLOSS_DEVICE=none such"]
    result = launch([*words, PROGRAM, "loss"])
    assert result.returncode != 0
    assert_fails(result, "rank 2", "none such", status=result.returncode)
