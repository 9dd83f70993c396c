"""A case's inputs.

Its rows repeat a sample of a few million logits. A float64 reference for the sample alone then
serves for every entry of every answer, whatever the size.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch
from cases import DTYPES, Case
from torch import Tensor

SAMPLE_LOGITS = 3_000_000
PEAKS = 3
IGNORED = -100


@dataclass
class Batch:
    case: Case
    axis: int
    # The logits or hidden states, and whichever of these the case has: labels, label_weights,
    # row_weights, upstream (of each per-row result) and other (soft targets, the teacher's logits
    # or hidden states, or the gradient of the output).
    rows: dict[str, Tensor]
    # Any of weight, teacher_weight and class_weights.
    classes: dict[str, Tensor]
    group: Any = None

    def part(self, rows: slice) -> "Batch":
        return replace(self, rows={name: tensor[rows] for name, tensor in self.rows.items()})


def _peaked(case: Case, peaks: Tensor, masked: float) -> Tensor:
    """Normal logits, with peaks that are 5 to 8 deviations high."""
    logits = torch.randn(len(peaks), case.classes)
    if masked:
        logits[torch.rand_like(logits) < masked] = -math.inf
    logits.scatter_(1, peaks, 5 + 3 * torch.rand(peaks.shape))
    return logits.mul_(case.options.get("spread", 2))


def sample(case: Case) -> Batch:
    """The first rows, with all the classes, which are the last axis."""
    torch.manual_seed(1)
    options, count = case.options, min(case.rows, SAMPLE_LOGITS // case.classes | 1)
    labels_per_row = options.get("multi_label", 1)
    peaks = torch.randint(case.classes, (count, max(labels_per_row, PEAKS)))
    rows, classes = {}, {}
    if case.op == "linear":
        width = options["hidden"]
        for hidden, weight in [("x", "weight"), ("other", "teacher_weight")]:
            if hidden == "x" or "teacher" in options:
                rows[hidden] = torch.randn(count, width)
                classes[weight] = torch.randn(case.classes, width).mul_(2 / width**0.5)
    else:
        rows["x"] = _peaked(case, peaks, options.get("masked", 0))
        if "teacher" in options:
            rows["other"] = _peaked(case, peaks, 0)
        elif "soft_targets" in options:
            rows["other"] = torch.rand(count, case.classes) * (2 / case.classes)
        elif case.op.endswith("backward") or case.op.startswith("multiplex"):
            rows["other"] = torch.randn(count, case.classes)
    dtype = getattr(torch, DTYPES[case.dtype])
    rows, classes = ({name: t.to(dtype) for name, t in part.items()} for part in (rows, classes))

    ignored = (torch.arange(count + 1) * options.get("ignored", 0)).floor().diff() > 0
    rows["labels"] = peaks[:, :labels_per_row].masked_fill(ignored[:, None], IGNORED).squeeze(1)
    rows["upstream"] = (torch.rand(count) + 0.5) / (4 * case.rows)
    if labels_per_row > 1:
        rows["label_weights"] = (torch.rand(count, labels_per_row) + 0.5) / labels_per_row
    if "row_weights" in options:
        rows["row_weights"] = torch.rand(count) + 0.5
    if "class_weights" in options:
        classes["class_weights"] = torch.rand(case.classes) + 0.5
    return Batch(case, 1, rows, classes)


def whole(first: Batch, shard: slice, group: Any) -> Batch:
    """All the rows, with one rank's classes, in the case's layout."""
    case, rows = first.case, {}
    row_shape = case.shape[: case.axis] + case.shape[case.axis + 1 :]
    source = torch.arange(case.rows) % len(first.rows["x"])
    for name, tensor in first.rows.items():
        if name in ("x", "other") and case.op != "linear":
            tensor = tensor[:, shard][source].unflatten(0, row_shape).movedim(-1, case.axis)
            rows[name] = tensor.contiguous()
        else:
            rows[name] = tensor[source].unflatten(0, row_shape)
    if padding := case.options.get("row_padding"):
        rows["x"] = torch.nn.functional.pad(rows["x"], (0, padding))[:, :-padding]
    classes = {n: t if t.ndim == 1 else t[shard].detach() for n, t in first.classes.items()}
    return Batch(case, case.axis, rows, classes, group)
