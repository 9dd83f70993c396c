"""The link of CUDA tensors, with host tensors and gloo in their place. This is no run on a GPU.

PoCL's one-thread device shares the host's memory, and runs each kernel as it is enqueued.
"""

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref
from shardloss._context import Context
from shardloss.torch import _groups, _links

X, Y = ref.logits(9, 131), ref.labels(131, 9)
CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def queued(world, monkeypatch):
    context = Context(_groups.GroupTransport(world, CPU), threads=1)
    if not context.info()["shares_host_memory"]:
        pytest.skip("the device has memory of its own")
    monkeypatch.setattr(_links.CudaLink, "call", _links.Link.call)  # there is no stream to set
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: False)
    monkeypatch.setitem(_links._of_groups, world, {CPU: _links.CudaLink(context, CPU, world)})
    monkeypatch.setattr(_groups.GroupTransport, "start_gather", None)  # no host messages


@pytest.fixture
def shard(rank, ranks):
    return shardloss.even_shard(131, rank, ranks)


def test_losses(world, shard):
    teacher = ref.logits(9, 131, seed=5)
    for ours, reference in (
        (lambda x: sl.cross_entropy(x, Y, group=world), lambda x: F.cross_entropy(x, Y)),
        (lambda x: sl.topk(x, 4, group=world).values, lambda x: x.log_softmax(1).topk(4).values),
        (
            lambda x: sl.js_div(x, teacher[:, shard], group=world),
            lambda x: ref.js(x, teacher, 0.5).mean(),
        ),
    ):
        ref.assert_same(ours, reference, X, shard)


def test_layer_with_each_ranks_own_rows(world, rank, ranks, shard):
    rows = shardloss.even_shard(9, rank, ranks)
    ref.assert_same_layer(
        lambda h, w: sl.linear_statistics(h, w, Y[rows], group=world, gather_rows=5).loss,
        lambda h, w: F.cross_entropy(h @ w.T, Y),
        [X[:, :16] / 8, ref.logits(131, 16, seed=1) / 8],
        [rows, shard],
    )


@pytest.mark.parametrize("explicit", [False, True])
def test_one_ranks_fault_is_raised_later_on_all(world, rank, shard, explicit):
    x = X[:, shard].clone().requires_grad_()
    good = sl.cross_entropy(x, Y, group=world)
    loss = sl.cross_entropy(x, Y.roll(rank), group=world)
    loss.backward()
    assert loss.isnan()
    assert not x.grad.any()
    with pytest.raises(shardloss.InvalidArgumentError, match="disagree on the labels"):
        sl.check() if explicit else sl.cross_entropy(x, Y, group=world)
    assert sl.cross_entropy(x, Y, group=world) == good
