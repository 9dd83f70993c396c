"""Runs contestants on cases, one at a time, all on the same cores with a caching allocator."""

import argparse
import ctypes.util
import json
import math
import os
import pickle
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from cases import LOGIT_OPS, LOSS_OPS, TOP_K, Case, flags

HERE = Path(__file__).resolve().parent

Result = dict[str, Any]  # time_us, and any of floor_us, peak_bytes, wrong and checksum
Table = dict[Case, dict[str, Result]]

# Each contestant's rank count. One rank gets both cores, as two threads.
OURS = {
    "c": 2,
    "c-separate": 2,
    "c-1": 1,
    "python-mpi": 2,
    "python-mpi-inplace": 2,
    "python-gloo": 2,
    "python-gloo-inplace": 2,
    "python-1": 1,
    "program": 2,
    "program-1": 1,
}
UNSHARDED = {"torch": 1, "torch-compiled": 1}
SHARDED = {"megatron": 2, "megatron-fused": 2, "loss-parallel": 2}
RANKS = OURS | UNSHARDED | SHARDED

_SAVED_BY = {"loss-grad": "grad", "softmax": "softmax", "log-softmax": "log-softmax"}


def applies(name: str, case: Case) -> bool:
    if name in SHARDED:
        return case.op in LOSS_OPS and len(case.shape) == 2 and not (case.options or case.oddities)
    if name.startswith("program"):
        return case.op in ("loss", "topk", *_SAVED_BY)
    if name.endswith("inplace") or name == "c-separate":
        return case.op in _SAVED_BY
    if name == "torch-compiled":
        return case.op in LOSS_OPS
    return name in ("c", "c-1") or case.op in LOGIT_OPS


def add_arguments(parser: argparse.ArgumentParser, seconds: float) -> None:
    build = Path(os.environ.get("SHARDLOSS_BUILD", HERE.parent.parent / "build"))
    program = shutil.which("shardloss", path=f"{build}{os.pathsep}{os.environ['PATH']}")
    parser.add_argument("--program", default=program, help="default: build/shardloss, or on PATH")
    parser.add_argument("--only", nargs="+", choices=RANKS, metavar="NAME", help=", ".join(RANKS))
    parser.add_argument("--cores", nargs=2, type=int, default=sorted(os.sched_getaffinity(0))[:2])
    parser.add_argument("--seconds", type=float, default=seconds, help="for one measurement")
    parser.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")


def launcher(arguments: argparse.Namespace, ranks: int, *command: object) -> list[str]:
    """A command line for mpirun that gives each rank its part of the cores."""
    cores = [str(core) for core in arguments.cores]
    line = ["mpirun", "--bind-to", "none", "--oversubscribe"]
    for part in cores if ranks > 1 else [",".join(cores)]:
        line += ["-np", "1", "taskset", "--cpu-list", part, *map(str, command), ":"]
    return line[:-1]


def environment() -> dict[str, str]:
    """With glibc's allocator, page faults would make the peers several times slower."""
    tcmalloc = ctypes.util.find_library("tcmalloc_minimal")
    if tcmalloc is None:
        raise SystemExit("tcmalloc is missing: apt-get install libtcmalloc-minimal4")
    defaults = {
        "OMPI_ALLOW_RUN_AS_ROOT": "1",
        "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
        "OMPI_MCA_btl": "self,vader",
        "OMPI_MCA_oob_tcp_if_include": "lo",
        "GLOO_SOCKET_IFNAME": "lo",
        "PYTHONWARNINGS": "ignore",
        "TCMALLOC_LARGE_ALLOC_REPORT_THRESHOLD": str(2**40),
    }
    return {**defaults, **os.environ, "LD_PRELOAD": tcmalloc, "TCMALLOC_RELEASE_RATE": "0"}


def output_of(command: Sequence[str], **variables: str) -> tuple[str, float]:
    """What a command prints, and its microseconds."""
    env = environment() | variables
    start = time.perf_counter()
    output = subprocess.check_output(command, env=env, text=True, stdin=subprocess.DEVNULL)
    return output, 1e6 * (time.perf_counter() - start)


def run_bench(arguments: argparse.Namespace, name: str, case: Case) -> Result:
    # A call, its refresh and its floor passes take about 2 ns a logit.
    iterations = min(max(int(arguments.seconds * 1e9 / (2 * case.logits)), 5), 500)
    options = {"op": case.op, "dtype": case.dtype, "iterations": iterations, "json": True}
    options |= {"shape": ",".join(map(str, case.shape)), **case.options, **case.oddities}
    if "labels_per_row" in options:
        options["multi_label"] = options.pop("labels_per_row")
    if "target" in options:
        options["teacher" if options.pop("target") == "teacher" else "soft_targets"] = True
    if name == "c-separate":
        options["separate"] = True
    if case.op in ("softmax-backward", "log-softmax-backward"):
        options["from_output"] = True
    command = launcher(arguments, RANKS[name], arguments.program, "bench", *flags(options))
    (result,) = json.loads(output_of(command)[0])
    return {key: result[key] for key in ("time_us", "floor_us", "wrong")}


