"""Usage: budgets.py TOOLS_FOLDER

Compiles every kind of kernel variant with NVRTC, and holds it to its budgets. It needs no GPU.
It prints TAP.
"""

import os
import re
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass

from nvidia import CompileError, Tools, innermost_loops
from programs import gpu_programs, job_constants

ARCHITECTURES = ["sm_90", "sm_80", "sm_100"]
# What src/device/ defines on a GPU.
COMMON = {"GPU_SHAPE": 1, "GROUP": 512, "UNROLL": 4, "HOST_HAS_BF16": 0}

MOST_REGISTERS = 128
MOST_PLAIN_REGISTERS = 64
MOST_PLAIN_INSTRUCTIONS = 9  # for each logit, in a main loop

TYPES, FEATURES = job_constants("TYPE"), job_constants("FEATURE")


@dataclass
class Variant:
    program: str
    name: str
    definitions: dict
    vector_logits: int = 0  # in 16 bytes, if it is held to the plain budgets


def walker(types, features, across=False, program="gpu_walk"):
    logits, _, other = types.partition("+")
    definitions = {
        "TYPE": TYPES[logits],
        "OTHER_TYPE": TYPES[other or "f32"],
        "FEATURES": sum(FEATURES[feature] for feature in features.split()),
        "ACROSS": int(across),
    }
    return Variant(program, f"{types} {features}{' across' * across}", definitions)


def plain(logits, vector_logits):
    variant = walker(logits, "loss one_label")
    variant.vector_logits = vector_logits
    return variant


# All that can be asked for at once, beside a second input.
EVERYTHING = "loss many_labels smoothing class_weights entropy argmax softcap row_temperature"

VARIANTS = [
    plain("bf16", 8),
    plain("f32", 4),
    walker("f16", "loss one_label smoothing"),
    walker("bf16", "loss one_label", across=True),
    walker("bf16", "loss one_label smoothing margin argmax"),
    walker("bf16", EVERYTHING),
    walker("bf16+f32", f"{EVERYTHING} jensen_shannon second_round"),
    walker("bf16+bf16", "loss forward_kl"),
    walker("f32+f16", "loss reverse_kl entropy", across=True),
    walker("f32+bf16", "loss soft_targets smoothing class_weights"),
    walker("f64", EVERYTHING),
    walker("f64+bf16", f"{EVERYTHING} jensen_shannon second_round"),
    walker("bf16", "emit_softmax"),
    walker("f32", "emit_log_softmax"),
    walker("f16+f16", "product from_softmax"),
    walker("f32+f32", "soft_targets from_log_softmax"),
    walker("bf16", "", program="gpu_select"),
    walker("f64", "softcap", program="gpu_select"),
    *(Variant("finish", real, {"TYPE": TYPES[real]}) for real in ("f32", "f64")),
    *(Variant("transpose", f"{size} bytes", {"SIZE": size}) for size in (1, 2, 4, 8)),
    Variant("copy", "", {}),
    Variant("multiplex", "", {}),
    Variant("matrix", "", {}),
]


def instructions_a_logit(listing, vector_logits):
    """For each loop that loads 16 bytes at a time. A loop that also stores is measured by its
    stores, since one whose input is shifted loads two vectors for each."""
    counts = []
    for loop in innermost_loops(listing):
        loads, stores = (
            sum(bool(re.search(rf"\b{access}\.\S*128", instruction)) for instruction in loop)
            for access in ("LDG", "STG")
        )
        if loads:
            counts.append(len(loop) / ((stores or loads) * vector_logits))
    return counts


def check(folder, source, variant, architecture):
    """Whether the variant keeps to its budgets, and what it takes."""
    tools = Tools(folder)
    definitions = [f"-D{name}={value}" for name, value in (COMMON | variant.definitions).items()]
    try:
        code, kernels = tools.compile(source, architecture, definitions)
    except CompileError as error:
        return False, str(error).splitlines()
    listings = tools.disassemble(code) if variant.vector_logits else {}
    most_registers = MOST_PLAIN_REGISTERS if listings else MOST_REGISTERS
    is_good, notes = bool(kernels), []
    for kernel in kernels:
        is_good &= kernel.registers <= most_registers and kernel.spilled_bytes == 0
        note = f"{kernel.name}: {kernel.registers} registers, {kernel.spilled_bytes} bytes spilled"
        if listings:
            counts = instructions_a_logit(listings[kernel.name], variant.vector_logits)
            is_good &= bool(counts) and max(counts) <= MOST_PLAIN_INSTRUCTIONS
            note += ", instructions a logit:" + "".join(f" {count:.1f}" for count in counts)
        notes.append(note)
    return is_good, notes


def report(is_good, name, notes):
    print("ok" if is_good else "not ok", "-", " ".join(name.split()))
    print(*(f"#   {note}\n" for note in notes), sep="", end="", flush=True)
    return is_good


def main(folder):
    programs = gpu_programs()
    unmatched = programs.keys() ^ {variant.program for variant in VARIANTS}
    results = [report(not unmatched, "the variants cover the library's programs", unmatched)]
    with ProcessPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        pending = {
            f"{variant.program} {variant.name} for {architecture}": pool.submit(
                check, folder, programs[variant.program], variant, architecture
            )
            for variant in VARIANTS
            for architecture in ARCHITECTURES
            if variant.program in programs
        }
        for name, future in pending.items():
            is_good, notes = future.result()
            results.append(report(is_good, name, notes))
    return all(results)


if __name__ == "__main__":
    sys.exit(not main(sys.argv[1]))
