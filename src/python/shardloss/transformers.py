"""Gives a Hugging Face causal language model its loss from the fused layer.

During a call with labels, the head only notes its input, and `loss_function` is ours. All else is
the model's own forward pass, so nothing here depends on an architecture.
"""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ._errors import Error, InvalidArgumentError
from .torch import linear_cross_entropy
from .torch._operations import is_aligned

Model = TypeVar("Model", bound=torch.nn.Module)

__all__ = ["patch"]

# Logits that show what a model does to its head's output: its slope at 0, its limit, and between.
_PROBE = (2.0**-20, 2.0**80, *(sign * 2.0**power for sign in (1, -1) for power in range(-3, 10)))


def _head_of(model: Any) -> torch.nn.Linear:
    head = model.get_output_embeddings()
    is_linear = type(head).forward is torch.nn.Linear.forward if head is not None else False
    if not is_linear or "forward" in vars(head):
        raise InvalidArgumentError(f"the head must be a plain Linear, not {type(head).__name__}")
    linear: torch.nn.Linear = head
    return linear


class _Substitution:
    """Stands in for the head and the loss function until `end`."""

    def __init__(
        self, model: Any, head: Callable[..., Tensor], loss: Callable[..., Tensor]
    ) -> None:
        self._model, self._head, self._loss = model, _head_of(model), model.loss_function
        vars(self._head)["forward"], model.loss_function = head, loss

    def end(self) -> None:
        del vars(self._head)["forward"]
        self._model.loss_function = self._loss


class _FusedCall:
    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        self._head, self._options = _head_of(model), options
        self.substitution = _Substitution(model, self._note_hidden_states, self._loss)

    def _note_hidden_states(self, hidden: Tensor) -> Tensor:
        """NaN spoils the loss of a model that has another use for its logits."""
        self._hidden = hidden
        return hidden.new_full((*hidden.shape[:-1], 1), torch.nan)

    def _loss(
        self,
        logits: Tensor,
        labels: Tensor,
        vocab_size: int,
        num_items_in_batch: Tensor | int | None = None,
        ignore_index: int = -100,
        shift_labels: Tensor | None = None,
        **_: Any,
    ) -> Tensor:
        weight = self._head.weight
        if type(weight) not in (Tensor, torch.nn.Parameter):
            raise InvalidArgumentError(f"the head's weight is a {type(weight).__name__}")
        if shift_labels is None:
            shift_labels = F.pad(labels[..., 1:], (0, 1), value=ignore_index)
        return linear_cross_entropy(
            self._hidden.flatten(0, -2),
            weight,
            shift_labels.flatten().to(weight.device),
            linear_bias=self._head.bias,
            ignore_index=ignore_index,
            vocab_size=vocab_size,
            denominator=num_items_in_batch,
            **self._options,
        )


class _Hooks:
    """The call in progress is kept on the model, which DataParallel copies for each thread."""

    def __init__(self, model: Any, options: dict[str, Any]) -> None:
        self._options = options
        self._position = list(inspect.signature(model.forward).parameters).index("labels")
        self._handles = (
            model.register_forward_pre_hook(self._before, with_kwargs=True),
            model.register_forward_hook(self._after, always_call=True),
        )
        model._shardloss_call = None

    def remove(self, model: Any) -> None:
        for handle in self._handles:
            handle.remove()
        del model._shardloss_call

    def _before(self, model: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> None:
        if model._shardloss_call is not None:  # an interrupt skips the hook that follows
            self._after(model, arguments, None)
        by_position = len(arguments) > self._position
        if (arguments[self._position] if by_position else keywords.get("labels")) is not None:
            model._shardloss_call = _FusedCall(model, self._options)

    def _after(self, model: Any, arguments: tuple[Any, ...], output: Any) -> Any:
        call, model._shardloss_call = model._shardloss_call, None
        if call is None:
            return output
        call.substitution.end()
        if isinstance(output, tuple):
            return output[0], None, *output[2:]
        return output and type(output)(**{**output, "logits": None})


def _measure_transform(model: Any, batch: dict[str, Tensor]) -> dict[str, Any]:
    """The logit_scale and softcap that do what the model does between its head and its loss."""
    probe, seen = torch.tensor([[_PROBE]], device=_head_of(model).weight.device), []

    def loss(logits: Tensor, *_: Any, **__: Any) -> Tensor:
        seen.append(logits.flatten().double())
        return probe.new_zeros(())

    substitution = _Substitution(model, lambda _: probe.clone(), loss)
    try:
        model(**batch)
    finally:
        substitution.end()
    if len(seen) != 1:
        raise ValueError("it does not take its loss from one call of its loss_function")
    scale, limit = seen[0][0].item() / _PROBE[0], seen[0][1].item()
    softcap = limit if limit < scale * _PROBE[1] / 2 else None
    fitted = scale * probe.flatten().double()
    if softcap is not None:
        fitted = softcap * torch.tanh(fitted / softcap)
    if not torch.allclose(seen[0], fitted, rtol=1e-5, atol=0):
        raise ValueError("it does more to its logits than a scale and a softcap")
    return {"logit_scale": scale, "softcap": softcap}


def _attach(model: Any) -> None:
    weight = _head_of(model).weight
    if type(weight) is torch.nn.Parameter and not is_aligned(weight):
        weight.data = weight.data.clone()  # once, and not in every call
    tokens = torch.arange(16, device=model.get_input_embeddings().weight.device).view(2, 8)
    tokens = tokens * 7919 % len(weight)
    labels = tokens.clone()
    labels[0, :3] = -100
    batch = {"input_ids": tokens, "labels": labels}
    expected = model(**batch)[0].item()
    hooks = _Hooks(model, _measure_transform(model, batch))
    try:
        found = model(**batch)[0].item()
        # The model rounds its own logits to their type.
        if not abs(found - expected) <= (1e-4 + torch.finfo(weight.dtype).eps) * (
            1 + abs(expected)
        ):
            raise ValueError(f"its own loss is {expected:.6g}, and the fused one {found:.6g}")
    except BaseException:
        hooks.remove(model)
        raise


def patch(model: Model) -> Model:
    """Given labels, the model's loss then comes from the fused layer, and its logits are None.

    A model whose own loss this does not reproduce, on a small input, is refused and left as it was.
    """
    if hasattr(model, "_shardloss_call"):
        return model
    modes = {module: module.training for module in model.modules()}
    try:
        with torch.no_grad():
            _attach(model.eval())
    except Exception as error:
        if isinstance(error, Error) and not isinstance(error, InvalidArgumentError):
            raise
        raise InvalidArgumentError(f"{type(model).__name__} cannot be patched: {error}") from error
    finally:
        for module, training in modes.items():
            module.training = training
    return model
