"""A link takes the library's steps on one device, with one group's collectives between them.

This is the only module that treats CPU and CUDA tensors differently.
"""

import ctypes
import functools
import importlib.util
import struct
import weakref
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._context import Context
from .._errors import Error, InvalidArgumentError, as_error, of_status
from .._transport import Bytes, Transport, kept_with, view
from ._groups import GroupTransport, carries_host_tensors, named

Arguments = dict[str, Any]

# Up to this many elements, one thread is done before a pool of threads has woken.
_SMALL = 750_000

_CPU = torch.device("cpu")


class Link:
    """For CPU tensors in one process. Its calls wait, so their errors come at once."""

    def __init__(self, context: Context) -> None:
        self.context = context

    def call(self, name: str, arguments: Arguments) -> None:
        """A function of the library that takes no steps."""
        try:
            self.context.call(name, arguments, to_dlpack)
        except (TypeError, ValueError) as error:
            raise as_error(error) from error.__cause__

    def step(self, name: str, arguments: Arguments) -> None:
        """A step that sends nothing."""
        arguments["steps.wait"] = 1
        self.call(name, arguments)

    def collective(self, name: str, arguments: Arguments, rows: int, shapes: object = None) -> None:
        """`rows` and `shapes` decide the sizes of messages, so all ranks must have the same."""
        self.step(name, arguments)

    def gather(self, mine: Bytes) -> Bytes:
        """Every rank's bytes, a row each. It waits."""
        transport = self.context.transport
        return mine[None] if transport is None else transport.start_gather(mine)()

    def _gather_short(self, mine: Bytes) -> Bytes:
        return self.gather(mine)

    def most(self, count: int) -> int:
        """The largest of the ranks' counts. It waits."""
        counts = self._gather_short(np.array([count], np.int64).view(np.uint8))
        return int(np.ascontiguousarray(counts).view(np.int64).max())

    def agree(self, error: Exception | None) -> None:
        """Raises the error, on all ranks if the link can."""
        if error is not None:
            raise as_error(error)


