"""The autograd functions of the operations on logits."""

import math
from collections.abc import Sequence
from typing import Any

from torch import Tensor
from torch.autograd.function import Function
from torch.autograd.graph import increment_version
from torch.distributed import ProcessGroup

from .._options import row_shape
from . import _autograd, _kernels
from ._autograd import Request, graph_is_retained
from ._links import refuse
from ._operations import differentiate, is_direct, run

# A gradient of up to this many elements is still in cache when backward has to scale it.
_CACHED = 1 << 23
# Up to this many, making a gradient in vain costs little beside a second call.
_TINY = 1 << 19
# With fewer rows, a batch under MPI stays in cache between two passes.
_TILED_ROWS = 256


def _restore_on_all_ranks(ctx: Any, upstream: Tensor) -> tuple[Request, Sequence[Tensor]]:
    try:
        return _autograd.restore(ctx, [upstream])
    except RuntimeError as error:
        refuse(ctx.group, upstream, error)


class Scan(Function):
    """Any results of one scan. Backward sums their gradients in one emit, and sends nothing."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, request: Request) -> tuple[Tensor, ...]:
        names = request.want.split(",")
        want = request.want if "saved" in names else f"{request.want},saved"
        outputs = run(request.direct, "scan", logits, want, request.group, **request.options)
        ctx.inplace = request.owner is not None
        if request.owner is not None:
            _autograd.give_up(request.owner)
            logits = logits.detach()
        _autograd.save(ctx, request, logits, outputs[want.split(",").index("saved")])
        return _autograd.finish_forward(ctx, names, outputs)

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, *upstream: Tensor | None) -> tuple[Tensor | None, None]:
        request, (logits, saved) = _autograd.restore(ctx, upstream)
        of, given = _autograd.given_gradients(ctx, upstream)
        if not given:
            return None, None
        if ctx.inplace and request.direct and not graph_is_retained():
            _kernels.emit(logits, saved, of, given, request.group, logits, **request.options)
            increment_version(logits)
            return logits, None
        arguments = logits, saved, of, given, request.group
        return run(request.direct, "emit", *arguments, **request.options), None


class LossAndGradient(Function):
    """A reduced loss whose gradient is made in forward, while each row is still in cache.

    Backward scales it, if the upstream gradient is not 1. That would round a 16-bit gradient
    twice, so such a one is made again instead.
    """

    @staticmethod
    def forward(ctx: Any, logits: Tensor, request: Request) -> Tensor:
        out = None if request.owner is None else logits.detach()
        loss, gradient = _kernels.loss_and_gradient(logits, out, request.group, request.options)
        if request.owner is not None:
            _autograd.give_up(request.owner)
        if logits.itemsize > 2:
            ctx.save_for_backward(gradient)
        else:
            _autograd.save(ctx, request, logits, gradient)
        return loss

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        saved = ctx.saved_tensors
        gradient, is_ours = saved[-1], is_direct(upstream) and not graph_is_retained()
        if is_ours and upstream.item() == 1:
            return gradient, None
        if len(saved) == 1:
            return gradient.mul_(upstream) if is_ours else gradient * upstream, None
        request, logits = _autograd.request_of(ctx, saved, [upstream]), saved[-2]
        _, records = run(
            request.direct, "scan", logits, "reduced_loss,saved", None, **request.options
        )
        arguments = logits, records, "reduced_loss", [upstream], None
        return run(request.direct, "emit", *arguments, **request.options), None


# Function.apply only looks for torch.func's transforms, which a direct call has ruled out.
_loss_and_gradient = super(Function, LossAndGradient).apply


def _has_quick_messages(logits: Tensor, request: Request) -> bool:
    """Whether a message for each tile costs less than a second pass. All ranks must find alike."""
    if request.owner is None or isinstance(request.group, ProcessGroup | str):
        return False
    return math.prod(row_shape(logits.shape, request.options.get("axis", -1))) >= _TILED_ROWS


def _suits_one_pass(logits: Tensor, request: Request) -> bool:
    if request.want != "reduced_loss" or not request.direct:
        return False
    if request.group is not None and not _has_quick_messages(logits, request):
        return False
    if request.owner is not None:
        return logits.is_cpu and logits.itemsize > 2
    limit = _CACHED if logits.itemsize > 2 else _TINY
    return logits.is_cpu and logits.numel() <= limit and _autograd.needs_gradient(logits)


class TopK(Function):
    @staticmethod
    def forward(ctx: Any, logits: Tensor, request: Request) -> tuple[Tensor, Tensor]:
        values, classes = run(
            request.direct, "scan", logits, request.want, request.group, **request.options
        )
        ctx.mark_non_differentiable(classes)
        _autograd.save(ctx, request, logits, classes)
        ctx.options.pop("k", None)
        return values, classes

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, upstream: Tensor, _: Tensor) -> tuple[Tensor, None]:
        request, (logits, classes) = _restore_on_all_ranks(ctx, upstream)
        arguments = logits, classes, upstream, request.group
        return run(request.direct, "top_gradient", *arguments, **request.options), None


TOP = "top_log_probs,top_classes"


def scan(logits: Tensor, request: Request) -> Sequence[Tensor]:
    """The results that the request wants, by the cheapest route."""
    if _suits_one_pass(logits, request):
        return [_loss_and_gradient(logits, request)]
    outputs: Sequence[Tensor]
    if _autograd.is_followed(logits):
        outputs = (TopK if request.want == TOP else Scan).apply(logits, request)
    else:
        outputs = run(
            request.direct, "scan", logits, request.want, request.group, **request.options
        )
    return outputs


class Softmax(Function):
    """`request.want` is "softmax" or "log_softmax"."""

    @staticmethod
    def forward(ctx: Any, logits: Tensor, request: Request) -> Tensor:
        ctx.log = request.want == "log_softmax"
        # Backward is cheaper from the output, but a 16-bit one has been rounded too much.
        from_output = logits.itemsize > 2 and not request.options.get("softcap")
        source = logits
        if request.owner is None:
            arguments = logits, ctx.log, request.group
            output: Tensor = run(request.direct, "softmax", *arguments, **request.options)
        else:
            if ctx.needs_input_grad[0] and not from_output:
                source = logits.clone()
            output = _kernels.softmax(logits, ctx.log, request.group, logits, **request.options)
            ctx.mark_dirty(logits)
        if ctx.needs_input_grad[0]:
            _autograd.save(ctx, request, output if from_output else source)
            ctx.options["content"] = request.want if from_output else None
        return output

    @staticmethod
    @_autograd.backward_pass
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        request, (saved,) = _restore_on_all_ranks(ctx, upstream)
        arguments = saved, upstream, ctx.log, request.group
        return run(request.direct, "softmax_gradient", *arguments, **request.options), None


def _scan_kernel(logits: Tensor, want: str, group: str | None, **options: Any) -> list[Tensor]:
    return list(scan(logits, Request(False, want, group, options)))


def _softmax_kernel(logits: Tensor, log: bool, group: str | None, **options: Any) -> Any:
    if not _autograd.is_followed(logits):
        return run(False, "softmax", logits, log, group, **options)
    return Softmax.apply(
        logits, Request(False, "log_softmax" if log else "softmax", group, options)
    )


differentiate("scan", _scan_kernel)
differentiate("softmax", _softmax_kernel)
