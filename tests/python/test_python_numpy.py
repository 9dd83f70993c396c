"""The NumPy functions, in one process."""

import subprocess
import sys
import threading
import time
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
import shardloss
from numpy.testing import assert_allclose, assert_array_equal

ROWS, CLASSES = 6, 131
LABELS = np.array([0, 130, -100, 7, 64, 7])


def logits(dtype=np.float32):
    return (3 * np.random.default_rng(0).standard_normal((ROWS, CLASSES))).astype(dtype)


def log_softmax(x):
    x = x.astype(np.float64)
    return x - np.logaddexp.reduce(x, axis=-1, keepdims=True)


def reference(x):
    """Row losses, and the gradient of their mean."""
    log_p, kept = log_softmax(x), (LABELS >= 0)[:, None]
    q = (np.arange(CLASSES) == LABELS[:, None]) * kept
    return -(q * log_p).sum(1), (np.exp(log_p) - q) * kept / kept.sum()


def close(found, expected, rtol=3e-5):
    assert_allclose(np.asarray(found, np.float64), expected, rtol, 1e-7, equal_nan=False)


@pytest.mark.parametrize(
    ("dtype", "rtol"),
    [(np.float32, 3e-5), (np.float64, 1e-12), (np.float16, 2**-10), (ml_dtypes.bfloat16, 2**-7)],
)
def test_loss_and_gradient(dtype, rtol):
    x = logits(dtype)
    row_loss, expected = reference(x)
    results, gradient = shardloss.cross_entropy_grad(x, LABELS)
    assert (results.count, results.denominator, gradient.dtype) == (5, 5, dtype)
    assert results.row_loss.dtype == (np.float64 if dtype is np.float64 else np.float32)
    close(results.loss, row_loss.sum() / 5)
    close(results.row_loss, row_loss)
    close(gradient, expected, rtol)
    assert_array_equal(x, logits(dtype))


def test_backward_from_saved_records_in_place():
    x, upstream = logits(), np.arange(ROWS, dtype=np.float32)
    expected = 5 * upstream[:, None] * reference(x)[1]
    saved = shardloss.cross_entropy(x, LABELS.tolist(), want=["saved"]).saved
    out = shardloss.cross_entropy_backward(
        x, LABELS, saved=saved, upstream={"row_loss": upstream}, out=x
    )
    assert out is x
    close(x, expected)


def test_results_of_one_scan():
    x = logits()
    x[0, 0] = 50
    log_p = log_softmax(x)
    results = shardloss.cross_entropy(x, LABELS, want=["entropy", "lse", "argmax", "log_probs"])
    kept = LABELS >= 0
    close(results.entropy, -(np.exp(log_p) * log_p).sum(1) * kept)
    close(results.lse, (x - log_p)[:, 0] * kept)
    close(results.log_probs, -reference(x)[0])
    assert_array_equal(results.argmax, np.where(kept, x.argmax(1), -1))
    assert results.correct == (x.argmax(1) == LABELS).sum() > 0
    assert results.row_loss is None


def test_softmax_and_its_gradient():
    x, upstream = logits(), logits()[::-1]
    p = np.exp(log_softmax(x))
    close(shardloss.softmax(x), p)
    close(shardloss.log_softmax(x), np.log(p))
    expected = upstream - p * upstream.sum(1, keepdims=True)
    assert_allclose(shardloss.softmax_backward(x, upstream, log=True), expected, atol=1e-4)


def test_topk():
    values, classes = shardloss.topk(logits(), 3)
    assert_array_equal(classes, np.argsort(-logits(), axis=1)[:, :3])
    close(values, np.take_along_axis(log_softmax(logits()), classes, 1))


def test_views_pass_as_they_are():
    wide = np.full((ROWS, CLASSES + 3), np.nan, np.float32)
    view = wide[::-1, :CLASSES]
    view[...] = logits()
    shardloss.cross_entropy_grad(view, LABELS, out=view)
    close(view, reference(logits())[1])
    assert np.isnan(wide[:, CLASSES:]).all()

    transposed = np.ascontiguousarray(logits().T)
    transposed.flags.writeable = False
    close(shardloss.cross_entropy(transposed, LABELS, axis=0).row_loss, reference(logits())[0])


def test_a_view_is_not_copied():
    view = np.zeros((64, 20001), np.float32)[:, 1:]
    tracemalloc.start()
    shardloss.cross_entropy_grad(view, np.zeros(64, int), out=view)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < view.nbytes / 100


def test_other_threads_run_during_a_call():
    x, labels, ticks, stop = np.zeros((512, 50000), np.float32), np.zeros(512, int), [], []

    def tick():
        while not stop:
            ticks.append(None)
            time.sleep(1e-4)

    # With so long an interval, the other thread runs only where the GIL is let go.
    interval, thread = sys.getswitchinterval(), threading.Thread(target=tick)
    sys.setswitchinterval(100)
    try:
        thread.start()
        before = len(ticks)
        for _ in range(5):
            shardloss.cross_entropy(x, labels, want=())
        during = len(ticks) - before
    finally:
        stop.append(True)
        sys.setswitchinterval(interval)
        thread.join()
    assert during > 0


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"labels": np.full(ROWS, 131)}, "131"),
        ({"labels": LABELS[:2]}, "labels"),
        ({"labels": LABELS.astype(">i8")}, "byte order"),
        ({"labels": ["a"] * ROWS}, "not supported"),
        ({"label_smoothing": 2}, "smoothing"),
        ({"label_smoothing": "much"}, "label_smoothing"),
        ({"ignore_index": 2**64 - 100}, "out of range"),
        ({"reduction": "max"}, "reduction"),
        ({"axis": 2}, "axis"),
        ({"smoothing": 0.1}, "no option named 'smoothing'"),
        ({"want": ["entropie"]}, "entropie"),
        ({"out": np.broadcast_to(np.float32(0), (ROWS, CLASSES))}, "writable"),
        ({"comm": "world"}, "communicator"),
    ],
)
def test_bad_input_is_named_and_writes_nothing(change, message):
    x = logits()
    with pytest.raises(shardloss.InvalidArgumentError, match=message):
        shardloss.cross_entropy_grad(x, **{"labels": LABELS, "out": x, **change})
    assert_array_equal(x, logits())
    close(shardloss.cross_entropy(x, LABELS).row_loss, reference(x)[0])


def test_even_shard():
    assert [shardloss.even_shard(5, rank, 2) for rank in (0, 1)] == [slice(0, 3), slice(3, 5)]
    with pytest.raises(ValueError, match="no shard 2 of 2"):
        shardloss.even_shard(5, 2, 2)


def test_needs_neither_torch_nor_mpi4py_and_is_silent():
    script = """
import sys, shardloss
print(f"{shardloss.cross_entropy([[0.0] * 4], [0]).loss:.6f}", {"torch", "mpi4py"} & {*sys.modules})
"""
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "1.386294 set()\n", "")