class GroupLink(Link):
    """For CPU tensors on several ranks.

    A transport cannot survive messages of unequal size. So each call opens with a check of an
    agreed size, which has a rank's error or the size of its message. A message that fits rides in
    the check. Before a longer one, the check travels during the scan.
    """

    _HEADER = struct.Struct("5q")  # status, call, rows, shapes, message size
    _LEAST_ROOM, _MOST_ROOM = 4096 - _HEADER.size, 1 << 19
    _DISAGREEMENTS = (
        "which call to make",
        "the number of rows",
        "the options or the layer's shape",
        "the logits' type, the labels or the results asked for",
    )

    def __init__(self, transport: Transport) -> None:
        super().__init__(Context(transport, torch.get_num_threads()))
        self._transport = transport
        self._facts = 0, 0, 0
        self._room = self._LEAST_ROOM  # for a message in the check
        self._checked = False
        self._check: Callable[[], Bytes] | None = None  # on its way

    def _start_check(self, status: int, size: int, content: Bytes | None) -> Callable[[], Bytes]:
        packet = np.zeros(self._HEADER.size + self._room, np.uint8)
        self._HEADER.pack_into(packet.data, 0, status, *self._facts, size)
        if content is not None:
            packet[self._HEADER.size :][: content.size] = content
        return self._transport.start_gather(packet)

    def _fit_room(self, size: int) -> None:
        """The next message is likely to be like the last. All ranks have agreed on its size."""
        if size > self._room or self._room // 16 > size > 0:
            self._room = size + size // 4 if size <= self._MOST_ROOM else 0
            self._room = max(self._room, self._LEAST_ROOM)

    def _read_check(self, wait: Callable[[], Bytes]) -> Bytes:
        """Raises what any rank refused. Returns the contents."""
        self._check, self._checked = None, True
        packets = wait()
        headers, contents = packets[:, : self._HEADER.size], packets[:, self._HEADER.size :]
        if headers.tobytes() == headers[0].tobytes() * len(headers) and not headers[0, 0]:
            self._fit_room(self._HEADER.unpack(headers[0].tobytes())[-1])
            return contents
        statuses, *facts = zip(*self._HEADER.iter_unpack(headers.tobytes()), strict=True)
        for rank, status in enumerate(statuses):
            if status:
                message = contents[rank].tobytes().rstrip(b"\0").decode(errors="replace")
                raise of_status(status)(message if all(statuses) else f"rank {rank}: {message}")
        what, values = next(
            pair for pair in zip(self._DISAGREEMENTS, facts, strict=True) if len(set(pair[1])) > 1
        )
        span = f": from {min(values)} to {max(values)}" if values is facts[1] else ""
        raise InvalidArgumentError(f"ranks disagree on {what}{span}")

    def _gather_short(self, mine: Bytes) -> Bytes:
        with self.context.lock:
            self._facts = 0, 0, 0
            return self._read_check(self._start_check(0, mine.size, mine))[:, : mine.size]

    def _gather_long(self, message: Bytes, failure: Exception | None = None) -> Bytes:
        """A last byte tells of a rank whose scan failed after its check had left."""
        everyone = self.gather(np.append(message, np.uint8(failure is not None)))
        if everyone[:, -1].any():
            self.agree(failure)
        return everyone[:, :-1]

    def allgather(self, mine: int, everyone: int, size: int) -> None:
        """The library calls this and `sum`."""
        message = view(mine, size)
        if self._checked or self._check is not None or size > self._room:
            if not self._checked:
                self._read_check(self._check or self._start_check(0, size, None))
            messages = self._gather_long(message)
        else:
            messages = self._read_check(self._start_check(0, size, message))[:, :size]
        view(everyone, messages.size).reshape(messages.shape)[:] = messages

    def sum(self, values: int, count: int) -> None:
        if not self._checked:
            self._read_check(self._start_check(0, 0, None))
        self._transport.sum(values, count)

    def collective(self, name: str, arguments: Arguments, rows: int, shapes: object = None) -> None:
        call = zlib.crc32(name.encode()) + (arguments.get("steps.output") or 0)
        with self.context.lock:
            self._facts = call, rows, zlib.crc32(repr(shapes).encode())
            self._checked, self._check, size = False, None, 0
            try:
                if name == "enqueue":
                    sizes = arguments | {"steps.message_bytes": 0}
                    self.step("size_steps", sizes)
                    size = sizes["steps.message_bytes"]
                elif name == "loss_grad":  # it sends its own messages, once the ranks agree
                    self.step("size_steps", dict(arguments))
                    self._read_check(self._start_check(0, 0, None))
                if size > self._room:
                    self._check = self._start_check(0, size, None)
                arguments["steps.user"] = self
                self.step(name, arguments)
            except Exception as error:
                if self._check is not None:
                    self._read_check(self._check)
                    self._gather_long(np.zeros(size, np.uint8), error)
                if not self._checked:
                    self.agree(error)
                raise
            if not self._checked:  # there was nothing to send
                self._read_check(self._check or self._start_check(0, 0, None))

    def agree(self, error: Exception | None) -> None:
        status, message = 0, None
        if error is not None:
            status = as_error(error).status
            message = np.frombuffer(str(error).encode(errors="replace")[: self._room], np.uint8)
        with self.context.lock:
            self._facts = 0, 0, 0
            try:
                self._read_check(self._start_check(status, 0, message))
            except Error as common:
                raise common from error


@functools.cache
def load_cuda_libraries() -> None:
    """Loads those of PyTorch's wheels, so that the library finds them by name."""
    package = importlib.util.find_spec("nvidia")
    major = (torch.version.cuda or "").partition(".")[0]
    for folder in (package and package.submodule_search_locations) or ():
        for name in "libnvrtc-builtins", "libnvrtc", "libcublas":
            for path in Path(folder).glob(f"*/lib/{name}.so.{major}*"):
                ctypes.CDLL(str(path))


# Newer releases have the first name, and warn of the second.
_gather_into = getattr(dist, "all_gather_single", None) or dist.all_gather_into_tensor


