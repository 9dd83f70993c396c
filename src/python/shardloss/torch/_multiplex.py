"""Multiplexing, with autograd."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function

from .._multiplex import gather, listed, scatter
from ._autograd import backward_pass
from ._call import TorchCall, check_tensor
from ._groups import context_of_group


class Multiplex(Function):
    """Keeps only the index for the backward pass."""

    @staticmethod
    def forward(ctx: Any, call: TorchCall, index: Tensor, *inputs: Tensor) -> Tensor:
        out = inputs[0].new_empty(inputs[0].shape)
        gather(call, inputs, index, out)
        ctx.save_for_backward(index)
        return out

    @staticmethod
    @backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (index,) = ctx.saved_tensors
        with TorchCall(context_of_group(None)) as call:
            wanted = ctx.needs_input_grad[2:]
            gradients = [upstream.new_empty(upstream.shape) if want else None for want in wanted]
            scatter(call, upstream, index, gradients)
        return None, None, *gradients


@torch.compiler.disable
def multiplex(inputs: Sequence[Tensor], index: Tensor) -> Tensor:
    """out[i] = inputs[index[i]][i], for inputs of one shape and type. It involves no other rank.

    `index` is int32 or int64, of shape [rows] or [rows, 1].
    """
    with TorchCall(context_of_group(None)) as call:
        heads = listed(inputs)
        check_tensor("input 0", heads[0])
        out: Tensor = Multiplex.apply(call, index, *heads)
        return out
