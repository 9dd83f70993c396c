"""One collective call, for any kind of array: Python's arguments become the library's structs."""

import math
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from types import TracebackType
from typing import Any, Generic, Literal, TypedDict, TypeVar

import numpy as np

from . import _errors, _library
from ._context import Context
from ._library import library

Array = TypeVar("Array")
Self = TypeVar("Self", bound="Call[Any]")


class LogitOptions(TypedDict, total=False):
    """Which classes a shard holds, and what is done to the logits before the softmax."""

    vocab_size: int | None
    start: int | None
    logit_scale: float | None
    softcap: float | None
    temperature: float | None


class LossOptions(LogitOptions, total=False):
    """The options of a loss that PyTorch has no name for."""

    z_loss: float | None
    denominator: float | None
    row_weights: Any
    label_weights: Any


class Options(LossOptions, total=False):
    """All the options of a loss, named as in shardloss_problem."""

    axis: int
    content: Literal["logits", "softmax", "log_softmax"]
    soft_targets: Any
    teacher: Any
    divergence: Literal["forward", "reverse"]
    ignore_index: int
    reduction: Literal["mean", "sum"]
    class_weights: Any
    label_smoothing: float
    smoothing_spares_label: bool


TENSOR_OPTIONS = frozenset(
    ("labels", "label_weights", "soft_targets", "teacher", "class_weights", "row_weights")
)
_INTEGER_OPTIONS = frozenset(
    ("axis", "start", "vocab_size", "ignore_index", "smoothing_spares_label")
)
_REAL_OPTIONS = frozenset(
    ("denominator", "label_smoothing", "z_loss", "logit_scale", "softcap", "temperature")
)
_CHOICES = {
    "content": ("logits", "softmax", "log_softmax"),
    "divergence": ("forward", "reverse"),
    "reduction": ("mean", "sum"),
}
ROW_RESULTS = ("row_loss", "row_z_loss", "log_probs", "entropy", "lse", "argmax")


@dataclass
class Results(Generic[Array]):
    """What one scan yields, the same on every rank. A per-row result is None unless asked for."""

    loss: float
    z_loss: float
    sum: float
    denominator: float
    count: int
    correct: int | None
    saved: Any = field(default=None, repr=False)
    row_loss: Array | None = None
    row_z_loss: Array | None = None
    log_probs: Array | None = None
    entropy: Array | None = None
    lse: Array | None = None
    argmax: Array | None = None


def row_shape(logits: Any, axis: int) -> tuple[int, ...]:
    shape = tuple(logits.shape)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of range for logits of shape {shape}")
    return shape[:axis] + shape[axis:][1:]


