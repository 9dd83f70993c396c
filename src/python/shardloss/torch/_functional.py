"""The operations on logits. Each is collective over `group`; None is this process alone.

`input` is this rank's shard of the classes, or a DTensor. Per-row arguments and results are the
same on every rank, and so must their gradients be: each rank calls backward on the same loss.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .._call import LogitOptions, LossOptions, Results
from . import _autograd
from ._call import TorchCall, check_tensor
from ._sharding import Sharding, sharding_of

if TYPE_CHECKING:
    from mpi4py.MPI import Comm
    from torch.distributed import ProcessGroup
    from typing_extensions import Unpack

    Group = ProcessGroup | Comm | None


@dataclass
class Statistics:
    """What `statistics` returns. A tensor is None unless it was asked for."""

    z_loss: float
    sum: float
    denominator: float
    count: int
    correct: int | None
    loss: Tensor | None = None
    row_loss: Tensor | None = None
    log_probs: Tensor | None = None
    entropy: Tensor | None = None
    lse: Tensor | None = None
    row_z_loss: Tensor | None = None
    argmax: Tensor | None = None


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def _scan(
    call: TorchCall,
    sharding: Sharding,
    input: Tensor,
    options: dict[str, Any],
    want: Sequence[str],
    inplace: bool,
) -> tuple[list[Tensor], Results[Tensor]]:
    """The differentiable results in the order of `want`, and all the results."""
    check_tensor("input", input)
    local = sharding.local_options(options, "loss" in want)
    request = _autograd.Request(call, local, want, input if inplace else None)
    outputs = zip(request.outputs, _autograd.scan(sharding.local(input), request), strict=True)
    return [sharding.result(output, name == "loss") for name, output in outputs], request.results


def reduce_by(reduction: str, options: dict[str, Any]) -> tuple[str]:
    """Enters the reduction in the options, and returns the result that is the loss."""
    if reduction == "none":
        return ("row_loss",)
    if reduction not in ("mean", "sum"):
        raise ValueError(f"reduction is {reduction!r}, not 'none', 'mean' or 'sum'")
    options["reduction"] = reduction
    return ("loss",)


def _target(input: Tensor, target: Tensor, options: Collection[str]) -> dict[str, Any]:
    check_tensor("input", input)
    check_tensor("target", target)
    if target.is_floating_point():
        return {"soft_targets": target}
    # Without this, one-hot integers would pass for V labels a row.
    if target.ndim >= input.ndim and target.shape[-1:] != (1,) and "label_weights" not in options:
        raise ValueError(
            f"target of shape {tuple(target.shape)} is not a label for each row: "
            "probabilities must be floats, and several labels a row need label_weights"
        )
    return {"labels": target}


@torch.compiler.disable
def cross_entropy(
    input: Tensor,
    target: Tensor,
    weight: Tensor | None = None,
    size_average: bool | None = None,
    ignore_index: int = -100,
    reduce: bool | None = None,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    *,
    group: Group = None,
    dim: int | None = None,
    inplace: bool = False,
    **options: Unpack[LossOptions],
) -> Tensor:
    """`torch.nn.functional.cross_entropy` over sharded classes.

    `dim` is the class axis: as in PyTorch, 1 unless the input is a single row. `weight` covers
    the whole vocabulary. With `inplace`, the gradient takes the input's memory.
    """
    if dim is None:
        dim = 0 if getattr(input, "ndim", None) == 1 else 1
    sharding = sharding_of(input, dim, group)
    with sharding.call() as call:
        if size_average is not None or reduce is not None:
            reduction = torch.nn._reduction.legacy_get_string(size_average, reduce)
        problem = _target(input, target, options)
        problem.update(options, axis=dim, ignore_index=ignore_index)
        if weight is not None:
            problem["class_weights"] = weight
        if label_smoothing:
            problem["label_smoothing"] = label_smoothing
        return _scan(call, sharding, input, problem, reduce_by(reduction, problem), inplace)[0][0]


def _megatron_group() -> Any:
    state = sys.modules.get("megatron.core.parallel_state")
    return state and state.get_tensor_model_parallel_group(check_initialized=False)


@torch.compiler.disable
def vocab_parallel_cross_entropy(
    vocab_parallel_logits: Tensor,
    target: Tensor,
    label_smoothing: float = 0.0,
    tp_group: Group = None,
    *,
    inplace: bool = False,
    **options: Unpack[LossOptions],
) -> Tensor:
    """Megatron's function: the classes are last, and each row's loss is returned.

    Without `tp_group`, it uses Megatron's tensor-parallel group if there is one. Smoothing goes
    to the classes other than the label, across the whole vocabulary.
    """
    sharding = sharding_of(vocab_parallel_logits, -1, tp_group)
    if sharding.group is None and type(sharding) is Sharding:
        sharding = Sharding(_megatron_group())
    with sharding.call() as call:
        problem = {**_target(vocab_parallel_logits, target, options), **options}
        if label_smoothing:
            problem.update(label_smoothing=label_smoothing, smoothing_spares_label=True)
        return _scan(call, sharding, vocab_parallel_logits, problem, ("row_loss",), inplace)[0][0]


@torch.compiler.disable
def log_probs(
    input: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    group: Group = None,
    dim: int = -1,
    inplace: bool = False,
    **options: Unpack[LogitOptions],
) -> Tensor:
    """The log-probability of each row's label; 0 for an ignored row."""
    sharding = sharding_of(input, dim, group)
    with sharding.call() as call:
        problem = {"labels": target, "ignore_index": ignore_index, "axis": dim, **options}
        return _scan(call, sharding, input, problem, ("log_probs",), inplace)[0][0]


