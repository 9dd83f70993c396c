"""What check-bare runs inside its new system, before and after it installs an OpenCL driver."""

import ctypes
import shutil
import sys
from pathlib import Path

import shardloss
import shardloss.torch
import torch
import torch.nn.functional as F


def without_driver() -> None:
    assert not shutil.which("cc") and not shutil.which("gcc") and not shutil.which("mpirun")
    try:
        shardloss.torch.softmax(torch.zeros(2))
    except shardloss.DeviceError as error:
        assert "pocl-opencl-icd" in str(error), error
        print(f"Without a driver: {error}")
    else:
        raise AssertionError("it ran without a driver")
    shardloss.torch._links.load_cuda_libraries()
    for name in "libnvrtc", "libcublas":
        ctypes.CDLL(f"{name}.so.{str(torch.version.cuda).partition('.')[0]}")
    print("NVRTC and cuBLAS come from PyTorch's wheels.")


def with_driver() -> None:
    assert not shutil.which("cc") and not shutil.which("gcc") and not shutil.which("mpirun")
    torch.manual_seed(0)
    layer = torch.randn(64, 32, requires_grad=True), torch.randn(1000, 32, requires_grad=True)
    labels = torch.randint(1000, (64,))
    expected = F.cross_entropy(F.linear(*layer), labels)
    for loss in (
        shardloss.torch.cross_entropy(F.linear(*layer), labels),
        shardloss.torch.linear_cross_entropy(*layer, labels),
    ):
        torch.testing.assert_close(loss, expected)
        gradients = [torch.autograd.grad(x, layer, retain_graph=True) for x in (loss, expected)]
        torch.testing.assert_close(*gradients)
    assert "shardloss/lib/libdnnl" in Path("/proc/self/maps").read_text()
    print(f"The loss and the fused layer agree with PyTorch {torch.__version__}.")


{"without-driver": without_driver, "with-driver": with_driver}[sys.argv[1]]()
