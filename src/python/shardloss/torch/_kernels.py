"""What the registered operations do with real tensors. _operations.py has their schemas.

Names of results are the C structs', joined by commas. Options are the fields of the problem.
Each `new_` function makes an operation's outputs, and serves as its fake kernel too.
"""

import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from .. import _native
from .._options import row_shape
from ._groups import place_in
from ._links import Arguments, link_for, link_on, refuse

ANY_ROWS = -1  # as gather_rows: the ranks first tell each other how many they have

_TOTALS = 6
_SAVED_BYTES = _native.saved_size(0)
_SAVED_BYTES_A_ROW = _native.saved_size(1) - _SAVED_BYTES
_HUGE = 4 << 20  # bytes
_SOFTMAX, _SOFTMAX_GRADIENT = 1, 3  # of shardloss_output; the logarithm's follow them

_GATHERED = ("label", "row_", "upstream.")  # how the names of what goes with a row begin
_LAYER_OPTIONS = (
    *("teacher_hidden", "teacher_weight", "teacher_bias", "teacher_start", "weight_rows"),
    *("chunk_rows", "normalize", "gather_rows", "unsummed"),
)


def _fresh(tensor: Tensor) -> Tensor:
    """Page faults on a large new tensor would cost more than computing it."""
    if tensor.nbytes >= _HUGE and tensor.is_cpu:
        _native.prefer_huge_pages(tensor.data_ptr(), tensor.nbytes)
    return tensor


def _real_type(like: Tensor) -> torch.dtype:
    return torch.float64 if like.dtype is torch.float64 else torch.float32


def _new_result(name: str, like: Tensor, rows: tuple[int, ...], k: int, saved_rows: int) -> Tensor:
    if name == "saved":
        return like.new_empty(_SAVED_BYTES + _SAVED_BYTES_A_ROW * saved_rows, dtype=torch.uint8)
    if name == "totals":
        return like.new_empty(_TOTALS, dtype=torch.float64)
    shape = () if name == "reduced_loss" else (*rows, k) if name.startswith("top_") else rows
    if name in ("argmax", "top_classes"):
        return like.new_empty(shape, dtype=torch.int64)
    return like.new_empty(shape, dtype=_real_type(like))


def _enter(arguments: Arguments, want: str, outputs: Sequence[Tensor]) -> None:
    """Records fill little of their room. A registered operation must define the rest too."""
    is_registered = arguments.pop("is_registered", False)
    for name, output in zip(want.split(","), outputs, strict=True):
        if name == "saved" and is_registered:
            output.zero_()
        struct = "steps" if name == "saved" else "layer" if "_gradient" in name else "results"
        arguments[f"{struct}.{name}"] = output
    arguments["results.want_accuracy"] = arguments.pop("want_accuracy", None)


def _enter_upstream(arguments: Arguments, of: str, upstream: Sequence[Tensor]) -> None:
    arguments["upstream.loss"] = "reduced_loss" in of
    for name, gradient in zip(of.split(","), upstream, strict=True):
        arguments[f"upstream.{name}"] = gradient
    arguments.pop("want_accuracy", None)


def _count_rows(logits: Tensor, options: Arguments) -> int:
    return math.prod(row_shape(logits.shape, options.get("axis", -1)))


def _enqueue(logits: Tensor, group: Any, arguments: Arguments, output: Tensor | None) -> Tensor:
    """Takes all the steps, into `output` or a new tensor like the logits."""
    try:
        rows = _count_rows(logits, arguments)
        output = _fresh(torch.empty_like(logits)) if output is None else output
    except Exception as error:
        refuse(group, logits, error)
    arguments["logits"], arguments["call.output"] = logits, output
    link_for(group, logits).collective("enqueue", arguments, rows)
    return output


def new_like_logits(logits: Tensor, *_: Any, **options: Any) -> Tensor:
    return torch.empty_like(logits)


def new_results(logits: Tensor, want: str, group: Any, k: int = 0, **options: Any) -> list[Tensor]:
    if k < 0:
        raise ValueError(f"k is {k}; it must not be negative")
    rows = row_shape(logits.shape, options.get("axis", -1))
    return [_new_result(name, logits, rows, k, math.prod(rows)) for name in want.split(",")]


