"""shardloss.torch.linear_cross_entropy, against PyTorch in float64."""

import subprocess
import sys

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref

ROWS, WIDTH, CLASSES = 37, 24, 301


def layer(dtype=torch.float32, rows=(ROWS,)):
    generator = torch.Generator().manual_seed(0)
    shapes = (*rows, WIDTH), (CLASSES, WIDTH), (CLASSES,)
    parts = [(torch.randn(shape, generator=generator) / 2).to(dtype) for shape in shapes]
    target = torch.randint(CLASSES, rows, generator=generator)
    target.view(-1)[1::3] = -100
    return [part.requires_grad_() for part in parts], target


def ours(parts, target, **options):
    return sl.linear_cross_entropy(parts[0], parts[1], target, linear_bias=parts[2], **options)


def reference(parts, target, upstream=None, **options):
    wide = [part.detach().double().requires_grad_() for part in parts]
    loss = F.cross_entropy(F.linear(*wide).view(-1, CLASSES), target.view(-1), **options)
    loss = loss.view(target.shape) if loss.ndim else loss
    return loss.detach(), torch.autograd.grad(loss, wide, upstream)


def assert_gradient(found, expected):
    """A processor that multiplies bf16 rounds each term, so the largest entry sets the scale."""
    share = 1e-5 if found.dtype is torch.float32 else torch.finfo(found.dtype).eps
    bound = share * expected.abs().max().item()
    torch.testing.assert_close(found.double(), expected, rtol=share, atol=bound)


def assert_matches(parts, target, upstream=None, extra=None, **options):
    loss = ours(parts, target, **options, **(extra or {}))
    expected, gradients = reference(parts, target, upstream, **options)
    assert loss.dtype is torch.float32
    torch.testing.assert_close(loss.double(), expected, rtol=1e-5, atol=1e-5)
    for found, wanted in zip(torch.autograd.grad(loss, parts, upstream), gradients, strict=True):
        assert_gradient(found, wanted)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("reduction", ["mean", "sum", "none"])
def test_matches_float64(dtype, reduction):
    parts, target = layer(dtype, rows=(3, 13))
    upstream = torch.linspace(-2, 3, 39).view(3, 13) if reduction == "none" else torch.tensor(1.5)
    assert_matches(parts, target, upstream, {"chunk_rows": 5}, reduction=reduction)


def test_pytorchs_options():
    parts, target = layer()
    weight = torch.linspace(0.5, 2, CLASSES, dtype=torch.float64)
    assert_matches(parts, target.abs(), weight=weight, label_smoothing=0.1, ignore_index=100)


@pytest.mark.skipif(not hasattr(F, "linear_cross_entropy"), reason="this PyTorch has none")
def test_matches_pytorchs_own_function():
    parts, target = layer()
    theirs = F.linear_cross_entropy(parts[0], parts[1], target, linear_bias=parts[2])
    torch.testing.assert_close(ours(parts, target), theirs)


def test_our_options():
    parts, target = layer()
    options = {
        "z_loss": 1e-2,
        "logit_scale": 0.5,
        "denominator": 7,
        "row_weights": torch.rand(ROWS),
    }
    fused, plain = (
        ours(parts, target, **options),
        sl.cross_entropy(F.linear(*parts), target, **options),
    )
    torch.testing.assert_close(fused, plain)
    torch.testing.assert_close(torch.autograd.grad(fused, parts), torch.autograd.grad(plain, parts))


