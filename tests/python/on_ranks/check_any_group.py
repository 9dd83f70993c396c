"""What holds for an mpi4py communicator and a torch.distributed group alike."""

import functools

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref
from shardloss._transport import Transport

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


def test_many_rows_in_place(world, rank, shard):
    x, y = ref.logits(700, CLASSES), ref.labels(CLASSES, 700)
    ours = functools.partial(sl.cross_entropy, group=world, inplace=True)
    logits = x[:, shard].clone().requires_grad_().clone()
    for target, message in (y[:7], "rank 1: labels"), (y.flip(0), "labels"), (y.tolist(), "target"):
        with pytest.raises(shardloss.InvalidArgumentError, match=message):
            ours(logits, target if rank == 1 else y)
    assert torch.equal(logits, x[:, shard])
    ref.assert_same(lambda x: ours(x, y) / 3, lambda x: F.cross_entropy(x, y) / 3, x, shard)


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


def test_distillation_from_hidden_states(world, shard):
    hidden, weight = X[:, :16] / 8, ref.logits(CLASSES, 16, seed=1) / 8
    teacher = X[:, 16:26] / 4, ref.logits(CLASSES, 10, seed=2) / 4
    ref.assert_same_layer(
        lambda h, w: sl.linear_js_div(h, w, teacher[0], teacher[1][shard], 0.3, group=world),
        lambda h, w: ref.js(h @ w.T, teacher[0].double() @ teacher[1].double().T, 0.3).mean(),
        [hidden, weight],
        [slice(None), shard],
    )


@pytest.mark.parametrize("gather_rows", [True, ROWS])
def test_each_rank_passes_its_own_rows(world, rank, ranks, gather_rows):
    """The first rank has none."""
    rows = shardloss.even_shard(ROWS, rank - 1, ranks - 1) if rank else slice(0, 0)
    parts = X[:, :16] / 8, ref.logits(CLASSES, 16, seed=1) / 8
    shards = rows, shardloss.even_shard(CLASSES, rank, ranks)
    options = {"group": world, "gather_rows": gather_rows}
    ref.assert_same_layer(
        lambda h, w: sl.linear_cross_entropy(h, w, Y[rows], **options),
        lambda h, w: F.cross_entropy(h @ w.T, Y),
        parts,
        shards,
    )
    mine = [part[shard].clone().requires_grad_() for part, shard in zip(parts, shards, strict=True)]
    wide = [part.double().requires_grad_() for part in parts]
    found = sl.linear_statistics(*mine, Y[rows], ["log_probs"], **options).log_probs
    expected, upstream = ref.log_probs(wide[0] @ wide[1].T, Y), ref.weights(ROWS)
    found.backward(upstream[rows])
    expected.backward(upstream.double())
    ref.assert_close(found.detach(), expected.detach()[rows])
    for part, whole, shard in zip(mine, wide, shards, strict=True):
        ref.assert_close(part.grad, whole.grad[shard])


