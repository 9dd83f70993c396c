"""The operations on logits. Each is collective over `group`; None is this process alone.

`input` is this rank's shard of the classes, or a DTensor. Per-row arguments and results are the
same on every rank, and so must their gradients be: each rank calls backward on the same loss.
"""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from .._options import (
    LABEL_OPTIONS,
    LOGIT_OPTIONS,
    LOSS_OPTIONS,
    LabelOptions,
    LogitOptions,
    LossOptions,
)
from . import _calls, _links
from ._groups import carries_host_tensors, plain_group
from ._logit_autograd import TOP
from ._problem import Problem, Results, Statistics, statistics_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._groups import Group


class TopK(NamedTuple):
    values: Tensor
    indices: Tensor


def loss_in(results: Results) -> Tensor:
    return results["row_loss"] if "row_loss" in results else results["reduced_loss"]


def reduction_of(size_average: bool | None, reduce: bool | None, reduction: str) -> str:
    """PyTorch's older arguments. Beside a reduction of another kind, they make a bad one."""
    if size_average is None and reduce is None:
        return reduction
    older = torch.nn._reduction.legacy_get_string(size_average, reduce)
    return older if reduction in ("mean", older) else f"both {reduction} and {older}"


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
    problem: Problem = {"target": target, "axis": dim, "ignore_index": ignore_index}
    problem["reduction"] = reduction_of(size_average, reduce, reduction)
    if weight is not None or label_smoothing != 0:
        problem.update(class_weights=weight, label_smoothing=label_smoothing)
    return loss_in(_calls.scan(input, problem, options, LOSS_OPTIONS, None, group, inplace))


def _megatron_group() -> Any:
    if "megatron.core.parallel_state" not in sys.modules:
        return None
    state = sys.modules["megatron.core.parallel_state"]
    return state.get_tensor_model_parallel_group(check_initialized=False)


def vocab_parallel_cross_entropy(
    vocab_parallel_logits: Tensor,
    target: Tensor,
    label_smoothing: float = 0.0,
    tp_group: Group = None,
    batch_invariant_tp_shards: None = None,
    *,
    inplace: bool = False,
    **options: Unpack[LossOptions],
) -> Tensor:
    """Megatron's function: the classes are last, and each row's loss is returned.

    Without `tp_group`, it uses Megatron's tensor-parallel group if there is one. Smoothing goes
    to the classes other than the label, across the whole vocabulary. A negative label marks an
    ignored row.
    """
    logits = vocab_parallel_logits
    if tp_group is None and not _calls.is_dtensor(logits):
        tp_group = _megatron_group()
    problem: Problem = {"target": target, "axis": -1, "reduction": "none"}
    problem.update(ignores_negatives=True, batch_invariant_tp_shards=batch_invariant_tp_shards)
    if label_smoothing != 0:
        problem.update(label_smoothing=label_smoothing, smoothing_spares_label=True)
    return loss_in(_calls.scan(logits, problem, options, LOSS_OPTIONS, None, tp_group, inplace))


def fused_vocab_parallel_cross_entropy(
    vocab_parallel_logits: Tensor,
    target: Tensor,
    tp_group: Group = None,
    batch_invariant_tp_shards: None = None,
    *,
    inplace: bool = False,
    **options: Unpack[LossOptions],
) -> Tensor:
    """`vocab_parallel_cross_entropy` under Megatron's other signature, which has no smoothing."""
    return vocab_parallel_cross_entropy(
        vocab_parallel_logits,
        target,
        0.0,
        tp_group,
        batch_invariant_tp_shards,
        inplace=inplace,
        **options,
    )


def log_probs(
    input: Tensor,
    target: Tensor,
    *,
    ignore_index: int = -100,
    group: Group = None,
    dim: int = -1,
    inplace: bool = False,
    **options: Unpack[LabelOptions],
) -> Tensor:
    """The log-probability of each row's label; 0 for an ignored row."""
    problem = {"labels": target, "ignore_index": ignore_index, "axis": dim}
    results = _calls.scan(input, problem, options, LABEL_OPTIONS, "log_probs", group, inplace)
    return results["log_probs"]


def entropy(
    input: Tensor,
    dim: int = -1,
    *,
    group: Group = None,
    inplace: bool = False,
    **options: Unpack[LogitOptions],
) -> Tensor:
    """The entropy of each row's softmax, in nats."""
    problem = {"axis": dim}
    return _calls.scan(input, problem, options, LOGIT_OPTIONS, "entropy", group, inplace)["entropy"]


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
    problem: Problem = {"teacher": teacher, "labels": labels, "ignore_index": ignore_index}
    problem.update(axis=dim, reduction=reduction, divergence="reverse" if reverse else "forward")
    return loss_in(_calls.scan(input, problem, options, LOSS_OPTIONS, None, group, inplace))


def js_div(
    input: Tensor,
    teacher: Tensor,
    beta: float = 0.5,
    *,
    reduction: str = "mean",
    labels: Tensor | None = None,
    ignore_index: int = -100,
    group: Group = None,
    dim: int = -1,
    inplace: bool = False,
    **options: Unpack[LossOptions],
) -> Tensor:
    """beta KL(teacher || M) + (1 - beta) KL(student || M), from the logits of both.

    M is beta teacher + (1 - beta) student. As in TRL, a beta of 0 stands for KL(teacher ||
    student), and 1 for the reverse. The other arguments are those of `kl_div`.
    """
    problem: Problem = {"teacher": teacher, "labels": labels, "ignore_index": ignore_index}
    problem.update(axis=dim, reduction=reduction, divergence="jensen_shannon", beta=beta)
    return loss_in(_calls.scan(input, problem, options, LOSS_OPTIONS, None, group, inplace))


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
    problem: Problem = {} if target is None else {"target": target}
    problem.update(axis=dim, ignore_index=ignore_index, class_weights=weight)
    problem.update(reduction=reduction, label_smoothing=label_smoothing)
    want = list(want)
    results = _calls.scan(input, problem, options, LOSS_OPTIONS, want, group, inplace)
    return statistics_of(results, want)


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
    return _calls.softmax("softmax", input, dim, dtype, group, inplace, options)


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
    return _calls.softmax("log_softmax", input, dim, dtype, group, inplace, options)


def topk(
    input: Tensor, k: int, dim: int = -1, *, group: Group = None, **options: Unpack[LogitOptions]
) -> TopK:
    """The log-probabilities and classes of each row's k likeliest, best first, along `dim`."""
    results = _calls.scan(input, {"axis": dim, "k": k}, options, LOGIT_OPTIONS, TOP, group, False)
    return TopK(results["top_log_probs"].movedim(-1, dim), results["top_classes"].movedim(-1, dim))


def check() -> None:
    """Raises the first unreported fault of a call on CUDA tensors, such as a bad label.

    It waits until the latest call has been judged, and sends nothing.
    """
    _links.check_all()


def info(group: Group = None, device: torch.device | str | None = None) -> dict[str, Any]:
    """What serves this rank's tensors on `device`, as in shardloss_info.

    The default is the CPU, or the current CUDA device for a group that takes no CPU tensors.
    """
    group = plain_group(group)
    device = torch.device(device or ("cpu" if carries_host_tensors(group) else "cuda"))
    if device.type == "cuda" and device.index is None:
        device = torch.device("cuda", torch.cuda.current_device())
    return _links.link_on(group, device).context.info()
