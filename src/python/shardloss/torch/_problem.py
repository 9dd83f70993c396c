"""From a function's arguments to an operation's options, and from its results back."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .._options import check_names, row_shape
from ._autograd import check_constant
from ._operations import is_direct

Problem = dict[str, Any]
Results = dict[str, Tensor]  # by the C structs' names

PER_ROW = ("labels", "label_weights", "row_weights", "row_temperatures", "teacher_hidden")
_TENSORS = frozenset(
    (
        *PER_ROW,
        "soft_targets",
        "teacher",
        "class_weights",
        "teacher_weight",
        "teacher_bias",
        "weight_rows",
    )
)
_REQUIRED = ("target", "reduction", "teacher", "teacher_hidden", "teacher_weight")
_ROW_RESULTS = ("row_loss", "log_probs", "entropy", "lse", "row_z_loss", "argmax")
_TOTALS = ("loss", "z_loss", "sum", "denominator", "count", "correct")  # in the library's order


@dataclass
class Statistics:
    """What `statistics` returns. A tensor is None unless it was asked for.

    The totals stay on the device. Reading one of them as a number waits for it.
    """

    totals: Tensor  # f64: the loss, z_loss, sum, denominator, count and correct
    has_correct: bool
    loss: Tensor | None = None
    row_loss: Tensor | None = None
    log_probs: Tensor | None = None
    entropy: Tensor | None = None
    lse: Tensor | None = None
    row_z_loss: Tensor | None = None
    argmax: Tensor | None = None

    def _total(self, name: str) -> float:
        return self.totals[_TOTALS.index(name)].item()

    def _count(self, name: str) -> int:
        total = self._total(name)
        return -1 if math.isnan(total) else int(total)  # after a fault

    @property
    def z_loss(self) -> float:
        return self._total("z_loss")

    @property
    def sum(self) -> float:
        return self._total("sum")

    @property
    def denominator(self) -> float:
        return self._total("denominator")

    @property
    def count(self) -> int:
        return self._count("count")

    @property
    def correct(self) -> int | None:
        return self._count("correct") if self.has_correct else None


def statistics_of(results: Results, want: Sequence[str]) -> Statistics:
    tensors = {name: results[name] for name in _ROW_RESULTS if name in results}
    has_correct = "correct" in want or "argmax" in want
    return Statistics(results["totals"], has_correct, results.get("reduced_loss"), **tensors)


def check_tensor(name: str, tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")


def _enter_target(problem: Problem, input: Tensor) -> None:
    target = problem.pop("target")
    check_tensor("target", target)
    if (
        problem.pop("ignores_negatives", False)
        and target.is_signed()
        and not target.is_floating_point()
    ):
        target, problem["ignore_index"] = target.clamp(min=-1), -1
    if problem.pop("batch_invariant_tp_shards", None) is not None:
        raise ValueError("batch_invariant_tp_shards must be None: the shards set the order of sums")
    if target.is_floating_point():
        problem["soft_targets"] = target
    # Without this, one-hot integers would pass for V labels a row.
    elif target.ndim >= input.ndim and target.shape[-1:] != (1,) and "label_weights" not in problem:
        raise ValueError(
            f"target of shape {tuple(target.shape)} is not a label for each row: "
            "probabilities must be floats, and several labels a row need label_weights"
        )
    else:
        problem["labels"] = target


def _enter_reduction(problem: Problem) -> str:
    """Returns the name of the result that is the loss."""
    reduction = problem["reduction"]
    if reduction not in ("mean", "sum", "none"):
        raise ValueError(f"reduction is {reduction!r}, not 'none', 'mean' or 'sum'")
    if reduction != "mean" and "denominator" in problem:
        raise ValueError(f"a denominator is for a mean, and reduction is {reduction!r}")
    if reduction != "sum":
        del problem["reduction"]
    return "row_loss" if reduction == "none" else "reduced_loss"


def _enter_statistics(problem: Problem, want: Sequence[str]) -> str:
    for name in want:
        if name not in _ROW_RESULTS and name not in _TOTALS:
            raise ValueError(f"there is no result named {name!r}")
    if _enter_reduction(problem) == "row_loss":
        raise ValueError("reduction is 'none': ask for row_loss instead")
    if "correct" in want:
        problem["want_accuracy"] = True
    names = [name for name in _ROW_RESULTS if name in want]
    return ",".join([*names, "reduced_loss", "totals"] if "loss" in want else [*names, "totals"])


def _enter_options(problem: Problem, options: Mapping[str, Any], input: Tensor) -> None:
    for name, value in options.items():
        if isinstance(value, Tensor) and name not in _TENSORS:
            check_constant(name, value)
            if name == "temperature":
                rows = row_shape(input.shape, problem.get("axis", -1))
                name = "row_temperatures"
                value = value.reshape(()).expand(rows) if value.numel() == 1 else value
            elif name != "denominator":
                value = value.tolist() if name == "margin" else value.item()
        if value is not None:
            problem[name] = value


def complete(
    problem: Problem,
    options: Mapping[str, Any],
    allowed: Collection[str],
    want: str | Sequence[str] | None,
    input: Tensor,
) -> str:
    """Adds the caller's keyword options to a function's own, and returns the results to make.

    `want` is those results; or None for the loss; or a list, in the words of `statistics`.
    """
    check_tensor("input", input)
    for name in tuple(problem):
        if problem[name] is None and name not in _REQUIRED:
            del problem[name]
    if options:
        check_names(options, allowed)
        _enter_options(problem, options, input)
    if "target" in problem:
        _enter_target(problem, input)
    if want is None:
        return _enter_reduction(problem)
    return want if isinstance(want, str) else _enter_statistics(problem, want)


def checked_constants(problem: Problem) -> list[Tensor]:
    """The problem's tensors, none of which gets a gradient."""
    tensors = []
    for name, value in problem.items():
        if name in _TENSORS:
            check_tensor(name, value)
            check_constant(name, value)
            tensors.append(value)
    return tensors