def test_unsummed_gradient_is_this_shards_part(world, rank, ranks):
    hidden, weight = (X[:, :16] / 8).requires_grad_(), ref.logits(CLASSES, 16, seed=1) / 8
    shard = shardloss.even_shard(CLASSES, rank, ranks)
    sl.linear_cross_entropy(hidden, weight[shard], Y, group=world, unsummed=True).backward()
    logits = hidden.detach().double() @ weight.double().T
    of_logits = ref.with_gradient(lambda x: F.cross_entropy(x, Y), logits, torch.tensor(1))[1]
    ref.assert_close(hidden.grad, of_logits[:, shard] @ weight[shard].double())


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
        (
            lambda x: sl.js_div(x, teacher[:, shard], 0.3, group=world),
            lambda x: ref.js(x, teacher, 0.3).mean(),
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
        ({"input": X[:4], "target": Y[:4], "inplace": False}, "rows: from 4 to 9"),
        ({"input": X.double(), "inplace": False}, "type"),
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


@pytest.fixture(params=[5000, 20000], ids=["in the check", "after the check"])
def long_batch(request, world):
    """After one call, the check has room for a message like it, unless that is very long."""
    x, y = ref.logits(request.param, 3), torch.zeros(request.param, dtype=torch.int64)
    sl.cross_entropy(x, y, group=world)
    return x, y


def test_errors_beside_a_long_message(world, rank, long_batch):
    x, y = long_batch
    for call, message in (
        (lambda: sl.cross_entropy(x, y.tolist(), group=world), "rank 1: target must be"),
        (lambda: sl.cross_entropy(x, y[:7], group=world), "rank 1: labels"),
        (lambda: sl.cross_entropy(x[:7], y[:7], group=world), f"rows: from 7 to {len(x)}"),
        (lambda: sl.softmax(x, group=world), "which call"),
        (lambda: sl.cross_entropy(x, y + 1, group=world), "labels"),
    ):
        with pytest.raises(shardloss.InvalidArgumentError, match=message):
            call() if rank == 1 else sl.cross_entropy(x, y, group=world)
    assert sl.cross_entropy(x, y, group=world).isfinite()


def test_a_scan_that_fails(world, rank, long_batch, monkeypatch):
    def step(link, name, arguments):
        if name == "enqueue":
            raise shardloss.DeviceError("it broke")
        original(link, name, arguments)

    x, y = long_batch
    original = sl._links.Link.step
    with monkeypatch.context() as patch:
        if rank == 1:
            patch.setattr(sl._links.Link, "step", step)
        with pytest.raises(shardloss.DeviceError, match="rank 1: it broke"):
            sl.cross_entropy(x, y, group=world)
    assert sl.cross_entropy(x, y, group=world).isfinite()


def test_one_ranks_error_in_a_softmaxs_backward_is_raised_on_all(world, rank, mine):
    output = sl.softmax(mine.requires_grad_(), group=world)
    if rank == 1:
        output.detach().zero_()
    with pytest.raises(shardloss.InvalidArgumentError, match="modified by an inplace"):
        output.sum().backward()


def test_one_rank_alone_runs_backward(world, rank, ranks):
    x = torch.zeros(1, 2, requires_grad=rank == 0)
    loss = sl.cross_entropy(x, torch.tensor([0]), group=world)
    if rank == 0:
        loss.backward()
        assert x.grad[0].tolist() == pytest.approx([1 / (2 * ranks) - 1, 1 / (2 * ranks)])


@pytest.mark.parametrize(("rows", "expected"), [(9, 1), (5000, 1), (20000, 2)])
def test_messages_of_a_step(world, rows, expected, monkeypatch):
    """One; before a very long one, the check that travels during the scan. Backward sends none."""
    x, y = ref.logits(rows, 3).requires_grad_(), torch.zeros(rows, dtype=torch.int64)
    sl.cross_entropy(x, y, group=world)
    sent, start = [], Transport.start_gather
    monkeypatch.setattr(Transport, "start_gather", lambda *given: sent.append(1) or start(*given))
    loss = sl.cross_entropy(x, y, group=world)
    assert len(sent) == expected
    loss.backward()
    assert len(sent) == expected


def test_row_counts_that_rise_and_fall(world, rank, ranks):
    shard = shardloss.even_shard(7, rank, ranks)
    for rows in 3, 900, 1100, 1200, 60, 20000, 900, 0, 900:
        x, y = ref.logits(rows, 7), torch.arange(rows) % 7
        found = sl.cross_entropy(x[:, shard], y, reduction="none", group=world)
        ref.assert_close(found, F.cross_entropy(x.double(), y, reduction="none"))


def test_compiles_whole(world, rank, ranks):
    compiled = torch.compile(
        lambda x, y: sl.cross_entropy(x, y, group=world),
        backend="aot_eager",
        fullgraph=True,
        dynamic=True,
    )
    for rows, stance in (9, "default"), (6, "fail_on_recompile"):
        y, shard = Y[:rows].clone(), shardloss.even_shard(CLASSES, rank, ranks)
        ours, reference = (
            functools.partial(compiled, y=y),
            functools.partial(F.cross_entropy, target=y),
        )
        with torch.compiler.set_stance(stance):
            ref.assert_same(ours, reference, X[:rows], shard)


def test_info(world, rank, ranks):
    info = sl.info(world)
    assert (info["rank"], info["ranks"]) == (rank, ranks)
    assert info["is_gpu"] or info["threads"] <= torch.get_num_threads()
