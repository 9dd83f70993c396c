"""DTensors: from their placements to local tensors and a group, and back."""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function
from torch.distributed import _functional_collectives as collectives
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard

from .._options import row_shape
from ._kernels import ANY_ROWS
from ._links import link_on
from ._problem import PER_ROW, Problem, Results


def _axis_of(placement: Any) -> int | None:
    """The tensor's axis that a placement shards, evenly or strided."""
    return getattr(placement, "dim", None)


def _on_axis(placement: Any, axis: int) -> Any:
    if type(placement) is Shard:
        return Shard(axis)
    return type(placement)(axis, split_factor=placement.split_factor)


def _placed(tensor: Any, placements: Sequence[Any]) -> Any:
    same = tuple(tensor.placements) == tuple(placements)
    return tensor if same else tensor.redistribute(placements=placements)


class _Total(Function):
    """A sum over the ranks of a mesh's axis, each of which then calls backward on it."""

    @staticmethod
    def forward(ctx: Any, part: Tensor, mesh: Any, axis: int) -> Tensor:
        return collectives.wait_tensor(collectives.all_reduce(part, "sum", (mesh, axis)))

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None, None]:
        return upstream, None, None


class Sharding:
    """Where a call's rows lie on a mesh, and which of its axes has the classes."""

    def __init__(
        self, whole: Any, placements: Sequence[Any], dim: int, class_axis: int | None
    ) -> None:
        """`placements` are those that `whole` will have, whose axis `dim` does not number rows."""
        self.mesh, self.placements, self.shape = whole.device_mesh, placements, whole.shape
        self.row_shape = row_shape(whole.shape, dim)
        self.group = None if class_axis is None else self.mesh.get_group(class_axis)
        self.rows: list[Any] = []
        for placement in placements:
            axis = _axis_of(placement)
            if axis is None or axis == dim:
                self.rows.append(Replicate())
            else:
                self.rows.append(_on_axis(placement, axis - (axis > dim)))
        # The axes along which other rows have calls of their own.
        self.replica_axes = [
            axis for axis, p in enumerate(self.rows) if not p.is_replicate() and axis != class_axis
        ]

    def _replicated(self) -> list[Any]:
        return [Replicate() for _ in self.rows]

    def _has_all_rows(self, tensor: Tensor) -> bool:
        return tuple(tensor.shape[: len(self.row_shape)]) == self.row_shape

    def local(self, whole: Any) -> Tensor:
        local: Tensor = _placed(whole, self.placements).to_local()
        return local

    def localize(self, problem: Problem) -> None:
        """A plain tensor counts as replicated if it has all the rows, and otherwise as local."""
        has_rows = any(not placement.is_replicate() for placement in self.rows)
        for name, value in list(problem.items()):
            is_plain = isinstance(value, Tensor) and not isinstance(value, DTensor)
            if has_rows and name in PER_ROW and is_plain and self._has_all_rows(value):
                value = DTensor.from_local(value, self.mesh, self._replicated(), run_check=False)
            if isinstance(value, DTensor):
                if name in PER_ROW:
                    problem[name] = _placed(value, self.rows).to_local()
                elif name in ("soft_targets", "teacher"):
                    problem[name] = self.local(value)
                else:
                    problem[name] = value.full_tensor()

    def _wrap(self, local: Tensor, placements: Sequence[Any], shape: Sequence[int]) -> Tensor:
        # Uneven shards do not tell the whole shape.
        stride = tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
        return DTensor.from_local(
            local.contiguous(),
            self.mesh,
            placements,
            run_check=False,
            shape=torch.Size(shape),
            stride=stride,
        )

    def like_logits(self, output: Tensor) -> Tensor:
        return self._wrap(output, self.placements, self.shape)

    def agree(self, error: Exception | None) -> None:
        """Before totals are summed, every replica learns of an error in any. For CPU tensors."""
        for axis in self.replica_axes:
            try:
                link_on(self.mesh.get_group(axis), torch.device("cpu")).agree(error)
            except Exception as common:
                error = common
        if error is not None:
            raise error

    def sum_totals(self, results: Results) -> None:
        loss = results.get("reduced_loss")
        parts = results["totals"] if loss is None else torch.cat([results["totals"], loss[None]])
        for axis in self.replica_axes:
            parts = _Total.apply(parts, self.mesh, axis)
        if loss is not None:
            results["reduced_loss"], parts = parts[-1].to(loss.dtype), parts[:-1]
        results["totals"] = parts.detach()

    def wrap_results(self, results: Results) -> None:
        for name, local in list(results.items()):
            if name == "reduced_loss":
                results[name] = self._wrap(local, self._replicated(), ())
            elif name != "totals":
                shape = (*self.row_shape, *local.shape[len(self.row_shape) :])
                results[name] = self._wrap(local, self.rows, shape)


