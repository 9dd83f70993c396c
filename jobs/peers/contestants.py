"""Each operation as a user of each library would write it.

A contestant takes a batch, which it may change, and returns the step to time. The step takes fresh
logits or hidden states.
"""

import functools
from collections.abc import Callable
from typing import Any

import formulas
import products
import torch
import torch.distributed as dist
import torch.nn.functional as F
from batch import IGNORED, Batch
from formulas import ROW_RESULTS, Answers, Forward, step
from torch import Tensor
from torch.utils.checkpoint import checkpoint

CHUNK_ROWS = 1024


def _our_loss(batch: Batch, ours: Any, **keywords: Any) -> Forward:
    options, rows, classes = batch.case.options, batch.rows, batch.classes
    numbers = ("label_smoothing", "z_loss", "logit_scale", "softcap", "temperature", "margin")
    keywords |= {name: options[name] for name in numbers if name in options}
    keywords |= {name: rows[name] for name in ("row_weights", "label_weights") if name in rows}
    if "class_weights" in classes:
        keywords["weight"] = classes["class_weights"]
    want = ["loss", *(name for name in ROW_RESULTS if name in options)]
    want += ["correct"] * ("accuracy" in options)
    name, inputs = "cross_entropy", [rows.get("other", rows["labels"])]
    if "teacher" in options:
        name = "js_div" if options.get("divergence") == "js" else "kl_div"
        keywords |= {"reverse": True} if options.get("divergence") == "reverse" else {}
    elif len(want) > 1:
        name, keywords["want"] = "statistics", want
    if batch.case.op == "linear":
        name, inputs = f"linear_{name}", [classes["weight"], *inputs]
        inputs += [classes["teacher_weight"]] if "teacher" in options else []
    function = getattr(ours, name)
    if len(want) == 1:
        return lambda x: {"loss": function(x, *inputs, **keywords)}

    def statistics(x: Tensor) -> Answers:
        results = function(x, *inputs, **keywords)
        return {name: getattr(results, name) for name in want}

    return statistics


def shardloss(batch: Batch, inplace: bool = False) -> Forward:
    import shardloss.torch as ours

    op, group = batch.case.op, batch.group
    if op == "linear":
        return step(batch, _our_loss(batch, ours, group=group))
    if op == "topk":
        return lambda x: {"top": ours.topk(x, formulas.TOP_K, batch.axis, group=group).values}
    if op.startswith("multiplex"):
        other, index = batch.rows["other"].clone().requires_grad_(), batch.rows["labels"] % 2
        return step(batch, lambda x: {"output": ours.multiplex([x, other], index)})
    if "softmax" in op:
        return step(batch, formulas.softmax_of(ours, batch, group=group, inplace=inplace))
    return step(batch, _our_loss(batch, ours, group=group, inplace=inplace, dim=batch.axis))


def pytorch(batch: Batch) -> Forward:
    return step(batch, formulas.forward(batch))


def pytorch_compiled(batch: Batch) -> Forward:
    torch.compiler.reset()
    return step(batch, torch.compile(formulas.forward(batch), dynamic=False))


def pytorch_chunked(batch: Batch) -> Forward:
    """A chunk of a reduced loss is differentiated at once. Per-row results have to be made again,
    since their gradients are known only in the backward pass."""
    parts = [slice(at, at + CHUNK_ROWS) for at in range(0, batch.case.rows, CHUNK_ROWS)]
    kept = (batch.rows["labels"] != IGNORED).float()
    linear = products.linear_for(batch.rows["x"])
    chunks = [
        (formulas.forward(batch.part(p), linear), p, kept[p].sum() / kept.sum()) for p in parts
    ]
    weight = batch.classes["weight"].requires_grad_()

    def at_once(x: Tensor) -> Answers:
        x, weight.grad, losses = x.detach().requires_grad_(), None, []
        for forward, part, share in chunks:
            losses.append(forward(x[part])["loss"] * share)
            losses[-1].backward()
        assert x.grad is not None and weight.grad is not None
        return {"loss": torch.stack(losses).sum(), "gradient": x.grad, "weight": weight.grad}

    def recomputed(x: Tensor) -> Answers:
        found = [checkpoint(forward, x[part], use_reentrant=False) for forward, part, _ in chunks]
        loss = sum(f.pop("loss") * share for f, (_, _, share) in zip(found, chunks, strict=True))
        return {"loss": loss} | {name: torch.cat([f[name] for f in found]) for name in found[0]}

    return step(batch, recomputed) if batch.case.options.keys() & ROW_RESULTS else at_once


