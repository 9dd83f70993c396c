"""Compiles CUDA source for the host: compile.py FOLDER.

It reads source.cu, options (one a line) and builtins.hpp there, and writes module.so.
"""

import re
import subprocess
import sys
from pathlib import Path

OPERAND = re.compile(r'"[=+]?\w"\s*\(((?:[^()]|\((?:[^()]|\([^()]*\))*\))*)\)')
ASM = re.compile(r'\basm\s*(?:volatile\s*)?\(\s*"([\w.:]+)[^"]*"([^;]*)\);')
KERNEL = re.compile(r"standin_bound\s*\{([^}]*)\}\s*void\s+(\w+)")
ENTRY = """
extern "C" __attribute__((weak, visibility("hidden"))) char __start_shared_{name}[],
    __stop_shared_{name}[];
extern "C" const kernel_entry entry_{name} =
    standin_kernel<{name}>::entry({bound}, __start_shared_{name}, __stop_shared_{name});
"""
COMPILER = ["g++", "-std=c++17", "-nostdinc", "-w", "-x", "c++"]
# A GPU faults on a misaligned access, and so does this.
CHECKS = ["-fsanitize=alignment", "-fsanitize-undefined-trap-on-error"]
CODE = ["-O1", "-ffp-contract=off", "-fno-strict-aliasing", "-fno-gnu-unique", "-fPIC", "-shared"]


def instruction_as_call(statement: re.Match[str]) -> str:
    name = re.sub(r"\W+", "_", statement[1])
    return f"ptx_{name}({', '.join(OPERAND.findall(statement[2]))});"


def main(folder: Path) -> None:
    defines = [word for word in (folder / "options").read_text().split("\n") if word[:2] == "-D"]
    # The options are not for the built-in words, which a real compiler has read before them.
    text = (folder / "builtins.hpp").read_text()
    for define in defines:
        name, _, value = define[2:].partition("=")
        text += f"#define {name} {value or 1}\n"
    text += '#line 1 "source.cu"\n' + (folder / "source.cu").read_text()
    text = subprocess.check_output([*COMPILER, "-E", "-"], input=text, text=True)
    before, *parts = KERNEL.split(ASM.sub(instruction_as_call, text))
    kernels = list(zip(parts[0::3], parts[1::3], parts[2::3], strict=True))
    text = before + "".join(
        f"void {name}{rest.replace('shared_arrays', f'shared_{name}')}" for _, name, rest in kernels
    )
    text += "".join(ENTRY.format(name=name, bound=bound) for bound, name, _ in kernels)
    command = [*COMPILER, "-", *CODE, *CHECKS, "-Wl,-Bsymbolic,-z,defs", "-o", "module.so"]
    subprocess.run(command, input=text, text=True, check=True, cwd=folder)


if __name__ == "__main__":
    try:
        main(Path(sys.argv[1]))
    except subprocess.CalledProcessError:
        sys.exit(1)
