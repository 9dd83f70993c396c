"""Under mpirun: NumPy arrays, and communicators other than the world."""

import numpy as np
import pytest
import shardloss
import torch.nn.functional as F
import torch_reference as ref

X, Y = ref.logits(9, 131), ref.labels(131, 9)


def test_split_communicators_work_on_their_own_batches(world):
    part = world.Split(world.rank // 2)
    x = X + world.rank // 2 * X.roll(1, 1)
    shard = shardloss.even_shard(131, part.rank, part.size)
    results, gradient = shardloss.cross_entropy_grad(x.numpy()[:, shard], Y.numpy(), comm=part)
    loss, expected = ref.with_gradient(lambda x: F.cross_entropy(x, Y), x.double(), X.new_ones(()))
    assert results.loss == pytest.approx(loss.item(), rel=1e-5)
    np.testing.assert_allclose(gradient, expected[:, shard], rtol=1e-4, atol=1e-7)
    part.Free()
    with pytest.raises(shardloss.InvalidArgumentError, match="belongs to"):
        shardloss.softmax(x.numpy(), comm=part)


def test_one_ranks_error_is_the_same_on_all(world):
    labels = Y.numpy().astype(">i8" if world.rank == 1 else "i8")
    with pytest.raises(shardloss.InvalidArgumentError, match="byte order") as raised:
        shardloss.cross_entropy(X.numpy(), labels, comm=world)
    assert len(set(world.allgather(str(raised.value)))) == 1
