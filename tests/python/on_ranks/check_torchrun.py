"""Under torchrun with two ranks: DTensors, parallel layers, DDP, and ranks that stay away."""

import sys

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_reference as ref
from torch.distributed._functional_collectives import all_reduce
from torch.distributed.tensor import DeviceMesh, DTensor, Partial, Shard, distribute_tensor
from torch.distributed.tensor.parallel import (
    ColwiseParallel,
    RowwiseParallel,
    loss_parallel,
    parallelize_module,
)
from torch.fx.experimental.proxy_tensor import make_fx
from torch.nn.parallel import DistributedDataParallel

X, Y = ref.logits(9, 131), ref.labels(131, 9)


def test_mpi_is_never_started(world):
    sl.softmax(X, group=world)
    assert "mpi4py.MPI" not in sys.modules


@pytest.fixture(scope="module")
def mesh(world):
    return DeviceMesh.from_group(world, "cpu")


@pytest.fixture
def leaf(mesh):
    return distribute_tensor(X, mesh, [Shard(1)]).requires_grad_()


def test_a_mesh_serves_as_a_group(mesh, rank):
    shard = shardloss.even_shard(131, rank, 2)
    ref.assert_same(
        lambda x: sl.cross_entropy(x, Y, group=mesh), lambda x: F.cross_entropy(x, Y), X, shard
    )


def test_sharded_traces(world, rank):
    module, shard = sl.CrossEntropyLoss(group=world), shardloss.even_shard(131, rank, 2)
    example = torch.zeros_like(X[:, shard]), Y
    for traced in make_fx(module)(*example), torch.export.export(module, example).module():
        ref.assert_same(
            lambda x, traced=traced: traced(x, Y), lambda x: F.cross_entropy(x, Y), X, shard
        )
    if rank == 0:  # meta tensors send nothing
        assert module(*(tensor.to("meta") for tensor in example)).is_meta


def zero_layer(mesh, style, classes):
    layer = torch.nn.Linear(4, classes, bias=False)
    torch.nn.init.zeros_(layer.weight)
    return parallelize_module(layer, mesh, style)


def test_what_parallel_layers_hand_over(mesh, world):
    y, log_2 = torch.tensor([0]), pytest.approx(0.693147, abs=1e-6)
    rowwise = zero_layer(mesh, RowwiseParallel(), 2)
    loss = sl.cross_entropy(rowwise(torch.ones(1, 2)), y, inplace=True)
    loss.backward()
    assert loss.item() == log_2
    assert rowwise.weight.grad.full_tensor().tolist() == [[-0.5] * 4, [0.5] * 4]
    assert sl.linear_cross_entropy(rowwise(torch.ones(1, 2)), torch.ones(2, 2), y).item() == log_2
    assert sl.cross_entropy(all_reduce(torch.zeros(1, 2), "sum", world), y).item() == log_2
    parts = DTensor.from_local(torch.tensor([[1.0, 0.0]]).roll(world.rank()), mesh, [Partial()])
    assert sl.cross_entropy(parts, y).item() == log_2

    for local in True, False:
        colwise = zero_layer(mesh, ColwiseParallel(use_local_output=local), 4)
        loss = sl.cross_entropy(
            colwise(torch.ones(1, 4)), y, group=mesh if local else None, inplace=True
        )
        loss.backward()
        assert loss.item() == pytest.approx(1.386294, abs=1e-6)
        assert colwise.weight.grad.full_tensor()[:, 0].tolist() == [-0.75, 0.25, 0.25, 0.25]


def test_totals_of_sharded_rows(mesh):
    x, y = distribute_tensor(torch.zeros(2, 2), mesh, [Shard(0)]), torch.tensor([0, 0])
    sharded = distribute_tensor(y, mesh, [Shard(0)])
    for target in y, sharded, y[:1]:
        found = sl.statistics(x, target, ["loss", "correct"], reduction="sum")
        assert (found.count, found.correct, found.denominator) == (2, 2, 2)
        assert found.sum == pytest.approx(found.loss.item()) == pytest.approx(1.386294)
    assert sl.cross_entropy(x, sharded).item() == pytest.approx(0.693147)
    assert sl.cross_entropy(x, sharded, denominator=(sharded >= 0).sum()).item() == pytest.approx(
        0.693147
    )
    assert sl.cross_entropy(x, sharded - 100, denominator=0).item() == 0


@pytest.mark.skipif(torch.__version__ < "2.13", reason="older DTensors cannot be flattened so")
def test_flattened_sequence_shards(mesh):
    def flat(whole):
        return distribute_tensor(whole, mesh, [Shard(1)]).flatten(0, 1)

    loss = sl.cross_entropy(
        flat(torch.zeros(2, 2, 2)), flat(torch.zeros(2, 2).long()), reduction="sum"
    )
    assert loss.item() == pytest.approx(2.772589)
    rows = sl.cross_entropy(flat(X[:8].view(2, 4, -1)), Y[:8], reduction="none").full_tensor()
    ref.assert_close(rows, F.cross_entropy(X[:8].double(), Y[:8], reduction="none"))


@pytest.mark.parametrize("sample_rate", [1, 0.3])
def test_margin_head_under_ddp(world, rank, sample_rate):
    class Model(torch.nn.Module):
        def __init__(self, group):
            super().__init__()
            self.body = torch.nn.Linear(131, 16)
            self.head = sl.MarginHead(16, 131, sample_rate=sample_rate, group=group)

        def forward(self, x, y):
            return self.head(self.body(x), y)

    torch.manual_seed(0)
    whole, model, rows = Model(None), Model(world), shardloss.even_shard(9, rank, 2)
    with pytest.raises(shardloss.InvalidArgumentError, match="exclude_from_ddp"):
        DistributedDataParallel(sl.MarginHead(131, 4, group=world))(X, Y)
    model.body.load_state_dict(whole.body.state_dict())
    model.head.weight.data.copy_(whole.head.weight[model.head.shard])
    model.head.exclude_from_ddp(model)
    wrapped = DistributedDataParallel(model)
    loss, expected = wrapped(X[rows], Y[rows]), whole(X, Y)
    loss.backward()
    expected.backward()
    ref.assert_close(loss.detach(), expected.detach())
    ref.assert_close(model.body.weight.grad, whole.body.weight.grad)
    ref.assert_close(
        model.head.weight.grad.to_dense(), whole.head.weight.grad.to_dense()[model.head.shard]
    )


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
