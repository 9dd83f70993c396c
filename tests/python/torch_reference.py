"""Inputs, and a float64 reference in plain PyTorch, for the tests on one rank and on several."""

import torch
import torch.nn.functional as F


def logits(*shape, dtype=torch.float32, seed=0):
    generator = torch.Generator().manual_seed(seed)
    return (3 * torch.randn(shape, generator=generator, dtype=torch.float64)).to(dtype)


def labels(classes, *shape, ignore=True):
    drawn = torch.randint(classes, shape, generator=torch.Generator().manual_seed(1))
    if ignore:
        drawn.view(-1)[1::4] = -100
    return drawn


def weights(*shape, seed=2):
    return torch.rand(shape, generator=torch.Generator().manual_seed(seed)) + 0.5


def assert_close(found, expected):
    """The library's stated accuracy, with one unit in the last place for a 16-bit type."""
    assert found.shape == expected.shape
    relative = 1e-11 if found.dtype == torch.float64 else 3e-5
    size = expected.abs().nan_to_num(0, 0, 0).max().item() if expected.numel() else 0
    last_place = torch.finfo(found.dtype).eps
    torch.testing.assert_close(
        found.double(), expected.double(), rtol=relative + last_place, atol=relative * size
    )


def with_gradient(function, x, upstream=None):
    """The output of a function of a layer's output, and the gradient of that."""
    x = x.detach().requires_grad_()
    output = function(x.clone())
    if upstream is None:
        upstream = weights(*output.shape, seed=3)
    return output.detach(), torch.autograd.grad(output, x, upstream.to(output.dtype))[0]


def assert_same(ours, reference, x, shard=slice(None)):
    """Compares outputs and gradients. `ours` gets only a shard of the last axis."""
    expected, expected_gradient = with_gradient(reference, x.double())
    found, gradient = with_gradient(ours, x[..., shard])
    assert gradient.dtype == x.dtype
    assert_close(found, expected)
    if gradient.numel():
        assert_close(gradient, expected_gradient[..., shard])


def entropy(x):
    return -(x.softmax(-1) * x.log_softmax(-1)).sum(-1)


def log_probs(x, target):
    return -F.cross_entropy(x, target, reduction="none")


def kl(student, teacher):
    log_p, log_q = student.log_softmax(-1), teacher.double().log_softmax(-1)
    return F.kl_div(log_p, log_q, reduction="none", log_target=True).sum(-1)


def js(student, teacher, beta):
    if beta in (0, 1):
        return kl(teacher.double(), student) if beta else kl(student, teacher)
    mixture = (beta * teacher.double().softmax(-1) + (1 - beta) * student.softmax(-1)).log()
    return beta * kl(mixture, teacher) + (1 - beta) * kl(mixture, student)


def with_margin(cosines, target, margin):
    """For angles that stay below pi."""
    is_label = torch.arange(cosines.shape[-1]) == target[..., None]
    return torch.where(
        is_label, torch.cos(margin[0] * cosines.acos() + margin[1]) - margin[2], cosines
    )


def margin_loss(embeddings, weight, target, margin=(1, 0.5, 0), scale=64):
    cosines = F.normalize(embeddings, dim=-1) @ F.normalize(weight, dim=-1).T
    return F.cross_entropy(scale * with_margin(cosines, target, margin), target)


def assert_same_layer(ours, reference, parts, shards=None):
    """Compares the output, and each part's gradient. `ours` gets only `shards` of the parts."""
    shards = shards or [slice(None)] * len(parts)
    mine = [part[shard].clone().requires_grad_() for part, shard in zip(parts, shards, strict=True)]
    wide = [part.double().requires_grad_() for part in parts]
    found, expected = ours(*mine), reference(*wide)
    assert_close(found.detach(), expected.detach())
    upstream = weights(*expected.shape, seed=3)
    gradients = torch.autograd.grad(found, mine, upstream)
    wanted = torch.autograd.grad(expected, wide, upstream.double())
    for gradient, whole, shard in zip(gradients, wanted, shards, strict=True):
        bound = 3e-5 * whole.abs().max().item()
        torch.testing.assert_close(gradient.double(), whole[shard], rtol=3e-5, atol=bound)
