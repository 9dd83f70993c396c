"""The ctypes structs are laid out as the headers' are."""

import ctypes
import subprocess
from pathlib import Path

from shardloss import _library

INCLUDE = Path(__file__).resolve().parents[2] / "include"


def test_structs_match_the_headers():
    lines = ["#include <shardloss.h>"]
    for struct in _library.Sized.__subclasses__():
        words = "".join(f"_{c.lower()}" if c.isupper() else c for c in struct.__name__)
        name = f"shardloss{words}"
        # The library may have grown since: that is what the size is for.
        lines.append(f'_Static_assert(sizeof({name}) >= {ctypes.sizeof(struct)}, "{name}");')
        for field, _ in struct._fields_:
            place = getattr(struct, field)
            same = f"offsetof({name}, {field}) == {place.offset}"
            same += f" && sizeof((({name} *)0)->{field}) == {place.size}"
            lines.append(f'_Static_assert({same}, "{name}.{field}");')
    assert len(lines) > 60
    flags = subprocess.check_output(["pkg-config", "--cflags", "ompi-c"], text=True).split()
    command = ["cc", "-fsyntax-only", f"-I{INCLUDE}", *flags, "-xc", "-"]
    subprocess.run(command, input="\n".join(lines), text=True, check=True)
