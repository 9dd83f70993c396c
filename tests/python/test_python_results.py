"""shardloss.torch in one process: results and gradients against float64."""

import functools
import math

import pytest
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref

ROWS, CLASSES = 9, 131
X, Y, W = ref.logits(ROWS, CLASSES), ref.labels(CLASSES, ROWS), ref.weights(CLASSES)
TEACHER = ref.logits(ROWS, CLASSES, seed=5)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
def test_cross_entropy(dtype, reduction, inplace):
    ours = functools.partial(sl.cross_entropy, target=Y, reduction=reduction, inplace=inplace)
    ref.assert_same(ours, lambda x: F.cross_entropy(x, Y, reduction=reduction), X.to(dtype))
    assert ours(X.to(dtype)).dtype == torch.promote_types(dtype, torch.float32)


@pytest.mark.filterwarnings("ignore:size_average and reduce")
def test_pytorchs_arguments_by_position():
    target = Y.clamp(min=0)
    ref.assert_same(
        lambda x: sl.cross_entropy(x, target, W, False, 0, True, "mean", 0.2),
        lambda x: F.cross_entropy(x, target, W.double(), False, 0, True, "mean", 0.2),
        X,
    )


def test_our_options_together():
    rows = ref.weights(ROWS, seed=4)
    options = {"z_loss": 0.01, "logit_scale": 0.7, "softcap": 5, "temperature": 1.5}
    options |= {"row_weights": rows, "denominator": torch.tensor(20), "vocab_size": CLASSES - 3}
    target, weight = Y.clamp(max=CLASSES - 4), W[:-3].double()

    def reference(x):
        z = 5 * torch.tanh(0.7 * x[:, :-3] / 5) / 1.5
        losses = F.cross_entropy(z, target, weight, reduction="none", label_smoothing=0.1)
        z_losses = 0.01 * weight[target] * z.logsumexp(1) ** 2 * (target >= 0)
        return (rows * (losses + z_losses)).sum() / 20

    ref.assert_same(
        lambda x: sl.cross_entropy(x, target, weight, label_smoothing=0.1, **options), reference, X
    )


def test_soft_targets():
    q = TEACHER.softmax(1)
    ref.assert_same(lambda x: sl.cross_entropy(x, q), lambda x: F.cross_entropy(x, q.double()), X)


def test_weighted_labels():
    target, weights = ref.labels(CLASSES, ROWS, 3, ignore=False), ref.weights(ROWS, 3)
    ref.assert_same(
        lambda x: sl.cross_entropy(x, target, label_weights=weights),
        lambda x: -(x.log_softmax(1).gather(1, target) * weights).sum(1).mean(),
        X,
    )


def test_class_axis_and_strides():
    x, target = ref.logits(3, 4, CLASSES + 2), ref.labels(CLASSES, 3, 3)
    ref.assert_same(
        lambda x: sl.cross_entropy(x[:, :-1, 2:], target, dim=-1, inplace=True),
        lambda x: F.cross_entropy(x[:, :-1, 2:].transpose(1, 2), target),
        x,
    )
    target = ref.labels(4, 3, CLASSES + 2)
    ref.assert_same(lambda x: sl.cross_entropy(x, target), lambda x: F.cross_entropy(x, target), x)


def test_log_probs_and_entropy():
    ref.assert_same(lambda x: sl.log_probs(x, Y), lambda x: ref.log_probs(x, Y), X)
    ref.assert_same(sl.entropy, ref.entropy, X)


def test_statistics_sum_their_gradients():
    def ours(x):
        found = sl.statistics(x, Y, ["lse", "loss", "entropy", "log_probs", "row_loss", "argmax"])
        assert found.count == (Y >= 0).sum()
        assert torch.equal(found.argmax, torch.where(Y >= 0, X.argmax(1), -1))
        return found.loss + 2 * found.log_probs + 3 * found.entropy + 4 * found.lse

    def reference(x):
        kept = (3 * ref.entropy(x) + 4 * x.logsumexp(1)) * (Y >= 0)
        return F.cross_entropy(x, Y) + 2 * ref.log_probs(x, Y) + kept

    ref.assert_same(ours, reference, X)


