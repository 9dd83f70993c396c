"""shardloss for PyTorch: autograd functions over a torch.distributed group or an mpi4py one."""

from ._functional import (
    Statistics,
    cross_entropy,
    entropy,
    info,
    kl_div,
    log_probs,
    log_softmax,
    softmax,
    statistics,
    topk,
    vocab_parallel_cross_entropy,
)
from ._linear import linear_cross_entropy
from ._multiplex import multiplex

__all__ = [
    "Statistics",
    "cross_entropy",
    "entropy",
    "info",
    "kl_div",
    "linear_cross_entropy",
    "log_probs",
    "log_softmax",
    "multiplex",
    "softmax",
    "statistics",
    "topk",
    "vocab_parallel_cross_entropy",
]
