"""Every rank runs these checks, under the launchers of test_python_launchers.py."""

import os

import pytest
import torch.distributed as dist


@pytest.fixture(scope="session")
def world():
    if "TORCHELASTIC_RUN_ID" in os.environ:
        dist.init_process_group(os.environ.get("BACKEND", "gloo"))
        yield dist.group.WORLD
        dist.destroy_process_group()
    else:
        from mpi4py import MPI

        yield MPI.COMM_WORLD


@pytest.fixture
def rank(world):
    return world.rank() if isinstance(world, dist.ProcessGroup) else world.rank


@pytest.fixture
def ranks(world):
    return world.size() if isinstance(world, dist.ProcessGroup) else world.size
