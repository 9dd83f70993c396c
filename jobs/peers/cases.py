"""Reads the table in cases.toml."""

import itertools
import math
import random
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import tomllib

TABLE = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
GROUPS = TABLE["cpu"] | TABLE["named"] | TABLE["cuda"]
DTYPES = {"f32": "float32", "bf16": "bfloat16", "f16": "float16", "f64": "float64"}

# Each contestant's launcher, and what it is. "alone" is one process with a thread on each core.
CONTESTANTS = {
    "python": ("torchrun", "shardloss, Python"),
    "python-inplace": ("torchrun", "shardloss, Python, in place"),
    "python-mpi": ("mpirun", "shardloss, Python, mpi4py"),
    "python-mpi-inplace": ("mpirun", "shardloss, Python, mpi4py, in place"),
    "python-1": ("alone", "shardloss, Python, one process"),
    "c": ("alone", "shardloss, C, in place"),
    "c-separate": ("alone", "shardloss, C, separate output"),
    "c-1": ("alone", "shardloss, C, in place, one process"),
    "program": ("alone", "shardloss, the program"),
    "torch": ("alone", "PyTorch, unsharded"),
    "torch-compiled": ("alone", "PyTorch, unsharded, compiled"),
    "torch-chunked": ("alone", "PyTorch, in chunks of rows"),
    "torch-fused": ("alone", "PyTorch's linear_cross_entropy"),
    "products": ("alone", "the bare matrix products"),
    "megatron": ("torchrun", "Megatron"),
    "megatron-fused": ("torchrun", "Megatron, fused"),
    "loss-parallel": ("torchrun", "PyTorch's loss_parallel"),
    "liger": ("torchrun", "Liger, vocabulary-parallel"),
    "liger-1": ("alone", "Liger, unsharded"),
    "paddle": ("alone", "Paddle"),
    "numpy": ("alone", "NumPy"),
}


def is_ours(name: str) -> bool:
    return CONTESTANTS[name][1].startswith("shardloss")


@dataclass(frozen=True)
class Case:
    op: str
    feature: str
    shape: tuple[int, ...]  # of the logits
    axis: int
    dtype: str
    options: dict[str, Any]
    who: tuple[str, ...]
    ratios: tuple[str, ...]  # each with one target at most
    memory: bool
    glibc: bool

    @property
    def classes(self) -> int:
        return self.shape[self.axis]

    @property
    def rows(self) -> int:
        return math.prod(self.shape) // self.classes

    def __str__(self) -> str:
        axis = f"axis {self.axis}" * (self.axis < len(self.shape) - 1)
        words = self.op, self.feature, " x ".join(map(str, self.shape)), axis, self.dtype
        return ", ".join(word for word in words if word not in ("", "plain"))


def layout(text: str) -> tuple[tuple[int, ...], int]:
    """The shape and the class axis, from such as 32x32000 or 8x32000x128:1."""
    lengths, _, axis = text.partition(":")
    shape = tuple(map(int, lengths.split("x")))
    if min(shape) < 1 or len(shape) < 2 or not 0 <= int(axis or 0) < len(shape):
        raise ValueError(text)
    return shape, int(axis or len(shape) - 1)


def _drawn(case: Case, draw: random.Random) -> Case:
    def between(low: float, high: float) -> int:
        return round(math.exp(draw.uniform(math.log(low), math.log(high))))

    logits = between(100_000, 30_000_000)
    classes = between(max(10, logits / 100_000), logits)
    rows = logits // classes
    inner = between(1, rows)
    oddities: list[dict[str, Any]] = [{"row_padding": draw.randrange(1, 64, 2)}]
    oddities += [{"spread": 30.0}] * ("spread" not in case.options)  # denormal exponentials
    oddities += [{"masked": 0.9}] * (not case.options)
    oddities += [{"ignored": 0.9}] * ("loss" in case.op and "soft_targets" not in case.options)
    strided = [((classes, rows), 0, {}), ((rows // inner, classes, inner), 1, {})]
    shape, axis, odd = draw.choice([*strided, *(((rows, classes), 1, odd) for odd in oddities)])
    feature = ", ".join([case.feature, *(f"{key} {value}" for key, value in odd.items())])
    case = replace(case, shape=shape, axis=axis, dtype=draw.choice(list(DTYPES)))
    return replace(case, feature=feature.removeprefix("plain, "), options=case.options | odd)


def _for_type(ratio: str, index: int) -> str:
    words = ratio.split()
    return " ".join([*words[:2], words[2 + index]]) if len(words) > 3 else ratio


def of_group(group: str, seed: int) -> Iterator[Case]:
    draw = random.Random(seed)
    for given in GROUPS[group]:
        entry = TABLE["defaults"] | given
        lists = (entry[key].split() for key in ("op", "features", "shapes", "dtypes"))
        for op, feature, shape, dtype in itertools.product(*lists):
            options = dict(entry["options"])
            for part in feature.split("+"):
                options |= TABLE["features"][part]
            index = entry["dtypes"].split().index(dtype)
            ratios = tuple(_for_type(ratio, index) for ratio in entry["ratios"])
            rest = options, tuple(entry["who"].split()), ratios, entry["memory"], entry["glibc"]
            case = Case(op, feature, *layout(shape.replace("random", "1x1")), dtype, *rest)
            yield _drawn(case, draw) if shape == "random" else case