def test_f16_gradient_is_scaled_before_it_is_rounded():
    parts, target = layer(torch.float16)
    loss = ours(parts, target, denominator=ROWS * 2.0**24)
    _, expected = reference(parts, target, torch.tensor(1 / ROWS), reduction="sum")
    assert_gradient(torch.autograd.grad(loss * 2.0**24, parts[1])[0], expected[1])


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_16_bit_gradients_are_rounded_once(dtype):
    parts, target = layer(dtype)
    late = torch.autograd.grad(ours(parts, target, reduction="sum") / 3, parts)
    _, exact = reference(parts, target, torch.tensor(1 / 3), reduction="sum")
    once = torch.autograd.grad(ours(parts, target, reduction="sum"), parts)
    for found, whole, wide in zip(late, once, exact, strict=True):
        assert_gradient(found, wide)
        # Rounding the rounded gradient again would give exactly this.
        assert (found != whole / 3).float().mean() > 0.05
        assert (found.double() - wide).abs().sum() < ((whole / 3).double() - wide).abs().sum()


def test_statistics_sum_their_gradients():
    (hidden, weight, bias), target = layer()
    temperature = ref.weights(ROWS)

    def fused(hidden, weight, bias):
        want = ["lse", "loss", "entropy", "log_probs", "argmax"]
        found = sl.linear_statistics(
            hidden, weight, target, want, linear_bias=bias, temperature=temperature, chunk_rows=8
        )
        best = F.linear(hidden, weight, bias).argmax(1)
        assert torch.equal(found.argmax, torch.where(target >= 0, best, -1))
        assert (found.count, found.correct) == ((target >= 0).sum(), (best == target).sum())
        return found.loss + 2 * found.log_probs + 3 * found.entropy + 4 * found.lse

    def whole(*parts):
        x = F.linear(*parts) / temperature[:, None]
        kept = (3 * ref.entropy(x) + 4 * x.logsumexp(1)) * (target >= 0)
        return F.cross_entropy(x, target) + 2 * ref.log_probs(x, target) + kept

    ref.assert_same_layer(fused, whole, [hidden.detach(), weight.detach(), bias.detach()])


@pytest.mark.parametrize("reduction", ["mean", "none"])
@pytest.mark.parametrize(
    ("function", "options", "beta"),
    [
        (sl.linear_kl_div, {}, 0),
        (sl.linear_kl_div, {"reverse": True}, 1),
        (sl.linear_js_div, {"beta": 0.3}, 0.3),
    ],
)
def test_distillation(function, options, beta, reduction):
    parts, target = layer()
    with torch.inference_mode():
        teacher = ref.logits(ROWS, 10, seed=4) / 4, ref.logits(CLASSES + 3, 10, seed=5) / 4
    logits = teacher[0].double() @ teacher[1][:CLASSES].double().T
    options = options | {"labels": target, "vocab_size": CLASSES, "reduction": reduction}

    def whole(*parts):
        rows = ref.js(F.linear(*parts) / 2, logits / 2, beta) * (target >= 0)
        return rows if reduction == "none" else rows.sum() / (target >= 0).sum()

    ref.assert_same_layer(
        lambda h, w, b: function(h, w, *teacher, linear_bias=b, temperature=2, **options),
        whole,
        [part.detach() for part in parts],
    )


def test_margin_on_cosines():
    (hidden, weight, _), target = layer()
    options = {"normalize": True, "margin": (1, 0.5, 0), "logit_scale": 64}
    ref.assert_same_layer(
        lambda h, w: sl.linear_cross_entropy(h, w, target, **options),
        lambda h, w: ref.margin_loss(h, w, target),
        [hidden.detach(), weight.detach()],
    )


