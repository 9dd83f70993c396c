"""The registered operations, under each of PyTorch's ways to trace or transform a program."""

import pytest
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref
from torch._subclasses import FakeTensorMode
from torch.autograd import forward_ad
from torch.fx.experimental.proxy_tensor import make_fx

CLASSES = 131
WEIGHT = ref.logits(CLASSES, CLASSES, seed=7) / CLASSES
OPERATIONS = torch.ops.shardloss


def batch(rows, seed=0):
    return ref.logits(rows, CLASSES, seed=seed), ref.labels(CLASSES, rows)


def everything(x, y, weight=WEIGHT):
    """Uses each operation that has a gradient."""
    found = sl.statistics(x, y, ["loss", "entropy", "argmax"])
    merged = sl.multiplex([x, 2 * x], y % 2)
    return (
        sl.cross_entropy(merged, y, denominator=(y >= 0).sum() + 1, inplace=True)
        + found.loss
        + found.entropy.sum()
        + sl.log_softmax(x + 1, inplace=True)[:, 3].sum()
        + sl.topk(x, 2).values.sum()
        + sl.linear_cross_entropy(x, weight, y)
        + sl.linear_statistics(x, weight, y, ["log_probs"]).log_probs.sum()
    )


def reference(x, y):
    logits = x @ WEIGHT.double().T
    return (
        F.cross_entropy(x * (1 + y % 2)[:, None], y, reduction="sum") / ((y >= 0).sum() + 1)
        + F.cross_entropy(x, y)
        + ref.entropy(x)[y >= 0].sum()
        + x.log_softmax(1)[:, 3].sum()
        + x.log_softmax(1).topk(2).values.sum()
        + F.cross_entropy(logits, y)
        + ref.log_probs(logits, y).sum()
    )


def assert_follows_new_input(traced, rows=9):
    x, y = batch(rows, seed=rows)
    ref.assert_same(lambda x: traced(x, y), lambda x: reference(x, y), x)


def test_compiles_whole_and_once_for_any_row_count():
    compiled = torch.compile(
        lambda x, y: everything(x, y), backend="aot_eager", fullgraph=True, dynamic=True
    )
    assert_follows_new_input(compiled, 9)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_follows_new_input(compiled, 14)


def test_a_new_denominator_is_not_compiled_each_time():
    x, y = batch(9)
    compiled = torch.compile(sl.CrossEntropyLoss(), backend="aot_eager", fullgraph=True)
    for count in 3, 4, 5, 6:
        expected = F.cross_entropy(x.double(), y, reduction="sum") / count
        with torch.compiler.set_stance("default" if count < 5 else "fail_on_recompile"):
            ref.assert_close(compiled(x, y, denominator=count), expected)


@pytest.mark.filterwarnings("error:Dynamo does not know")
@pytest.mark.parametrize("inplace", [False, True])
def test_backward_inside_a_compiled_step(inplace):
    @torch.compile(backend="aot_eager")
    def step(x, y):
        loss = 2 * sl.cross_entropy(x + 1, y, inplace=inplace)
        loss.backward()
        return loss

    x, y = batch(9)
    loss, gradient = ref.with_gradient(
        lambda x: 2 * F.cross_entropy(x, y), x.double(), torch.tensor(1)
    )
    ref.assert_close(step(x.requires_grad_(), y), loss)
    ref.assert_close(x.grad, gradient)


@pytest.mark.filterwarnings("error:Dynamo does not know")
def test_compiled_backward_of_an_eager_loss():
    x, y = batch(9)
    gradient = ref.with_gradient(lambda x: reference(x, y), x.double(), torch.tensor(1))[1]
    torch.compile(lambda loss: loss.backward(), backend="aot_eager")(
        everything(x.requires_grad_(), y)
    )
    ref.assert_close(x.grad, gradient)


@pytest.mark.parametrize("options", [{}, {"pre_dispatch": True}, {"tracing_mode": "symbolic"}])
def test_make_fx(options):
    graph = make_fx(lambda x, y, w: everything(x, y, w), **options)(*batch(9), WEIGHT)
    assert_follows_new_input(
        lambda x, y: graph(x, y, WEIGHT), 6 if "tracing_mode" in options else 9
    )


