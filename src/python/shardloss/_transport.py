"""What carries host messages between ranks. The library itself is built without MPI."""

import ctypes
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import CollectiveError, DeadlineError, InvalidArgumentError

Bytes = NDArray[np.uint8]
Pending = Callable[[], NDArray[Any]]  # waits for a collective, and returns its result

_MPI_TIMEOUT = 600.0

# A collective cannot be cancelled, so one that nobody waits for keeps its memory here. If gloo's
# own thread freed it, PyTorch 2.6 would deadlock as it destroys the group.
abandoned: list[Any] = []


def chosen_timeout() -> float:
    """SHARDLOSS_TIMEOUT, or 0. The library refuses a value that is no positive number."""
    try:
        return max(float(os.environ.get("SHARDLOSS_TIMEOUT", 0)), 0.0)
    except ValueError:
        return 0.0


def view(address: int, size: int) -> Bytes:
    return np.frombuffer(memoryview((ctypes.c_char * size).from_address(address)), np.uint8)


class Transport:
    """Collectives work on arrays of their own, which may still be written after a timeout."""

    def __init__(self, rank: int, ranks: int) -> None:
        self.rank, self.ranks = rank, ranks
        self._broken: CollectiveError | None = None

    def _start_gather(self, mine: Bytes) -> Pending:
        raise NotImplementedError

    def _start_sum(self, values: NDArray[np.float32]) -> Pending:
        raise NotImplementedError

    def _guarded(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """After one collective has failed or been interrupted, the ranks are out of step."""
        if self._broken is not None:
            raise type(self._broken)(*self._broken.args)
        try:
            return step(*arguments)
        except BaseException as error:
            kind = DeadlineError if isinstance(error, TimeoutError) else CollectiveError
            message = f"could not reach the other ranks: {error!r}"
            self._broken = kind(message)
            if isinstance(error, Exception):
                raise kind(message) from error
            raise

    def start_gather(self, mine: Bytes) -> Callable[[], Bytes]:
        """Takes over `mine`. The result has a row for each rank."""
        pending = self._guarded(self._start_gather, mine)
        return lambda: self._guarded(pending).reshape(self.ranks, mine.size)

    # The library calls these two, with addresses.

    def allgather(self, mine: int, everyone: int, size: int) -> None:
        view(everyone, size * self.ranks)[:] = self.start_gather(view(mine, size).copy())().ravel()

    def sum(self, values: int, count: int) -> None:
        numbers = view(values, 4 * count).view(np.float32)
        numbers[:] = self._guarded(self._guarded(self._start_sum, numbers.copy()))


class MpiTransport(Transport):
    """Collective. Works on a duplicate of an mpi4py communicator, of whatever MPI."""

    def __init__(self, comm: Any) -> None:
        super().__init__(comm.Get_rank(), comm.Get_size())
        self._timeout = chosen_timeout() or _MPI_TIMEOUT
        self._comm, request = comm.Idup()
        self._guarded(self._wait, request)

    def _wait(self, request: Any, *buffers: Any) -> None:
        """Spins at first, then lets ranks that share the core run, then sleeps."""
        started = time.monotonic()
        try:
            while not request.Test():
                waited = time.monotonic() - started
                if waited > self._timeout:
                    raise TimeoutError(f"no answer in {self._timeout:g} s")
                if waited > 0.1:
                    time.sleep(50e-6)
                elif waited > 10e-6:
                    os.sched_yield()
        except BaseException:
            abandoned.append((request, buffers))
            raise

    def _pending(self, request: Any, mine: NDArray[Any], result: NDArray[Any]) -> Pending:
        def wait() -> NDArray[Any]:
            self._wait(request, mine, result)
            return result

        return wait

    def _start_gather(self, mine: Bytes) -> Pending:
        everyone = np.empty(self.ranks * mine.size, np.uint8)
        return self._pending(self._comm.Iallgather(mine, everyone), mine, everyone)

    def _start_sum(self, values: NDArray[np.float32]) -> Pending:
        total = np.empty_like(values)
        return self._pending(self._comm.Iallreduce(values, total), values, total)

    def free(self) -> None:
        if self._broken is None and not sys.modules["mpi4py.MPI"].Is_finalized():
            self._comm.Free()


_comm_key: int | None = None


def kept_with(comm: Any) -> dict[Any, Any]:
    """Collective. A dict that lasts until the communicator is freed, with its "transport"."""
    global _comm_key
    # Importing mpi4py.MPI would start MPI. Whoever holds a communicator has imported it.
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Comm) or not comm or comm.Is_inter():
        raise InvalidArgumentError(
            f"{comm!r} is not a communicator or group that this rank belongs to"
        )
    if _comm_key is None:
        _comm_key = mpi.Comm.Create_keyval(delete_fn=lambda _, __, kept: kept["transport"].free())
    kept: dict[Any, Any] | None = comm.Get_attr(_comm_key)
    if kept is None:
        kept = {"transport": MpiTransport(comm)}
        comm.Set_attr(_comm_key, kept)
    return kept
