"""The functions on NumPy arrays. Each is collective over `comm`; None is this process alone."""

from __future__ import annotations

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Generic, TypeVar

import numpy as np
from numpy.typing import ArrayLike

from . import _native
from ._call import Array, Call, context_of, problem_of, writable
from ._errors import InvalidArgumentError
from ._options import LOGIT_OPTIONS, LogitOptions, Options, SoftmaxBackwardOptions, row_shape

if TYPE_CHECKING:
    from mpi4py.MPI import Comm
    from typing_extensions import Unpack

Rows = TypeVar("Rows")

_ROW_RESULTS = ("row_loss", "row_z_loss", "log_probs", "entropy", "lse", "argmax")
_TOTALS = ("loss", "z_loss", "sum", "denominator", "count", "correct")


@dataclass
class Results(Generic[Rows]):
    """What one scan yields, the same on every rank. A per-row result is None unless asked for."""

    loss: float
    z_loss: float
    sum: float
    denominator: float
    count: int
    correct: int | None
    saved: Any = field(default=None, repr=False)
    row_loss: Rows | None = None
    row_z_loss: Rows | None = None
    log_probs: Rows | None = None
    entropy: Rows | None = None
    lse: Rows | None = None
    argmax: Rows | None = None


def _result_type(logits: Array) -> type[np.generic]:
    return np.float64 if logits.dtype == np.float64 else np.float32


def _loss_problem(logits: ArrayLike, labels: Any, options: Mapping[str, Any]) -> dict[str, Any]:
    return problem_of(np.asarray(logits), options, Options.__annotations__) | {"labels": labels}


def _add_output(arguments: dict[str, Any], out: Array | None) -> Array:
    out = np.empty_like(arguments["logits"]) if out is None else writable("out", out)
    arguments["call.output"] = out
    return out


def _add_upstream(arguments: dict[str, Any], upstream: float | Mapping[str, Any]) -> None:
    arguments["upstream.loss"] = 0
    for name, value in (upstream if isinstance(upstream, Mapping) else {"loss": upstream}).items():
        if name not in ("loss", "row_loss", "log_probs", "entropy", "lse"):
            raise ValueError(f"{name!r} is not a result that has a gradient")
        arguments[f"upstream.{name}"] = value


def _add_saved(arguments: dict[str, Any], saved: Array) -> None:
    arguments["results.saved"], arguments["results.saved_size"] = saved.ctypes.data, saved.nbytes


def _scan(
    call: Call, name: str, arguments: dict[str, Any], want: Collection[str]
) -> Results[Array]:
    logits = arguments["logits"]
    rows = row_shape(logits.shape, arguments.get("axis", -1))
    arrays: dict[str, Any] = {}
    for result in want:
        if result in _ROW_RESULTS:
            array = np.empty(rows, np.int64 if result == "argmax" else _result_type(logits))
            arguments[f"results.{result}"] = arrays[result] = array
        elif result == "saved":
            arrays[result] = np.empty(_native.saved_size(math.prod(rows)), np.uint8)
            _add_saved(arguments, arrays[result])
        elif result not in _TOTALS:
            raise ValueError(f"there is no result named {result!r}")
    arguments["results.want_accuracy"] = "correct" in want
    arguments |= {f"results.{total}": 0 for total in _TOTALS}
    call.run(name, arguments)
    totals = {total: arguments[f"results.{total}"] for total in _TOTALS}
    if "correct" not in want and "argmax" not in want:
        totals["correct"] = None
    return Results(**totals, **arrays)


def _softmax(
    name: str, logits: ArrayLike, axis: int, out: Array | None, comm: Any, options: LogitOptions
) -> Array:
    with Call(comm) as call:
        arguments = problem_of(np.asarray(logits), options, LOGIT_OPTIONS) | {"axis": axis}
        out = _add_output(arguments, out)
        call.run(name, arguments)
        return out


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
    with Call(comm) as call:
        return _scan(call, "forward", _loss_problem(logits, labels, options), want)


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
    with Call(comm) as call:
        arguments = _loss_problem(logits, labels, options)
        out = _add_output(arguments, out)
        _add_upstream(arguments, upstream)
        return _scan(call, "loss_grad", arguments, want), out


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
    """The logits' gradient. With `saved` from the same problem's results, it sends nothing."""
    with Call(comm, collective=saved is None) as call:
        arguments = _loss_problem(logits, labels, options)
        out = _add_output(arguments, out)
        _add_upstream(arguments, upstream)
        if saved is not None:
            saved = np.ascontiguousarray(saved)
            _add_saved(arguments, saved)
        call.run("backward", arguments)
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
    return _softmax("softmax", logits, axis, out, comm, options)


def log_softmax(
    logits: ArrayLike,
    axis: int = -1,
    *,
    out: Array | None = None,
    comm: Comm | None = None,
    **options: Unpack[LogitOptions],
) -> Array:
    """This rank's shard of the log-softmax over all ranks' classes."""
    return _softmax("log_softmax", logits, axis, out, comm, options)


def softmax_backward(
    logits: ArrayLike,
    upstream: ArrayLike,
    *,
    log: bool = False,
    out: Array | None = None,
    comm: Comm | None = None,
    **options: Unpack[SoftmaxBackwardOptions],
) -> Array:
    """The logits' gradient, given that of their softmax, or with `log` of their log-softmax.

    With `content="softmax"` or `"log_softmax"`, that output stands in for the logits.
    """
    with Call(comm) as call:
        arguments = problem_of(np.asarray(logits), options, SoftmaxBackwardOptions.__annotations__)
        arguments["steps.output_gradient"] = np.asarray(upstream)
        out = _add_output(arguments, out)
        call.run("log_softmax_backward" if log else "softmax_backward", arguments)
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
    with Call(comm) as call:
        logits = np.asarray(logits)
        shape = (*row_shape(logits.shape, axis), max(k, 0))
        values, classes = np.empty(shape, _result_type(logits)), np.empty(shape, np.int64)
        arguments = problem_of(logits, options, LOGIT_OPTIONS) | {"axis": axis, "call.k": k}
        arguments |= {"results.top_log_probs": values, "results.top_classes": classes}
        call.run("topk", arguments)
    return np.moveaxis(values, -1, axis), np.moveaxis(classes, -1, axis)


def even_shard(total: int, rank: int, ranks: int) -> slice:
    """The classes of one rank in the even split: the first total % ranks get one more."""
    shard = _native.even_shard(total, rank, ranks)
    if shard is None:
        raise InvalidArgumentError(f"{total} classes have no shard {rank} of {ranks}")
    return slice(shard[0], shard[0] + shard[1])


def info(comm: Comm | None = None) -> dict[str, Any]:
    """This rank's device and threads, and the times of its latest call, as in shardloss_info."""
    return context_of(comm).info()
