"""Which ranks share the classes: a group that the caller names, or a DTensor's mesh."""

import sys
from collections.abc import Mapping
from typing import Any

from torch import Tensor

from .._errors import InvalidArgumentError
from ._call import TorchCall
from ._groups import context_of_group

_DTENSOR = "torch.distributed.tensor"  # slow to import, and loaded wherever a DTensor exists


def is_dtensor(tensor: Any) -> bool:
    module = sys.modules.get(_DTENSOR)
    return module is not None and isinstance(tensor, module.DTensor)


class Sharding:
    """A plain tensor is this rank's shard already, and its results stay plain."""

    def __init__(self, group: Any) -> None:
        self.group = group

    def call(self) -> TorchCall:
        return TorchCall(context_of_group(self.group))

    def local(self, logits: Tensor) -> Tensor:
        return logits

    def local_options(self, options: dict[str, Any], reduced: bool) -> Mapping[str, Any]:
        return options

    def like_logits(self, output: Tensor) -> Tensor:
        return output

    def result(self, output: Tensor, reduced: bool = False) -> Tensor:
        return output


class MeshSharding(Sharding):
    """A DTensor with its classes on one axis of a mesh. Other axes may shard its rows."""

    def __init__(self, logits: Any, dim: int) -> None:
        self.types = types = sys.modules[_DTENSOR]
        self.logits, self.mesh, dim = logits, logits.device_mesh, range(logits.ndim)[dim]
        axes = [i for i, placement in enumerate(logits.placements) if placement.is_shard(dim)]
        plain = all(type(p) in (types.Shard, types.Replicate) for p in logits.placements)
        if len(axes) > 1 or not plain:
            raise InvalidArgumentError(
                "a DTensor needs Shard or Replicate placements, with its classes on one mesh "
                f"axis at most, not {logits.placements}"
            )
        super().__init__(self.mesh.get_group(axes[0]) if axes else None)
        self.row_shape = logits.shape[:dim] + logits.shape[dim + 1 :]
        self.rows = [
            types.Shard(p.dim - (p.dim > dim))
            if p.is_shard() and p.dim != dim
            else types.Replicate()
            for p in logits.placements
        ]

    def local(self, logits: Any) -> Tensor:
        local: Tensor = logits.to_local()
        return local

    def local_options(self, options: dict[str, Any], reduced: bool) -> Mapping[str, Any]:
        mean = reduced and options.get("reduction", "mean") == "mean"
        if mean and not options.get("denominator") and any(p.is_shard() for p in self.rows):
            raise ValueError("the mean over sharded rows needs a denominator")
        placements = {
            "soft_targets": self.logits.placements,
            "teacher": self.logits.placements,
            "class_weights": [self.types.Replicate()] * self.mesh.ndim,
        }
        return options | {
            name: value.redistribute(self.mesh, placements.get(name, self.rows)).to_local()
            for name, value in options.items()
            if is_dtensor(value)
        }

    def _wrap(self, local: Tensor, placements: Any, shape: Any) -> Tensor:
        # Uneven shards do not tell the whole shape.
        stride = local.new_empty(shape, device="meta").stride()
        whole: Tensor = self.types.DTensor.from_local(
            local.contiguous(), self.mesh, placements, shape=shape, stride=stride
        )
        return whole

    def like_logits(self, output: Tensor) -> Tensor:
        return self._wrap(output, self.logits.placements, self.logits.shape)

    def result(self, output: Tensor, reduced: bool = False) -> Tensor:
        if reduced:
            parts = [self.types.Partial() if p.is_shard() else p for p in self.rows]
            return self._wrap(output, parts, output.shape)
        return self._wrap(output, self.rows, self.row_shape + output.shape[len(self.row_shape) :])


def sharding_of(logits: Any, dim: int, group: Any) -> Sharding:
    if type(logits) is Tensor or not is_dtensor(logits):
        return Sharding(group)
    if group is not None:
        raise InvalidArgumentError("a DTensor's mesh gives the ranks: pass no group with it")
    return MeshSharding(logits, dim)