def pytorch_fused(batch: Batch) -> Forward:
    chunks = torch.nn.LinearCrossEntropyOptions(batch_chunk_size=CHUNK_ROWS, chunking_method=None)
    inputs = batch.classes["weight"], batch.rows["labels"]
    return step(batch, lambda x: {"loss": F.linear_cross_entropy(x, *inputs, options=chunks)})


@functools.cache
def _start_megatron() -> None:
    from megatron.core import parallel_state

    parallel_state.initialize_model_parallel(dist.get_world_size())


def _on_equal_shards(batch: Batch, loss: Callable[[Tensor, Tensor], Tensor]) -> Forward:
    """For libraries that need a padded vocabulary, and logits of [sequence, batch, classes]."""
    width, labels = batch.rows["x"].shape[1], batch.rows["labels"][:, None]
    padding = -(-batch.case.classes // dist.get_world_size()) - width
    batch.rows["x"] = F.pad(batch.rows["x"].detach(), (0, padding), value=-1e4)[:, None]
    padded = step(batch, lambda x: {"loss": loss(x, labels).mean()})

    def unpadded(x: Tensor) -> Answers:
        found = padded(x)
        return found | {"gradient": found["gradient"][:, 0, :width]}

    return unpadded


def megatron(batch: Batch) -> Forward:
    from megatron.core.tensor_parallel import vocab_parallel_cross_entropy

    _start_megatron()
    return _on_equal_shards(batch, vocab_parallel_cross_entropy)


def megatron_fused(batch: Batch) -> Forward:
    from megatron.core.fusions.fused_cross_entropy import fused_vocab_parallel_cross_entropy as loss

    torch.compiler.reset()
    return _on_equal_shards(batch, lambda x, labels: loss(x, labels, batch.group))


def liger(batch: Batch) -> Forward:
    from liger_kernel.transformers import LigerVocabParallelCrossEntropy

    loss = LigerVocabParallelCrossEntropy()
    return _on_equal_shards(batch, lambda x, labels: loss(x, labels, batch.group))


def liger_unsharded(batch: Batch) -> Forward:
    from liger_kernel.transformers import LigerCrossEntropyLoss, LigerFusedLinearCrossEntropyLoss

    labels = batch.rows["labels"]
    if batch.case.op == "linear":
        fused, weight = LigerFusedLinearCrossEntropyLoss(), batch.classes["weight"]
        return step(batch, lambda x: {"loss": fused(weight, x, labels)})
    loss = LigerCrossEntropyLoss(in_place=True)
    return step(batch, lambda x: {"loss": loss(x, labels)})


def loss_parallel(batch: Batch) -> Forward:
    from torch.distributed.tensor import DeviceMesh, DTensor, Shard, parallel

    mesh = DeviceMesh.from_group(batch.group, batch.rows["x"].device.type)
    shape = torch.Size(batch.case.shape)

    def forward(x: Tensor) -> Answers:
        whole = DTensor.from_local(x, mesh, [Shard(1)], shape=shape, stride=(shape[1], 1))
        loss: Any = F.cross_entropy(whole, batch.rows["labels"])
        return {"loss": loss.to_local()}

    return parallel.loss_parallel()(step(batch, forward))


def paddle(batch: Batch) -> Forward:
    import paddle

    arrays = {name: tensor.detach().numpy() for name, tensor in batch.rows.items()}
    heads = [paddle.to_tensor(arrays[name], stop_gradient=False) for name in ("x", "other")]
    index, given = (
        paddle.to_tensor(a) for a in (arrays["labels"][:, None].astype("i4") % 2, arrays["other"])
    )
    if batch.case.op == "multiplex":
        return lambda _: {"output": torch.from_dlpack(paddle.multiplex(heads, index).detach())}
    output = paddle.multiplex(heads, index)
    return lambda _: {"gradient": torch.from_dlpack(paddle.grad(output, heads, given, True)[0])}


def numpy(batch: Batch) -> Forward:
    """The transposing copy, into an array that it has already."""
    target = torch.zeros(batch.rows["x"].T.shape).T

    def copy(x: Tensor) -> Answers:
        target.numpy()[:] = x.numpy()
        return {"output": target}

    return copy


STEPS: dict[str, Callable[[Batch], Forward]] = {
    **dict.fromkeys(["python", "python-mpi", "python-1"], shardloss),
    **dict.fromkeys(["python-inplace", "python-mpi-inplace"], lambda b: shardloss(b, inplace=True)),
    "torch": pytorch,
    "torch-compiled": pytorch_compiled,
    "torch-chunked": pytorch_chunked,
    "torch-fused": pytorch_fused,
    "megatron": megatron,
    "megatron-fused": megatron_fused,
    "loss-parallel": loss_parallel,
    "liger": liger,
    "liger-1": liger_unsharded,
    "paddle": paddle,
    "numpy": numpy,
}
