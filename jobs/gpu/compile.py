#!/usr/bin/env python3
"""Compile the gpu shape's kernels for an NVIDIA GPU, without one, and inspect the code.

Runs the benchmark's operations on PoCL to collect each kernel variant that the library builds.
Each then goes through clang's nvptx64 target and ptxas. The exit status is 1 if one spills, or if
one that moves whole tensors has no 16-byte access in a loop. Needs a built tree, clang, Debian's
libclc and CUDA's ptxas.
"""

import argparse
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
LIBCLC = "/usr/lib/clc/nvptx64--nvidiacl.bc"

PRETRAINING = "--label-smoothing 0.1 --z-loss 1e-4 --logit-scale 0.5 --class-weights --row-weights"
RUNS = [
    "--op all --dtype bf16",
    "--op loss-grad,softmax --dtype f32,f16,f64",
    "--op loss-grad,softmax --dtype bf16,f32 --axis 0",
    "--op softmax-backward,backward --dtype f32 --from-output",
    f"--dtype bf16 {PRETRAINING} --softcap 30 --entropy --accuracy",
    "--dtype bf16 --multi-label 8",
    "--dtype bf16 --soft-targets",
    "--dtype bf16 --teacher",
    "--dtype bf16 --teacher --divergence reverse",
]

# What a kernel must do 16 bytes at a time. The others read or write a few numbers a row, or
# transpose through local memory with neighbouring work-items at neighbouring elements.
WIDE = {"topk": ["ld"], "choose": [], "transpose": [], "convert": []}


def capture(folder: Path, program: Path) -> None:
    shim = folder / "capture.so"
    flags = "-shared", "-fPIC", "-D_GNU_SOURCE", "-DCL_TARGET_OPENCL_VERSION=120"
    source = Path(__file__).with_name("capture.c")
    subprocess.run(["cc", *flags, source, "-o", shim, "-lOpenCL"], check=True)
    env = os.environ | {"SHARDLOSS_KERNEL_SHAPE": "gpu", "SHARDLOSS_CAPTURE": str(folder)}
    env["LD_PRELOAD"] = str(shim)
    small = "--rows", "24", "--vocab", "1001", "--iterations", "1", "--warmup", "0"
    commands = [["bench", *small, *run.split()] for run in RUNS]
    commands.append(["train", "--classes", "100", "--steps", "1"])
    for command in commands:
        subprocess.run([program, *command], env=env, check=True, stdout=subprocess.DEVNULL)


def wide_in_loops(ptx: str, access: str) -> int:
    """16-byte global accesses between a label and a later branch back to it."""
    labels = {found[1]: found.start() for found in re.finditer(r"^(\$?L\w+):", ptx, re.MULTILINE)}
    loops = [
        range(labels[found[1]], found.start())
        for found in re.finditer(r"bra(?:\.uni)?\s+(\$?L\w+);", ptx)
    ]
    accesses = re.finditer(rf"{access}\.global(?:\.nc)?\.(?:v4\.[ubf]32|v2\.[ubf]64)", ptx)
    return sum(any(found.start() in loop for loop in loops) for found in accesses)


def inspect(source: str, folder: Path, arguments: argparse.Namespace) -> bool:
    options = source.partition("\n")[0].split()[1:]
    tuning = [f"-DGROUP={arguments.group}", f"-DUNROLL={arguments.unroll}"]
    variant = [option for option in options if not re.match("-D(GROUP|UNROLL)=", option)]
    clang = ["clang", "-x", "cl", "-target", "nvptx64--nvidiacl", "-march=sm_80", "-O3", "-S"]
    clang += ["-D__OPENCL_VERSION__=120", "-cl-no-stdinc", "-include", "opencl-c.h"]  # as a driver
    clang += ["-Xclang", "-mlink-builtin-bitcode", "-Xclang", LIBCLC, *variant, *tuning]
    ptx = subprocess.check_output([*clang, "-o", "-", "-"], input=source, text=True)
    (folder / "kernel.ptx").write_text(ptx)
    ptxas = ["ptxas", "-v", f"-arch={arguments.arch}", "kernel.ptx", "-o", "kernel.cubin"]
    log = subprocess.check_output(ptxas, cwd=folder, stderr=subprocess.STDOUT, text=True)

    def most(pattern: str) -> int:
        return max(map(int, re.findall(pattern, log)))

    spills, registers = most(r"(\d+) bytes spill"), most(r"Used (\d+) registers")
    wide = {access: wide_in_loops(ptx, access) for access in ("ld", "st")}
    kernels = re.findall(r"\.entry (\w+)", ptx)
    needed = {access for kernel in kernels for access in WIDE.get(kernel, wide)}
    good = spills == 0 and all(wide[access] for access in needed)
    numbers = registers, spills, most(r"(\d+) bytes stack"), *wide.values()
    name = " ".join(kernels + [o[2:] for o in variant if re.match("-D(?!GPU_SHAPE|HOST_)", o)])
    print(*(f"{number:9}" for number in numbers), "ok " if good else "BAD", name, flush=True)
    return good


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--program", type=Path, default=ROOT / "build/shardloss")
    parser.add_argument("--arch", default="sm_90")
    parser.add_argument("--group", type=int, default=256, help="work-items in a group")
    parser.add_argument("--unroll", type=int, default=4, help="loads in flight")
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        capture(folder, arguments.program)
        sources = {path.read_text() for path in folder.glob("*.cl")}
        ours = sorted(source for source in sources if "-DGPU_SHAPE=1" in source.partition("\n")[0])
        print(*(f"{word:>9}" for word in ("registers", "spills", "stack", "16B loads", "stores")))
        results = [inspect(source, folder, arguments) for source in ours]
    return 0 if results and all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
