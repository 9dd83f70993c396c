"""Multiplexing: each row from one of several arrays. It involves no other rank."""

from collections.abc import Sequence
from ctypes import c_void_p
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from ._call import Call
from ._library import MOST_HEADS, library
from ._numpy import Array, NumpyCall


def listed(inputs: Sequence[Any]) -> list[Any]:
    if len(inputs) == 0:
        raise ValueError("multiplex needs at least one input")
    return list(inputs)


def gather(call: Call[Any], inputs: Sequence[Any], index: Any, out: Any) -> None:
    heads = (c_void_p * len(inputs))(
        *(call.address(f"input {i}", head) for i, head in enumerate(inputs))
    )
    chosen, merged = call.address("index", index), call.address("out", out, output=True)
    call.run(library.shardloss_multiplex, heads, len(heads), chosen, merged, None)


def scatter(call: Call[Any], upstream: Any, index: Any, gradients: Sequence[Any]) -> None:
    heads = (c_void_p * len(gradients))()
    for i, head in enumerate(gradients):
        if head is not None:
            heads[i] = call.address(f"gradient {i}", head, output=True)
    merged, chosen = call.address("upstream", upstream), call.address("index", index)
    call.run(library.shardloss_multiplex_grad, merged, chosen, heads, len(heads), None)


def multiplex(inputs: Sequence[ArrayLike], index: ArrayLike, *, out: Array | None = None) -> Array:
    """out[i] = inputs[index[i]][i], for inputs of one shape and type. `out` may be one of them."""
    with NumpyCall(None) as call:
        heads = [np.asarray(head) for head in listed(inputs)]
        out = np.empty(heads[0].shape, heads[0].dtype) if out is None else out
        gather(call, heads, index, out)
        return out


def multiplex_backward(
    upstream: ArrayLike, index: ArrayLike, out: int | Sequence[Array | None]
) -> list[Array | None]:
    """The inputs' gradients: each has the rows of `upstream` that chose it, and zeros elsewhere.

    `out` is the number of inputs, or an array for each, with None where no gradient is wanted.
    """
    with NumpyCall(None) as call:
        upstream = np.asarray(upstream)
        if isinstance(out, int | np.integer):
            if not 0 < out <= MOST_HEADS:
                raise ValueError(f"multiplex takes 1 to {MOST_HEADS} inputs, not {out}")
            out = [np.empty(upstream.shape, upstream.dtype) for _ in range(out)]
        gradients = listed(out)
        scatter(call, upstream, index, gradients)
        return gradients
