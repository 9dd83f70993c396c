"""One collective call on PyTorch tensors, which pass by DLPack."""

import ctypes
from typing import Any

import torch
from torch import Tensor
from torch.utils.dlpack import to_dlpack

from .._call import Call

_capsule_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


def check_tensor(name: str, tensor: Any) -> None:
    if not isinstance(tensor, Tensor):
        raise TypeError(f"{name} must be a tensor, not {type(tensor).__name__}")
    if not tensor.is_cpu:
        raise ValueError(f"{name} is on {tensor.device}, and shardloss takes only CPU tensors")


def result_type(logits: Tensor) -> torch.dtype:
    return torch.float64 if logits.dtype is torch.float64 else torch.float32


class TorchCall(Call[Tensor]):
    def address(self, name: str, array: Any, output: bool = False) -> int:
        check_tensor(name, array)
        # DLPack would describe memory that does not hold these tensors' values.
        if array.is_neg() or array.is_conj():
            if output:
                raise ValueError(f"{name} is a lazily negated or conjugated view")
            array = array.resolve_neg().resolve_conj()
        if type(array).__torch_dispatch__ is not Tensor.__torch_dispatch__:
            raise TypeError(f"{name}: a {type(array).__name__} is not supported here")
        capsule = to_dlpack(array)
        self.held.append(capsule)
        address: int = _capsule_pointer(capsule, b"dltensor")
        return address

    def empty(self, logits: Tensor, shape: tuple[int, ...], integer: bool) -> Tensor:
        return logits.new_empty(shape, dtype=torch.int64 if integer else result_type(logits))
