"""Under torchrun with four ranks: two data-parallel replicas of two shards each."""

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.distributed as dist
import torch.nn.functional as F
import torch_reference as ref
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import Replicate, Shard, distribute_tensor

X, Y = ref.logits(9, 131), ref.labels(131, 9)
COUNT = int((Y >= 0).sum())
LOSS, GRADIENT = ref.with_gradient(lambda x: F.cross_entropy(x, Y), X.double(), torch.tensor(1))


@pytest.fixture(scope="module")
def mesh(world):
    return init_device_mesh("cpu", (2, 2), mesh_dim_names=("data", "tensor"))


def test_sub_groups_share_one_mean(mesh):
    replica, part = mesh.get_coordinate()
    rows, shard = shardloss.even_shard(9, replica, 2), shardloss.even_shard(131, part, 2)
    loss, gradient = ref.with_gradient(
        lambda x: sl.cross_entropy(x, Y[rows], denominator=COUNT, group=mesh.get_group("tensor")),
        X[rows, shard],
        torch.tensor(1),
    )
    dist.all_reduce(loss, group=mesh.get_group("data"))
    ref.assert_close(loss, LOSS)
    ref.assert_close(gradient, GRADIENT[rows, shard])


def compiled(function):
    return torch.compile(function, backend="aot_eager", fullgraph=True)


@pytest.mark.parametrize("denominator", [None, 2 * COUNT])
def test_dtensor_with_sharded_rows(mesh, denominator):
    x = distribute_tensor(X, mesh, [Shard(0), Shard(1)]).requires_grad_()
    y = distribute_tensor(Y, mesh, [Shard(0), Replicate()])
    loss, share = sl.cross_entropy(x, y, denominator=denominator), 0.5 if denominator else 1
    loss.backward()
    ref.assert_close(loss.full_tensor(), share * LOSS)
    ref.assert_close(x.grad.full_tensor(), share * GRADIENT)
    rows = sl.cross_entropy(x, y, reduction="none").full_tensor()
    ref.assert_close(rows, F.cross_entropy(X.double(), Y, reduction="none"))


def test_one_replicas_error_reaches_the_other(mesh):
    x, y = distribute_tensor(X, mesh, [Shard(0), Shard(1)]), Y.clone()
    y[0] = 131
    with pytest.raises(shardloss.InvalidArgumentError, match="outside the vocabulary"):
        sl.cross_entropy(x, y)
    with pytest.raises(shardloss.InvalidArgumentError, match="must be a tensor"):
        sl.cross_entropy(x, None if dist.get_rank() == 3 else Y)
    ref.assert_close(sl.cross_entropy(x, Y).full_tensor(), LOSS)


def loss_and_log_probs(hidden, weight, bias, target):
    found = sl.linear_statistics(hidden, weight, target, ["loss", "log_probs"], linear_bias=bias)
    return found.loss, found.log_probs


@pytest.mark.parametrize(
    ("of_hidden", "of_weight"),
    [
        ([Shard(0), Replicate()], [Replicate(), Shard(0)]),
        ([Shard(0), Shard(1)], [Replicate(), Shard(0)]),
        ([Replicate(), Shard(2)], [Shard(0), Shard(0)]),
        ([Shard(0), Shard(1)], [Replicate(), Replicate()]),
    ],
)
def test_dtensor_layer(mesh, of_hidden, of_weight, function=loss_and_log_probs, rows=(3, 5)):
    whole = [ref.logits(*shape, seed=len(shape)) / 4 for shape in ((*rows, 16), (132, 16), (132,))]
    target, placements = ref.labels(132, *rows), (of_hidden, of_weight, of_weight)
    parts = [
        distribute_tensor(w, mesh, p).requires_grad_()
        for w, p in zip(whole, placements, strict=True)
    ]
    wide = [part.double().requires_grad_() for part in whole]
    logits = F.linear(*wide).transpose(1, 2)
    expected = F.cross_entropy(logits, target) + ref.log_probs(logits, target).sum()
    loss, log_probs = function(*parts, target)
    gradients = torch.autograd.grad(loss.to_local() + log_probs.to_local().sum(), parts)
    expected.backward()
    found = loss.full_tensor() + log_probs.full_tensor().sum()
    ref.assert_close(found.detach(), expected.detach())
    for gradient, part, reference in zip(gradients, parts, wide, strict=True):
        assert gradient.placements == part.placements
        ref.assert_close(gradient.full_tensor(), reference.grad)


@pytest.mark.skipif(torch.__version__ < "2.13", reason="2.6 cannot trace a mesh of two axes")
def test_dtensors_compile_whole(mesh):
    function = compiled(loss_and_log_probs)
    test_dtensor_layer(mesh, [Shard(0), Shard(1)], [Replicate(), Shard(0)], function, (4, 6))
    x = distribute_tensor(X[:8, :130], mesh, [Shard(0), Shard(1)]).requires_grad_()
    y = Y[:8].clamp(max=129)
    compiled(lambda x, y: sl.cross_entropy(x, y).to_local())(x, y).backward()
    expected = ref.with_gradient(
        lambda x: F.cross_entropy(x, y), X[:8, :130].double(), torch.tensor(1)
    )
    ref.assert_close(x.grad.full_tensor(), expected[1])
