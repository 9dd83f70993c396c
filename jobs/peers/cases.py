"""What is timed. Operations and options are named as `shardloss bench` names them."""

import math
from dataclasses import dataclass
from typing import Any

DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "f64": "float64"}

LOSS_OPS = ("loss", "loss-grad")
SOFTMAX_OPS = ("softmax", "log-softmax", "softmax-backward", "log-softmax-backward")
LOGIT_OPS = (*LOSS_OPS, *SOFTMAX_OPS, "topk")

TOP_K = 5

_PRETRAINING = {
    "label_smoothing": 0.1,
    "z_loss": 1e-4,
    "logit_scale": 0.5,
    "class_weights": True,
    "row_weights": True,
}
FEATURES: dict[str, dict[str, Any]] = {
    "plain": {},
    **{name.replace("_", "-"): {name: value} for name, value in _PRETRAINING.items()},
    "softcap": {"softcap": 30.0},
    "pretraining": _PRETRAINING,
    "pretraining+entropy": {**_PRETRAINING, "entropy": True},
    "pretraining+softcap": {**_PRETRAINING, "softcap": 30.0},
    "multi-label": {"labels_per_row": 8},
    "soft-targets": {"target": "soft"},
    "kl": {"target": "teacher", "temperature": 2.0},
    "reverse-kl": {"target": "teacher", "temperature": 2.0, "divergence": "reverse"},
    "entropy": {"entropy": True},
    "policy": {"entropy": True, "log_probs": True, "lse": True},
    "accuracy": {"accuracy": True},
}


@dataclass(frozen=True)
class Case:
    op: str
    shape: tuple[int, ...]
    dtype: str
    feature: str = "plain"
    axis: int = -1
    spread: float = 2.0  # the logits' standard deviation
    masked: float = 0.0  # the share of logits that are -inf
    ignored: float = 0.0  # the share of rows
    row_padding: int = 0  # elements added to the stride of the first axis

    @property
    def options(self) -> dict[str, Any]:
        return FEATURES[self.feature]

    @property
    def logits(self) -> int:
        return math.prod(self.shape)

    @property
    def vocab(self) -> int:
        return self.shape[self.axis]

    @property
    def rows(self) -> int:
        return self.logits // self.vocab

    @property
    def oddities(self) -> dict[str, Any]:
        """How the tensor differs from the usual one."""
        names = ("axis", "spread", "masked", "ignored", "row_padding")
        return {n: getattr(self, n) for n in names if getattr(self, n) != getattr(Case, n)}

    def __str__(self) -> str:
        feature = [] if self.feature == "plain" else [self.feature]
        oddities = [f"{name}={value:g}" for name, value in self.oddities.items()]
        return " ".join([self.op, *feature, self.dtype, "x".join(map(str, self.shape)), *oddities])


def flags(options: dict[str, Any]) -> list[str]:
    return [
        f"--{name.replace('_', '-')}{'' if value is True else f'={value}'}"
        for name, value in options.items()
    ]
