"""The fused output layer: a linear layer and its loss, without the whole logits.

`input` is [rows..., H]. `linear_weight` and `linear_bias` are this rank's shard, or DTensors.
Every rank passes the same rows, and gets the gradient of all shards together. These options change
that, and docs/linear.md describes them: `gather_rows`, `unsummed`, `normalize` and `chunk_rows`.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from torch import Tensor

from .._options import LayerOptions
from . import _calls
from ._functional import loss_in
from ._problem import Problem, Statistics, statistics_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._groups import Group


def linear_cross_entropy(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor,
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int | None = None,
    label_smoothing: float = 0.0,
    group: Group = None,
    **options: Unpack[LayerOptions],
) -> Tensor:
    """`torch.nn.functional.linear_cross_entropy` over sharded classes.

    `weight` covers the whole vocabulary.
    """
    problem: Problem = {"target": target, "class_weights": weight, "ignore_index": ignore_index}
    problem.update(reduction=reduction, label_smoothing=label_smoothing)
    return loss_in(_calls.linear(input, linear_weight, linear_bias, problem, options, None, group))


def linear_statistics(
    input: Tensor,
    linear_weight: Tensor,
    target: Tensor | None = None,
    want: Sequence[str] = ("loss", "log_probs", "entropy"),
    *,
    linear_bias: Tensor | None = None,
    weight: Tensor | None = None,
    reduction: str = "mean",
    ignore_index: int = -100,
    label_smoothing: float = 0.0,
    group: Group = None,
    **options: Unpack[LayerOptions],
) -> Statistics:
    """`statistics`, from hidden states."""
    problem: Problem = {} if target is None else {"target": target}
    problem.update(class_weights=weight, ignore_index=ignore_index)
    problem.update(reduction=reduction, label_smoothing=label_smoothing)
    want = list(want)
    results = _calls.linear(input, linear_weight, linear_bias, problem, options, want, group)
    return statistics_of(results, want)


def linear_kl_div(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_weight: Tensor,
    *,
    reverse: bool = False,
    linear_bias: Tensor | None = None,
    teacher_bias: Tensor | None = None,
    teacher_start: int | None = None,
    reduction: str = "mean",
    labels: Tensor | None = None,
    ignore_index: int = -100,
    group: Group = None,
    **options: Unpack[LayerOptions],
) -> Tensor:
    """`kl_div`, from both models' hidden states. Their widths and their padding may differ."""
    problem: Problem = {"teacher_hidden": teacher_input, "teacher_weight": teacher_weight}
    problem.update(teacher_bias=teacher_bias, teacher_start=teacher_start)
    problem.update(labels=labels, ignore_index=ignore_index, reduction=reduction)
    problem.update(divergence="reverse" if reverse else "forward")
    return loss_in(_calls.linear(input, linear_weight, linear_bias, problem, options, None, group))


def linear_js_div(
    input: Tensor,
    linear_weight: Tensor,
    teacher_input: Tensor,
    teacher_weight: Tensor,
    beta: float = 0.5,
    *,
    linear_bias: Tensor | None = None,
    teacher_bias: Tensor | None = None,
    teacher_start: int | None = None,
    reduction: str = "mean",
    labels: Tensor | None = None,
    ignore_index: int = -100,
    group: Group = None,
    **options: Unpack[LayerOptions],
) -> Tensor:
    """`js_div`, from both models' hidden states. Their widths and their padding may differ."""
    problem: Problem = {"teacher_hidden": teacher_input, "teacher_weight": teacher_weight}
    problem.update(teacher_bias=teacher_bias, teacher_start=teacher_start)
    problem.update(labels=labels, ignore_index=ignore_index, reduction=reduction)
    problem.update(divergence="jensen_shannon", beta=beta)
    return loss_in(_calls.linear(input, linear_weight, linear_bias, problem, options, None, group))