@torch.compiler.disable
def entropy(
    input: Tensor,
    dim: int = -1,
    *,
    group: Group = None,
    inplace: bool = False,
    **options: Unpack[LogitOptions],
) -> Tensor:
    """The entropy of each row's softmax, in nats."""
    sharding = sharding_of(input, dim, group)
    with sharding.call() as call:
        return _scan(call, sharding, input, {"axis": dim, **options}, ("entropy",), inplace)[0][0]


@torch.compiler.disable
def kl_div(
    input: Tensor,
    teacher: Tensor,
    *,
    reverse: bool = False,
    reduction: str = "mean",
    labels: Tensor | None = None,
    ignore_index: int = -100,
    group: Group = None,
    dim: int = -1,
    inplace: bool = False,
    **options: Unpack[LossOptions],
) -> Tensor:
    """KL(teacher || student), or the reverse, from the logits of both, sharded alike.

    The mean is over rows. `labels` only mark the rows to ignore. `temperature` divides both
    sets of logits, and the result is not multiplied by its square.
    """
    sharding = sharding_of(input, dim, group)
    with sharding.call() as call:
        check_tensor("teacher", teacher)
        problem: dict[str, Any] = {"teacher": teacher, "labels": labels, **options}
        problem.update(axis=dim, ignore_index=ignore_index)
        problem["divergence"] = "reverse" if reverse else "forward"
        return _scan(call, sharding, input, problem, reduce_by(reduction, problem), inplace)[0][0]


@torch.compiler.disable
def statistics(
    input: Tensor,
    target: Tensor | None = None,
    want: Sequence[str] = ("loss", "log_probs", "entropy"),
    *,
    weight: Tensor | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
    group: Group = None,
    dim: int = -1,
    inplace: bool = False,
    **options: Unpack[LossOptions],
) -> Statistics:
    """Several results from one scan, whose gradients one emit sums.

    `want` names any of loss, row_loss, log_probs, entropy and lse, which have gradients, and
    row_z_loss, argmax and correct.
    """
    sharding = sharding_of(input, dim, group)
    with sharding.call() as call:
        problem = {} if target is None else _target(input, target, options)
        problem.update(options, axis=dim, ignore_index=ignore_index, class_weights=weight)
        problem.update(reduction=reduction, label_smoothing=label_smoothing)
        want = list(dict.fromkeys(want))
        outputs, r = _scan(call, sharding, input, problem, want, inplace)
    names = [name for name in want if name in _autograd.DIFFERENTIABLE]
    tensors = dict(zip(names, outputs, strict=True))
    for name in {"row_z_loss", "argmax"}.intersection(want):
        tensors[name] = sharding.result(getattr(r, name))
    return Statistics(r.z_loss, r.sum, r.denominator, r.count, r.correct, **tensors)


def _softmax(
    log: bool,
    input: Tensor,
    dim: int,
    dtype: torch.dtype | None,
    group: Group,
    inplace: bool,
    options: LogitOptions,
) -> Tensor:
    sharding = sharding_of(input, dim, group)
    with sharding.call() as call:
        check_tensor("input", input)
        _autograd.check_constants(options)
        logits = sharding.local(input if dtype is None else input.to(dtype))
        if inplace and _autograd.needs_gradient(logits):
            if type(sharding) is not Sharding:
                raise ValueError("autograd cannot follow a DTensor's softmax in place")
            _autograd.check_overwritable(logits)
            if options.get("softcap"):
                raise ValueError("with a softcap, backward needs the logits: leave out inplace")
        row = logits if logits.ndim else logits[None]
        output: Tensor = _autograd.Softmax.apply(row, call, {"axis": dim, **options}, log, inplace)
    return sharding.like_logits(output if logits.ndim else output[0])


@torch.compiler.disable
def softmax(
    input: Tensor,
    dim: int = -1,
    dtype: torch.dtype | None = None,
    *,
    group: Group = None,
    inplace: bool = False,
    **options: Unpack[LogitOptions],
) -> Tensor:
    """This rank's shard of the softmax over all ranks' classes."""
    return _softmax(False, input, dim, dtype, group, inplace, options)


@torch.compiler.disable
def log_softmax(
    input: Tensor,
    dim: int = -1,
    dtype: torch.dtype | None = None,
    *,
    group: Group = None,
    inplace: bool = False,
    **options: Unpack[LogitOptions],
) -> Tensor:
    """This rank's shard of the log-softmax over all ranks' classes."""
    return _softmax(True, input, dim, dtype, group, inplace, options)


@torch.compiler.disable
def topk(
    input: Tensor, k: int, dim: int = -1, *, group: Group = None, **options: Unpack[LogitOptions]
) -> TopK:
    """The log-probabilities and classes of each row's k likeliest, best first, along `dim`."""
    sharding = sharding_of(input, dim, group)
    with sharding.call() as call:
        check_tensor("input", input)
        _autograd.check_constants(options)
        outputs = _autograd.TopK.apply(sharding.local(input), call, {"axis": dim, **options}, k)
    return TopK(*(sharding.result(output).movedim(-1, dim) for output in outputs))


def info(group: Group = None) -> dict[str, Any]:
    """This rank's device and threads, and the times of its latest call, as in shardloss_info."""
    return Sharding(group).call().context.info()
