"""What holds for an mpi4py communicator and a torch.distributed group alike."""

import functools

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref

ROWS, CLASSES = 9, 131
X, Y, W = ref.logits(ROWS, CLASSES), ref.labels(CLASSES, ROWS), ref.weights(CLASSES)


@pytest.fixture(params=["even", "lopsided", "first is empty"])
def shard(request, rank, ranks):
    if request.param == "even":
        return shardloss.even_shard(CLASSES, rank, ranks)
    edges = [0, *range(int(request.param == "lopsided"), ranks)[: ranks - 1], CLASSES]
    return slice(edges[rank], edges[rank + 1])


@pytest.fixture
def mine(rank, ranks):
    return X[:, shardloss.even_shard(CLASSES, rank, ranks)].clone()


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_cross_entropy(world, shard, reduction, inplace):
    options = {"target": Y, "weight": W.double(), "reduction": reduction, "label_smoothing": 0.1}
    ours = functools.partial(sl.cross_entropy, **options, group=world, inplace=inplace)
    ref.assert_same(ours, functools.partial(F.cross_entropy, **options), X, shard)


@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_linear_cross_entropy(world, shard, reduction):
    hidden, weight = (X[:, :16] / 8).requires_grad_(), ref.logits(CLASSES, 16, seed=1) / 8
    mine, whole = weight[shard].clone().requires_grad_(), weight.double().requires_grad_()
    loss = sl.linear_cross_entropy(hidden, mine, Y, reduction=reduction, group=world, chunk_rows=4)
    expected = F.cross_entropy(hidden.double() @ whole.T, Y, reduction=reduction)
    torch.testing.assert_close(loss, expected.float())
    of_hidden, of_weight = torch.autograd.grad(expected.sum(), (hidden, whole))
    found = torch.autograd.grad(loss.sum(), (hidden, mine))
    torch.testing.assert_close(found, (of_hidden, of_weight[shard].float()))


def test_many_rows(world, rank, ranks):
    x, y = ref.logits(5000, CLASSES), ref.labels(CLASSES, 5000)
    ours = functools.partial(sl.cross_entropy, target=y, group=world)
    shard = shardloss.even_shard(CLASSES, rank, ranks)
    ref.assert_same(ours, lambda x: F.cross_entropy(x, y), x, shard)


def test_other_results(world, shard):
    teacher = ref.logits(ROWS, CLASSES, seed=5)
    for ours, reference in (
        (lambda x: sl.log_probs(x, Y, group=world), lambda x: ref.log_probs(x, Y)),
        (lambda x: sl.entropy(x, group=world), ref.entropy),
        (
            lambda x: sl.kl_div(x, teacher[:, shard], group=world),
            lambda x: ref.kl(x, teacher).mean(),
        ),
        (lambda x: sl.topk(x, 4, group=world).values, lambda x: x.log_softmax(1).topk(4).values),
    ):
        ref.assert_same(ours, reference, X, shard)


@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(world, shard, name):
    upstream = ref.weights(ROWS, CLASSES)
    ours = functools.partial(getattr(sl, name), group=world)
    found = ref.with_gradient(ours, X[:, shard], upstream[:, shard])
    expected = ref.with_gradient(lambda x: getattr(x, name)(1), X.double(), upstream)
    for part, whole in zip(found, expected, strict=True):
        torch.testing.assert_close(part.double(), whole[:, shard], rtol=1e-4, atol=1e-5)


def test_megatrons_smoothing_spans_the_vocabulary(world, rank, ranks):
    x = torch.arange(4.0)[None, shardloss.even_shard(4, rank, ranks)]
    loss = sl.vocab_parallel_cross_entropy(x, torch.tensor([3]), 0.1, world)
    assert loss.tolist() == pytest.approx([0.640190], abs=1e-6)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"target": Y.tolist()}, "target must be a tensor"),
        ({"input": X.to("meta")}, "input is on meta"),
        ({"input": X.clone().requires_grad_()}, "cannot overwrite a leaf"),
        ({"smoothing": 0.1}, "no option named"),
        ({"reduction": "max"}, "reduction"),
        ({"label_smoothing": -1}, "smoothing"),
        ({"target": torch.zeros_like(Y)}, "labels"),
    ],
)
def test_one_ranks_error_is_raised_on_all(world, rank, ranks, mine, change, message):
    logits = mine.clone().requires_grad_().clone()
    good = {"input": logits, "target": Y, "group": world, "inplace": True}
    with pytest.raises(shardloss.InvalidArgumentError, match=message):
        sl.cross_entropy(**good | (change if rank == ranks - 1 else {}))
    assert torch.equal(logits, mine)
    ref.assert_close(sl.cross_entropy(**good), F.cross_entropy(X.double(), Y))


def test_one_ranks_error_in_backward_is_raised_on_all(world, rank, mine):
    logits = mine.requires_grad_().clone()
    loss = sl.cross_entropy(logits, Y, group=world)
    if rank == 1:
        logits.zero_()
    with pytest.raises(shardloss.InvalidArgumentError, match="modified by an inplace"):
        loss.backward()


def test_info(world, rank, ranks):
    info = sl.info(world)
    assert (info["rank"], info["ranks"]) == (rank, ranks)
    assert info["is_gpu"] or info["threads"] <= torch.get_num_threads()
