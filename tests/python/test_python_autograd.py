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
    leaf, logits = layer_output()
    for given in (leaf, leaf[:], logits.chunk(1)[0]):
        with pytest.raises(ValueError, match="cannot overwrite"):
            sl.cross_entropy(given, Y, inplace=True)
        assert torch.equal(given, X)


def test_logits_stay_usable_after_an_error():
    leaf, logits = layer_output()
    with pytest.raises(shardloss.InvalidArgumentError, match="131"):
        sl.cross_entropy(logits, torch.full_like(Y, 131), inplace=True)
    sl.cross_entropy(logits, Y, inplace=True).backward()
    ref.assert_close(leaf.grad, expected_gradient())


def test_changes_between_forward_and_backward_raise():
    for changed in (0, 1):
        inputs = layer_output()[1], Y.clone()
        loss = sl.cross_entropy(*inputs)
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


@either_mode
@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_compiled_around(inplace):
    @torch.compile(backend="aot_eager")
    def step(x):
        loss = 2 * sl.cross_entropy(x + 1, Y, inplace=inplace)
        loss.backward()
        return loss

    leaf = layer_output()[0]
    ref.assert_close(step(leaf), 2 * F.cross_entropy(X.double(), Y))
    ref.assert_close(leaf.grad, 2 * expected_gradient())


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
        ((X.to("meta"), Y), {}, "input is on meta"),
        ((X, Y.to("meta")), {}, "target is on meta"),
        ((X.numpy(), Y), {}, "input must be a tensor"),
        ((X.long(), Y), {}, "logits"),
        ((X, F.one_hot(Y.clamp(min=0), CLASSES)), {}, "must be floats"),
        ((X, X.softmax(1).requires_grad_()), {}, "detach it"),
        ((X, Y), {"reduction": "batchmean"}, "batchmean"),
        ((X, Y), {"dim": 2}, "axis 2"),
        ((X, Y), {"group": -100}, "belongs to"),
    ],
)
def test_bad_input_is_named(arguments, options, message):
    with pytest.raises(shardloss.InvalidArgumentError, match=message):
        sl.cross_entropy(*arguments, **options)