class Call(Generic[Array]):
    """Used in a `with` block that prepares one library call, and makes it.

    If the block fails first, the other ranks are already on their way into that call. This rank
    meets them there with its error, which all of them then raise.
    """

    def __init__(self, context: Context) -> None:
        self.context = context
        self.sent = False
        self.held: list[Any] = []  # what the structs point into

    def address(self, name: str, array: Any, output: bool = False) -> int:
        """The address of a DLTensor over the array's own memory."""
        raise NotImplementedError

    def empty(self, logits: Array, shape: tuple[int, ...], integer: bool) -> Array:
        """An array of int64, or of the type that the logits' results have."""
        raise NotImplementedError

    def __enter__(self: Self) -> Self:
        return self

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self.held.clear()
        if self.sent or not isinstance(error, Exception):
            return
        memory = isinstance(error, MemoryError) or "can't allocate memory" in str(error)
        status = (_errors.OutOfMemoryError if memory else _errors.InvalidArgumentError).status
        try:
            self.run(library.shardloss_agree, status, str(error).encode(errors="replace"))
        except _errors.Error as common:
            raise common from error

    def run(self, function: Callable[..., int], *arguments: Any) -> None:
        self.sent = True
        self.context.run(function, *arguments)

    def problem(self, logits: Array | None, options: Mapping[str, Any]) -> _library.Problem:
        problem = _library.Problem.from_buffer_copy(_library.PROBLEM_INIT)
        if logits is not None:
            problem.logits = self.address("logits", logits)
        for name, value in options.items():
            if name in TENSOR_OPTIONS:
                if value is not None:
                    setattr(problem, name, self.address(name, value))
            elif name in _CHOICES:
                if value not in _CHOICES[name]:
                    raise ValueError(f"{name} is {value!r}, not one of {_CHOICES[name]}")
                setattr(problem, name, _CHOICES[name].index(value))
            elif name in _REAL_OPTIONS or name in _INTEGER_OPTIONS:
                if value is not None:
                    set_number(problem, name, value)
            else:
                raise TypeError(f"there is no option named {name!r}")
        return problem

    def upstream(self, gradients: Mapping[str, Any]) -> _library.Upstream:
        upstream = _library.Upstream()
        for name, value in gradients.items():
            if name == "loss":
                upstream.loss = float(value)
            elif name in ("row_loss", "log_probs", "entropy", "lse"):
                setattr(upstream, name, self.address(f"the gradient of {name}", value))
            else:
                raise ValueError(f"{name!r} is not a result that has a gradient")
        return upstream

    def scan(
        self,
        logits: Array,
        options: Mapping[str, Any],
        want: Collection[str],
        gradient: Array | None = None,
        upstream: Mapping[str, Any] | None = None,
    ) -> Results[Array]:
        """shardloss_forward, or shardloss_loss_grad if there is a place for the gradient."""
        problem = self.problem(logits, options)
        results, arrays = self.results(logits, row_shape(logits, problem.axis), want)
        if gradient is None:
            self.run(library.shardloss_forward, problem, results)
        else:
            given = None if upstream is None else self.upstream(upstream)
            output = self.address("the gradient", gradient, output=True)
            self.run(library.shardloss_loss_grad, problem, given, results, output)
        return read_results(results, arrays)

    def results(
        self, logits: Array, rows: tuple[int, ...], want: Collection[str]
    ) -> tuple[_library.Results, dict[str, Any]]:
        """The struct, and the arrays that it points into."""
        results = _library.Results()
        arrays: dict[str, Any] = {}
        for name in want:
            if name in ROW_RESULTS:
                arrays[name] = self.empty(logits, rows, integer=name == "argmax")
                setattr(results, name, self.address(name, arrays[name]))
            elif name == "saved":
                results.saved_size = library.shardloss_saved_size(math.prod(rows))
                arrays[name] = np.empty(results.saved_size, np.uint8)
                results.saved = arrays[name].ctypes.data
            elif name == "correct":
                results.want_accuracy = 1
            elif name not in Results.__annotations__:
                raise ValueError(f"there is no result named {name!r}")
        return results, arrays

    def backward(
        self,
        logits: Array,
        options: Mapping[str, Any],
        saved: Any,
        upstream: Mapping[str, Any],
        gradient: Array,
    ) -> None:
        records = (None, 0) if saved is None else (saved.ctypes.data, saved.nbytes)
        self.run(
            library.shardloss_backward,
            self.problem(logits, options),
            *records,
            self.upstream(upstream),
            self.address("the gradient", gradient, output=True),
        )

    def softmax(self, log: bool, logits: Array, options: Mapping[str, Any], output: Array) -> None:
        self.run(
            library.shardloss_log_softmax if log else library.shardloss_softmax,
            self.problem(logits, options),
            None,
            self.address("the output", output, output=True),
        )

    def softmax_backward(
        self, log: bool, logits: Array, options: Mapping[str, Any], upstream: Array, gradient: Array
    ) -> None:
        self.run(
            library.shardloss_log_softmax_backward if log else library.shardloss_softmax_backward,
            self.problem(logits, options),
            self.address("the output's gradient", upstream),
            self.address("the gradient", gradient, output=True),
        )

    def topk(self, logits: Array, k: int, options: Mapping[str, Any]) -> tuple[Array, Array]:
        """Log-probabilities and classes, with k as the last axis."""
        problem = self.problem(logits, options)
        shape = (*row_shape(logits, problem.axis), max(k, 0))
        values = self.empty(logits, shape, integer=False)
        classes = self.empty(logits, shape, integer=True)
        outputs = self.address("classes", classes), self.address("log_probs", values)
        self.run(library.shardloss_topk, problem, int(k), *outputs)
        return values, classes


def set_number(struct: _library.Sized, name: str, value: Any) -> None:
    try:
        setattr(struct, name, value)
    except TypeError as error:
        raise TypeError(f"{name} is {value!r}: {error}") from None
    # ctypes wraps integers around.
    if name in _INTEGER_OPTIONS and getattr(struct, name) != value:
        raise ValueError(f"{name} is {value}, which is out of range")


def read_results(results: _library.Results, arrays: Mapping[str, Any]) -> Results[Any]:
    correct = results.correct if results.want_accuracy or results.argmax else None
    return Results(
        results.loss,
        results.z_loss,
        results.sum,
        results.denominator,
        results.count,
        correct,
        **arrays,
    )
