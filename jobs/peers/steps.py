"""Each operation as a user of each library would write it.

A step takes fresh logits, and returns its main output: the gradient, if it makes one.
"""

import functools
from collections.abc import Callable
from typing import Any

import shardloss.torch
import torch
import torch.distributed as dist
import torch.nn.functional as F
from batch import Batch
from cases import LOSS_OPS, TOP_K
from torch import Tensor

Step = Callable[[Tensor], Tensor]
Forward = Callable[[Tensor], list[Tensor]]  # the loss, then any per-row results

ROW_RESULTS = ("log_probs", "entropy", "lse")


def _loss_step(batch: Batch, forward: Forward) -> Step:
    if batch.case.op == "loss":
        return lambda x: forward(x)[0]

    def step(x: Tensor) -> Tensor:
        outputs = forward(x)
        upstream: Any = [None] + [batch.row_upstream] * (len(outputs) - 1)
        return torch.autograd.grad(outputs, batch.logits, upstream)[0]

    return step


def _softmax_step(batch: Batch, library: Any, **options: Any) -> Step:
    op, upstream = batch.case.op, batch.other
    function = library.log_softmax if op.startswith("log") else library.softmax
    if upstream is None:
        return lambda x: function(x, batch.axis, **options)
    output = function(batch.fresh_logits(), batch.axis, **options)
    return lambda _: torch.autograd.grad(output, batch.logits, upstream, retain_graph=True)[0]


def _our_loss(batch: Batch, **common: Any) -> Forward:
    options, ours = batch.case.options, shardloss.torch
    common |= batch.weights | {"dim": batch.axis}
    numbers = ("label_smoothing", "z_loss", "logit_scale", "softcap", "temperature")
    common |= {name: options[name] for name in numbers if name in options}
    if "class_weights" in common:
        common["weight"] = common.pop("class_weights")
    if options.get("target") == "teacher":
        return lambda x: [ours.kl_div(x, batch.other, reverse="divergence" in options, **common)]
    target = batch.other if "target" in options else batch.labels
    outputs = ["loss", *(name for name in ROW_RESULTS if name in options)]
    want = outputs + ["correct"] * ("accuracy" in options)
    if len(want) == 1:
        return lambda x: [ours.cross_entropy(x, target, **common)]

    def forward(x: Tensor) -> list[Tensor]:
        results = ours.statistics(x, target, want, **common)
        return [getattr(results, name) for name in outputs]

    return forward


def ours(batch: Batch, group: Any, inplace: bool) -> Step:
    if batch.case.op in LOSS_OPS:
        return _loss_step(batch, _our_loss(batch, group=group, inplace=inplace))
    if batch.case.op == "topk":
        return lambda x: shardloss.torch.topk(x, TOP_K, batch.axis, group=group).values
    return _softmax_step(batch, shardloss.torch, group=group, inplace=inplace)


def _divergence(batch: Batch, x: Tensor) -> Tensor:
    options = batch.case.options
    student, teacher = (
        F.log_softmax(logits / options["temperature"], batch.axis) for logits in (x, batch.other)
    )
    pair = (teacher, student) if "divergence" in options else (student, teacher)
    return F.kl_div(*pair, reduction="sum", log_target=True) / batch.case.rows


def _composed(batch: Batch, z: Tensor, weight: Tensor | None) -> list[Tensor]:
    """What F.cross_entropy has no argument for, all from one log-softmax. Classes are axis 1."""
    options, labels = batch.case.options, batch.labels
    log_p, kept, safe = F.log_softmax(z, 1), labels != -100, labels.clamp(min=0)
    if "labels_per_row" in options:
        picked = log_p.gather(1, safe.movedim(-1, 1)).movedim(1, -1)
        return [-(picked * batch.weights["label_weights"] * kept).sum() / kept[..., 0].sum()]
    results = {"log_probs": log_p.gather(1, safe[:, None])[:, 0].float()}
    if "z_loss" in options or "lse" in options:
        results["lse"] = z.gather(1, safe[:, None])[:, 0] - results["log_probs"]
    if "entropy" in options:
        results["entropy"] = -(log_p.exp() * log_p).sum(1)
    row_weight = batch.weights.get("row_weights", 1) * kept
    label_weight = 1 if weight is None else weight[safe]
    loss = -label_weight * results["log_probs"]
    if smoothing := options.get("label_smoothing"):
        total = log_p.sum(1) if weight is None else log_p.movedim(1, -1) @ weight
        loss = (1 - smoothing) * loss - smoothing / batch.case.vocab * total
    if "z_loss" in options:
        loss = loss + options["z_loss"] * label_weight * results["lse"] ** 2
    mean = (row_weight * loss).sum() / (row_weight * label_weight).sum()
    return [mean, *(results[name] * kept for name in ROW_RESULTS if name in options)]