def test_kl_div():
    ref.assert_same(
        lambda x: sl.kl_div(x, TEACHER, temperature=2, labels=Y),
        lambda x: ref.kl(x / 2, TEACHER / 2)[Y >= 0].mean(),
        X,
    )
    ref.assert_same(
        lambda x: sl.kl_div(x, TEACHER, reverse=True, reduction="none"),
        lambda x: ref.kl(TEACHER.double(), x),
        X,
    )


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_softmax(name, inplace):
    ours = functools.partial(getattr(sl, name), inplace=inplace, temperature=2)
    ref.assert_same(ours, lambda x: getattr(x / 2, name)(-1), X)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("name", ["softmax", "log_softmax"])
def test_16_bit_softmax_gradient_comes_from_the_logits(name, inplace):
    x, upstream = (4 / 3 * X).bfloat16(), ref.weights(ROWS, CLASSES).bfloat16()
    found = ref.with_gradient(functools.partial(getattr(sl, name), inplace=inplace), x, upstream)
    expected = ref.with_gradient(lambda x: getattr(x, name)(1), x.double(), upstream)
    ref.assert_close(found[1], expected[1])


def test_softmax_in_place_with_a_softcap():
    ours = functools.partial(sl.softmax, inplace=True, softcap=5)
    ref.assert_same(ours, lambda x: (5 * torch.tanh(x / 5)).softmax(-1), X)


def test_topk():
    ref.assert_same(lambda x: sl.topk(x, 4).values, lambda x: x.log_softmax(1).topk(4).values, X)
    assert torch.equal(sl.topk(X.T, 4, dim=0).indices, X.T.topk(4, dim=0).indices)


@pytest.mark.parametrize("bad", [math.nan, math.inf])
def test_topk_hides_no_overflow_from_a_loss_scaler(bad):
    x = X.clone()
    x[2, 5] = bad
    gradient = ref.with_gradient(lambda x: sl.topk(x, 4).values, x)[1]
    expected = ref.with_gradient(lambda x: x.log_softmax(1).topk(4).values, X.double())[1]
    assert gradient[2].isnan().all()
    others = torch.arange(ROWS) != 2
    ref.assert_close(gradient[others], expected[others])


@pytest.mark.parametrize("temperature", [1, 0.7])
def test_topk_has_the_bits_of_log_softmax(temperature):
    top = sl.topk(X, 20, temperature=temperature)
    assert torch.equal(
        sl.log_softmax(X, temperature=temperature).gather(1, top.indices), top.values
    )


@pytest.mark.parametrize("beta", [0, 0.3, 1])
def test_js_div(beta):
    ref.assert_same(
        lambda x: sl.js_div(x, TEACHER, beta, temperature=2, labels=Y),
        lambda x: ref.js(x / 2, TEACHER / 2, beta)[Y >= 0].mean(),
        X,
    )


def test_a_temperature_for_each_row():
    t = ref.weights(ROWS, seed=6)
    wide = t.double()[:, None]
    for ours, reference in (
        (lambda x: sl.log_probs(x, Y, temperature=t), lambda x: ref.log_probs(x / wide, Y)),
        (lambda x: sl.log_softmax(x, temperature=t), lambda x: (x / wide).log_softmax(1)),
        (lambda x: sl.entropy(x, temperature=t[0]), lambda x: ref.entropy(x / wide[0])),
    ):
        ref.assert_same(ours, reference, X)


@pytest.mark.parametrize("margin", [(1, 0.5, 0), (1, 0, 0.35), (1.2, 0.3, 0.2)])
def test_margin(margin):
    ref.assert_same(
        lambda x: sl.cross_entropy(x, Y, label_smoothing=0.1, margin=margin, logit_scale=64),
        lambda x: F.cross_entropy(64 * ref.with_margin(x, Y, margin), Y, label_smoothing=0.1),
        0.5 * X.tanh(),
    )


