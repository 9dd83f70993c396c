"""shardloss.torch behaves as a PyTorch operation does."""

import functools
import multiprocessing

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref
from torch.utils.checkpoint import checkpoint

ROWS, CLASSES = 9, 131
X, Y = ref.logits(ROWS, CLASSES), ref.labels(CLASSES, ROWS)

either_mode = pytest.mark.parametrize("inplace", [False, True])
either_reduction = pytest.mark.parametrize("reduction", ["mean", "none"])


def layer_output():
    leaf = X.clone().requires_grad_()
    return leaf, leaf.clone()


def expected_gradient(reduction="mean"):
    loss = functools.partial(F.cross_entropy, target=Y, reduction=reduction)
    return ref.with_gradient(lambda x: loss(x).sum(), X.double(), torch.tensor(1.0))[1]


def test_input_is_kept_by_default():
    leaf, logits = layer_output()
    sl.cross_entropy(logits, Y, reduction="none").sum().backward()  # an upstream of stride 0
    assert torch.equal(logits, X)
    ref.assert_close(leaf.grad, expected_gradient("none"))


@either_reduction
def test_inplace_gradient_takes_the_inputs_memory(reduction):
    leaf, logits = layer_output()
    loss = sl.cross_entropy(logits.view(ROWS, -1), Y, reduction=reduction, inplace=True)
    (gradient,) = torch.autograd.grad(loss.sum(), leaf)
    assert gradient.data_ptr() == logits.data_ptr()
    ref.assert_close(gradient, expected_gradient(reduction))


