"""shardloss.torch on real CUDA tensors. Without a GPU, all of these are skipped."""

import functools

import pytest
import shardloss
import shardloss.torch as sl
import torch
import torch.nn.functional as F
import torch_reference as ref
from test_python_launchers import run_checks, torchrun
from test_python_tracing import WEIGHT, everything, reference

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")

ROWS, CLASSES = 9, 131
X, Y = ref.logits(ROWS, CLASSES), ref.labels(CLASSES, ROWS)


def expected(function, x):
    return ref.with_gradient(function, x.double().cpu(), torch.tensor(1))


def step(x, y, **options):
    loss = sl.cross_entropy(x * 1, y, **options)
    return loss.detach(), torch.autograd.grad(loss, x)[0]


def assert_step(found, x, y):
    for ours, wanted in zip(found, expected(lambda x: F.cross_entropy(x, y.cpu()), x), strict=True):
        ref.assert_close(ours.cpu(), wanted)


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.float16])
@pytest.mark.parametrize("shape", [(ROWS, CLASSES), (300, 50257)])
def test_cross_entropy(shape, dtype, inplace):
    x, y = ref.logits(*shape, dtype=dtype).cuda(), ref.labels(shape[1], shape[0]).cuda()
    assert_step(step(x.requires_grad_(), y, inplace=inplace), x, y)


@pytest.mark.parametrize("backend", [None, "inductor"])
def test_every_operation(backend):
    function = functools.partial(everything, weight=WEIGHT.cuda())
    if backend:
        function = torch.compile(function, backend=backend, fullgraph=True)
    ref.assert_same(lambda x: function(x.cuda(), Y.cuda()).cpu(), lambda x: reference(x, Y), X)


def test_a_step_does_not_wait():
    """The stream is kept busy for about a second, and still is when the step returns."""
    x, y = X.cuda().requires_grad_(), Y.cuda()
    count, stream = (y >= 0).sum(), torch.cuda.Stream()
    step(x, y, denominator=count)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        step(x, y, denominator=count)
        torch.cuda._sleep(2_000_000_000)
        found = step(x * 2, y, denominator=count)
        assert not stream.query()
    stream.synchronize()
    assert_step(found, x * 2, y)


def test_graph_capture():
    x, y, stream = X.cuda().requires_grad_(), Y.cuda(), torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        step(x, y)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        found = step(x, y)
    x.data.mul_(2)
    graph.replay()
    assert_step(found, x, y)
    sl.check()


@pytest.mark.parametrize("explicit", [False, True])
def test_a_bad_label_is_raised_later(explicit):
    x, y = X.cuda().requires_grad_(), Y.cuda()
    loss, gradient = step(x, torch.full_like(y, CLASSES))
    assert loss.isnan()
    assert not gradient.any()
    with pytest.raises(shardloss.InvalidArgumentError, match="outside the vocabulary"):
        sl.check() if explicit else step(x, y)
    assert_step(step(x, y), x, y)
    sl.check()


def test_autocast():
    hidden, weight, y = X.cuda().requires_grad_(), WEIGHT.cuda(), Y.cuda()
    with torch.autocast("cuda", torch.bfloat16):
        loss = sl.linear_cross_entropy(hidden, weight, y)
    wanted = F.cross_entropy(X.bfloat16().double() @ WEIGHT.bfloat16().double().T, Y)
    ref.assert_close(loss.detach().cpu(), wanted)
    assert torch.autograd.grad(loss, hidden)[0].dtype is torch.float32


@pytest.mark.parametrize("ranks", [1, 2])
def test_nccl(ranks, monkeypatch):
    if torch.cuda.device_count() < ranks:
        pytest.skip("there are too few GPUs")
    monkeypatch.setenv("BACKEND", "nccl")
    monkeypatch.setenv("NCCL_SOCKET_IFNAME", "lo")
    run_checks(torchrun(ranks), ranks, "nccl")
