"""The autograd functions. Each forward takes a call that its caller has opened."""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd.function import Function
from torch.autograd.graph import increment_version

from .._call import TENSOR_OPTIONS, Results
from ._call import TorchCall, result_type

Options = Mapping[str, Any]

DIFFERENTIABLE = ("loss", "row_loss", "log_probs", "entropy", "lse")

_graph_is_retained = torch._C._autograd._get_current_graph_task_keep_graph


def backward_pass(method: Callable[..., Any]) -> Callable[..., Any]:
    """Refuses second derivatives, and keeps torch.compile from tracing into ctypes."""

    @functools.wraps(method)
    def backward(ctx: Any, *upstream: Tensor | None) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("shardloss has no second derivatives, so no create_graph=True")
        return method(ctx, *upstream)

    untraced: Callable[..., Any] = torch.compiler.disable(backward)
    return untraced


def needs_gradient(tensor: Tensor) -> bool:
    return tensor.requires_grad and torch.is_grad_enabled()


def check_constants(options: Options) -> None:
    """Refuses inputs whose gradient would silently be missing."""
    for name, value in options.items():
        if isinstance(value, Tensor) and needs_gradient(value):
            raise ValueError(f"{name} requires a gradient, and shardloss gives it none: detach it")


def check_overwritable(tensor: Tensor) -> None:
    """PyTorch's rules for an in-place operation, which autograd applies only after the fact."""
    base, autograd = tensor._base, torch._C._autograd
    if tensor.is_leaf or (base is not None and base.is_leaf):
        raise ValueError("inplace=True cannot overwrite a leaf that requires a gradient")
    if base is not None and autograd._get_creation_meta(tensor) != autograd.CreationMeta.DEFAULT:
        raise ValueError(
            "inplace=True cannot overwrite a view that autograd protects, such as one from "
            "chunk() or from a custom Function"
        )


def save(ctx: Any, call: TorchCall, options: Options, *tensors: Tensor | None) -> None:
    """Saves the options' tensors with the others, so that autograd sees changes to them."""
    ctx.context, ctx.options = call.context, dict(options)
    ctx.names = [name for name in options if name in TENSOR_OPTIONS]
    ctx.save_for_backward(*[ctx.options.pop(name) for name in ctx.names], *tensors)


def restore(ctx: Any) -> tuple[Options, Sequence[Tensor]]:
    tensors = ctx.saved_tensors
    return ctx.options | dict(zip(ctx.names, tensors, strict=False)), tensors[len(ctx.names) :]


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


def _give_up(owner: Tensor) -> None:
    with torch.enable_grad():
        _Overwritten.apply(owner)


class Request:
    """A scan's arguments and results, which autograd does not look into."""

    results: Results[Tensor]

    def __init__(
        self, call: TorchCall, options: Options, want: Sequence[str], owner: Tensor | None
    ) -> None:
        self.call, self.options, self.want = call, options, want
        self.owner = owner  # the caller's tensor, if the gradient may overwrite it
        self.outputs = [name for name in want if name in DIFFERENTIABLE]

    def run(
        self, logits: Tensor, *extra: str, gradient: Tensor | None = None
    ) -> tuple[Tensor, ...]:
        results = self.call.scan(logits, self.options, (*self.want, *extra), gradient)
        self.results = results
        return tuple(
            torch.scalar_tensor(results.loss, dtype=result_type(logits), device=logits.device)
            if name == "loss"
            else getattr(results, name)
            for name in self.outputs
        )


class Scan(Function):
    """Any results of one scan. Backward sums their gradients in one emit."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, request: Request) -> tuple[Tensor, ...]:
        outputs = request.run(logits, "saved")
        ctx.records, ctx.outputs = request.results.saved, request.outputs
        ctx.inplace = request.owner is not None
        if request.owner is not None:
            _give_up(request.owner)
            logits = logits.detach()
        ctx.set_materialize_grads(False)
        save(ctx, request.call, request.options, logits)
        return outputs

    @staticmethod
    @backward_pass
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor, None]:
        with TorchCall(ctx.context) as call:
            options, (logits,) = restore(ctx)
            inplace = ctx.inplace and not _graph_is_retained()
            gradient = logits if inplace else torch.empty_like(logits)
            given = {n: g for n, g in zip(ctx.outputs, upstream, strict=True) if g is not None}
            call.backward(logits, options, ctx.records, given, gradient)
        if inplace:
            increment_version(logits)
        return gradient, None


class LossAndGradient(Function):
    """A reduced loss whose gradient overwrites the logits while they are still in cache."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, request: Request) -> tuple[Tensor, ...]:
        assert request.owner is not None
        outputs = request.run(logits, gradient=logits)
        _give_up(request.owner)
        ctx.save_for_backward(logits.detach())
        return outputs

    @staticmethod
    @backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        (gradient,), factor = ctx.saved_tensors, upstream.item()
        if _graph_is_retained():
            return gradient * factor, None
        return gradient if factor == 1 else gradient.mul_(factor), None


def scan(logits: Tensor, request: Request) -> tuple[Tensor, ...]:
    """The request's differentiable outputs, by the cheapest route."""
    check_constants(request.options)
    if not needs_gradient(logits):
        return request.run(logits)
    function: type[Function] = Scan
    if request.owner is not None:
        check_overwritable(request.owner)
        # Only backward knows the upstream gradient, which a 16-bit one needs before it is rounded.
        if request.outputs == ["loss"] and logits.itemsize > 2:
            function = LossAndGradient
    outputs: tuple[Tensor, ...] = function.apply(logits, request)
    return outputs


class Softmax(Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, call: TorchCall, options: Options, log: bool, inplace: bool
    ) -> Tensor:
        output = logits if inplace else torch.empty_like(logits)
        call.softmax(log, logits, options, output)
        if inplace:
            ctx.mark_dirty(logits)
        ctx.log = log
        # Backward is cheaper from the output, but a 16-bit one has been rounded too much.
        if inplace or (logits.itemsize > 2 and not options.get("softcap")):
            save(ctx, call, {**options, "content": "log_softmax" if log else "softmax"}, output)
        else:
            save(ctx, call, options, logits)
        return output

    @staticmethod
    @backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        with TorchCall(ctx.context) as call:
            options, (saved,) = restore(ctx)
            gradient = torch.empty_like(saved)
            call.softmax_backward(ctx.log, saved, options, upstream, gradient)
        return gradient, None, None, None, None


class TopK(Function):
    @staticmethod
    def forward(
        ctx: Any, logits: Tensor, call: TorchCall, options: Options, k: int
    ) -> tuple[Tensor, Tensor]:
        values, classes = call.topk(logits, k, options)
        ctx.mark_non_differentiable(classes)
        save(ctx, call, {**options, "labels": classes}, logits)
        return values, classes

    @staticmethod
    @backward_pass
    def backward(ctx: Any, upstream: Tensor, _classes: Tensor) -> tuple[Tensor | None, ...]:
        # A weighted sum of log-probabilities is minus the loss of those labels and weights.
        with TorchCall(ctx.context) as call:
            options, (logits,) = restore(ctx)
            options = {**options, "label_weights": upstream, "reduction": "sum", "ignore_index": -1}
            gradient = torch.empty_like(logits)
            call.backward(logits, options, None, {"loss": -1}, gradient)
        return gradient, None, None, None
