"""Multiplexing: each row from one of several arrays. It involves no other rank."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._call import Array, Call, writable

_MOST_HEADS = 4096


def listed(inputs: Sequence[Any]) -> list[Any]:
    if len(inputs) == 0:
        raise ValueError("multiplex needs at least one input")
    return list(inputs)


def multiplex(inputs: Sequence[ArrayLike], index: ArrayLike, *, out: Array | None = None) -> Array:
    """out[i] = inputs[index[i]][i], for inputs of one shape and type. `out` may be one of them."""
    with Call(None) as call:
        heads = [np.asarray(head) for head in listed(inputs)]
        out = np.empty(heads[0].shape, heads[0].dtype) if out is None else writable("out", out)
        call.run("multiplex", {"call.heads": heads, "call.index": index, "call.output": out})
        return out


def multiplex_backward(
    upstream: ArrayLike, index: ArrayLike, out: int | Sequence[Array | None]
) -> list[Array | None]:
    """The inputs' gradients: each has the rows of `upstream` that chose it, and zeros elsewhere.

    `out` is the number of inputs, or an array for each, with None where no gradient is wanted.
    """
    with Call(None) as call:
        upstream = np.asarray(upstream)
        if isinstance(out, int | np.integer):
            if not 0 < out <= _MOST_HEADS:
                raise ValueError(f"multiplex takes 1 to {_MOST_HEADS} inputs, not {out}")
            out = [np.empty(upstream.shape, upstream.dtype) for _ in range(out)]
        gradients = [head if head is None else writable("a gradient", head) for head in listed(out)]
        arguments = {"call.input": upstream, "call.index": index, "call.heads": gradients}
        call.run("multiplex_grad", arguments)
        return gradients
