"""The course of a call, which all the public functions share.

Each first checks its arguments and takes DTensors apart. An error in that part is raised on all
ranks. Then it calls the autograd function, or else the registered operation.
"""

from __future__ import annotations

import sys
from collections.abc import Collection, Mapping, Sequence
from typing import TYPE_CHECKING, Any, NoReturn

import torch
from torch import Tensor

from .._errors import Error
from .._options import LAYER_OPTIONS, LOGIT_OPTIONS, row_shape
from . import _autograd, _kernels, _layer_autograd, _logit_autograd
from ._autograd import Request
from ._groups import name_of, plain_group
from ._links import refuse
from ._operations import is_direct, is_eager
from ._problem import Mean, Problem, Results, check_tensor, checked_constants, complete, later_mean

if TYPE_CHECKING:
    from ._sharding import Sharding

Want = str | Sequence[str] | None  # as `complete` takes it


def is_dtensor(tensor: Any) -> bool:
    """Importing DTensor takes long, and whoever has one has imported it."""
    if type(tensor) is Tensor or "torch.distributed.tensor" not in sys.modules:
        return False
    return isinstance(tensor, torch.distributed.tensor.DTensor)


class _Call:
    """What lies between a caller's tensors and an operation's."""

    sharding: Sharding | None = None
    mean: Mean | None = None
    direct = False

    def __init__(self, input: Any, group: Any, problem: Problem, want: Want) -> None:
        self.input, self.problem = input, problem
        self.group = group if group is None else plain_group(group)
        self.has_totals = problem["reduction"] != "none" if want is None else type(want) is not str

    def take_logits(self, dim: int) -> Tensor:
        """Returns this rank's."""
        logits: Any = self.input
        if not is_dtensor(logits):
            return logits
        from . import _sharding

        self.sharding = _sharding.of_logits(logits, dim, self.group)
        self.group = self.sharding.group
        return self.sharding.local(logits)

    def is_summed(self) -> bool:
        """Whether ranks outside the group have rows that count toward the totals."""
        return self.sharding is not None and self.has_totals and len(self.sharding.replica_axes) > 0

    def settle(self, first: Tensor, *others: Tensor | None) -> None:
        """Makes the problem one of local tensors, and chooses the route."""
        problem = self.problem
        if self.sharding is not None:
            self.sharding.localize(problem)
        self.direct = is_direct(first, *others, *checked_constants(problem))
        if not self.direct and any(is_dtensor(value) for value in (*problem.values(), *others)):
            raise TypeError("an argument is a DTensor, and the input is not")
        is_mean = self.has_totals and "reduction" not in problem
        if is_mean and (self.sharding is not None or "denominator" in problem):
            self.mean = later_mean(problem, self.direct, self.is_summed(), first.device)

    def may_overwrite(self) -> bool:
        """Whether autograd would notice every other use of the logits. A leaf is refused."""
        _autograd.check_not_leaf(self.input)
        if self.sharding is not None:
            _autograd.check_not_leaf(self.input._local_tensor)
        return not (_autograd.is_protected_view(self.input) or _autograd.saved_tensors_are_hooked())

    def refuse(self, error: Exception) -> NoReturn:
        try:
            refuse(self.group, self.input, error)
        except Error as common:
            self.agree(common)
            raise

    def agree(self, error: Error | None) -> None:
        """Spares the other replicas from waiting for totals that will not come."""
        if self.sharding is not None and self.is_summed() and self.input.is_cpu and is_eager():
            self.sharding.agree(error)

    def names(self, want: str) -> str:
        needs_totals = self.mean is not None or self.is_summed()
        return f"{want},totals" if needs_totals and "totals" not in want else want

    def results(self, want: str, outputs: Sequence[Tensor]) -> Results:
        results = {}
        for i, name in enumerate(want.split(",")):
            results[name] = outputs[i]
        if self.sharding is not None and self.is_summed():
            self.agree(None)
            self.sharding.sum_totals(results)
        if self.mean is not None:
            self.mean.take(results)
        if self.sharding is not None:
            self.sharding.wrap_results(results)
        return results


