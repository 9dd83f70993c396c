"""Outputs that several hosts write, on a stand-in for Linux's NFS client."""

from pathlib import Path

import numpy as np
import program_reference as reference
import pytest
from program_harness import assert_fails, command, launch, listing, run, run_json, start
from train_harness import CHECKPOINT, DATA, ENDLESS, save_problem, wait_for_step

LOSS = ("loss", "--logits=x.npy", "--labels=y.npy", "--reduction=sum", "--save-grad=g.npy")


@pytest.fixture(scope="module")
def nfs(tmp_path_factory):
    library = tmp_path_factory.mktemp("nfs") / "nfs.so"
    source = Path(__file__).with_name("nfs_stand_in.c")
    build = launch(["cc", "-shared", "-fPIC", "-D_GNU_SOURCE", source, "-o", library, "-ldl"])
    assert build.returncode == 0, build.stderr
    return {"LD_PRELOAD": str(library)}


@pytest.mark.parametrize("shape", [(40, 11), (5, 3001)])
def test_no_rank_undoes_its_neighbours_bytes(nfs, shape):
    logits, labels = reference.random_batch(shape)
    np.save("x.npy", logits)
    np.save("y.npy", labels)
    run_json(*LOSS, ranks=3, env=nfs)
    want = reference.plain(logits, labels)
    reference.assert_entries(np.load("g.npy"), want.grad, want.grad_size)
    whole = Path("g.npy").read_bytes()

    assert_fails(run(*LOSS, ranks=2, env={**nfs, "LOCKS": "refused"}), "cannot lock", status=1)
    assert (listing(), Path("g.npy").read_bytes()) == (["g.npy", "x.npy", "y.npy"], whole)

    # It is the locks that keep the file whole.
    run_json(*LOSS, ranks=3, env={**nfs, "LOCKS": "ignored"})
    assert Path("g.npy").read_bytes() != whole


def test_a_checkpoint_is_the_same_as_on_a_local_disk(nfs):
    save_problem()
    run_json("train", *DATA, "--steps", 3, "--checkpoint", "local", ranks=2)
    run_json("train", *DATA, "--steps", 3, "--checkpoint", "run", ranks=2, env=nfs)
    assert CHECKPOINT.read_bytes() == Path("local", CHECKPOINT.name).read_bytes()


def test_a_run_on_another_host_is_kept_out_of_the_folder(nfs):
    save_problem()
    call = ("train", *DATA, *ENDLESS, "--checkpoint", "run", "--checkpoint-every", 10**9)
    with start(command(*call, "--metrics", "metrics.jsonl", "--json"), nfs) as first:
        wait_for_step(first)
        second = run(*call, "--stop-after", 1, env=nfs)
    assert_fails(second, "another run")
    assert listing("run") == [CHECKPOINT.name]
