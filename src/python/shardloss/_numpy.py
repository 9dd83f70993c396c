"""The functions on NumPy arrays. Each is collective over `comm`; None is this process alone."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from ctypes import addressof, c_int64
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ._call import Call, LogitOptions, Options, Results
from ._context import context_of
from ._errors import InvalidArgumentError
from ._library import DLTensor, library

if TYPE_CHECKING:
    from mpi4py.MPI import Comm
    from typing_extensions import Unpack

Array = NDArray[Any]

_HOST = 1
_BFLOAT = 4
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5}


def _type_code(name: str, dtype: np.dtype[Any]) -> int:
    if not dtype.isnative:
        raise TypeError(f"{name}: its byte order is not this machine's")
    if dtype.type.__name__ == "bfloat16":  # from ml_dtypes
        return _BFLOAT
    if dtype.kind not in _TYPE_CODES:
        raise TypeError(f"{name}: elements of type {dtype} are not supported")
    return _TYPE_CODES[dtype.kind]


class NumpyCall(Call[Array]):
    def __init__(self, comm: Comm | None) -> None:
        super().__init__(context_of(comm))

    # NumPy's own DLPack export refuses bfloat16 and read-only arrays.
    def address(self, name: str, array: Any, output: bool = False) -> int:
        if output and not (isinstance(array, np.ndarray) and array.flags.writeable):
            raise TypeError(f"{name} must be a writable NumPy array")
        array = np.asarray(array)
        code, width, axes = _type_code(name, array.dtype), array.itemsize, c_int64 * array.ndim
        if any(stride % width for stride in array.strides):
            raise ValueError(f"{name}: its strides are not whole elements")
        shape, strides = axes(*array.shape), axes(*(stride // width for stride in array.strides))
        tensor = DLTensor(
            array.ctypes.data, _HOST, 0, array.ndim, code, 8 * width, 1, shape, strides
        )
        self.held += array, tensor
        return addressof(tensor)

    def empty(self, logits: Array, shape: tuple[int, ...], integer: bool) -> Array:
        real = np.float64 if logits.dtype == np.float64 else np.float32
        return np.empty(shape, np.int64 if integer else real)


def _with_output(logits: ArrayLike, out: Array | None) -> tuple[Array, Array]:
    logits = np.asarray(logits)
    return logits, np.empty_like(logits) if out is None else out


def _upstream(upstream: float | Mapping[str, Any]) -> Mapping[str, Any]:
    return upstream if isinstance(upstream, Mapping) else {"loss": upstream}


def cross_entropy(
    logits: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    want: Collection[str] = ("row_loss",),
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> Results[Array]:
    """Scans this rank's shard of the logits once, for the loss and the results in `want`.

    Those are any of row_loss, row_z_loss, log_probs, entropy, lse, argmax, correct and saved.
    """
    with NumpyCall(comm) as call:
        return call.scan(np.asarray(logits), {"labels": labels, **options}, want)


def cross_entropy_grad(
    logits: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    upstream: float | Mapping[str, Any] = 1.0,
    out: Array | None = None,
    want: Collection[str] = ("row_loss",),
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> tuple[Results[Array], Array]:
    """The results and the logits' gradient, in one pass. `out=logits` works in place.

    `upstream` is the gradient of the reduced loss, or a dict of gradients for any of loss,
    row_loss, log_probs, entropy and lse.
    """
    with NumpyCall(comm) as call:
        logits, out = _with_output(logits, out)
        problem = {"labels": labels, **options}
        return call.scan(logits, problem, want, out, _upstream(upstream)), out


def cross_entropy_backward(
    logits: ArrayLike,
    labels: ArrayLike | None = None,
    *,
    saved: Array | None = None,
    upstream: float | Mapping[str, Any] = 1.0,
    out: Array | None = None,
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> Array:
    """The logits' gradient. With `saved` from the same problem's results, it does not scan."""
    with NumpyCall(comm) as call:
        logits, out = _with_output(logits, out)
        saved = None if saved is None else np.ascontiguousarray(saved)
        call.backward(logits, {"labels": labels, **options}, saved, _upstream(upstream), out)
        return out


def softmax(
    logits: ArrayLike,
    axis: int = -1,
    *,
    out: Array | None = None,
    comm: Comm | None = None,
    **options: Unpack[LogitOptions],
) -> Array:
    """This rank's shard of the softmax over all ranks' classes."""
    with NumpyCall(comm) as call:
        logits, out = _with_output(logits, out)
        call.softmax(False, logits, {"axis": axis, **options}, out)
        return out


def log_softmax(
    logits: ArrayLike,
    axis: int = -1,
    *,
    out: Array | None = None,
    comm: Comm | None = None,
    **options: Unpack[LogitOptions],
) -> Array:
    """This rank's shard of the log-softmax over all ranks' classes."""
    with NumpyCall(comm) as call:
        logits, out = _with_output(logits, out)
        call.softmax(True, logits, {"axis": axis, **options}, out)
        return out


def softmax_backward(
    logits: ArrayLike,
    upstream: ArrayLike,
    *,
    log: bool = False,
    out: Array | None = None,
    comm: Comm | None = None,
    **options: Unpack[Options],
) -> Array:
    """The logits' gradient, given that of their softmax, or with `log` of their log-softmax.

    With `content="softmax"` or `"log_softmax"`, that output stands in for the logits.
    """
    with NumpyCall(comm) as call:
        logits, out = _with_output(logits, out)
        call.softmax_backward(log, logits, options, np.asarray(upstream), out)
        return out


def topk(
    logits: ArrayLike,
    k: int,
    axis: int = -1,
    *,
    comm: Comm | None = None,
    **options: Unpack[LogitOptions],
) -> tuple[Array, Array]:
    """The log-probabilities and classes of each row's k likeliest, best first, along `axis`."""
    with NumpyCall(comm) as call:
        values, classes = call.topk(np.asarray(logits), k, {"axis": axis, **options})
    return np.moveaxis(values, -1, axis), np.moveaxis(classes, -1, axis)


def even_shard(total: int, rank: int, ranks: int) -> slice:
    """The classes of one rank in the even split: the first total % ranks get one more."""
    start, count = c_int64(), c_int64()
    if library.shardloss_even_shard(total, rank, ranks, start, count):
        raise InvalidArgumentError(f"{total} classes have no shard {rank} of {ranks}")
    return slice(start.value, start.value + count.value)


def info(comm: Comm | None = None) -> dict[str, Any]:
    """This rank's device and threads, and the times of its latest call, as in shardloss_info."""
    return context_of(comm).info()