def _torch_loss(batch: Batch) -> Forward:
    """It stays in the logits' type, which is PyTorch's fastest way, though not its most exact."""
    options = batch.case.options
    weight = batch.weights.get("class_weights")
    weight = None if weight is None else weight.to(batch.logits.dtype)
    composed = {"z_loss", "labels_per_row", *ROW_RESULTS} & options.keys()
    smoothing = options.get("label_smoothing", 0.0)

    def forward(x: Tensor) -> list[Tensor]:
        if options.get("target") == "teacher":
            return [_divergence(batch, x)]
        z = x if batch.axis == 1 else x.movedim(batch.axis, 1)
        scale = options.get("logit_scale", 1)
        if cap := options.get("softcap"):
            z = cap * torch.tanh(z * (scale / cap))
        elif scale != 1:
            z = z * scale
        if "accuracy" in options:
            (z.detach().max(1).indices == batch.labels).sum()
        if composed:
            return _composed(batch, z, weight)
        if "row_weights" in options:
            losses = F.cross_entropy(z, batch.labels, reduction="none")
            weights = batch.weights["row_weights"] * (batch.labels != -100)
            return [(losses * weights).sum() / weights.sum()]
        target = batch.labels if batch.other is None else batch.other.movedim(batch.axis, 1)
        return [F.cross_entropy(z, target, weight, label_smoothing=smoothing)]

    return forward


def pytorch(batch: Batch, compiled: bool) -> Step:
    if batch.case.op in LOSS_OPS:
        forward = _torch_loss(batch)
        torch.compiler.reset()
        return _loss_step(batch, torch.compile(forward, dynamic=False) if compiled else forward)
    if batch.case.op == "topk":
        return lambda x: F.log_softmax(x, batch.axis).topk(TOP_K, batch.axis).values
    return _softmax_step(batch, torch)


@functools.cache
def _start_megatron() -> None:
    from megatron.core import parallel_state

    parallel_state.initialize_model_parallel(dist.get_world_size())


def megatron(batch: Batch, fused: bool) -> Step:
    from megatron.core.fusions.fused_cross_entropy import fused_vocab_parallel_cross_entropy
    from megatron.core.tensor_parallel import vocab_parallel_cross_entropy

    _start_megatron()
    torch.compiler.reset()
    # Megatron needs equal shards, so a model pads its vocabulary.
    missing = -(-batch.case.vocab // dist.get_world_size()) - batch.logits.shape[-1]
    padded = F.pad(batch.logits.detach(), (0, missing), value=-1e4)
    batch.logits = padded.requires_grad_(batch.logits.requires_grad)

    def forward(x: Tensor) -> list[Tensor]:
        if fused:
            return [fused_vocab_parallel_cross_entropy(x, batch.labels, dist.group.WORLD).mean()]
        return [vocab_parallel_cross_entropy(x, batch.labels).mean()]

    return _loss_step(batch, forward)


def loss_parallel(batch: Batch) -> Step:
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard, parallel

    mesh, shape = (
        DeviceMesh("cpu", list(range(dist.get_world_size()))),
        torch.Size(batch.case.shape),
    )

    def forward(x: Tensor) -> list[Tensor]:
        whole = DTensor.from_local(x, mesh, [Shard(1)], shape=shape, stride=(shape[1], 1))
        return [F.cross_entropy(whole, batch.labels).to_local()]  # type: ignore[attr-defined]

    step = _loss_step(batch, forward)

    def parallel_step(x: Tensor) -> Tensor:
        with parallel.loss_parallel():
            return step(x)

    return parallel_step
