"""The registered operations, torch.ops.shardloss: their schemas, kernels and fake kernels.

The modules with their autograd functions add the rest, through `differentiate`.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._errors import InvalidArgumentError
from . import _kernels
from ._groups import name_of


def _optional(**names_by_type: str) -> str:
    kinds = {"floats": "float[]"}
    return ", ".join(
        f"{kinds.get(kind, kind)}? {name}=None"
        for kind, names in names_by_type.items()
        for name in names.split()
    )


_LOGITS = _optional(
    Tensor="row_temperatures",
    int="axis",
    SymInt="start vocab_size",
    float="logit_scale softcap temperature",
)
_LOSS = f"{_LOGITS}, " + _optional(
    Tensor="labels label_weights soft_targets teacher class_weights row_weights",
    int="ignore_index",
    float="denominator label_smoothing z_loss beta",
    floats="margin",
    str="divergence reduction",
    bool="smoothing_spares_label want_accuracy",
)
_LAYER = f"{_LOSS}, " + _optional(
    Tensor="teacher_hidden teacher_weight teacher_bias weight_rows",
    SymInt="teacher_start chunk_rows gather_rows",
    bool="normalize unsummed",
)
_OF_LAYER = "Tensor hidden, Tensor weight, Tensor? bias, str want, str? group"
_UPSTREAM = "str of, Tensor[] upstream"

_SCHEMAS: dict[str, tuple[str, Callable[..., Any]]] = {
    "scan": (
        f"(Tensor logits, str want, str? group, *, int k=0, {_LOSS}) -> Tensor[]",
        _kernels.new_results,
    ),
    "emit": (
        f"(Tensor logits, Tensor saved, {_UPSTREAM}, str? group, *, {_LOSS}) -> Tensor",
        _kernels.new_like_logits,
    ),
    "top_gradient": (
        f"(Tensor logits, Tensor classes, Tensor upstream, str? group, *, {_LOGITS}) -> Tensor",
        _kernels.new_like_logits,
    ),
    "softmax": (
        f"(Tensor logits, bool log, str? group, *, {_LOGITS}) -> Tensor",
        _kernels.new_like_logits,
    ),
    "softmax_gradient": (
        f"(Tensor logits, Tensor upstream, bool log, str? group, *, str? content=None, {_LOGITS})"
        " -> Tensor",
        _kernels.new_like_logits,
    ),
    "linear": (f"({_OF_LAYER}, *, {_LAYER}) -> Tensor[]", _kernels.new_layer_results),
    "linear_gradients": (
        f"({_OF_LAYER}, Tensor? saved, {_UPSTREAM}, *, {_LAYER}) -> Tensor[]",
        _kernels.new_layer_gradients,
    ),
    "scale_gradient": (
        "(Tensor gradient, Tensor? rest, Tensor factor, ScalarType dtype) -> Tensor",
        _kernels.new_scaled,
    ),
    "multiplex": ("(Tensor[] inputs, Tensor index) -> Tensor", _kernels.new_merged),
    "multiplex_gradients": (
        "(Tensor upstream, Tensor index, int[] wanted) -> Tensor[]",
        _kernels.new_heads,
    ),
}

_PLAIN = (Tensor, torch.nn.Parameter)

# TorchScript is on its way out of PyTorch.
_is_jit_tracing = getattr(torch._C, "_get_tracing_state", lambda: False)

_library = torch.library.Library("shardloss", "DEF")


def _tensors_among(*values: Any) -> list[Tensor]:
    return [leaf for leaf in torch.utils._pytree.tree_leaves(values) if isinstance(leaf, Tensor)]


def is_aligned(tensor: Tensor) -> bool:
    """The library needs that, and weights that are mapped from a file may not be."""
    return tensor.data_ptr() % tensor.itemsize == 0


def _aligned(value: Any) -> Any:
    if isinstance(value, list):
        return [_aligned(item) for item in value]
    return value.clone() if isinstance(value, Tensor) and not is_aligned(value) else value


def _real_kernel(kernel: Callable[..., Any]) -> Callable[..., Any]:
    def real(*arguments: Any, **options: Any) -> Any:
        if kernel in (_kernels.scan, _kernels.linear):
            options["is_registered"] = True
        return kernel(*map(_aligned, arguments), **{k: _aligned(v) for k, v in options.items()})

    return real


def _fake_kernel(new_outputs: Callable[..., Any]) -> Callable[..., Any]:
    def fake(*arguments: Any, **options: Any) -> Any:
        # One meta tensor among real ones also leads here, and nothing would be computed.
        first, *others = _tensors_among(arguments, options)
        if any(other.device != first.device and other.device.type != "cpu" for other in others):
            devices = sorted({str(tensor.device) for tensor in (first, *others)})
            raise InvalidArgumentError(f"the tensors are on {' and '.join(devices)}")
        return new_outputs(*arguments, **options)

    return fake


for _name, (_schema, _new_outputs) in _SCHEMAS.items():
    _library.define(_name + _schema, tags=torch.Tag.pt2_compliant_tag)
    _library.impl(_name, _real_kernel(getattr(_kernels, _name)), "CompositeExplicitAutograd")
    torch.library.register_fake(f"shardloss::{_name}", _fake_kernel(_new_outputs), lib=_library)


def differentiate(name: str, kernel: Callable[..., Any]) -> None:
    _library.impl(name, kernel, "Autograd")


def is_eager() -> bool:
    """Whether nothing traces or transforms operations now."""
    return not (
        torch.compiler.is_compiling()
        or torch._C._len_torch_dispatch_stack()
        or _is_jit_tracing()
        or torch._C._are_functorch_transforms_active()
        or (
            torch._C._len_torch_function_stack()
            and torch._C._dispatch_tls_is_dispatch_key_included(torch._C.DispatchKey.PreDispatch)
        )
    )


def is_direct(*tensors: Tensor | None) -> bool:
    """Whether a kernel may be called without the dispatcher, which is quicker and can be in place.

    Each tensor's memory must hold its values, with no subclass that wants a say.
    """
    if not is_eager():
        return False
    for tensor in tensors:
        if tensor is not None and (
            type(tensor) not in _PLAIN
            or tensor.is_neg()
            or tensor.is_meta
            or not is_aligned(tensor)
        ):
            return False
    return True


def dispatch(name: str, *arguments: Any, **options: Any) -> Any:
    """The registered operation, below autograd."""
    with torch._C._AutoDispatchBelowAutograd():
        return getattr(torch.ops.shardloss, name).default(*arguments, **options)


def group_argument(direct: bool, group: Any) -> Any:
    """A kernel takes the group itself or its name, and a registered operation only the name."""
    return group if direct or isinstance(group, str) else name_of(group)


def run(direct: bool, name: str, *arguments: Any, **options: Any) -> Any:
    if direct:
        return getattr(_kernels, name)(*arguments, **options)
    return dispatch(name, *arguments, **options)


def _without_gradient(name: str) -> Callable[..., Any]:
    def kernel(*arguments: Any, **options: Any) -> Any:
        if torch.is_grad_enabled() and any(t.requires_grad for t in _tensors_among(arguments)):
            raise RuntimeError("shardloss has no second derivatives")
        return dispatch(name, *arguments, **options)

    return kernel


for _name in _SCHEMAS.keys() - {"scan", "softmax", "linear", "multiplex"}:
    differentiate(_name, _without_gradient(_name))
