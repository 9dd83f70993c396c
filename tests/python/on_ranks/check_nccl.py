"""Under torchrun with a GPU for each rank, and a group of NCCL alone."""

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref

X, Y = ref.logits(9, 131), ref.labels(131, 9)


@pytest.fixture
def shard(rank, ranks):
    torch.cuda.set_device(rank)
    return shardloss.even_shard(131, rank, ranks)


def test_loss(world, shard):
    ref.assert_same(
        lambda x: sl.cross_entropy(x.cuda(), Y.cuda(), group=world).cpu(),
        lambda x: F.cross_entropy(x, Y),
        X,
        shard,
    )


def test_layer_with_each_ranks_own_rows(world, rank, ranks, shard):
    rows = shardloss.even_shard(9, rank, ranks)
    options = {"group": world, "gather_rows": True}
    ref.assert_same_layer(
        lambda h, w: sl.linear_cross_entropy(h.cuda(), w.cuda(), Y[rows].cuda(), **options).cpu(),
        lambda h, w: F.cross_entropy(h @ w.T, Y),
        [X[:, :16] / 8, ref.logits(131, 16, seed=1) / 8],
        [rows, shard],
    )


def test_one_ranks_bad_label_is_raised_on_all(world, rank, shard):
    x, y = X[:, shard].cuda(), Y.cuda()
    assert sl.cross_entropy(x, y + 131 * (rank == 0), group=world).isnan()
    with pytest.raises(shardloss.InvalidArgumentError, match="label"):
        sl.cross_entropy(x, y, group=world)
    ref.assert_close(sl.cross_entropy(x, y, group=world).cpu(), F.cross_entropy(X.double(), Y))
