"""NVIDIA's run-time compiler and disassembler, which need no GPU, and what their output says."""

import ctypes
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path

# As src/device/cuda/compiler.c gives them.
OPTIONS = ["--fmad=false", "--std=c++17", "-default-device"]


class CompileError(Exception):
    pass


@dataclass
class Kernel:
    name: str
    registers: int
    spilled_bytes: int


class Tools:
    """`folder` holds the packages of requirements.txt."""

    def __init__(self, folder):
        ctypes.CDLL(next(Path(folder).rglob("libnvrtc-builtins.so.*")), ctypes.RTLD_GLOBAL)
        self.nvrtc = ctypes.CDLL(next(Path(folder).rglob("libnvrtc.so.*")))
        self.nvdisasm = next(Path(folder).rglob("bin/nvdisasm"))

    def _fetch(self, program, what):
        size = ctypes.c_size_t()
        getattr(self.nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        data = ctypes.create_string_buffer(size.value)
        getattr(self.nvrtc, f"nvrtcGet{what}")(program, data)
        return data.raw

    def compile(self, source, architecture, definitions):
        """Returns the machine code, and what each kernel in it takes."""
        words = [*OPTIONS, f"--gpu-architecture={architecture}", "--ptxas-options=-v", "--no-cache"]
        words += definitions
        options = (ctypes.c_char_p * len(words))(*(word.encode() for word in words))
        program = ctypes.c_void_p()
        self.nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), None, 0, None, None)
        try:
            status = self.nvrtc.nvrtcCompileProgram(program, len(words), options)
            log = self._fetch(program, "ProgramLog").decode().rstrip("\0")
            if status != 0 or "warning" in log:
                raise CompileError(log)
            code = self._fetch(program, "CUBIN")
        finally:
            self.nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
        pattern = r"entry function '(\w+)'.*?(\d+) bytes spill stores.*?Used (\d+) registers"
        found = re.findall(pattern, log, re.DOTALL)
        return code, [Kernel(name, int(registers), int(spill)) for name, spill, registers in found]

    def disassemble(self, code):
        """Each kernel's listing, by name."""
        with tempfile.NamedTemporaryFile() as file:
            file.write(code)
            file.flush()
            text = subprocess.check_output([self.nvdisasm, "--print-code", file.name], text=True)
        pieces = re.split(r"^\.text\.(\w+):$", text, flags=re.MULTILINE)
        return dict(zip(pieces[1::2], pieces[2::2], strict=True))


def innermost_loops(listing):
    """The instructions of each loop that holds no other, on all of its paths."""
    instructions, labels = [], {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s+/\*[0-9a-f]+\*/\s+(.*);", line):
            instructions.append(instruction[1].strip())
    sources = [[] for _ in range(len(instructions) + 1)]
    for at, instruction in enumerate(instructions):
        if branch := re.search(r"\bBRA\b.*`\((\.L_\w+)\)", instruction):
            sources[labels[branch[1]]].append(at)
        if not re.match(r"BRA `|EXIT|RET", instruction):
            sources[at + 1].append(at)
    loops = []
    for head in labels.values():
        loop, pending = {head}, [at for at in sources[head] if at >= head]
        while pending:
            at = pending.pop()
            if at not in loop:
                loop.add(at)
                pending += sources[at]
        # Code that is laid out late also jumps back, but it can be reached without the head.
        if len(loop) > 1 and 0 not in loop:
            loops.append(loop)
    inner = [loop for loop in loops if not any(other < loop for other in loops)]
    return [[instructions[at] for at in sorted(loop)] for loop in inner]
