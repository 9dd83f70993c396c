"""The functions as modules."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from .._errors import InvalidArgumentError
from .._numpy import even_shard
from .._options import LossOptions
from . import _calls, _kernels
from ._functional import cross_entropy, loss_in, reduction_of
from ._groups import place_in, plain_group
from ._links import link_on, refuse
from ._problem import Problem, check_tensor

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._groups import Group


class CrossEntropyLoss(torch.nn.Module):
    """`torch.nn.CrossEntropyLoss` over sharded classes, with the keywords of `cross_entropy`.

    A call may pass more of them, such as that batch's `denominator`.
    """

    weight: Tensor | None

    def __init__(
        self,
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
    ) -> None:
        super().__init__()
        self.register_buffer("weight", weight)
        self.ignore_index, self.label_smoothing = ignore_index, label_smoothing
        self.reduction = reduction_of(size_average, reduce, reduction)
        self.group, self.dim, self.inplace, self.options = group, dim, inplace, options

    def forward(self, input: Tensor, target: Tensor, **options: Unpack[LossOptions]) -> Tensor:
        every_option: LossOptions = {**self.options, **options}
        return cross_entropy(
            input,
            target,
            self.weight,
            ignore_index=self.ignore_index,
            reduction=self.reduction,
            label_smoothing=self.label_smoothing,
            group=self.group,
            dim=self.dim,
            inplace=self.inplace,
            **every_option,
        )


class _ScaleGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, tensor: Tensor, factor: int) -> Tensor:
        ctx.factor = factor
        return tensor.view_as(tensor)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return upstream * ctx.factor, None


class MarginHead(torch.nn.Module):
    """A margin softmax on cosines, whose `weight` is this rank's even shard of the classes.

    Each rank passes its own batch, and gets the mean loss of all ranks' rows. The embeddings'
    gradient is multiplied by the number of ranks, to undo the average that DDP then takes.

    In training with a `sample_rate` below 1, a step uses the classes that the batch names and that
    share of the others. The weight's gradient is then sparse, as SGD and SparseAdam take it.
    """

    def __init__(
        self,
        features: int,
        classes: int,
        *,
        margin: Sequence[float] = (1.0, 0.5, 0.0),
        scale: float = 64.0,
        sample_rate: float = 1.0,
        seed: int = 0,
        group: Group = None,
        device: torch.device | str | None = None,
        dtype: torch.dtype | None = None,
    ) -> None:
        super().__init__()
        if not 0 < sample_rate <= 1:
            raise InvalidArgumentError(f"sample_rate is {sample_rate}; it must be in (0, 1]")
        self.classes, self.margin, self.scale = classes, tuple(margin), scale
        self.sample_rate, self.seed, self.group = sample_rate, seed, plain_group(group)
        self.step = 0  # with the seed, it picks the sample
        rank, self.ranks = place_in(self.group)
        self.shard = even_shard(classes, rank, self.ranks)
        weight = torch.empty(
            self.shard.stop - self.shard.start, features, device=device, dtype=dtype
        )
        # Ranks often share the global seed, and would then start with the same rows.
        generator = None if weight.is_meta else torch.Generator(weight.device)
        if generator is not None:
            generator.manual_seed(hash((seed, self.shard.start)))
        self.weight = torch.nn.Parameter(weight.normal_(std=0.01, generator=generator))

    def get_extra_state(self) -> Tensor:
        return torch.tensor(self.step, device="cpu")

    def set_extra_state(self, state: Tensor) -> None:
        self.step = int(state)

    def exclude_from_ddp(self, model: torch.nn.Module) -> None:
        """Call this before DDP wraps a model that contains the head. The ranks' weights differ."""
        names = [name for name, value in model.named_parameters() if value is self.weight]
        ignored = [*getattr(model, "_ddp_params_and_buffers_to_ignore", ()), *names]
        DistributedDataParallel._set_params_and_buffers_to_ignore_for_model(model, ignored)

    def _check_not_replicated(self) -> None:
        wrapper: Any = DistributedDataParallel._get_active_ddp_module()
        if wrapper is not None and any(p is self.weight for p in wrapper._module_parameters):
            raise InvalidArgumentError(
                "DDP treats the head's shard as a replica: wrap only the rest of the model, or "
                "call exclude_from_ddp first"
            )

    @torch._disable_dynamo  # the sample's size is known only to the host
    def _sample(self, labels: Tensor) -> Problem:
        """The smaller problem of this step."""
        link, count = link_on(self.group, self.weight.device), len(self.weight)
        try:
            check_tensor("labels", labels)
            if labels.is_floating_point():
                raise TypeError("labels must be integers")
        except TypeError as error:
            refuse(self.group, self.weight, error)
        # Every rank's labels, padded with ignored ones.
        mine = torch.full((_kernels.most_rows(labels[..., None], self.group),), -100, device="cpu")
        mine[: labels.numel()] = labels.flatten()
        everyone = torch.tensor(link.gather(mine.view(torch.uint8).numpy()), device="cpu").view(
            torch.int64
        )
        renumbered, rows = torch.empty_like(everyone), everyone.new_empty(count)
        sample = {"labels": everyone, "start": self.shard.start, "vocab_size": self.classes}
        sample |= {
            "sample.rate": self.sample_rate,
            "sample.seed": self.seed,
            "sample.step": self.step,
        }
        sample |= {
            "sample.shard_classes": count,
            "sample.weight_rows": rows,
            "sample.labels": renumbered,
        }
        sample |= {"sample.count": 0, "sample.start": 0, "sample.vocab_size": 0}
        link.call("sample_classes", sample)
        self.step += 1
        own = renumbered[place_in(self.group)[0], : labels.numel()].view(labels.shape)
        return {
            "target": own.to(labels.device),
            "weight_rows": rows[: sample["sample.count"]].to(self.weight.device),
            "start": sample["sample.start"],
            "vocab_size": sample["sample.vocab_size"],
            "gather_rows": len(mine),
        }

    def forward(self, embeddings: Tensor, labels: Tensor, label_smoothing: float = 0.0) -> Tensor:
        if self.ranks > 1:
            self._check_not_replicated()
            embeddings = _ScaleGradient.apply(embeddings, self.ranks)
        problem: Problem = {"target": labels, "gather_rows": _kernels.ANY_ROWS}
        if self.training and self.sample_rate < 1:
            problem = self._sample(labels)
        problem.update(margin=self.margin, logit_scale=self.scale, normalize=True)
        problem.update(reduction="mean", label_smoothing=label_smoothing)
        return loss_in(_calls.linear(embeddings, self.weight, None, problem, {}, None, self.group))
