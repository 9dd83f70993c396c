"""A case's inputs: peaked random logits that are the same however the classes are split."""

import math
from dataclasses import dataclass

import torch
from cases import DTYPES, SOFTMAX_OPS, Case
from torch import Tensor

PEAKS = 3
STEP = 61  # each row is a window on one pool of noise, this far from the last row's


@dataclass
class Batch:
    case: Case
    axis: int  # not negative
    shard: slice
    logits: Tensor
    labels: Tensor
    other: Tensor | None  # soft targets, a teacher's logits, or a softmax's upstream gradient
    weights: dict[str, Tensor]  # those of class_weights, row_weights and label_weights in use
    row_upstream: Tensor  # the gradient of each per-row result

    def fresh_logits(self) -> Tensor:
        """A copy that autograd takes for a layer's output, and whose backward costs nothing."""
        logits = self.logits
        return torch.empty_strided(logits.shape, logits.stride(), dtype=logits.dtype).copy_(logits)


def _noise(case: Case, shard: slice, masked: float) -> Tensor:
    """Rows by classes."""
    pool = torch.randn(case.vocab + case.rows * STEP) * case.spread
    pool[torch.rand(len(pool)) < masked] = -math.inf
    pool = pool.to(getattr(torch, DTYPES[case.dtype]))
    return pool.as_strided((case.rows, shard.stop - shard.start), (STEP, 1), shard.start)


def _peaked(case: Case, shard: slice, peaks: Tensor, masked: float) -> Tensor:
    logits = _noise(case, shard, masked).clone(memory_format=torch.contiguous_format)
    for classes in peaks.T:
        heights = (case.spread * (5 + 3 * torch.rand(case.rows))).to(logits.dtype)
        (rows,) = ((classes >= shard.start) & (classes < shard.stop)).nonzero(as_tuple=True)
        logits[rows, classes[rows] - shard.start] = heights[rows]
    return logits


def _lay_out(matrix: Tensor, row_shape: tuple[int, ...], axis: int, padding: int = 0) -> Tensor:
    tensor = matrix.unflatten(0, row_shape).movedim(-1, axis).contiguous()
    if not padding:
        return tensor
    strides = (tensor.stride(0) + padding, *tensor.stride()[1:])
    return torch.empty_strided(tensor.shape, strides, dtype=tensor.dtype).copy_(tensor)


def make(case: Case, shard: slice) -> Batch:
    torch.manual_seed(1)
    options, axis = case.options, case.axis % len(case.shape)
    rows = case.shape[:axis] + case.shape[axis + 1 :]
    k = options.get("labels_per_row", 1)
    peaks = torch.randint(case.vocab, (case.rows, max(k, PEAKS)))
    logits = _peaked(case, shard, peaks, case.masked)

    labels = peaks[:, :k].clone()
    labels[1:][torch.rand(case.rows - 1) < case.ignored] = -100
    labels = labels.view(*rows, k) if k > 1 else labels.view(rows)

    other = None
    if options.get("target") == "teacher":
        other = _peaked(case, shard, peaks, 0)
    elif options.get("target") == "soft" or (case.op in SOFTMAX_OPS and "backward" in case.op):
        other = _noise(case, shard, 0).abs() / case.spread
        if case.op not in SOFTMAX_OPS:
            other /= case.vocab

    shapes = {"class_weights": (case.vocab,), "row_weights": rows}
    weights = {name: torch.rand(shape) + 0.5 for name, shape in shapes.items() if name in options}
    if k > 1:
        weights["label_weights"] = (torch.rand(labels.shape) + 0.5) / k
    return Batch(
        case,
        axis,
        shard,
        _lay_out(logits, rows, axis, case.row_padding),
        labels,
        None if other is None else _lay_out(other, rows, axis),
        weights,
        (torch.rand(rows) + 0.5) / (4 * case.rows),
    )
