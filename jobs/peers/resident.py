"""The memory that a call makes resident, whoever allocates it."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path


def _status(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def peak_growth(call: Callable[[], object]) -> int:
    """Bytes. Needs tcmalloc, whose cache is emptied first so that it hides nothing."""
    ctypes.CDLL(None).MallocExtension_ReleaseFreeMemory()
    Path("/proc/self/clear_refs").write_text("5")  # resets the peak
    before = _status("VmRSS")
    call()
    return max(0, _status("VmHWM") - before)
