"""Multiplexing, with autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from .._errors import as_error
from .._multiplex import listed
from . import _autograd
from ._operations import differentiate, dispatch
from ._problem import check_tensor


class _Multiplex(Function):
    """Keeps only the index for the backward pass."""

    @staticmethod
    def forward(ctx: Any, index: Tensor, *inputs: Tensor) -> Any:
        _autograd.save(ctx, _autograd.Request(False, "", None, {}), index)
        return dispatch("multiplex", inputs, index)

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        wanted = [int(want) for want in ctx.needs_input_grad[1:]]
        gradients = iter(dispatch("multiplex_gradients", upstream, *ctx.saved_tensors, wanted))
        return None, *(next(gradients) if want else None for want in wanted)


def _kernel(inputs: Sequence[Tensor], index: Tensor) -> Any:
    if _autograd.is_followed(*inputs):
        return _Multiplex.apply(index, *inputs)
    return dispatch("multiplex", inputs, index)


differentiate("multiplex", _kernel)


def multiplex(inputs: Sequence[Tensor], index: Tensor) -> Tensor:
    """out[i] = inputs[index[i]][i], for inputs of one shape and type. It involves no other rank.

    `index` is int32 or int64, of shape [rows] or [rows, 1].
    """
    try:
        heads = listed(inputs)
        for number, head in enumerate(heads):
            check_tensor(f"input {number}", head)
        check_tensor("index", index)
    except (TypeError, ValueError) as error:
        raise as_error(error) from None
    out: Tensor = torch.ops.shardloss.multiplex.default(heads, index)
    return out
