"""Under torchrun with two ranks: Megatron's function, DTensors, and ranks that stay away."""

import ctypes
import sys

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_reference as ref
from torch.distributed.tensor import DeviceMesh, DTensor, Shard, distribute_tensor
from torch.distributed.tensor.parallel import loss_parallel

X, Y = ref.logits(9, 131), ref.labels(131, 9)


def test_mpi_is_never_started(world):
    sl.softmax(X, group=world)
    started = ctypes.c_int(1)
    shardloss._library.library.MPI_Initialized(ctypes.byref(started))
    assert not started.value
    assert "mpi4py.MPI" not in sys.modules


def test_against_megatron(world, rank):
    from megatron.core import parallel_state
    from megatron.core.tensor_parallel import vocab_parallel_cross_entropy as megatron

    def compare(x, smoothing):
        found = ref.with_gradient(lambda x: sl.vocab_parallel_cross_entropy(x, y, smoothing), x)
        expected = ref.with_gradient(lambda x: megatron(x, y, smoothing), x)
        for pair in zip(found, expected, strict=True):
            assert pair[0].dtype == pair[1].dtype
            ref.assert_close(*pair)
        return expected

    x, y = ref.logits(5, 3, 130), ref.labels(130, 5, 3, ignore=False)
    shard = shardloss.even_shard(130, rank, 2)
    parallel_state.initialize_model_parallel(2)
    compare(x[..., shard], 0.0)
    compare(x[..., shard].bfloat16(), 0.0)
    parallel_state.destroy_model_parallel()

    # Megatron smooths within each shard, so only its result on one rank is the definition.
    parallel_state.initialize_model_parallel(1)
    loss, gradient = compare(x, 0.1)
    found = ref.with_gradient(
        lambda x: sl.vocab_parallel_cross_entropy(x, y, 0.1, world), x[..., shard]
    )
    ref.assert_close(found[0], loss)
    ref.assert_close(found[1], gradient[..., shard])
    parallel_state.destroy_model_parallel()


@pytest.fixture
def leaf(world):
    return distribute_tensor(X, DeviceMesh.from_group(world, "cpu"), [Shard(1)]).requires_grad_()


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_dtensor_against_loss_parallel(leaf, reduction, inplace):
    found = sl.cross_entropy(leaf.clone(), Y, reduction=reduction, inplace=inplace)
    with loss_parallel():
        expected = F.cross_entropy(leaf, Y, reduction=reduction)
        gradients = [torch.autograd.grad(loss.sum(), leaf)[0] for loss in (found, expected)]
    for ours, theirs in ((found, expected), gradients):
        assert isinstance(ours, DTensor)
        assert ours.placements == theirs.placements
        ref.assert_close(ours.full_tensor(), theirs.full_tensor())


def test_overwritten_dtensor_raises(leaf):
    logits = leaf.clone()
    loss = sl.cross_entropy(logits, Y, inplace=True)
    with pytest.raises(RuntimeError, match="used after"):
        (loss + logits.sum()).backward()


def test_dtensor_softmax_and_topk(leaf):
    output = sl.log_softmax(leaf)
    assert output.placements == leaf.placements
    ref.assert_close(output.full_tensor(), X.double().log_softmax(1))
    gradient = torch.autograd.grad(output.sum(), leaf)[0].full_tensor()
    ref.assert_close(gradient, 1 - 131 * X.double().softmax(1))
    with pytest.raises(ValueError, match="in place"):
        sl.log_softmax(leaf.clone(), inplace=True)
    overwritten = leaf.detach().clone()
    sl.log_softmax(overwritten, inplace=True)
    ref.assert_close(overwritten.full_tensor(), X.double().log_softmax(1))
    assert torch.equal(sl.topk(leaf, 3).indices.full_tensor(), X.topk(3).indices)


def test_a_rank_that_stays_away_meets_the_deadline(rank, monkeypatch):
    monkeypatch.setenv("SHARDLOSS_TIMEOUT", "3")
    group = dist.new_group()
    sl.info(group)
    if rank == 0:
        for _ in range(2):
            with pytest.raises(shardloss.DeadlineError):
                sl.softmax(X, group=group)
    dist.barrier()
