"""Softmax cross-entropy for a vocabulary sharded over ranks, on NumPy arrays and mpi4py.

`shardloss.torch` has the same operations for PyTorch, with autograd.
"""

from . import _native
from ._errors import (
    CollectiveError,
    DeadlineError,
    DeviceError,
    Error,
    InvalidArgumentError,
    OutOfMemoryError,
)
from ._multiplex import multiplex, multiplex_backward
from ._numpy import (
    Results,
    cross_entropy,
    cross_entropy_backward,
    cross_entropy_grad,
    even_shard,
    info,
    log_softmax,
    softmax,
    softmax_backward,
    topk,
)

__version__: str = _native.version

__all__ = [
    "CollectiveError",
    "DeadlineError",
    "DeviceError",
    "Error",
    "InvalidArgumentError",
    "OutOfMemoryError",
    "Results",
    "cross_entropy",
    "cross_entropy_backward",
    "cross_entropy_grad",
    "even_shard",
    "info",
    "log_softmax",
    "multiplex",
    "multiplex_backward",
    "softmax",
    "softmax_backward",
    "topk",
]
