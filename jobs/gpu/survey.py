#!/usr/bin/env python3
"""Survey a GPU in under ten minutes, and print one table.

Runs the C tests, a sweep of the gpu kernel shape's tuning constants, and the peer benchmark. Each
part has a share of the time, and what it has not done by then is listed as such. Installing and
building come first, and are not counted. Logs go to build/survey/.
"""

import argparse
import contextlib
import itertools
import json
import os
import re
import signal
import subprocess
import sys
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

ROOT = Path(__file__).resolve().parents[2]
PROGRAM = ROOT / "build/shardloss"
LOGS = ROOT / "build/survey"
PEERS = ["c-1", "c", "torch", "megatron", "loss-parallel"]

# Seconds from the start by which each part ends, so a quick part leaves its time to the next.
SWEEP_ENDS, PEERS_END, TESTS_END = 170, 270, 580


@dataclass
class Plan:
    shape: tuple[int, int]
    peer_shape: tuple[int, int]  # the peers run on the CPU
    groups: list[int]
    unrolls: list[int]


FULL = Plan((8192, 131072), (2048, 50257), [128, 256, 512, 1024], [1, 2, 4, 8])
SMALL = Plan((32, 8195), (32, 8195), [16, 64], [2, 4])


@dataclass
class Line:
    part: str
    what: str
    outcome: str
    time_us: float | None = None
    floor_us: float | None = None
    ok: bool = False


class StepError(Exception):
    pass


def run(name: str, command: Sequence[object], deadline: float, **variables: str) -> str:
    """Return the command's output, which is also logged."""
    if time.monotonic() >= deadline:
        raise StepError("not run: out of time")
    print(f"survey: {name}", file=sys.stderr)
    log = LOGS / f"{name}.log"
    line = ["bash", "-c", 'source jobs/local-mpi.sh && exec "$@"', "-", *map(str, command)]
    env = os.environ | {"SHARDLOSS_KERNEL_SHAPE": "gpu"} | variables
    with log.open("w") as stream:
        process = subprocess.Popen(
            line,
            cwd=ROOT,
            env=env,
            stdin=subprocess.DEVNULL,
            stdout=stream,
            stderr=stream,
            start_new_session=True,
        )
    try:
        status = process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        raise StepError(f"out of time: see {log.relative_to(ROOT)}") from None
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGTERM)
    if status:
        raise StepError(f"failed: see {log.relative_to(ROOT)}")
    return log.read_text(errors="replace")


def json_line(output: str) -> Any:
    """The program's result, among whatever a driver or MPI printed."""
    return json.loads(next(line for line in output.splitlines() if line.startswith("[{")))


def time_tuning(plan: Plan, tuning: str, ranks: int, deadline: float) -> Line:
    rows, vocab = plan.shape
    what = f"bf16 {rows}x{vocab}, ranks={ranks}, {tuning or 'defaults'}"
    command = ["mpirun", "-np", ranks, PROGRAM, "bench", "--rows", rows, "--vocab", vocab]
    command += ["--dtype", "bf16", "--memory", "device", "--json"]
    try:
        name = f"sweep-{ranks}-{tuning or 'defaults'}"
        (result,) = json_line(run(name, command, deadline, SHARDLOSS_TUNE=tuning))
    except StepError as error:
        return Line("sweep", what, str(error))
    return Line("sweep", what, "right", result["time_us"], result["floor_us"], ok=True)


def sweep(plan: Plan, deadline: float) -> Iterator[Line]:
    """Tune on one rank. Two ranks, which share the card if it is alone, then try the winner."""
    yield from (time_tuning(plan, "", ranks, deadline) for ranks in (1, 2))
    tunings = [f"GROUP={g},UNROLL={u}" for g, u in itertools.product(plan.groups, plan.unrolls)]
    lines = {tuning: time_tuning(plan, tuning, 1, deadline) for tuning in tunings}
    times = {tuning: line.time_us for tuning, line in lines.items() if line.time_us}
    yield from lines.values()
    if times:
        best = min(times, key=times.__getitem__)
        lines[best].outcome += ", fastest"
        yield time_tuning(plan, best, 2, deadline)


def peers(plan: Plan, python: str, deadline: float) -> Iterator[Line]:
    results = LOGS / "peers.json"
    command: list[object] = [python, "jobs/peers/compare.py", "loss", "--dtypes", "bf16"]
    command += ["--shapes", "{}x{}".format(*plan.peer_shape), "--only", *PEERS]
    command += ["--no-memory", "--program", PROGRAM, "--json", results]
    try:
        run("peers", command, deadline)
    except StepError as error:
        yield Line("peers", ", ".join(PEERS), str(error))
        return
    for result in json.loads(results.read_text()):
        ours = "wrong" in result
        what = (
            f"{result['case']}, ranks={result['ranks']}, {'shardloss' if ours else result['name']}"
        )
        outcome = "right" if ours else "on the CPU"
        yield Line("peers", what, outcome, result["time_us"], result.get("floor_us"), ok=True)


def tests(deadline: float) -> Line:
    what = "the C tests, on 1 and 2 ranks"
    try:
        output = run("tests", ["tests/run", "c"], deadline, RANKS="1 2")
    except StepError as error:
        return Line("tests", what, str(error))
    return Line("tests", what, re.findall(r"\d+ passed, \d+ failed", output)[-1], ok=True)


def set_up(python: str | None) -> str:
    script = 'source jobs/setup.sh; install_packages "${build_packages[@]}" "${test_packages[@]}"'
    script += "; build build" + ("" if python else "; tests/python/environment build/python")
    if subprocess.run(["bash", "-ec", script], cwd=ROOT, stdout=sys.stderr, check=False).returncode:
        sys.exit("survey: the set-up failed")
    LOGS.mkdir(exist_ok=True)
    return python or str(ROOT / "build/python/bin/python")


def print_table(lines: list[Line]) -> None:
    width = max(len(line.what) for line in lines)
    print(f"{'part':6}{'what':{width}} {'time_us':>10} {'floor_us':>10}  outcome")
    for line in lines:
        times = (f"{us:10.1f}" if us else f"{'-':>10}" for us in (line.time_us, line.floor_us))
        print(f"{line.part:6}{line.what:{width}} {' '.join(times)}  {line.outcome}")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "--small", action="store_true", help="rehearse on any device, at small sizes"
    )
    parser.add_argument("--python", help="one that has the peers (default: make build/python)")
    arguments = parser.parse_args()
    python = set_up(arguments.python)
    plan = SMALL if arguments.small else FULL
    start = time.monotonic()
    try:
        (info,) = json_line(run("info", [PROGRAM, "info", "--json"], start + 60))
    except StepError as error:
        sys.exit(f"survey: shardloss info {error}")
    if not (info["is_gpu"] or arguments.small):
        sys.exit(
            f"survey: {info['device']} is no GPU: install the GPU's OpenCL driver, or use --small"
        )

    lines = [*sweep(plan, start + SWEEP_ENDS), *peers(plan, python, start + PEERS_END)]
    lines.append(tests(start + TESTS_END))
    kind = "" if info["is_gpu"] else ", a rehearsal on a CPU"
    print(f"# {info['device']} ({info['platform']}){kind}; {time.monotonic() - start:.0f} s")
    print_table(lines)
    return 0 if all(line.ok for line in lines) else 1


if __name__ == "__main__":
    sys.exit(main())
