"""Multiplexing, in NumPy and in PyTorch."""

import ml_dtypes
import numpy as np
import pytest
import shardloss
import shardloss.torch
import torch
from numpy.testing import assert_array_equal

TYPES = ["f2", ml_dtypes.bfloat16, "f4", "f8", "i4", "i8", "c8", "c16"]


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("count", [2, 200])
def test_rows_and_their_gradients(dtype, count):
    random = np.random.default_rng(0)
    values = random.uniform(1, 99, (count + 1, 37, 3, 5))
    *inputs, upstream = (values + 1j * values if dtype in ("c8", "c16") else values).astype(dtype)
    inputs[1] = np.asfortranarray(inputs[1])
    index = random.integers(count, size=37)
    assert_array_equal(shardloss.multiplex(inputs, index), np.stack(inputs)[index, np.arange(37)])
    expected = np.zeros((count, 37, 3, 5), dtype)
    expected[index, np.arange(37)] = upstream
    assert_array_equal(shardloss.multiplex_backward(upstream, index, count), expected)


def test_outputs_may_be_given():
    first, second = np.array([[1.0, 2], [3, 4]]), np.array([[5.0, 6], [7, 8]])
    assert shardloss.multiplex([first, second], np.int32([[1], [0]]), out=first) is first
    assert first.tolist() == [[5, 6], [3, 4]]
    assert shardloss.multiplex_backward(first, [1, 0], [None, second])[0] is None
    assert second.tolist() == [[5, 6], [0, 0]]


@pytest.mark.parametrize("bad", [2, -1, 2**32])
def test_a_bad_index_names_its_row_and_writes_nothing(bad):
    ones, out = np.ones((3, 4)), np.full((3, 4), 7.0)
    with pytest.raises(shardloss.InvalidArgumentError, match="row 1 "):
        shardloss.multiplex([ones, ones], [0, bad, 1], out=out)
    with pytest.raises(shardloss.InvalidArgumentError, match="row 1 "):
        shardloss.multiplex_backward(ones, [0, bad, 1], [out, None])
    assert (out == 7).all()


@pytest.mark.parametrize(
    ("inputs", "index", "words"),
    [
        ([], [0], "at least one"),
        ([np.ones((1, 2)), np.ones((1, 3))], [0], "input 1 has shape"),
        ([np.ones((1, 2)), np.ones((1, 2), "f4")], [0], "type"),
        ([np.ones((1, 2))], [0.0], "int32 or int64"),
        ([np.ones((1, 2))], [0, 0], "for 1 rows"),
    ],
)
def test_bad_arguments(inputs, index, words):
    with pytest.raises(shardloss.InvalidArgumentError, match=words):
        shardloss.multiplex(inputs, index)
    with pytest.raises(shardloss.InvalidArgumentError, match=words):
        shardloss.torch.multiplex([torch.tensor(x) for x in inputs], torch.tensor(index))


@pytest.mark.parametrize("dtype", [torch.float64, torch.complex128])
def test_autograd_against_differences(dtype):
    torch.manual_seed(0)
    inputs = [torch.randn(4, 3, dtype=dtype, requires_grad=i != 1) for i in range(3)]
    index = torch.tensor([2, 0, 1, 2])
    assert torch.autograd.gradcheck(lambda *x: shardloss.torch.multiplex(x, index), inputs)


def test_a_sum_over_an_input_that_is_given_twice():
    head = torch.ones(3, 5, dtype=torch.bfloat16, requires_grad=True)
    shardloss.torch.multiplex([head, 2 * head, head], torch.tensor([0, 1, 2])).sum().backward()
    assert head.grad.tolist() == [[1] * 5, [2] * 5, [1] * 5]


def test_heads_into_the_loss():
    torch.manual_seed(0)
    heads = torch.randn(2, 6, 50, requires_grad=True)
    index, labels = torch.tensor([0, 1, 1, 0, 1, 0]), torch.arange(6)
    ours = shardloss.torch.cross_entropy(shardloss.torch.multiplex(heads.unbind(), index), labels)
    theirs = torch.nn.functional.cross_entropy(heads[index, torch.arange(6)], labels)
    torch.testing.assert_close(ours, theirs)
    torch.testing.assert_close(torch.autograd.grad(ours, heads), torch.autograd.grad(theirs, heads))


def test_an_index_that_changed_since_is_noticed():
    index = torch.tensor([0, 1])
    out = shardloss.torch.multiplex(torch.ones(2, 2, 3, requires_grad=True).unbind(), index)
    index.zero_()
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        out.sum().backward()
