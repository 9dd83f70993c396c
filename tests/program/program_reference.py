"""The loss and its gradient in float64, for logits of the shape (rows, classes)."""

from types import SimpleNamespace

import numpy as np


def random_batch(shape, axis=-1, seed=0):
    """Logits, and labels of which a fifth are ignored."""
    rng = np.random.default_rng(seed)
    logits = 3 * rng.standard_normal(shape, dtype=np.float32)
    row_shape = np.moveaxis(logits, axis, -1).shape[:-1]
    labels = rng.integers(shape[axis], size=row_shape)
    return logits, np.where(rng.random(row_shape) < 0.2, -100, labels)


def as_rows(tensor, axis=-1):
    return np.moveaxis(np.asarray(tensor, np.float64), axis, -1).reshape(-1, tensor.shape[axis])


def log_softmax(z):
    shifted = z - z.max(1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(1, keepdims=True))


def one_hot(labels, classes):
    return (labels.reshape(-1, 1) == np.arange(classes)).astype(np.float64)


def cross_entropy(x, q, *, kept, mass=1, row_weights=1, z_loss=0, scale=1, cap=0):
    """Of the targets q. `mass` is each row's weight in the mean; the gradient is of the sum."""
    z, slope = scale * x, scale
    if cap:
        z = cap * np.tanh(z / cap)
        slope = scale * (1 - (z / cap) ** 2)
    log_p = log_softmax(z)
    p, lse, r = np.exp(log_p), z[:, 0] - log_p[:, 0], row_weights * kept
    z_part = r * z_loss * mass * lse**2
    pull = (q.sum(1) + 2 * z_loss * mass * lse)[:, None] * p
    return SimpleNamespace(
        log_p=log_p,
        lse=lse * kept,
        entropy=-(p * log_p).sum(1) * kept,
        row_z_loss=z_part,
        row_loss=-r * (q * log_p).sum(1) + z_part,
        denominator=np.sum(r * mass),
        grad=r[:, None] * (pull - q) * slope,
        grad_size=r[:, None] * (abs(pull) + q) * scale,
    )


def margin_cross_entropy(cosines, labels, margin, scale, smoothing=0, weights=None):
    """The angle with its margin must stay below pi. The gradient is of the sum."""
    kept, hot = labels != -100, one_hot(labels, cosines.shape[1])
    m1, m2, m3 = margin
    angle = np.arccos((cosines * hot).sum(1, keepdims=True))
    assert np.all(m1 * angle + m2 < np.pi)
    x = np.where(hot, np.cos(m1 * angle + m2) - m3, cosines)
    weights = np.ones(x.shape[1]) if weights is None else weights
    q = weights * ((1 - smoothing) * hot + smoothing / x.shape[1])
    result = cross_entropy(x, q, kept=kept, mass=hot @ weights, scale=scale)
    slope = np.where(hot, m1 * np.sin(m1 * angle + m2) / np.sin(angle), 1)
    result.grad, result.grad_size = result.grad * slope, result.grad_size * slope
    return result


def plain(logits, labels, axis=-1):
    x = as_rows(logits, axis)
    return cross_entropy(x, one_hot(labels, x.shape[1]), kept=labels.ravel() != -100)


def assert_losses(got, want):
    np.testing.assert_allclose(np.ravel(got), np.ravel(want), rtol=1e-5, atol=1e-5, equal_nan=False)


def assert_entries(got, want, size, info=None):
    """Within 3e-5 of the size of the terms, and a unit in the last place of the type of `info`."""
    info = info or np.finfo(np.float32)
    last_place = float(info.eps) * np.maximum(abs(want), float(info.tiny))
    assert np.all(abs(got - want) <= 3e-5 * size + last_place + 1e-36)
