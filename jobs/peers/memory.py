"""Measures the memory that the library takes beyond the logits, against its stated bound.

Each size gets a new context, so that buffers which a context keeps are counted. A call on two
rows comes first, which leaves out the OpenCL and MPI runtimes and the kernels.
"""

import argparse
import functools
import subprocess
import sys

import contest
import numpy as np
import resident
import shardloss

SHAPES = [(32, 32000), (2048, 50257), (1024, 128256), (100_000, 1000), (4_000_000, 20)]


def measure() -> int:
    from mpi4py import MPI

    over = False
    for rows, vocab in SHAPES:
        comm = MPI.COMM_WORLD.Dup()
        shard = shardloss.even_shard(vocab, comm.rank, comm.size)
        logits = np.ones((rows, shard.stop - shard.start), np.float32)
        labels = np.ones(rows, np.int64)
        call = functools.partial(shardloss.cross_entropy_grad, want=(), comm=comm)
        call(logits[:2], labels[:2])
        growth = resident.peak_growth(functools.partial(call, logits, labels, out=logits))
        growth, bound = comm.allreduce(growth, MPI.MAX), 128 * rows + 16 * 2**20
        over |= growth > bound
        if comm.rank == 0:
            print(f"{rows} x {vocab}: {growth / 2**20:.2f} MiB a rank, of {bound / 2**20:.1f}")
        comm.Free()
    return int(over)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--as-rank", action="store_true", help=argparse.SUPPRESS)
    if parser.parse_args().as_rank:
        return measure()
    command = ["mpirun", "--oversubscribe", "-np", "2", sys.executable, __file__, "--as-rank"]
    return subprocess.call(command, env=contest.environment())


if __name__ == "__main__":
    sys.exit(main())
