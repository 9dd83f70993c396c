"""The keyword options. docs/mathematics.md defines them."""

from collections.abc import Collection, Sequence
from typing import Any, Literal, TypedDict


class LogitOptions(TypedDict, total=False):
    """Which classes a shard holds, and what is done to the logits before the softmax."""

    vocab_size: int | None
    start: int | None
    logit_scale: float | None
    softcap: float | None
    temperature: Any  # a number, or one for each row


class LabelOptions(LogitOptions, total=False):
    """Those, and what is done to the label's logit alone."""

    margin: Sequence[float] | None


class LossOptions(LabelOptions, total=False):
    """The options of a loss that PyTorch has no name for."""

    z_loss: float | None
    denominator: Any  # a number, or a tensor of one
    row_weights: Any
    label_weights: Any


class LayerOptions(LossOptions, total=False):
    """Those, and the options of the fused output layer."""

    chunk_rows: int | None
    normalize: bool
    gather_rows: bool | int
    unsummed: bool


class SoftmaxBackwardOptions(LogitOptions, total=False):
    axis: int
    content: Literal["logits", "softmax", "log_softmax"]


class Options(LossOptions, SoftmaxBackwardOptions, total=False):
    """All the options of a loss, named as in shardloss_problem."""

    soft_targets: Any
    teacher: Any
    divergence: Literal["forward", "reverse", "jensen_shannon"]
    beta: float
    ignore_index: int
    reduction: Literal["mean", "sum"]
    class_weights: Any
    label_smoothing: float
    smoothing_spares_label: bool


LOGIT_OPTIONS = tuple(LogitOptions.__annotations__)
LABEL_OPTIONS = tuple(LabelOptions.__annotations__)
LOSS_OPTIONS = tuple(LossOptions.__annotations__)
LAYER_OPTIONS = tuple(LayerOptions.__annotations__)


def check_names(options: Collection[str], allowed: Collection[str]) -> None:
    for name in options:
        if name not in allowed:
            raise TypeError(f"this function has no option named {name!r}")


def row_shape(shape: Sequence[int], axis: int) -> tuple[int, ...]:
    shape = tuple(shape)
    if not -len(shape) <= axis < len(shape):
        raise ValueError(f"axis {axis} is out of range for logits of shape {shape}")
    return shape[:axis] + shape[axis:][1:]