def scan(
    input: Tensor,
    problem: Problem,
    options: Mapping[str, Any],
    allowed: Collection[str],
    want: Want,
    group: Any,
    inplace: bool,
) -> Results:
    """`problem` has the function's own options and "axis"; `options` are the caller's keywords."""
    call, owner = _Call(input, group, problem, want), None
    try:
        logits = call.take_logits(problem["axis"])
        want = complete(problem, options, allowed, want, input)
        call.settle(logits)
        if inplace and call.direct and _autograd.needs_gradient(logits) and call.may_overwrite():
            owner = input
    except Exception as error:
        call.refuse(error)
    want = call.names(want)
    try:
        if call.direct:
            outputs = _logit_autograd.scan(logits, Request(True, want, call.group, problem, owner))
        else:
            outputs = torch.ops.shardloss.scan.default(logits, want, name_of(call.group), **problem)
    except Error as error:
        call.agree(error)
        raise
    return call.results(want, outputs)


def softmax(
    name: str,
    input: Tensor,
    dim: int,
    dtype: torch.dtype | None,
    group: Any,
    inplace: bool,
    options: Mapping[str, Any],
) -> Tensor:
    if isinstance(input, Tensor):
        if input.ndim == 0:
            return softmax(name, input[None], dim, dtype, group, inplace, options)[0]
        input = input if dtype is None else input.to(dtype)
    problem: Problem = {"axis": dim}
    call, overwrites = _Call(input, group, problem, name), inplace
    try:
        logits = call.take_logits(dim)
        complete(problem, options, LOGIT_OPTIONS, name, input)
        row_shape(logits.shape, dim)
        call.settle(logits)
        if inplace and _autograd.needs_gradient(logits):
            if call.sharding is not None:
                raise ValueError("autograd cannot follow a DTensor's softmax in place")
            if call.direct and _autograd.is_protected_view(input):
                raise ValueError(
                    "inplace=True cannot overwrite a view that autograd protects, such as one "
                    "from chunk() or from a custom Function"
                )
            overwrites = not call.direct or call.may_overwrite()
    except Exception as error:
        call.refuse(error)
    output: Tensor
    if call.direct:
        request = Request(True, name, call.group, problem, input if overwrites else None)
        output = _logit_autograd.Softmax.apply(logits, request)
        if inplace and not overwrites:
            _autograd.give_up(input)
    else:
        arguments = logits.clone() if inplace else logits, name != "softmax", name_of(call.group)
        output = torch.ops.shardloss.softmax.default(*arguments, **problem)
        output = logits.copy_(output) if inplace else output
    return output if call.sharding is None else call.sharding.like_logits(output)


def _autocast(hidden: Tensor, weight: Tensor, problem: Problem) -> tuple[Tensor, Tensor]:
    """Casts what F.linear would cast for its product."""
    kind = hidden.device.type
    if kind not in ("cpu", "cuda") or not torch.is_autocast_enabled(kind):
        return hidden, weight
    dtype = torch.get_autocast_dtype(kind)
    for name in "teacher_hidden", "teacher_weight":
        if name in problem:
            problem[name] = problem[name].to(dtype)
    return hidden.to(dtype), weight.to(dtype)


def linear(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    problem: Problem,
    options: Mapping[str, Any],
    want: Want,
    group: Any,
) -> Results:
    call, hidden = _Call(input, group, problem, want), input
    try:
        if is_dtensor(hidden) or is_dtensor(weight):
            from . import _sharding

            call.sharding, call.group = _sharding.of_layer(hidden, weight, call.group)
        want = complete(problem, options, LAYER_OPTIONS, want, input)
        check_tensor("linear_weight", weight)
        if bias is not None:
            check_tensor("linear_bias", bias)
        if problem.get("gather_rows") is True:
            problem["gather_rows"] = _kernels.ANY_ROWS
        if is_dtensor(weight):
            hidden, weight, bias = _sharding.local_layer(
                call.sharding, hidden, weight, bias, problem
            )
        call.settle(hidden, weight, bias)
        hidden, weight = _autocast(hidden, weight, problem)
    except Exception as error:
        call.refuse(error)
    want = call.names(want)
    try:
        if call.direct:
            if problem.get("gather_rows") == _kernels.ANY_ROWS:
                problem["gather_rows"] = _kernels.most_rows(hidden, call.group)
            request = Request(True, want, call.group, problem)
            outputs = _layer_autograd.linear(hidden, weight, bias, request)
        else:
            arguments = hidden, weight, bias, want, name_of(call.group)
            outputs = torch.ops.shardloss.linear.default(*arguments, **problem)
    except Error as error:
        call.agree(error)
        raise
    return call.results(want, outputs)