class Mean:
    """A mean that is taken after the scan, because the host does not know its denominator."""

    def __init__(self, problem: Problem, device: torch.device) -> None:
        """Changes the problem into a sum."""
        given = problem.pop("denominator", 0)
        if not isinstance(given, Tensor):
            if not 0 <= given < math.inf:
                raise ValueError(f"denominator is {given}; it must be finite and not negative")
            given = torch.ones((), dtype=torch.float64, device=device) * given
        self.given = given.to(device, torch.float64, non_blocking=True).reshape(())
        problem["reduction"] = "sum"

    def take(self, results: Results) -> None:
        totals = results["totals"]
        denominator = torch.where(self.given == 0, totals[3], self.given)
        factor = torch.where(denominator > 0, 1 / denominator, 0)
        # Where a bad denominator cannot be refused at once, it shows as a fault does.
        fault = torch.where((denominator >= 0) & denominator.isfinite(), 0, math.nan)
        parts = totals[:2] * factor + fault, totals[2:3], denominator[None], totals[4:]
        results["totals"] = torch.cat(parts)
        if "reduced_loss" in results:
            loss = results["reduced_loss"]
            results["reduced_loss"] = (loss * factor + fault).to(loss.dtype)


def later_mean(
    problem: Problem, direct: bool, rows_elsewhere: bool, device: torch.device
) -> Mean | None:
    """Settles the denominator now if the host can read it for nothing."""
    given = problem.get("denominator")
    if isinstance(given, Tensor) and direct and given.is_cpu and is_direct(given):
        given = problem["denominator"] = given.item()
    # A number would be a constant of the graph, which is then compiled again for each value.
    compiled = given is not None and torch.compiler.is_compiling()
    return (
        Mean(problem, device) if rows_elsewhere or compiled or isinstance(given, Tensor) else None
    )
