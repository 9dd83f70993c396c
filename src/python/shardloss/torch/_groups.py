"""Groups of ranks: what a caller may pass, its name in a traced graph, and its host messages."""

from __future__ import annotations

import ctypes
import datetime
import sys
import time
import weakref
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.distributed as dist
from numpy.typing import NDArray
from torch.distributed.device_mesh import DeviceMesh

from .._errors import InvalidArgumentError
from .._transport import Bytes, Pending, Transport, abandoned, chosen_timeout

if TYPE_CHECKING:
    from mpi4py.MPI import Comm

    Group = dist.ProcessGroup | DeviceMesh | Comm | None

_MPI = "mpi4py:"


def plain_group(group: Any) -> Any:
    """A torch.distributed group, an mpi4py communicator or None."""
    if not isinstance(group, DeviceMesh):
        return group
    if group.ndim != 1:
        raise InvalidArgumentError(f"a mesh that serves as a group has one axis, not {group.ndim}")
    return group.get_group()


def _name_of_communicator(identity: int) -> str:
    """Takes the id of an object that the caller holds.

    torch.compile can pass that, and guards on it. It keeps the result as a constant.
    """
    comm = ctypes.cast(identity, ctypes.py_object).value
    if not hasattr(comm, "py2f"):
        raise InvalidArgumentError(f"{comm!r} is not a communicator or group")
    return f"{_MPI}{comm.py2f()}"


# As torch.compiler.assume_constant_result does, without the second that its import takes.
_name_of_communicator._dynamo_marked_constant = True  # type: ignore[attr-defined]


def name_of(group: Any) -> str | None:
    if group is None:
        return None
    if isinstance(group, dist.ProcessGroup):
        return group.group_name
    return _name_of_communicator(id(group))


def named(name: str) -> Any:
    if name.startswith(_MPI):
        return sys.modules["mpi4py.MPI"].Comm.f2py(int(name.removeprefix(_MPI)))
    return dist.distributed_c10d._resolve_process_group(name)  # type: ignore[arg-type]


def place_in(group: Any) -> tuple[int, int]:
    """This rank, and the number of ranks."""
    group = named(group) if isinstance(group, str) else group
    if group is None:
        return 0, 1
    if isinstance(group, dist.ProcessGroup):
        return group.rank(), group.size()
    return group.Get_rank(), group.Get_size()


def carries_host_tensors(group: Any) -> bool:
    return not isinstance(group, dist.ProcessGroup) or torch.device("cpu") in group._device_types


class GroupTransport(Transport):
    """Messages pass through `device`, since a group of NCCL alone takes no CPU tensor."""

    def __init__(self, group: dist.ProcessGroup, device: torch.device) -> None:
        super().__init__(group.rank(), group.size())
        self._group, self._device = weakref.proxy(group), device

    def _pending(self, work: dist.Work, result: torch.Tensor) -> Pending:
        def wait() -> NDArray[Any]:
            seconds, started = chosen_timeout(), time.monotonic()
            try:
                work.wait(datetime.timedelta(seconds=seconds))  # 0: the group's own timeout
            except RuntimeError as error:
                abandoned.append(work)
                if 0 < seconds <= time.monotonic() - started:
                    raise TimeoutError(f"no answer in {seconds:g} s") from error
                raise
            return result.cpu().numpy()

        return wait

    def _start_gather(self, mine: Bytes) -> Pending:
        # Gloo's allgather is a ring. Its all-to-all moves the same bytes in one hop.
        copies = torch.from_numpy(np.tile(mine, self.ranks)).to(self._device)
        whole = torch.empty_like(copies)
        return self._pending(self._group.alltoall_base(whole, copies, [], []), whole)

    def _start_sum(self, values: NDArray[np.float32]) -> Pending:
        total = torch.from_numpy(values).to(self._device)
        return self._pending(self._group.allreduce([total]), total)