def scan(logits: Tensor, want: str, group: Any, k: int = 0, **options: Any) -> list[Tensor]:
    try:
        outputs = new_results(logits, want, group, k, **options)
    except Exception as error:
        refuse(group, logits, error)
    _enter(options, want, outputs)
    options["logits"] = logits
    link_for(group, logits).collective("enqueue", options, _count_rows(logits, options))
    return outputs


def loss_and_gradient(
    logits: Tensor, out: Tensor | None, group: Any, options: Arguments
) -> tuple[Tensor, Tensor]:
    """One pass, with a message for each tile of rows. It is not a registered operation."""
    loss = logits.new_empty((), dtype=_real_type(logits))
    gradient = _fresh(torch.empty_like(logits)) if out is None else out
    arguments = {"logits": logits, "results.reduced_loss": loss, "call.output": gradient, **options}
    if group is None:
        link_for(None, logits).step("enqueue", arguments)
    else:
        link_for(group, logits).collective("loss_grad", arguments, _count_rows(logits, options))
    return loss, gradient


def emit(
    logits: Tensor,
    saved: Tensor,
    of: str,
    upstream: Sequence[Tensor],
    group: Any,
    out: Tensor | None = None,
    **options: Any,
) -> Tensor:
    gradient = _fresh(torch.empty_like(logits)) if out is None else out
    _enter_upstream(options, of, upstream)
    options |= {"logits": logits, "steps.saved": saved, "call.output": gradient}
    link_for(group, logits).step("emit", options)
    return gradient


def top_gradient(
    logits: Tensor, classes: Tensor, upstream: Tensor, group: Any, **options: Any
) -> Tensor:
    # A weighted sum of log-probabilities is minus the loss of those labels and weights. A NaN row
    # has classes of -1, and any real class carries its NaN into the gradient.
    options |= {"labels": classes.clamp(min=0), "label_weights": upstream, "reduction": "sum"}
    return _enqueue(logits, group, options | {"upstream.loss": -1}, None)


def softmax(
    logits: Tensor, log: bool, group: Any, out: Tensor | None = None, **options: Any
) -> Tensor:
    return _enqueue(logits, group, options | {"steps.output": _SOFTMAX + log}, out)


def softmax_gradient(
    logits: Tensor, upstream: Tensor, log: bool, group: Any, **options: Any
) -> Tensor:
    options |= {"steps.output": _SOFTMAX_GRADIENT + log, "steps.output_gradient": upstream}
    return _enqueue(logits, group, options, None)


def most_rows(hidden: Tensor, group: Any) -> int:
    """Collective, and waits. The most rows that any rank has."""
    return max(link_on(group, hidden.device).most(math.prod(hidden.shape[:-1])), 1)


def new_layer_results(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, want: str, group: Any, **options: Any
) -> list[Tensor]:
    """Beside a loss, gradients are unscaled: f32, or 16-bit with their rest."""
    names, rows = want.split(","), tuple(hidden.shape[:-1])
    gathered, chosen = options.get("gather_rows"), options.get("weight_rows")
    saved_rows = gathered * place_in(group)[1] if gathered else math.prod(rows)
    classes = weight.shape[0] if chosen is None else chosen.shape[0]
    dtype = torch.float32 if "reduced_loss" in names else None

    def new(name: str) -> Tensor:
        if name == "hidden_gradient":
            return hidden.new_empty(hidden.shape, dtype=dtype)
        if name == "bias_gradient":
            assert bias is not None
            return bias.new_empty((classes,), dtype=dtype)
        if name == "weight_gradient" and chosen is None:
            return torch.empty_like(weight)
        if name.startswith("weight_gradient"):
            return weight.new_empty((classes, *weight.shape[1:]))
        return _new_result(name, hidden, rows, 0, saved_rows)

    return [new(name) for name in names]


