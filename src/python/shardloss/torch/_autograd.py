"""What the autograd functions share: saving, restoring, and the rules for working in place."""

import functools
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch.autograd.function import Function

from ._operations import group_argument, is_direct

DIFFERENTIABLE = ("reduced_loss", "row_loss", "log_probs", "entropy", "lse", "top_log_probs")

graph_is_retained = torch._C._autograd._get_current_graph_task_keep_graph


class Request:
    """An operation's arguments that autograd does not look into."""

    __slots__ = ("direct", "group", "options", "owner", "want")

    def __init__(
        self,
        direct: bool,
        want: str,
        group: Any,
        options: dict[str, Any],
        owner: Tensor | None = None,
    ) -> None:
        self.direct = direct  # whether to call the kernel without the dispatcher
        self.want, self.group, self.options = want, group, options
        self.owner = owner  # the caller's tensor, if the call may overwrite it


def needs_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def is_followed(*tensors: Tensor | None) -> bool:
    """Whether autograd must see the call. Under forward-mode AD, it then refuses a tangent."""
    return forward_ad._current_level >= 0 or any(
        t is not None and needs_gradient(t) for t in tensors
    )


def check_constant(name: str, tensor: Tensor) -> None:
    """Refuses an input whose derivative would silently be missing."""
    if needs_gradient(tensor):
        raise ValueError(f"{name} requires a gradient, and shardloss gives it none: detach it")
    if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
        raise NotImplementedError(f"{name} has a tangent, and shardloss has no forward-mode AD")


def save(ctx: Any, request: Request, *tensors: Tensor | None) -> None:
    """Saves the options' tensors with the others, so that autograd sees changes to them."""
    options = dict(request.options)
    ctx.names = [name for name, value in options.items() if isinstance(value, Tensor)]
    everything = [*[options.pop(name) for name in ctx.names], *tensors]
    # A tensor from inference_mode has no version, so only a copy is safe from changes.
    ctx.save_for_backward(
        *[t.clone() if t is not None and t.is_inference() else t for t in everything]
    )
    ctx.options, ctx.group = options, request.group


def backward_pass(method: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses second derivatives. Keeps Dynamo out, if a compiled function calls backward."""
    untraced = torch._disable_dynamo(method)  # its first call would import Dynamo

    @functools.wraps(method)
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("shardloss has no second derivatives, so no create_graph=True")
        return (untraced if "torch._dynamo" in sys.modules else method)(ctx, *upstream)

    return backward


def request_of(ctx: Any, saved: Sequence[Tensor], upstream: Sequence[Tensor | None]) -> Request:
    direct = is_direct(*saved, *upstream)
    options = ctx.options | dict(zip(ctx.names, saved, strict=False))
    return Request(direct, "", group_argument(direct, ctx.group), options)


def restore(ctx: Any, upstream: Sequence[Tensor | None]) -> tuple[Request, Sequence[Any]]:
    """What `save` was given. A checkpoint allows this only once."""
    saved = ctx.saved_tensors
    return request_of(ctx, saved, upstream), saved[len(ctx.names) :]


def finish_forward(ctx: Any, names: Sequence[str], outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Returns the first outputs, one for each name."""
    ctx.outputs = names
    ctx.set_materialize_grads(False)
    constants = [t for name, t in zip(names, outputs, strict=False) if name not in DIFFERENTIABLE]
    ctx.mark_non_differentiable(*constants)
    return tuple(outputs[: len(names)])


def given_gradients(ctx: Any, upstream: Sequence[Tensor | None]) -> tuple[str, list[Tensor]]:
    """The names of the results that have a gradient, and those gradients."""
    pairs = zip(ctx.outputs, upstream, strict=True)
    given = {name: g for name, g in pairs if g is not None and name in DIFFERENTIABLE}
    return ",".join(given), list(given.values())


def saved_tensors_are_hooked() -> bool:
    """As under a checkpoint or an offload, where autograd no longer notices changes to them."""
    autograd: Any = torch._C._autograd
    if not autograd._saved_tensors_hooks_is_enabled():
        return False
    try:
        autograd._saved_tensors_hooks_disable("")
    except RuntimeError:
        return True
    finally:
        autograd._saved_tensors_hooks_enable()
    return False


def check_not_leaf(tensor: Tensor) -> None:
    """PyTorch's rule for an in-place operation, which autograd applies only after the fact."""
    for owner in tensor, tensor._base:
        if owner is not None and owner.is_leaf and owner.requires_grad:
            raise ValueError("inplace=True cannot overwrite a leaf that requires a gradient")


def is_protected_view(tensor: Tensor) -> bool:
    """A view from chunk() or from a custom Function, whose history autograd cannot rewrite."""
    autograd = torch._C._autograd
    return (
        tensor._is_view() and autograd._get_creation_meta(tensor) != autograd.CreationMeta.DEFAULT
    )


class _Overwritten(Function):
    """Ends a tensor's history: what used it before, or uses it later, fails in backward.

    The loss cannot mark its own input: for a view, autograd would then copy the whole gradient.
    """

    @staticmethod
    def forward(ctx: Any, tensor: Tensor) -> Tensor:
        ctx.mark_dirty(tensor)
        return tensor

    @staticmethod
    def backward(ctx: Any, *upstream: Tensor) -> None:
        raise RuntimeError("logits were used after a shardloss call with inplace=True took them")


def give_up(owner: Tensor) -> None:
    with torch.enable_grad():
        _Overwritten.apply(owner)