def test_module():
    ours = sl.CrossEntropyLoss(W, label_smoothing=0.1, logit_scale=0.5).double()
    theirs = torch.nn.CrossEntropyLoss(W, label_smoothing=0.1).double()
    ref.assert_same(lambda x: ours(x, Y), lambda x: theirs(x / 2, Y), X)
    ours.load_state_dict(theirs.state_dict())
    total = F.cross_entropy(X.double() / 2, Y, W.double(), reduction="sum", label_smoothing=0.1)
    ref.assert_close(ours(X, Y, denominator=4), total / 4)


@pytest.mark.parametrize(
    "function", [sl.vocab_parallel_cross_entropy, sl.fused_vocab_parallel_cross_entropy]
)
def test_megatrons_negative_labels_are_ignored(function):
    target = torch.where(Y < 0, -torch.arange(ROWS), Y)
    ref.assert_same(
        lambda x: function(x, target, tp_group=None, batch_invariant_tp_shards=None),
        lambda x: F.cross_entropy(x, Y, reduction="none"),
        X,
    )
    with pytest.raises(ValueError, match="batch_invariant_tp_shards"):
        function(X, Y, batch_invariant_tp_shards=8)


def test_a_tensor_too_large_for_one_thread():
    x, target = ref.logits(70, 16001), ref.labels(16001, 70)
    for reduction in "mean", "none":
        options = {"target": target, "reduction": reduction}
        ours, theirs = (
            functools.partial(f, **options) for f in (sl.cross_entropy, F.cross_entropy)
        )
        ref.assert_same(ours, theirs, x)


def test_gradcheck():
    x, target = ref.logits(3, 5, dtype=torch.float64).requires_grad_(), torch.tensor([4, -100, 0])
    for function in (
        lambda x: sl.cross_entropy(x, target),
        lambda x: sl.cross_entropy(x.clone(), target, inplace=True),
        lambda x: sl.vocab_parallel_cross_entropy(x, target, 0.1),
        lambda x: sl.log_probs(x, target),
        sl.entropy,
        sl.softmax,
        sl.log_softmax,
    ):
        assert torch.autograd.gradcheck(function, x)


@pytest.mark.parametrize("factor", [1, 1 / 3])
def test_16_bit_gradient_is_rounded_once(factor):
    x, upstream = X.bfloat16(), torch.tensor(factor)
    found = ref.with_gradient(lambda x: sl.cross_entropy(x, Y), x, upstream)[1]
    exact = ref.with_gradient(lambda x: F.cross_entropy(x, Y), x.double(), upstream)[1]
    ref.assert_close(found, exact)
    assert (found == exact.bfloat16()).float().mean() > 0.99


def test_every_row_ignored():
    loss, gradient = ref.with_gradient(lambda x: sl.cross_entropy(x, torch.full_like(Y, -100)), X)
    assert loss == 0
    assert not gradient.any()


@pytest.mark.parametrize("inplace", [False, True])
def test_loss_scale_is_applied_before_f16_rounds(inplace):
    x, target = torch.tensor([[20.0, 0]], dtype=torch.float16), torch.tensor([0])
    ours = functools.partial(sl.cross_entropy, target=target, inplace=inplace)
    gradient = ref.with_gradient(ours, x, torch.tensor(65536.0))[1]
    assert gradient[0, 1].item() == pytest.approx(65536 * math.exp(-20), rel=2**-10)


def test_nan_reaches_the_loss():
    x = X.clone()
    x[0, 5] = math.nan
    assert sl.cross_entropy(x, Y).isnan()


def test_lazily_negated_view():
    ref.assert_close(sl.cross_entropy(torch._neg_view(X), Y), F.cross_entropy(-X.double(), Y))


def test_memory_that_is_not_aligned():
    """As in a safetensors file whose header has an odd length."""
    x = torch.frombuffer(bytearray(1) + X.numpy().tobytes(), dtype=X.dtype, offset=1).view(X.shape)
    ref.assert_same(lambda s: sl.kl_div(s, x), lambda s: ref.kl(s, X).mean(), TEACHER)
    sl.softmax(x, inplace=True)
    ref.assert_close(x, X.double().softmax(1))
