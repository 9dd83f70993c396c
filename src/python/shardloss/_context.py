"""A context of the C library: one device and one group of ranks."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

from . import _native
from ._errors import DeviceError
from ._transport import Transport

_CUDA = 2  # as DLPack numbers devices

_started = _forked = False


def _note_fork() -> None:
    global _forked
    _forked = _started


os.register_at_fork(after_in_child=_note_fork)


def _refuse_fork() -> None:
    raise DeviceError(
        "this process was forked from one that had used shardloss, and neither OpenCL nor CUDA "
        "survives a fork: start it with the 'spawn' method"
    )


def _destroy(handle: object, lock: threading.RLock) -> None:
    # At exit, a daemon thread may still be in a call.
    if not _forked and lock.acquire(blocking=False):
        _native.destroy(handle)
        lock.release()


class Context:
    """Collective over the transport's ranks. Without a transport, it is this process's alone."""

    def __init__(self, transport: Transport | None, threads: int = 0, gpu: int | None = None):
        global _started
        if _forked:
            _refuse_fork()
        _started = True
        self.transport, self.threads = transport, threads
        self.lock = threading.RLock()
        config: dict[str, Any] = {"config.threads": threads}
        if gpu is not None:
            config |= {"config.device.device_type": _CUDA, "config.device.device_id": gpu}
        if transport is not None:
            config["collective.user"] = transport
            config["collective.rank"] = transport.rank
            config["collective.ranks"] = transport.ranks
        self._handle = _native.create(config)
        weakref.finalize(self, _destroy, self._handle, self.lock)

    def call(
        self, name: str, arguments: dict[str, Any], describe: Callable[[Any], Any] | None = None
    ) -> None:
        """Calls shardloss_NAME. src/python/native/arguments.h explains the other two."""
        if _forked:
            _refuse_fork()
        with self.lock:
            _native.call(self._handle, name, arguments, describe)

    def limit_threads(self, threads: int) -> None:
        """The count never rises above the one that the context started with."""
        self.call("context_set_threads", {"config.threads": threads})
        self.threads = threads

    def info(self) -> dict[str, Any]:
        answers = {key: 0 for key in _native.keys if key.startswith("info.")}
        self.call("context_info", answers)
        info: dict[str, Any] = {key.removeprefix("info."): value for key, value in answers.items()}
        return info | {"kernel_shape": "gpu" if info["kernel_shape"] == 2 else "cpu"}
