"""shardloss for PyTorch: registered operations with autograd, on CPU and CUDA tensors."""

from ._functional import (
    check,
    cross_entropy,
    entropy,
    fused_vocab_parallel_cross_entropy,
    info,
    js_div,
    kl_div,
    log_probs,
    log_softmax,
    softmax,
    statistics,
    topk,
    vocab_parallel_cross_entropy,
)
from ._linear import linear_cross_entropy, linear_js_div, linear_kl_div, linear_statistics
from ._modules import CrossEntropyLoss, MarginHead
from ._multiplex import multiplex
from ._problem import Statistics

__all__ = [
    "CrossEntropyLoss",
    "MarginHead",
    "Statistics",
    "check",
    "cross_entropy",
    "entropy",
    "fused_vocab_parallel_cross_entropy",
    "info",
    "js_div",
    "kl_div",
    "linear_cross_entropy",
    "linear_js_div",
    "linear_kl_div",
    "linear_statistics",
    "log_probs",
    "log_softmax",
    "multiplex",
    "softmax",
    "statistics",
    "topk",
    "vocab_parallel_cross_entropy",
]