def _check_no_group(group: Any) -> None:
    if group is not None:
        raise ValueError("a DTensor's mesh gives the ranks: pass no group with it")


def of_logits(logits: Any, dim: int, group: Any) -> Sharding:
    _check_no_group(group)
    row_shape(logits.shape, dim)
    dim %= logits.ndim
    placements = [Replicate() if p.is_partial() else p for p in logits.placements]
    axes = [axis for axis, placement in enumerate(placements) if _axis_of(placement) == dim]
    if len(axes) > 1 or any(type(placements[axis]) is not Shard for axis in axes):
        raise ValueError(
            f"a DTensor's classes need a plain Shard on one mesh axis, not {logits.placements}"
        )
    return Sharding(logits, placements, dim, axes[0] if axes else None)


def _class_axis(weight: Any) -> int | None:
    axes = [axis for axis, p in enumerate(weight.placements) if type(p) is Shard and p.dim == 0]
    return axes[-1] if axes else None


def _check_on_mesh(tensor: Any, other: Any) -> None:
    if not isinstance(tensor, DTensor):
        raise ValueError("beside a DTensor, the weights and biases must be DTensors too")
    if tensor.device_mesh != other.device_mesh:
        raise ValueError("the layer's DTensors must lie on one mesh")


def _local_classes(tensor: Any, weight: Any, replica_axes: Sequence[int]) -> Tensor:
    """This rank's classes of a weight or bias, whose gradient comes back placed as it is."""
    _check_on_mesh(tensor, weight)
    mesh, class_axis = weight.device_mesh, _class_axis(weight)
    placements = [Shard(0) if axis == class_axis else Replicate() for axis in range(mesh.ndim)]
    of_gradient = [Partial() if axis in replica_axes else p for axis, p in enumerate(placements)]
    # Even where it moves nothing, backward through redistribute sums a partial gradient.
    placed = (
        tensor.redistribute(placements=placements) if replica_axes else _placed(tensor, placements)
    )
    return placed.to_local(grad_placements=of_gradient)


def _most_rows(sharding: Sharding) -> int:
    """On any rank, where that follows from the shape."""
    lengths = list(sharding.row_shape)
    for ranks, placement in zip(sharding.mesh.shape, sharding.rows, strict=True):
        axis = _axis_of(placement)
        if axis is not None:
            if type(placement) is not Shard and lengths[axis] % (ranks * placement.split_factor):
                return ANY_ROWS
            lengths[axis] = (lengths[axis] + ranks - 1) // ranks
    return math.prod(lengths)


def of_layer(hidden: Any, weight: Any, group: Any) -> tuple[Sharding | None, Any]:
    """Returns the sharding, if the hidden states have one, and the group."""
    _check_no_group(group)
    if not isinstance(hidden, DTensor):
        axis = _class_axis(weight)
        return None, None if axis is None else weight.device_mesh.get_group(axis)
    _check_on_mesh(weight, hidden)
    last = hidden.ndim - 1
    placements = [Replicate() if _axis_of(p) in (None, last) else p for p in hidden.placements]
    sharding = Sharding(hidden, placements, last, _class_axis(weight))
    return sharding, sharding.group


def local_layer(
    sharding: Sharding | None, hidden: Any, weight: Any, bias: Any, problem: Problem
) -> tuple[Tensor, Tensor, Tensor | None]:
    replica_axes, class_axis = [], _class_axis(weight)
    if sharding is not None:
        if problem.get("unsummed") or problem.get("gather_rows"):
            raise ValueError("a DTensor's placements take the place of gather_rows and unsummed")
        if class_axis is not None and not sharding.rows[class_axis].is_replicate():
            problem["gather_rows"] = _most_rows(sharding)
        hidden, replica_axes = sharding.local(hidden), sharding.replica_axes
    for name in "teacher_weight", "teacher_bias":
        if name in problem:
            problem[name] = _local_classes(problem[name], weight, ())
    if bias is not None:
        bias = _local_classes(bias, weight, replica_axes)
    return hidden, _local_classes(weight, weight, replica_axes), bias
