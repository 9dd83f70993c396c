"""Each operation in plain PyTorch. It is a contestant, and in float64 it is the reference.

It stays in the logits' type, which is PyTorch's fastest way, though not its most exact.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from batch import IGNORED, Batch
from torch import Tensor

Answers = dict[str, Tensor]
Forward = Callable[[Tensor], Answers]  # from the logits or the hidden states

ROW_RESULTS = ("log_probs", "entropy", "lse")
TOP_K = 5


def _transformed(batch: Batch, z: Tensor) -> Tensor:
    options = batch.case.options
    if "margin" in options:
        times, angle, less = options["margin"]
        labels = batch.rows["labels"].clamp(min=0).unsqueeze(batch.axis)
        cosine = z.gather(batch.axis, labels).to(torch.promote_types(z.dtype, torch.float32))
        z = z.scatter(
            batch.axis, labels, ((times * cosine.acos() + angle).cos() - less).to(z.dtype)
        )
    scale = options.get("logit_scale", 1)
    if cap := options.get("softcap"):
        return cap * torch.tanh(z * (scale / cap))
    return z if scale == 1 else z * scale


def _divergence(batch: Batch, z: Tensor) -> Tensor:
    options, teacher = batch.case.options, batch.rows["other"]
    log_p, log_t = (F.log_softmax(x / options["temperature"], batch.axis) for x in (z, teacher))

    def kl(log_a: Tensor, log_b: Tensor) -> Tensor:
        return F.kl_div(log_b, log_a, reduction="none", log_target=True).sum(batch.axis)

    if options.get("divergence") == "js":
        log_m = torch.logaddexp(log_p, log_t) - math.log(2)
        return (kl(log_t, log_m) + kl(log_p, log_m)) / 2
    return kl(log_p, log_t) if "divergence" in options else kl(log_t, log_p)


def _composed(batch: Batch, z: Tensor, weight: Tensor | None) -> Answers:
    """What F.cross_entropy has no argument for, all from one log-softmax."""
    options, dim, labels = batch.case.options, batch.axis, batch.rows["labels"].clamp(min=0)
    log_p = F.log_softmax(z, dim)
    if "multi_label" in options:
        picked = log_p.gather(dim, labels.movedim(-1, dim)).movedim(dim, -1)
        return {"loss": -(picked * batch.rows["label_weights"]).sum(-1)}
    index = labels.unsqueeze(dim)
    found = {"log_probs": log_p.gather(dim, index).squeeze(dim)}
    if "z_loss" in options or "lse" in options:
        found["lse"] = z.gather(dim, index).squeeze(dim) - found["log_probs"]
    if "entropy" in options:
        found["entropy"] = -(log_p.exp() * log_p).sum(dim)
    label_weight = 1 if weight is None else weight[labels]
    loss = -label_weight * found["log_probs"]
    if smoothing := options.get("label_smoothing"):
        total = log_p.sum(dim) if weight is None else log_p.movedim(dim, -1) @ weight
        loss = (1 - smoothing) * loss - smoothing / batch.case.classes * total
    if "z_loss" in options:
        loss = loss + options["z_loss"] * label_weight * found["lse"] ** 2
    return {"loss": loss} | {name: found[name] for name in ROW_RESULTS if name in options}


def _loss(batch: Batch, logits: Tensor) -> Answers:
    options, labels = batch.case.options, batch.rows["labels"]
    z, weight = _transformed(batch, logits), batch.classes.get("class_weights")
    weight = None if weight is None else weight.to(z.dtype)
    if "teacher" in options:
        found = {"loss": _divergence(batch, z)}
    elif {"z_loss", "multi_label", *ROW_RESULTS} & options.keys():
        found = _composed(batch, z, weight)
    else:
        target = batch.rows["other"].movedim(batch.axis, 1) if "other" in batch.rows else labels
        arguments = z if batch.axis == 1 else z.movedim(batch.axis, 1), target, weight
        smoothing = options.get("label_smoothing", 0.0)
        # A mean in f16 would overflow.
        if not ("row_weights" in batch.rows or "accuracy" in options or z.dtype == torch.float16):
            return {"loss": F.cross_entropy(*arguments, label_smoothing=smoothing)}
        found = {"loss": F.cross_entropy(*arguments, reduction="none", label_smoothing=smoothing)}

    kept = (labels[..., 0] if "multi_label" in options else labels) != IGNORED
    found = {name: rows * kept for name, rows in found.items()}
    row_weights = batch.rows.get("row_weights", 1.0) * kept
    mass = row_weights if weight is None else row_weights * weight[labels.clamp(min=0)]
    found["loss"] = (row_weights * found["loss"]).sum() / mass.sum()
    if "accuracy" in options:
        found["correct"] = (row_weights * (z.detach().max(batch.axis).indices == labels)).sum()
    return found


def softmax_of(library: Any, batch: Batch, **options: Any) -> Forward:
    function = library.log_softmax if batch.case.op.startswith("log") else library.softmax
    return lambda x: {"output": function(x, batch.axis, **options)}


def _layer(batch: Batch, linear: Callable[..., Tensor], hidden: Tensor) -> Answers:
    if "teacher_weight" in batch.classes:
        teacher = linear(batch.rows["other"], batch.classes["teacher_weight"])
        batch = replace(batch, rows=batch.rows | {"other": teacher})
    return _loss(batch, linear(hidden, batch.classes["weight"]))


def forward(batch: Batch, linear: Callable[..., Tensor] = F.linear) -> Forward:
    op = batch.case.op
    if op == "linear":
        return lambda x: _layer(batch, linear, x)
    if op == "topk":
        return lambda x: {"top": F.log_softmax(x, batch.axis).topk(TOP_K, batch.axis).values}
    if op.startswith("multiplex"):
        second = batch.rows["labels"][:, None] % 2 == 1
        return lambda x: {"output": torch.where(second, batch.rows["other"], x)}
    if op == "readback-transposed":
        return lambda x: {"output": x}
    return softmax_of(torch, batch) if "softmax" in op else lambda x: _loss(batch, x)


def step(batch: Batch, forward: Forward) -> Forward:
    """What is timed: `forward`, its gradients, or both, as the op says. Makes the leaves."""
    op, x = batch.case.op, batch.rows["x"]
    if not op.endswith(("grad", "backward", "linear")):
        return forward
    leaves = {"gradient": x} | ({"weight": batch.classes["weight"]} if op == "linear" else {})
    inputs = [leaf.requires_grad_() for leaf in leaves.values()]
    if op not in ("loss-grad", "linear"):
        output, given = forward(x.clone())["output"], batch.rows["other"]
        return lambda _: {"gradient": torch.autograd.grad(output, x, given, retain_graph=True)[0]}

    def both(x: Tensor) -> Answers:
        found = forward(x)
        rows = [found[name] for name in ROW_RESULTS if name in found]
        upstream: Any = [None] + [batch.rows["upstream"]] * len(rows)
        gradients = torch.autograd.grad([found["loss"], *rows], inputs, upstream)
        return found | dict(zip(leaves, gradients, strict=True))

    return both
