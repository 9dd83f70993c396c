"""Holds every entry of a contestant's answers against a float64 reference."""

import math

import formulas
import torch
from batch import Batch
from cases import Case, is_ours
from formulas import Answers
from torch import Tensor


class ContestantError(Exception):
    """One that all ranks raise together."""


def require_within(error: float, tolerance: float) -> float:
    if not error <= tolerance:
        raise ContestantError(f"wrong answer, with an error of {error:.2g}")
    return error


def expected(first: Batch) -> Answers:
    """The answers for the sample. Each of its rows is weighed by how often the case repeats it."""
    rows, classes = (
        {name: t.to(torch.float64, copy=True) if t.is_floating_point() else t for name, t in part}
        for part in (first.rows.items(), first.classes.items())
    )
    repeats = torch.bincount(torch.arange(first.case.rows) % len(rows["x"])).double()
    rows["row_weights"] = rows.get("row_weights", 1) * repeats
    rows["upstream"] *= repeats
    batch = Batch(first.case, 1, rows, classes)
    found = formulas.step(batch, formulas.forward(batch))(rows["x"])
    if "loss" in found and "gradient" in found:
        found["gradient"] = found["gradient"] / repeats[:, None]
    return {name: tensor.detach() for name, tensor in found.items()}


def _error(got: Tensor, want: Tensor) -> float:
    """The worst row's sum of differences, as a share of its size plus the mean row's.

    The rows of `got` repeat those of `want`. NaN gives infinity.
    """
    wide = torch.promote_types(got.dtype, torch.float32)
    want = (want.to(got.dtype) if got.is_floating_point() else want).to(wide)
    masked = want.isinf() if want.isinf().any() else None
    sizes = want.nan_to_num(posinf=0, neginf=0).abs_().sum(1)
    sizes += sizes.mean() + torch.finfo(wide).tiny
    errors = []
    for block in got.split(len(want)):
        count = len(block)
        differences = (block - want[:count]).abs_()
        if masked is not None:
            differences.masked_fill_(masked[:count] & (block == want[:count]), 0)
        errors.append((differences.sum(1) / sizes[:count]).max())
    return float(torch.stack(errors).max().nan_to_num(math.inf, math.inf))


def error(case: Case, shard: slice, found: Answers, wanted: Answers) -> float:
    """The largest over all the answers. One that is missing or misshapen gives infinity."""
    worst = 0.0
    for name, want in wanted.items():
        if name not in found:
            return math.inf
        got, rows = torch.as_tensor(found[name], device=want.device).detach(), case.rows
        if name == "weight":
            want = want[shard]
            rows = len(want)
        elif want.ndim < 2:
            got, want, rows = got.reshape(-1, 1), want.reshape(-1, 1), rows if want.ndim else 1
        elif case.op != "linear":
            got = got.movedim(case.axis, -1).flatten(0, -2)
            want = want if name == "top" else want[:, shard]
        if got.shape != (rows, want.shape[1]):
            return math.inf
        worst = max(worst, _error(got, want))
    return worst


def tolerance(case: Case, name: str) -> float:
    """The peers add long sums in order, and round their 16-bit intermediate results."""
    wide = case.dtype in ("f32", "f64") and name != "megatron-fused"  # whose gradient is bf16
    ours, theirs = (1e-4, 1e-3) if wide else (2**-7, 2**-2)
    return ours if is_ours(name) else theirs
