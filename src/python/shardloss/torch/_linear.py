"""The fused output layer: a linear layer and its loss, without the whole logits."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from .. import _library
from .._call import LossOptions, set_number
from . import _autograd
from ._call import TorchCall, check_tensor
from ._functional import _target, reduce_by
from ._sharding import Sharding

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._functional import Group

Layer = Sequence[Tensor | None]  # hidden states, weight and bias; or their gradients

_PARTS = ("hidden", "weight", "bias")


def _run(
    call: TorchCall,
    layer: Layer,
    options: Mapping[str, Any],
    result: str,
    wanted: Sequence[bool] = (False, False, False),
    upstream: Tensor | None = None,
) -> tuple[Tensor, Layer]:
    """The loss, reduced or for each row, and the gradients that are wanted."""
    hidden, options = layer[0], dict(options)
    assert hidden is not None
    struct = _library.Linear()
    set_number(struct, "chunk_rows", options.pop("chunk_rows"))
    gradients: list[Tensor | None] = []
    for name, part, is_wanted in zip(_PARTS, layer, wanted, strict=True):
        gradients.append(torch.empty_like(part) if part is not None and is_wanted else None)
        for field, tensor in (name, part), (f"{name}_gradient", gradients[-1]):
            if tensor is not None:
                setattr(struct, field, call.address(field, tensor))
    results, arrays = call.results(hidden, hidden.shape[:-1], [result])
    given = None if upstream is None else call.upstream({result: upstream})
    problem = call.problem(None, options)
    call.run(_library.library.shardloss_linear_loss, struct, problem, given, results)
    if result == "loss":
        return hidden.new_tensor(results.loss, dtype=torch.float32), gradients
    return arrays[result], gradients


class _Eager(Function):
    """Three products, all in forward. Backward only scales the gradients."""

    @staticmethod
    def forward(
        ctx: Any, call: TorchCall, options: Mapping[str, Any], result: str, *layer: Tensor | None
    ) -> Tensor:
        loss, gradients = _run(call, layer, options, result, ctx.needs_input_grad[3:])
        ctx.save_for_backward(*gradients)
        return loss

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        gradients, factor = ctx.saved_tensors, upstream.item()
        if _autograd._graph_is_retained():
            gradients = [g if g is None else g * factor for g in gradients]
        elif factor != 1:
            gradients = [g if g is None else g.mul_(factor) for g in gradients]
        return None, None, None, *gradients


class _Deferred(Function):
    """Four products: backward makes the logits again, once it knows the upstream gradient."""

    @staticmethod
    def forward(
        ctx: Any, call: TorchCall, options: Mapping[str, Any], result: str, *layer: Tensor | None
    ) -> Tensor:
        loss, _ = _run(call, layer, options, result)
        ctx.result = result
        _autograd.save(ctx, call, options, *layer)
        return loss

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        with TorchCall(ctx.context) as call:
            options, layer = _autograd.restore(ctx)
            _, gradients = _run(
                call, layer, options, ctx.result, ctx.needs_input_grad[3:], upstream
            )
        return None, None, None, *gradients


@torch.compiler.disable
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
    chunk_rows: int | None = None,
    **options: Unpack[LossOptions],
) -> Tensor:
    """`torch.nn.functional.linear_cross_entropy` over sharded classes.

    `input` is [rows..., H], the same on every rank, and gets the gradient of all shards together.
    `linear_weight` and `linear_bias` are this rank's shard; `weight` covers the whole vocabulary.
    `chunk_rows` limits the rows whose logits are held at once.
    """
    with Sharding(group).call() as call:
        problem = _target(input, target, options)
        check_tensor("linear_weight", linear_weight)
        if linear_bias is not None:
            check_tensor("linear_bias", linear_bias)
        if torch.is_autocast_enabled("cpu"):
            dtype = torch.get_autocast_dtype("cpu")
            input, linear_weight = input.to(dtype), linear_weight.to(dtype)
        problem.update(options, class_weights=weight, ignore_index=ignore_index)
        problem.update(label_smoothing=label_smoothing, chunk_rows=chunk_rows or 0)
        (result,) = reduce_by(reduction, problem)
        _autograd.check_constants(problem)
        layer = input, linear_weight, linear_bias
        if not any(part is not None and _autograd.needs_gradient(part) for part in layer):
            return _run(call, layer, problem, result)[0]
        # An f16 gradient would underflow without the loss scale, which only backward knows.
        eager = result == "loss" and input.dtype is not torch.float16
        loss: Tensor = (_Eager if eager else _Deferred).apply(call, problem, result, *layer)
        return loss
