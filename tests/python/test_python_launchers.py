"""Runs the checks in on_ranks/ on every rank of mpirun and of torchrun."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent

LOOPBACK = {
    "GLOO_SOCKET_IFNAME": "lo",
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "OMPI_MCA_btl": "self,vader",
    "OMPI_MCA_oob_tcp_if_include": "lo",
}


def run(*command):
    path = os.pathsep.join([str(HERE), *filter(None, [os.environ.get("PYTHONPATH")])])
    done = subprocess.run(
        command,
        env={**LOOPBACK, **os.environ, "PYTHONPATH": path, "SHARDLOSS_TIMEOUT": "120"},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=900,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def run_checks(launcher, ranks, *names):
    checks = [HERE / "on_ranks" / f"check_{name}.py" for name in names]
    output = run(*launcher, "-m", "pytest", "-qx", "-p", "no:cacheprovider", "--tb=short", *checks)
    assert len(re.findall(r"\d+ passed", output)) == ranks, output


def torchrun(ranks):
    rendezvous = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
    return sys.executable, "-m", "torch.distributed.run", *rendezvous, f"--nproc-per-node={ranks}"


def test_mpirun():
    run_checks(("mpirun", "-np", "3", sys.executable), 3, "any_group", "mpi")


def test_torchrun():
    run_checks(torchrun(2), 2, "any_group", "torchrun", "queued", "megatron")


def test_torchrun_grid():
    run_checks(torchrun(4), 4, "grid")


def test_the_manuals_program(tmp_path):
    page = (HERE.parents[1] / "docs" / "python.md").read_text()
    (tmp_path / "example.py").write_text(re.findall(r"```python\n(.*?)```", page, re.S)[0])
    losses = re.findall(r"loss (\d+\.\d+)", run(*torchrun(2), tmp_path / "example.py"))
    assert losses[0] == f"{math.log(1001):.3f}"
    assert float(losses[-1]) < 0.5
