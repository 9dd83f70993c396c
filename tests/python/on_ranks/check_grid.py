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


def test_dtensor_with_sharded_rows(mesh):
    x = distribute_tensor(X, mesh, [Shard(0), Shard(1)]).requires_grad_()
    y = distribute_tensor(Y, mesh, [Shard(0), Replicate()])
    loss = sl.cross_entropy(x, y, denominator=COUNT)
    loss.backward()
    ref.assert_close(loss.full_tensor(), LOSS)
    ref.assert_close(x.grad.full_tensor(), GRADIENT)
    rows = sl.cross_entropy(x, y, reduction="none").full_tensor()
    ref.assert_close(rows, F.cross_entropy(X.double(), Y, reduction="none"))
    with pytest.raises(shardloss.InvalidArgumentError, match="needs a denominator"):
        sl.cross_entropy(x, y)