@either_reduction
@pytest.mark.parametrize("through_view", [False, True])
def test_other_uses_of_overwritten_logits_raise(reduction, through_view):
    def loss(logits):
        given = logits.view(ROWS, -1) if through_view else logits
        return sl.cross_entropy(given, Y, reduction=reduction, inplace=True).sum()

    logits = layer_output()[1]
    with pytest.raises(RuntimeError, match="used after"):
        (loss(logits) + logits.sum()).backward()
    logits = layer_output()[1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        (logits.square().sum() + loss(logits)).backward()


def test_inplace_refuses_what_pytorch_refuses_before_writing():
    leaf = layer_output()[0]
    for given in (leaf, leaf[:]):
        with pytest.raises(ValueError, match="cannot overwrite"):
            sl.cross_entropy(given, Y, inplace=True)
        assert torch.equal(given, X)


def test_inplace_leaves_a_protected_view_alone():
    leaf, logits = layer_output()
    sl.cross_entropy(logits.chunk(1)[0], Y, inplace=True).backward()
    assert torch.equal(logits, X)
    ref.assert_close(leaf.grad, expected_gradient())
    with pytest.raises(ValueError, match="cannot overwrite a view"):
        sl.softmax(logits.chunk(1)[0], inplace=True)


def in_checkpoint(block, x):
    return checkpoint(block, x, use_reentrant=False)


def offloaded(block, x):
    with torch.autograd.graph.save_on_cpu():
        return block(x)


@pytest.mark.parametrize("under_hooks", [in_checkpoint, offloaded])
@pytest.mark.parametrize(
    "last",
    [
        lambda t, y: sl.log_probs(t, y, inplace=True),
        lambda t, y: -sl.cross_entropy(t, y, inplace=True),
        lambda t, y: sl.log_softmax(t, inplace=True)[:, 0],
    ],
)
def test_inplace_under_saved_tensor_hooks(under_hooks, last):
    def block(x):
        t = x * 1
        return (sl.entropy(t) + last(t, torch.tensor([0]))).sum()

    x = torch.tensor([[0.0, 2.0]], requires_grad=True)
    under_hooks(block, x).backward()
    assert x.grad[0].tolist() == pytest.approx([1.0908, -1.0908], abs=1e-4)


def test_constants_from_inference_mode():
    with torch.inference_mode():
        teacher, labels = torch.tensor([[0.0, 1.0]]), torch.tensor([0])
    student = torch.zeros(1, 2, requires_grad=True)
    loss = sl.kl_div(student, teacher, labels=labels, reduction="none")
    with torch.inference_mode():
        teacher.zero_()
    loss.backward()
    assert loss.item() == pytest.approx(0.110944, abs=1e-6)
    assert student.grad[0].tolist() == pytest.approx([0.231059, -0.231059], abs=1e-6)


def test_logits_stay_usable_after_an_error():
    leaf, logits = layer_output()
    with pytest.raises(shardloss.InvalidArgumentError, match="131"):
        sl.cross_entropy(logits, torch.full_like(Y, 131), inplace=True)
    sl.cross_entropy(logits, Y, inplace=True).backward()
    ref.assert_close(leaf.grad, expected_gradient())


def test_changes_between_forward_and_backward_raise():
    for changed in (0, 1):
        inputs = layer_output()[1], Y.clone()
        loss = sl.cross_entropy(*inputs, reduction="none").sum()
        inputs[changed].zero_()
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()


@either_mode
@either_reduction
def test_second_backward(reduction, inplace):
    leaf, logits = layer_output()
    loss = sl.cross_entropy(logits, Y, reduction=reduction, inplace=inplace).sum()
    loss.backward(retain_graph=True)
    (2 * loss).backward(retain_graph=True)
    (3 * loss).backward()
    ref.assert_close(leaf.grad, 6 * expected_gradient(reduction))


def test_second_derivative_raises():
    leaf = layer_output()[0]
    with pytest.raises(RuntimeError, match="second derivative"):
        torch.autograd.grad(sl.cross_entropy(leaf, Y), leaf, create_graph=True)


@either_mode
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_without_gradients(mode, inplace):
    logits = layer_output()[1]
    with mode():
        loss = sl.cross_entropy(logits, Y, inplace=inplace)
        assert torch.equal(logits, X)
        ref.assert_close(sl.softmax(X.clone(), inplace=inplace), X.double().softmax(1))
    assert not loss.requires_grad
    ref.assert_close(loss, F.cross_entropy(X.double(), Y))


@either_mode
def test_autocast(inplace):
    weight = ref.logits(CLASSES, CLASSES, seed=7) / CLASSES

    def run(loss):
        with torch.autocast("cpu", torch.bfloat16):
            return ref.with_gradient(lambda x: loss(F.linear(x, weight), Y), X, torch.tensor(1.0))

    found, expected = (
        run(functools.partial(sl.cross_entropy, inplace=inplace)),
        run(F.cross_entropy),
    )
    torch.testing.assert_close(found[0], expected[0])
    torch.testing.assert_close(found[1], expected[1], rtol=0.02, atol=1e-4)


@either_mode
@either_reduction
@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(reentrant, reduction, inplace):
    def block(x):
        return sl.cross_entropy(x * 1, Y, reduction=reduction, inplace=inplace).sum()

    leaf = layer_output()[0]
    checkpoint(block, leaf, use_reentrant=reentrant).backward()
    ref.assert_close(leaf.grad, expected_gradient(reduction))


def test_data_loader_that_forks():
    expected = F.cross_entropy(X.double(), Y)
    ref.assert_close(sl.cross_entropy(X, Y), expected)
    loader = torch.utils.data.DataLoader(
        [(X, Y)] * 3, None, num_workers=2, multiprocessing_context="fork", timeout=60
    )
    ref.assert_close(
        torch.stack([sl.cross_entropy(*batch) for batch in loader]), expected.expand(3)
    )


def test_a_forked_child_is_refused():
    def child():
        with pytest.raises(shardloss.DeviceError, match="spawn"):
            sl.cross_entropy(X, Y)

    sl.cross_entropy(X, Y)
    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(60)
    assert process.exitcode == 0


def test_keeps_within_pytorchs_threads():
    before = torch.get_num_threads()
    try:
        for threads in (2, 1):
            torch.set_num_threads(threads)
            info = sl.info()
            assert info["is_gpu"] or 1 <= info["threads"] <= threads
    finally:
        torch.set_num_threads(before)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        ((X, Y.to("meta")), {}, "on cpu and meta"),
        ((X.numpy(), Y), {}, "input must be a tensor"),
        ((X.long(), Y), {}, "logits"),
        ((X, F.one_hot(Y.clamp(min=0), CLASSES)), {}, "must be floats"),
        ((X, X.softmax(1).requires_grad_()), {}, "detach it"),
        ((X, Y), {"reduction": "batchmean"}, "batchmean"),
        ((X, Y), {"denominator": torch.tensor(-1)}, "denominator"),
        ((X, Y), {"row_weights": [1.0] * ROWS}, "row_weights must be a tensor"),
        ((X, Y), {"z_loss": "much"}, "z_loss"),
        ((X, Y), {"margin": (1, 0.5)}, "3 numbers"),
        ((X, Y), {"dim": 2}, "axis 2"),
        ((X, Y), {"group": -100}, "belongs to"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(shardloss.InvalidArgumentError, match=message):
        sl.cross_entropy(*arguments, **options)


@pytest.mark.filterwarnings("ignore:size_average and reduce")
@pytest.mark.parametrize(
    ("function", "arguments", "options", "message"),
    [
        (sl.cross_entropy, (X, Y), {"reduction": "sum", "denominator": 100}, "denominator"),
        (sl.cross_entropy, (X, Y), {"reduction": "none", "denominator": Y.sum()}, "denominator"),
        (sl.cross_entropy, (X, Y), {"reduction": "none", "size_average": False}, "both"),
        (sl.cross_entropy, (X, X.softmax(1)), {"ignore_index": 0}, "ignore_index"),
        (sl.cross_entropy, (X, Y), {"teacher": X}, "teacher"),
        (sl.cross_entropy, (X, Y), {"beta": 0.1}, "beta"),
        (sl.vocab_parallel_cross_entropy, (X, Y), {"denominator": 3}, "denominator"),
        (sl.log_probs, (X, Y), {"z_loss": 0.1}, "z_loss"),
        (sl.log_probs, (X, Y), {"row_weights": X[:, 0]}, "row_weights"),
        (sl.entropy, (X,), {"margin": (1, 0.5, 0)}, "margin"),
        (sl.kl_div, (X, X), {"ignore_index": 0}, "ignore_index"),
        (sl.kl_div, (X, X), {"label_weights": X}, "label_weights"),
        (sl.statistics, (X,), {"label_smoothing": 0.1}, "smoothing"),
        (sl.statistics, (X, Y), {"reduction": "sum", "denominator": 3}, "denominator"),
        (sl.softmax, (X,), {"denominator": 3}, "denominator"),
        (sl.topk, (X, 2), {"z_loss": 0.1}, "z_loss"),
        (sl.linear_cross_entropy, (X, X, Y * 0), {"reduction": "none", "denominator": 3}, "denom"),
        (shardloss.softmax, (X.numpy(),), {"label_smoothing": 0.1}, "label_smoothing"),
        (shardloss.topk, (X.numpy(), 2), {"reduction": "sum"}, "reduction"),
    ],
)
def test_an_option_that_nothing_would_use_is_refused(function, arguments, options, message):
    with pytest.raises(shardloss.InvalidArgumentError, match=message):
        function(*arguments, **options)
