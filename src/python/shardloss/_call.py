"""One blocking call on NumPy arrays."""

import functools
from collections.abc import Collection, Mapping
from types import TracebackType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._context import Context
from ._errors import Error, as_error
from ._options import check_names
from ._transport import kept_with

Array = NDArray[Any]

_BFLOAT = 4
_TYPE_CODES = {"i": 0, "u": 1, "f": 2, "c": 5}


# NumPy's own DLPack export refuses bfloat16 and read-only arrays.
def _describe(given: Any) -> tuple[Any, ...]:
    array = np.asarray(given)
    dtype, width = array.dtype, array.itemsize
    code = _BFLOAT if dtype.type.__name__ == "bfloat16" else _TYPE_CODES.get(dtype.kind)
    if not dtype.isnative:
        raise TypeError("its byte order is not this machine's")
    if code is None:
        raise TypeError(f"elements of type {dtype} are not supported")
    if any(stride % width for stride in array.strides):
        raise ValueError("its strides are not whole elements")
    strides = tuple(stride // width for stride in array.strides)
    return array.ctypes.data, code, 8 * width, array.shape, strides, array


def writable(name: str, array: Any) -> Array:
    if not (isinstance(array, np.ndarray) and array.flags.writeable):
        raise TypeError(f"{name} must be a writable NumPy array")
    return array


def problem_of(
    logits: Array, options: Mapping[str, Any], allowed: Collection[str]
) -> dict[str, Any]:
    check_names(options, allowed)
    problem = {"logits": logits, **options}
    if np.ndim(options.get("temperature")) > 0:  # type: ignore[arg-type]
        problem["row_temperatures"] = problem.pop("temperature")
    return problem


@functools.cache
def _alone() -> Context:
    return Context(None)


def context_of(comm: Any) -> Context:
    if comm is None:
        return _alone()
    kept = kept_with(comm)
    if "numpy" not in kept:
        kept["numpy"] = Context(kept["transport"])
    context: Context = kept["numpy"]
    return context


class Call:
    """Used in a `with` block that prepares one library call, and makes it.

    If the block fails first, the other ranks are already on their way into that call. This rank
    meets them there with its error, which all of them then raise.
    """

    def __init__(self, comm: Any, collective: bool = True) -> None:
        self._context, self._collective = context_of(comm), collective

    def __enter__(self) -> "Call":
        return self

    def run(self, name: str, arguments: dict[str, Any]) -> None:
        self._context.call(name, arguments, _describe)

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if not isinstance(error, Exception) or isinstance(error, Error):
            return
        ours = as_error(error)
        if self._collective:
            message = str(ours).encode(errors="replace").decode()
            self.run("agree", {"call.status": ours.status, "call.message": message})
        raise ours
