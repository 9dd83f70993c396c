"""Command lines that run on this machine alone, on the cores that this process may use."""

import os
import sys
from pathlib import Path

LOCAL_MPI = Path(__file__).resolve().parents[1] / "local-mpi.sh"


def environment(ranks: int, allocator: str | None) -> dict[str, str]:
    variables = {"NCCL_SOCKET_IFNAME": "lo", "PYTHONWARNINGS": "ignore", **os.environ}
    variables["OMP_NUM_THREADS"] = str(max(1, len(os.sched_getaffinity(0)) // ranks))
    if allocator:
        variables["LD_PRELOAD"] = f"{allocator} {variables.get('LD_PRELOAD', '')}".strip()
        variables["TCMALLOC_RELEASE_RATE"] = "0"
        variables["TCMALLOC_LARGE_ALLOC_REPORT_THRESHOLD"] = str(2**40)
    return variables


def mpirun(ranks: int, *command: object) -> list[str]:
    """Gives each rank its part of the cores."""
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    line = ["mpirun", "--bind-to", "none", "--oversubscribe"]
    for rank in range(ranks):
        part = ",".join(cores[rank % len(cores) :: ranks])
        line += ["-np", "1", "taskset", "--cpu-list", part, *map(str, command), ":"]
    return line[:-1]


def python(launcher: str, ranks: int, *script: str) -> list[str]:
    command = [sys.executable, *script]
    if launcher == "mpirun":
        command = mpirun(ranks, sys.executable, "-m", "mpi4py", *script)
    elif launcher == "torchrun":
        local = "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"
        command[1:1] = "-m", "torch.distributed.run", *local, f"--nproc-per-node={ranks}"
    return ["bash", "-c", 'source "$0" && exec "$@"', str(LOCAL_MPI), *command]