class CudaLink(Link):
    """Its calls only enqueue work on the current stream. A fault is raised by the next forward."""

    def __init__(self, context: Context, device: torch.device, group: Any) -> None:
        super().__init__(context)
        self._device = device
        # Without a torch.distributed group, the context's own transport serves, and waits.
        self._group = weakref.ref(group) if isinstance(group, dist.ProcessGroup) else None
        self._workspace = torch.empty(0)
        _cuda_links.append(weakref.ref(self))

    def call(self, name: str, arguments: Arguments) -> None:
        with self.context.lock:
            stream = torch.cuda.current_stream(self._device).cuda_stream
            self.context.call("context_set_queue", {"config.queue": stream})
            super().call(name, arguments)

    def step(self, name: str, arguments: Arguments) -> None:
        with self.context.lock:
            sizes = arguments | {"steps.workspace_bytes": 0}
            super().call("size_linear" if "layer.hidden" in arguments else "size_steps", sizes)
            size = sizes["steps.workspace_bytes"]
            self._workspace = torch.empty(size, dtype=torch.uint8, device=self._device)
            try:
                self.call(name, arguments | {"steps.workspace": self._workspace})
            finally:
                self._workspace = torch.empty(0)

    def collective(self, name: str, arguments: Arguments, rows: int, shapes: object = None) -> None:
        if torch._C._current_graph_task_id() < 0 and not torch.cuda.is_current_stream_capturing():
            self.check()
        if self._group is not None:
            arguments["steps.user"] = self
        self.step(name, arguments)

    def check(self) -> None:
        self.context.call("check", {})

    def _part(self, address: int, size: int) -> Tensor:
        return self._workspace.narrow(0, address - self._workspace.data_ptr(), size)

    def allgather(self, mine: int, everyone: int, size: int) -> None:
        """The library calls this and `sum`, with addresses in the workspace."""
        assert self._group is not None
        group = self._group()
        whole = self._part(everyone, size * dist.get_world_size(group))
        _gather_into(whole, self._part(mine, size), group)

    def sum(self, values: int, count: int) -> None:
        assert self._group is not None
        dist.all_reduce(self._part(values, 4 * count).view(torch.float32), group=self._group())


_cuda_links: list["weakref.ref[CudaLink]"] = []  # in order, so that all ranks check alike


def check_all() -> None:
    for reference in _cuda_links:
        if (link := reference()) is not None:
            link.check()


_alone: dict[Any, Link] = {}  # by CUDA device, or by the count of threads
_of_groups: "weakref.WeakKeyDictionary[Any, dict[Any, Link]]" = weakref.WeakKeyDictionary()


def _cuda_link(device: torch.device, group: Any, transport: Transport | None) -> Link:
    load_cuda_libraries()
    return CudaLink(Context(transport, gpu=device.index), device, group)


def _link_alone(threads: int) -> Link:
    # The first context settles how PoCL binds its threads, so that one should have them all.
    for count in torch.get_num_threads(), threads:
        if count not in _alone:
            _alone[count] = Link(Context(None, count))
    return _alone[threads]


def link_on(group: Any, device: torch.device) -> Link:
    """Collective the first time. `group` is a plain group, or its name."""
    if device.type not in ("cpu", "cuda"):
        raise InvalidArgumentError(f"shardloss takes CPU and CUDA tensors, not those on {device}")
    if group is None and device == _CPU:
        return _link_alone(torch.get_num_threads())
    group = named(group) if isinstance(group, str) else group
    is_torch = isinstance(group, dist.ProcessGroup)
    links = (
        _alone
        if group is None
        else _of_groups.setdefault(group, {})
        if is_torch
        else kept_with(group)
    )
    link = links.get(device)
    if link is None:
        if device == _CPU and not carries_host_tensors(group):
            raise InvalidArgumentError("the tensors are on the CPU, and the group takes none there")
        transport: Any = GroupTransport(group, device) if is_torch else links.get("transport")
        if device != _CPU:
            link = _cuda_link(device, group, transport)
        elif transport.ranks > 1:
            link = GroupLink(transport)
        else:
            link = Link(Context(None, torch.get_num_threads()))
        links[device] = link
    if device == _CPU and link.context.threads != torch.get_num_threads():
        link.context.limit_threads(torch.get_num_threads())
    return link


def link_for(group: Any, tensor: Tensor) -> Link:
    """The link for work in proportion to the tensor's size."""
    if group is None and tensor.is_cpu and tensor.numel() <= _SMALL:
        return _alone.get(1) or _link_alone(1)
    return link_on(group, tensor.device)


def refuse(group: Any, given: Any, error: Exception) -> NoReturn:
    """Raises an error found before a collective call. With CPU tensors, every rank raises it.

    The other ranks are already on their way into that call, and this one meets them there.
    """
    traced = torch.compiler.is_compiling() or torch._guards.detect_fake_mode() is not None
    on_host = not isinstance(given, Tensor) or given.is_cpu
    if group is not None and on_host and not traced:
        group = named(group) if isinstance(group, str) else group
        if carries_host_tensors(group):
            link_on(group, _CPU).agree(error)
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    raise as_error(error)