def test_make_fx_of_the_backward_pass():
    def gradient(x, y):
        return torch.autograd.grad(everything(x, y), x)[0]

    x, y = batch(9)
    graph = make_fx(gradient)(x.requires_grad_(), y)
    x = batch(9, seed=1)[0]
    expected = ref.with_gradient(lambda x: reference(x, y), x.double(), torch.tensor(1))[1]
    ref.assert_close(graph(x, y), expected)


def test_export(tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", WEIGHT)

        def forward(self, x, y):
            return everything(x, y, self.weight)

    rows = {0: torch.export.Dim("rows", min=2, max=1000)}
    program = torch.export.export(Model(), batch(9), dynamic_shapes=(rows, rows))
    torch.export.save(program, tmp_path / "model.pt2")
    assert_follows_new_input(torch.export.load(tmp_path / "model.pt2").module(), 6)


@pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="this PyTorch has none")
@pytest.mark.filterwarnings("ignore")
def test_jit_trace():
    x, y = batch(9)
    traced = torch.jit.trace(lambda x, y: sl.cross_entropy(x, y), (x, y))
    ref.assert_same(lambda x: traced(x, y), lambda x: F.cross_entropy(x, y), batch(9, seed=1)[0])


@pytest.mark.parametrize("device", ["meta", "cpu"])
def test_meta_and_fake_tensors(device):
    with torch.device("meta") if device == "meta" else FakeTensorMode():
        x = torch.empty(9, CLASSES, dtype=torch.bfloat16, requires_grad=True)
        loss = everything(x, torch.empty(9, dtype=torch.int64), x.new_empty(CLASSES, CLASSES))
        loss.backward()
    assert (loss.shape, loss.dtype, loss.device.type) == ((), torch.float32, device)
    assert (x.grad.shape, x.grad.dtype) == (x.shape, x.dtype)


def test_opcheck():
    x, y = batch(9)
    leaf, weight, one = x.clone().requires_grad_(), WEIGHT.clone().requires_grad_(), torch.ones(())
    labels, rows = {"labels": y}, ref.weights(9)
    _, saved = OPERATIONS.scan(x, "reduced_loss,saved", None, **labels)
    _, layer_saved = OPERATIONS.linear(x, WEIGHT, None, "row_loss,saved", None, **labels)
    gradients = "hidden_gradient,weight_gradient"
    samples = {
        "scan": ((leaf, "reduced_loss,entropy,argmax,totals", None), labels),
        "emit": ((x, saved, "reduced_loss", [one], None), labels),
        "top_gradient": ((x, x.topk(2).indices, torch.ones(9, 2), None), {}),
        "softmax": ((leaf.detach().T.requires_grad_(), True, None), {"axis": 0}),
        "softmax_gradient": ((x, x, True, None), {}),
        "linear": ((leaf, weight, None, "reduced_loss", None), labels),
        "linear_gradients": (
            (x, WEIGHT, None, gradients, None, layer_saved, "row_loss", [rows]),
            labels,
        ),
        "scale_gradient": ((x, None, one, torch.bfloat16), {}),
        "multiplex": (([leaf, x], y % 2), {}),
        "multiplex_gradients": ((x, y % 2, [1, 0]), {}),
    }
    assert samples.keys() == sl._operations._SCHEMAS.keys()
    for name, (arguments, options) in samples.items():
        torch.library.opcheck(getattr(OPERATIONS, name).default, arguments, options)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "function",
    [
        lambda x, y: sl.cross_entropy(x, y),
        lambda x, y: sl.softmax(x),
        lambda x, y: sl.kl_div(WEIGHT[:9], x),
        lambda x, y: sl.linear_cross_entropy(x, WEIGHT, y),
        lambda x, y: sl.multiplex([x], 0 * y),
    ],
)
def test_what_cannot_work_raises(function):
    x, y = batch(9)
    with forward_ad.dual_level(), pytest.raises(RuntimeError, match=r"jvp|forward.mode"):
        function(forward_ad.make_dual(x, x), y)
    with pytest.raises(RuntimeError):
        torch.func.jvp(lambda x: function(x, y), (x,), (x,))
    with pytest.raises(RuntimeError):
        torch.func.grad(lambda x: function(x, y).sum())(x)
