"""Contexts of the C library: one for each group of ranks, made by the group's first call."""

import functools
import os
import sys
import threading
import weakref
from collections.abc import Callable
from ctypes import c_void_p, pointer
from typing import Any, Protocol

from . import _errors
from ._library import Allgather, Collective, Config, Info, Sum, library

_owner: int | None = None  # the process that started the OpenCL runtime


class Transport(Protocol):
    """Carries messages in place of MPI. Arguments are addresses of host memory."""

    rank: int
    ranks: int

    def allgather(self, mine: int, everyone: int, size: int) -> None: ...
    def sum(self, values: int, count: int) -> None: ...


def _check_process() -> None:
    if _owner not in (None, os.getpid()):
        raise _errors.DeviceError(
            "this process was forked from one that had used shardloss, and OpenCL does not "
            "survive a fork: start it with the 'spawn' method"
        )


def _destroy(handle: c_void_p, lock: threading.Lock) -> None:
    # At exit, a daemon thread may still be in a call.
    if _owner == os.getpid() and not lock.locked():
        library.shardloss_context_destroy(handle)


def _callback(method: Callable[..., None], failures: list[BaseException]) -> Callable[..., int]:
    """An exception cannot cross the C library, so it waits in `failures`."""

    def call(_user: None, *arguments: int) -> int:
        try:
            method(*arguments)
        except BaseException as error:
            failures.append(error)
            late = isinstance(error, TimeoutError)
            return (_errors.DeadlineError if late else _errors.CollectiveError).status
        return 0

    return call


class Context:
    """Collective. The ranks are those of an mpi4py communicator, of a transport, or just this."""

    def __init__(self, comm: Any = None, transport: Transport | None = None, threads: int = 0):
        global _owner
        _check_process()
        _owner = os.getpid()
        self._lock = threading.Lock()
        self._failures: list[BaseException] = []
        self._handle, self._threads = c_void_p(), threads
        self._config = Config(threads=threads)  # keeps the callbacks alive
        if comm is not None:
            self._config.comm = sys.modules["mpi4py.MPI"]._addressof(comm)
        if transport is not None:
            self._config.collective = pointer(
                Collective(
                    rank=transport.rank,
                    ranks=transport.ranks,
                    allgather=Allgather(_callback(transport.allgather, self._failures)),
                    sum=Sum(_callback(transport.sum, self._failures)),
                )
            )
        status = library.shardloss_context_create(self._config, self._handle)
        weakref.finalize(self, _destroy, self._handle, self._lock)
        if status:
            raise self._error(status)

    def _error(self, status: int) -> BaseException:
        message = library.shardloss_message(self._handle).decode(errors="replace")
        if not self._failures:
            return _errors.BY_STATUS[status](message)
        cause = self._failures.pop()
        if not isinstance(cause, Exception):  # such as KeyboardInterrupt
            return cause
        error = _errors.BY_STATUS[status](f"{message}: {cause}")
        error.__cause__ = cause
        return error

    def run(self, function: Callable[..., int], *arguments: Any) -> None:
        """Calls a function of the library that takes the context first."""
        _check_process()
        with self._lock:
            if status := function(self._handle, *arguments):
                raise self._error(status)

    def limit_threads(self, threads: int) -> "Context":
        """0 is no limit. The count never rises above the one that the context started with."""
        if threads != self._threads:
            self.run(library.shardloss_context_set_threads, threads)
            self._threads = threads
        return self

    def info(self) -> dict[str, Any]:
        info = Info()
        self.run(library.shardloss_context_info, info)
        values = {name: getattr(info, name) for name, *_ in Info._fields_}
        del values["size"], values["queue"]
        return values | {
            "kernel_shape": "gpu" if info.kernel_shape == 2 else "cpu",
            **{
                name: values[name].decode(errors="replace")
                for name in ("host", "platform", "device")
            },
        }


@functools.cache
def _alone(threads: int) -> Context:
    return Context(threads=threads)


@functools.cache
def _comm_key() -> int:
    return int(sys.modules["mpi4py.MPI"].Comm.Create_keyval())


def context_of(comm: Any, threads: int = 0) -> Context:
    """The context of an mpi4py communicator, which lives until that is freed, or of None."""
    if comm is None:
        return _alone(threads)
    # Importing mpi4py.MPI would start MPI. Whoever holds a communicator has imported it.
    mpi = sys.modules.get("mpi4py.MPI")
    if mpi is None or not isinstance(comm, mpi.Comm) or not comm or comm.Is_inter():
        raise _errors.InvalidArgumentError(
            f"{comm!r} is not a communicator or group that this rank belongs to"
        )
    context: Context | None = comm.Get_attr(_comm_key())
    if context is None:
        context = Context(comm, threads=threads)
        comm.Set_attr(_comm_key(), context)
    return context.limit_threads(threads)
