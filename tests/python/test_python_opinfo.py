"""PyTorch's own sample inputs, from the OpInfo database of the installed package."""

import functools

import pytest
import shardloss.torch as sl
import torch
import torch_reference as ref
from torch.testing._internal.common_methods_invocations import op_db

OURS = {
    "nn.functional.cross_entropy": sl.cross_entropy,
    "softmax": sl.softmax,
    "log_softmax": sl.log_softmax,
}


def call(function, sample, x):
    # Soft targets get no gradient here.
    arguments = [a.detach() if isinstance(a, torch.Tensor) else a for a in sample.args]
    return function(x, *arguments, **sample.kwargs)


@pytest.mark.parametrize("op", [op for op in op_db if op.name in OURS], ids=lambda op: op.full_name)
def test_samples(op):
    samples = list(op.sample_inputs("cpu", torch.float64, requires_grad=True))
    assert len(samples) >= 5
    for sample in samples:
        if (weight := sample.kwargs.get("weight")) is not None and (weight < 0).any():
            with pytest.raises(ValueError, match="not negative"):  # listed in docs/python.md
                call(OURS[op.name], sample, sample.input)
            sample.kwargs["weight"] = weight.abs()
    for sample in samples + [sample.noncontiguous() for sample in samples]:
        expected = ref.with_gradient(functools.partial(call, op, sample), sample.input)
        found = ref.with_gradient(functools.partial(call, OURS[op.name], sample), sample.input)
        torch.testing.assert_close(found, expected, rtol=1e-10, atol=1e-12, msg=repr(sample))