def _run_layer(
    name: str,
    layer: tuple[Tensor, Tensor, Tensor | None],
    want: str,
    group: Any,
    options: Arguments,
) -> list[Tensor]:
    hidden = layer[0]
    if options.get("gather_rows") == ANY_ROWS:
        options["gather_rows"] = most_rows(hidden, group)
    try:
        outputs = [_fresh(output) for output in new_layer_results(*layer, want, group, **options)]
    except Exception as error:
        refuse(group, hidden, error)
    rows = options.get("gather_rows") or math.prod(hidden.shape[:-1])
    teacher = options.get("teacher_hidden", hidden)
    shapes = [
        *((part.shape[-1:], part.dtype) for part in (hidden, teacher)),
        *(options.get(option) for option in ("chunk_rows", "gather_rows", "unsummed")),
        "hidden_gradient" in want,
    ]
    if options.get("gather_rows"):
        if "labels" in options and not options["labels"].is_floating_point():
            options["labels"] = options["labels"].long()
        gathered = [(key, part) for key, part in options.items() if key.startswith(_GATHERED)]
        shapes += sorted(
            (key, str(part.dtype)) for key, part in gathered if isinstance(part, Tensor)
        )
    _enter(options, want, outputs)
    options |= zip(("layer.hidden", "layer.weight", "layer.bias"), layer, strict=True)
    options |= {f"layer.{option}": options.pop(option, None) for option in _LAYER_OPTIONS}
    link_on(group, hidden.device).collective(name, options, rows, shapes)
    return outputs


def linear(
    hidden: Tensor, weight: Tensor, bias: Tensor | None, want: str, group: Any, **options: Any
) -> list[Tensor]:
    return _run_layer("linear_enqueue", (hidden, weight, bias), want, group, options)


def new_layer_gradients(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    want: str,
    group: Any,
    *_: Any,
    **options: Any,
) -> list[Tensor]:
    return new_layer_results(hidden, weight, bias, want, group, **options)


def linear_gradients(
    hidden: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    want: str,
    group: Any,
    saved: Tensor | None,
    of: str,
    upstream: Sequence[Tensor],
    **options: Any,
) -> list[Tensor]:
    """Without `saved`, it scans and combines again."""
    _enter_upstream(options, of, upstream)
    options["steps.saved"] = saved
    name = "linear_enqueue" if saved is None else "linear_backward"
    return _run_layer(name, (hidden, weight, bias), want, group, options)


def new_scaled(gradient: Tensor, rest: Tensor | None, factor: Tensor, dtype: torch.dtype) -> Tensor:
    return torch.empty_like(gradient, dtype=dtype)


def scale_gradient(
    gradient: Tensor,
    rest: Tensor | None,
    factor: Tensor,
    dtype: torch.dtype,
    out: Tensor | None = None,
) -> Tensor:
    out = _fresh(new_scaled(gradient, rest, factor, dtype)) if out is None else out
    arguments = {"call.factor": factor, "call.input": gradient, "call.rest": rest}
    link_for(None, gradient).call("scale_gradient", arguments | {"call.output": out})
    return out


def new_merged(inputs: Sequence[Tensor], index: Tensor) -> Tensor:
    return inputs[0].new_empty(inputs[0].shape)


def multiplex(inputs: Sequence[Tensor], index: Tensor) -> Tensor:
    out = _fresh(new_merged(inputs, index))
    arguments = {"call.heads": inputs, "call.index": index, "call.output": out}
    link_for(None, out).call("multiplex", arguments)
    return out


def new_heads(upstream: Tensor, index: Tensor, wanted: Sequence[int]) -> list[Tensor]:
    return [upstream.new_empty(upstream.shape) for want in wanted if want]


def multiplex_gradients(upstream: Tensor, index: Tensor, wanted: Sequence[int]) -> list[Tensor]:
    gradients = [_fresh(head) for head in new_heads(upstream, index, wanted)]
    remaining = iter(gradients)
    heads = [next(remaining) if want else None for want in wanted]
    arguments = {"call.input": upstream, "call.index": index, "call.heads": heads}
    link_for(None, upstream).call("multiplex_grad", arguments)
    return gradients