def _save_files(case: Case, folder: Path) -> dict[str, Any]:
    """Writes the case's tensors, and returns the options of `shardloss loss` for them."""
    import batch as batches
    import safetensors.torch

    batch, options = batches.make(case, slice(0, case.vocab)), dict(case.options)
    tensors = {"logits": batch.logits.contiguous(), "labels": batch.labels, **batch.weights}
    if batch.other is not None:
        tensors["teacher" if options.pop("target") == "teacher" else "soft_targets"] = batch.other
    safetensors.torch.save_file(tensors, folder / "in.safetensors")
    options |= {name: f"{folder}/in.safetensors:{name}" for name in tensors}
    options.pop("labels_per_row", None)
    saved = [name for name in ("log_probs", "lse") if options.pop(name, False)]
    saved += [_SAVED_BY[case.op]] if case.op in _SAVED_BY else []
    options |= {f"save_{name}": f"{folder}/{name}.safetensors" for name in saved}
    return options | {"axis": case.axis} | ({"top_k": TOP_K} if case.op == "topk" else {})


def run_program(arguments: argparse.Namespace, name: str, case: Case) -> Result:
    """The whole process, with mpirun's start and the files."""
    with tempfile.TemporaryDirectory() as folder:
        options = flags(_save_files(case, Path(folder)))
        command = launcher(arguments, RANKS[name], arguments.program, "loss", *options)
        times = [output_of(command)[1] for _ in range(1 + max(1, int(3 * arguments.seconds)))]
    return {"time_us": statistics.median(times[1:])}


def run_workers(
    arguments: argparse.Namespace, cases: list[Case], names: list[str], memory: bool
) -> Iterator[tuple[Case, str, Result]]:
    """One process a rank serves all the cases, as PyTorch takes seconds to start."""
    plan = [(i, case, [n for n in names if applies(n, case)]) for i, case in enumerate(cases)]
    plan = [entry for entry in plan if entry[2]]
    if not plan:
        return
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "plan").write_bytes(pickle.dumps((plan, arguments.seconds, memory)))
        worker = sys.executable, "-m", "mpi4py", HERE / "worker.py", folder
        for line in output_of(launcher(arguments, RANKS[names[0]], *worker))[0].splitlines():
            index, name, result = json.loads(line)
            yield cases[index], name, result


def run(arguments: argparse.Namespace, cases: list[Case], names: list[str], memory: bool) -> Table:
    table: Table = {case: {} for case in cases}
    own_process = [name for name in names if name.split("-")[0] in ("c", "program")]
    if own_process and not arguments.program:
        raise SystemExit("the shardloss program is missing: build it, or give --program")
    for ranks in (2, 1):
        workers = [name for name in names if name not in own_process and RANKS[name] == ranks]
        for case, name, result in run_workers(arguments, list(table), workers, memory):
            table[case][name] = result
    for case, results in table.items():
        for name in own_process:
            if applies(name, case):
                runner = run_program if name.startswith("program") else run_bench
                results[name] = runner(arguments, name, case)
    return {case: {n: row[n] for n in names if n in row} for case, row in table.items()}


def _fastest(results: dict[str, Result], names: dict[str, int]) -> float | None:
    return min((results[name]["time_us"] for name in names if name in results), default=None)


def records(table: Table) -> list[dict[str, Any]]:
    """One for each measurement, with how many times faster it is than the fastest peers."""
    lines = []
    for case, results in table.items():
        floor = min((r["floor_us"] for r in results.values() if "floor_us" in r), default=None)
        peers = {"unsharded": _fastest(results, UNSHARDED), "sharded": _fastest(results, SHARDED)}
        # PyTorch's 16-bit results are too rough to compare closely.
        tolerance = 1e-3 if case.dtype in ("f32", "f64") else 0.1
        expected = results.get("torch", {}).get("checksum")
        for name, result in results.items():
            line = {"case": str(case), **asdict(case), "name": name, "ranks": RANKS[name], **result}
            time_us = result["time_us"]
            line |= {f"vs_{kind}": us / time_us for kind, us in peers.items() if us}
            line["ns_per_logit"] = 1e3 * time_us / case.logits
            if floor:
                line["of_floor"] = time_us / result.get("floor_us", floor)
            if (found := line.pop("checksum", None)) is not None and expected is not None:
                line["differs"] = not math.isclose(found, expected, rel_tol=tolerance, abs_tol=1e-7)
            lines.append(line)
    return lines


def print_table(lines: list[dict[str, Any]], columns: dict[str, tuple[str, float, int]]) -> None:
    """`columns` maps a key to its heading, its unit and its decimals."""
    shown = {key: column for key, column in columns.items() if any(key in line for line in lines)}
    width = max((len(line["case"]) for line in lines), default=0)
    print(f"{'':{width}}  {'':19}" + "".join(f"{heading:>12}" for heading, _, _ in shown.values()))
    for line in lines:
        cells = [
            f"{line[key] / unit:12.{decimals}f}" if key in line else f"{'':12}"
            for key, (_, unit, decimals) in shown.items()
        ]
        note = "  WRONG" if line.get("wrong") else "  differs from PyTorch" * line.get("differs", 0)
        print(f"{line['case']:{width}}  {line['name']:19}{''.join(cells)}{note}".rstrip())


def finish(arguments: argparse.Namespace, lines: list[dict[str, Any]]) -> int:
    if arguments.json:
        arguments.json.write_text(json.dumps(lines, indent=1) + "\n")
    return 1 if any(line.get("wrong") for line in lines) else 0
