"""The autograd functions of the fused output layer."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from . import _autograd, _kernels
from ._autograd import Request
from ._links import refuse
from ._operations import differentiate, is_direct, run

_GRADIENTS = ("hidden_gradient", "weight_gradient", "bias_gradient")


def _wanted(ctx: Any) -> list[str]:
    return [
        name
        for name, is_wanted in zip(_GRADIENTS, ctx.needs_input_grad[1:], strict=True)
        if is_wanted
    ]


def _spread(gradients: dict[str, Tensor], rows: Tensor | None, classes: int) -> list[Tensor | None]:
    """One for each input. Those of sampled classes become sparse, for an optimiser that is too."""
    if rows is not None:
        for name in gradients.keys() - {"hidden_gradient"}:
            shape = (classes, *gradients[name].shape[1:])
            gradients[name] = torch.sparse_coo_tensor(
                rows[None], gradients[name], shape, is_coalesced=True, check_invariants=False
            )
    return [None, *(gradients.get(name) for name in _GRADIENTS)]


class _Early(Function):
    """Three products, all in forward. Backward scales the gradients, and only then rounds them."""

    @staticmethod
    def forward(
        ctx: Any, request: Request, hidden: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, ...]:
        names, ctx.gradients = request.want.split(","), _wanted(ctx)
        if "weight_gradient" in ctx.gradients and weight.itemsize == 2:
            ctx.gradients.append("weight_gradient_rest")
        want = ",".join(names + ctx.gradients)
        outputs = run(
            request.direct, "linear", hidden, weight, bias, want, request.group, **request.options
        )
        ctx.types = {
            name: part.dtype
            for name, part in zip(_GRADIENTS, (hidden, weight, bias), strict=True)
            if part is not None
        }
        ctx.classes = weight.shape[0]
        ctx.save_for_backward(request.options.get("weight_rows"), *outputs[len(names) :])
        return _autograd.finish_forward(ctx, names, outputs)

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        rows, *unscaled = ctx.saved_tensors
        factor = upstream[ctx.outputs.index("reduced_loss")]
        if factor is None:
            return None, None, None, None
        direct = is_direct(factor, *unscaled)
        gradients = dict(zip(ctx.gradients, unscaled, strict=True))
        rests = {"weight_gradient": gradients.pop("weight_gradient_rest", None)}
        for name, gradient in gradients.items():
            arguments = [gradient, rests.get(name), factor, ctx.types[name]]
            if direct and gradient.dtype == ctx.types[name] and not _autograd.graph_is_retained():
                arguments.append(gradient)
            gradients[name] = run(direct, "scale_gradient", *arguments)
        return tuple(_spread(gradients, rows, ctx.classes))


class _Deferred(Function):
    """Four products: backward makes the logits again, once it knows the upstream gradients."""

    @staticmethod
    def forward(
        ctx: Any, request: Request, hidden: Tensor, weight: Tensor, bias: Tensor | None
    ) -> tuple[Tensor, ...]:
        names = request.want.split(",")
        # A graph cannot hold records whose count only the other ranks know.
        keeps_records = request.options.get("gather_rows") != _kernels.ANY_ROWS
        want = [*names, "saved"] if keeps_records and "saved" not in names else names
        arguments = hidden, weight, bias, ",".join(want), request.group
        outputs = run(request.direct, "linear", *arguments, **request.options)
        saved = outputs[want.index("saved")] if keeps_records else None
        _autograd.save(ctx, request, hidden, weight, bias, saved)
        return _autograd.finish_forward(ctx, names, outputs)

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, ...]:
        of, given = _autograd.given_gradients(ctx, upstream)
        if not given:
            return None, None, None, None
        try:
            request, (*layer, saved) = _autograd.restore(ctx, upstream)
        except RuntimeError as error:
            refuse(ctx.group, given[0], error)
        names = _wanted(ctx)
        arguments = *layer, ",".join(names), request.group, saved, of, given
        outputs = run(request.direct, "linear_gradients", *arguments, **request.options)
        gradients = dict(zip(names, outputs, strict=True))
        return tuple(_spread(gradients, request.options.get("weight_rows"), layer[1].shape[0]))


def linear(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, request: Request
) -> Sequence[Tensor]:
    """The results that the request wants, with the fewest products."""
    outputs: Sequence[Tensor]
    if not _autograd.is_followed(hidden, weight, bias):
        arguments = hidden, weight, bias, request.want, request.group
        outputs = run(request.direct, "linear", *arguments, **request.options)
        return outputs
    names = request.want.split(",")
    if "_gradient" in request.want:
        raise RuntimeError("shardloss has no second derivatives")
    only_loss = [name for name in names if name in _autograd.DIFFERENTIABLE] == ["reduced_loss"]
    outputs = (_Early if only_loss else _Deferred).apply(request, hidden, weight, bias)
    return outputs


def _linear_kernel(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    want: str,
    group: str | None,
    **options: Any,
) -> list[Tensor]:
    return list(linear(hidden, weight, bias, Request(False, want, group, options)))


differentiate("linear", _linear_kernel)
