"""PyTorch's fastest matrix products.

Its f32 products on a CPU go to MKL, which on some processors has half the speed of oneDNN. PyTorch
has that library too, so the bare products, the chunks and training get whichever is faster here.
"""

import functools
import timeit
from collections.abc import Callable

import torch
import torch.nn.functional as F
from torch import Tensor


def _by_onednn(x: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    return F.linear(x.to_mkldnn(), weight, bias).to_dense()


@functools.cache
def _onednn_is_faster() -> bool:
    x, weight = (torch.randn(rows, 512, requires_grad=True) for rows in (512, 8192))

    def seconds(product: Callable[..., Tensor]) -> float:
        return min(timeit.repeat(lambda: product(x, weight).sum().backward(), number=1, repeat=5))

    return seconds(_by_onednn) < seconds(F.linear)


def _uses_onednn(x: Tensor) -> bool:
    return x.is_cpu and x.dtype == torch.float32 and _onednn_is_faster()


def linear_for(x: Tensor) -> Callable[..., Tensor]:
    return _by_onednn if _uses_onednn(x) else F.linear


def bare(rows: int, width: int, classes: int, dtype: torch.dtype) -> list[Callable[[], Tensor]]:
    """The products that give the logits, the hidden states' gradient and the weight's."""

    def product(m: int, n: int, k: int) -> Callable[[], Tensor]:
        a, b = (torch.randn(count, k, dtype=dtype) for count in (m, n))
        if _uses_onednn(a):
            a, b = a.to_mkldnn(), b.to_mkldnn()
        return lambda: F.linear(a, b)

    shapes = (rows, classes, width), (rows, width, classes), (classes, width, rows)
    return [product(*shape) for shape in shapes]
