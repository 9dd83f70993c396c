"""The context of a torch.distributed group, whose own collectives carry the records."""

import ctypes
import datetime
import os
import time
import weakref
from typing import Any

import torch
import torch.distributed as dist

from .._context import Context, context_of

_contexts: "weakref.WeakKeyDictionary[dist.ProcessGroup, Context]" = weakref.WeakKeyDictionary()


def _view(address: int, size: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.frombuffer((ctypes.c_char * size).from_address(address), dtype=dtype)


class GroupTransport:
    """Works on tensors of its own, which the group may still write to after a timeout."""

    def __init__(self, group: dist.ProcessGroup) -> None:
        self.rank, self.ranks = group.rank(), group.size()
        self._group = weakref.proxy(group)

    def _wait(self, work: dist.Work) -> None:
        # The library has checked the variable. Without it, the group's own timeout holds.
        seconds = float(os.environ.get("SHARDLOSS_TIMEOUT") or 0)
        started = time.monotonic()
        try:
            work.wait(datetime.timedelta(seconds=seconds))
        except RuntimeError as error:
            if 0 < seconds <= time.monotonic() - started:
                raise TimeoutError(f"no answer in {seconds:g} s") from error
            raise

    def allgather(self, mine: int, everyone: int, size: int) -> None:
        part = _view(mine, size, torch.uint8).clone()
        whole = part.new_empty(size * self.ranks)
        self._wait(self._group._allgather_base(whole, part))
        ctypes.memmove(everyone, whole.data_ptr(), whole.nbytes)

    def sum(self, values: int, count: int) -> None:
        total = _view(values, 4 * count, torch.float32).clone()
        self._wait(self._group.allreduce([total]))
        ctypes.memmove(values, total.data_ptr(), total.nbytes)


def context_of_group(group: Any) -> Context:
    """`group` is a torch.distributed group, an mpi4py communicator, or None."""
    threads = torch.get_num_threads()
    if not isinstance(group, dist.ProcessGroup):
        return context_of(group, threads)
    context = _contexts.get(group)
    if context is None:
        context = _contexts[group] = Context(transport=GroupTransport(group), threads=threads)
    return context.limit_threads(threads)