def test_margin_head_samples_classes():
    (hidden, _, _), target = layer()
    head = sl.MarginHead(WIDTH, CLASSES, sample_rate=0.2)
    state = {name: value.clone() for name, value in head.state_dict().items()}
    loss = head(hidden, target)
    loss.backward()
    used, kept = head.weight.grad.coalesce().indices()[0], target >= 0
    assert torch.isin(target[kept], used).all()
    assert 0.1 * CLASSES < len(used) - len(target[kept].unique()) < 0.3 * CLASSES

    wide = [
        hidden.detach().double().requires_grad_(),
        head.weight.detach().double().requires_grad_(),
    ]
    renumbered = torch.where(kept, torch.searchsorted(used, target), target)
    expected = ref.margin_loss(wide[0], wide[1][used], renumbered)
    ref.assert_close(loss.detach(), expected.detach())
    for found, wanted in zip(
        (hidden.grad, head.weight.grad.to_dense()), torch.autograd.grad(expected, wide), strict=True
    ):
        ref.assert_close(found, wanted)

    assert head(hidden, target) != loss
    head.load_state_dict(state)
    assert head(hidden, target) == loss
    ref.assert_close(head.eval()(hidden, target).detach(), ref.margin_loss(*wide, target).detach())

    torch.optim.SparseAdam(head.parameters()).step()
    assert torch.equal((head.weight != state["weight"]).any(1).nonzero()[:, 0].unique(), used)
    with pytest.raises(shardloss.InvalidArgumentError, match="sample_rate"):
        sl.MarginHead(WIDTH, CLASSES, sample_rate=0)


def test_frozen_and_transposed_weights():
    (hidden, weight, bias), target = layer()
    _, expected = reference((hidden, weight, bias), target)
    ours((hidden, weight.detach(), bias.detach()), target).backward()
    assert_gradient(hidden.grad, expected[0])
    by_columns = weight.detach().T.contiguous().requires_grad_()
    ours((hidden.detach(), by_columns.T, bias), target).backward()
    assert_gradient(by_columns.grad.T, expected[1])


def test_retained_graph_and_no_grad():
    parts, target = layer()
    loss = ours(parts, target)
    (2 * loss).backward(retain_graph=True)
    loss.backward()
    assert_gradient(parts[1].grad, 3 * reference(parts, target)[1][1])
    with pytest.raises(RuntimeError, match="second time"):
        loss.backward()
    with torch.no_grad():
        assert ours(parts, target) == loss


def test_every_row_ignored():
    parts, target = layer()
    loss = ours(parts, torch.full_like(target, -100))
    assert loss == 0
    assert not any(gradient.any() for gradient in torch.autograd.grad(loss, parts))


def test_autocast():
    parts, target = layer()
    with torch.autocast("cpu", torch.bfloat16):
        loss = ours(parts, target)
    assert loss == ours([parts[0].bfloat16(), parts[1].bfloat16(), parts[2]], target)
    assert torch.autograd.grad(loss, parts[1])[0].dtype is torch.float32


def test_refusals():
    (hidden, weight, bias), target = layer()
    for parts, labels, options, words in [
        ((hidden.double(), weight.double(), None), target, {}, "f32, bf16 or f16"),
        ((hidden, weight[:, 1:], bias), target, {}, "shape"),
        ((hidden, weight, bias), target + CLASSES, {}, "outside the vocabulary"),
        ((hidden, weight, bias), torch.rand(ROWS, CLASSES), {}, "soft targets"),
        ((hidden, weight, bias), target, {"weight": bias}, "requires a gradient"),
        ((hidden, weight, bias), target, {"chunk_rows": -1}, "chunk_rows"),
    ]:
        with pytest.raises(shardloss.InvalidArgumentError, match=words):
            ours(parts, labels, **options)


@pytest.mark.parametrize("first", ["shardloss", "torch"])
def test_shares_a_process_with_pytorchs_onednn(first):
    """Whichever is loaded first, both stay right, and PyTorch keeps its threads."""
    script = f"""
import {first}
import shardloss.torch, torch, torch.nn.functional as F
torch.manual_seed(0)
torch.set_num_threads(2)
x, w, y = torch.randn(200, 64), torch.randn(3000, 64) / 8, torch.randint(3000, (200,))
for _ in range(2):
    loss = shardloss.torch.linear_cross_entropy(x, w, y)
    logits = F.linear(x.to_mkldnn(), w.to_mkldnn()).to_dense()
    torch.testing.assert_close(loss, F.cross_entropy(logits, y))
assert torch.get_num_threads() == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True, timeout=300)
