#!/usr/bin/env python3
"""Checks and times shardloss on a GPU, from the folder that jobs/gpu/pack made, and prints a table.

The most valuable steps come first. Each has a time limit, and one that fails or hangs does not stop
the others. The exit status is 1 if any did.
"""

import argparse
import contextlib
import functools
import itertools
import json
import os
import shutil
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

PACK = Path(__file__).resolve().parent
NVIDIA_OPENCL = "libnvidia-opencl.so.1"
ON_OPENCL = {"SHARDLOSS_DEVICE": "gpu", "OCL_ICD_VENDORS": NVIDIA_OPENCL}
USUAL_SECONDS = 520
GRACE_SECONDS = 4  # for an interrupted step to write what it has
SMALL = "--rows 19 --vocab 1003 --hidden 64 --dtype bf16 --warmup 0 --iterations 1"


class Row(NamedTuple):
    what: str
    outcome: str
    ok: bool = True


class StepError(Exception):
    pass


def end_marked(mark: str) -> None:
    """Launchers put their ranks in process groups of their own, but these inherit the mark."""
    for path in Path("/proc").glob("[0-9]*/environ"):
        with contextlib.suppress(OSError):
            if mark.encode() in path.read_bytes():
                os.kill(int(path.parent.name), signal.SIGKILL)


def run(log: Path, command: Sequence[object], deadline: float, **variables: str) -> str:
    """Returns what the command printed. It leaves no process behind."""
    if time.monotonic() >= deadline:
        raise StepError("not run: out of time")
    mark, words = uuid.uuid4().hex, list(map(str, command))
    env = os.environ | variables | {"SHARDLOSS_SURVEY_STEP": mark}
    with log.open("w") as stream:
        streams: Any = {"stdin": subprocess.DEVNULL, "stdout": stream, "stderr": stream}
        process = subprocess.Popen(words, env=env, start_new_session=True, **streams)
    try:
        status = process.wait(deadline - time.monotonic())
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGINT)
        with contextlib.suppress(subprocess.TimeoutExpired):
            process.wait(GRACE_SECONDS)
        raise StepError(f"out of time: see {log.name}") from None
    finally:
        end_marked(mark)
    if status:
        raise StepError(f"failed: see {log.name}")
    return log.read_text(errors="replace")


def set_environment(rehearsal: str | None) -> None:
    """Points every step at the pack's programs, packages and Open MPI, and at PyTorch's CUDA."""

    def prepend(name: str, *folders: Path) -> None:
        os.environ[name] = ":".join(filter(None, [*map(str, folders), os.environ.get(name)]))

    prepend("PATH", PACK / "bin")
    prepend("PYTHONPATH", PACK / "site")
    for folder in sys.path:
        prepend("LD_LIBRARY_PATH", *Path(folder).glob("nvidia/*/lib"))
    if rehearsal:
        prepend("LD_LIBRARY_PATH", PACK / "rehearsal", *[PACK / "standin"] * (rehearsal != "pocl"))
    os.environ.update(
        SHARDLOSS_DEVICE="cpu" if rehearsal == "pocl" else "cuda",
        SHARDLOSS_KERNEL_SHAPE="gpu",
        PYTHONUNBUFFERED="1",
        OPAL_BINDIR=str(PACK / "bin"),
        OPAL_PKGDATADIR=str(PACK / "share"),
        OMPI_MCA_mca_base_component_path=str(PACK / "components"),
        PMIX_MCA_mca_base_component_path=str(PACK / "pmix"),
        OMPI_MCA_plm="isolated",
    )


class Survey:
    """Each step is a method that takes its deadline and gives rows."""

    def __init__(self, logs: Path, rehearsal: str | None) -> None:
        self.logs, self.rehearsal = logs, rehearsal
        load = [sys.executable, "-c", f"import ctypes; ctypes.CDLL('{NVIDIA_OPENCL}')"]
        self.has_opencl = subprocess.call(load, stderr=subprocess.DEVNULL) == 0

    def run(self, name: str, command: Sequence[object], deadline: float, **variables: str) -> str:
        local = "bash", "-c", 'source "$0" && exec "$@"', PACK / "jobs/local-mpi.sh"
        return run(self.logs / f"{name}.log", [*local, *command], deadline, **variables)

    def attempt(self, name: str, command: Sequence[object], deadline: float, **more: str) -> Row:
        try:
            self.run(name, command, deadline, **more)
        except StepError as error:
            return Row(name, str(error), ok=False)
        return Row(name, "passed")

    def program(self, name: str, words: str, deadline: float, **variables: str) -> Any:
        """Its JSON, among whatever a driver printed."""
        output = self.run(name, ["shardloss", *words.split(), "--json"], deadline, **variables)
        return json.loads(next(line for line in output.splitlines() if line.startswith("[{")))

    def machine(self, deadline: float) -> Iterator[Row]:
        yield Row(NVIDIA_OPENCL, "exists" if self.has_opencl else "is missing")
        (info,) = self.program("info", "info", deadline)
        kind = f"; a rehearsal on {self.rehearsal}, not a GPU" if self.rehearsal else ""
        yield Row("device", f"{info['device']} ({info['platform']}){kind}")

    def ops(self, deadline: float) -> Iterator[Row]:
        found = self.program("ops", f"bench --op all {SMALL}", deadline)
        yield Row(f"{len(found)} operations against float64", "passed")

    def tests(self, deadline: float) -> Iterator[Row]:
        """Nothing is timed here, so they share the card."""
        jobs: list[tuple[str, list[object], dict[str, str]]] = []
        cuda_tests = PACK / "tests/python/test_python_cuda.py"
        jobs.append(("python", [sys.executable, "-m", "pytest", "-q", cuda_tests], {}))
        sanitizer = shutil.which(
            "compute-sanitizer", path=f"{os.environ['PATH']}:/usr/local/cuda/bin"
        )
        if sanitizer and not self.rehearsal:
            for tool in ("memcheck", "racecheck"):
                command = [sanitizer, "--tool", tool, "--error-exitcode", 1, "shardloss", "bench"]
                jobs.append((tool, [*command, "--op", "all", *SMALL.split()], {}))
        else:
            yield Row("compute-sanitizer", "not run: it needs a GPU, and CUDA's toolkit")
        suites = {"c": {}} | ({"opencl": ON_OPENCL} if self.has_opencl else {})
        for (suite, variables), ranks in itertools.product(suites.items(), "12"):
            on_cuda = suite == "c" and self.rehearsal != "pocl"
            for test in sorted((PACK / "checks").iterdir(), key=lambda t: ("large" in t.name, t)):
                if "cuda" in test.name and not on_cuda:
                    continue
                name = f"{suite}-{ranks}.{test.name}"
                jobs.append((name, [PACK / "tests/launch", test], variables | {"RANKS": ranks}))
        with ThreadPoolExecutor(max(1, len(os.sched_getaffinity(0)) * 2 // 3)) as pool:
            rows = list(pool.map(lambda job: self.attempt(*job[:2], deadline, **job[2]), jobs))
        for suite, same in itertools.groupby(rows, lambda row: row.what.partition(".")[0]):
            outcomes = list(same)
            passed = sum(row.ok for row in outcomes)
            if suite == "python" and passed:  # as it has if pytest skipped them all
                counts = (self.logs / "python.log").read_text().splitlines()[-1]
                yield Row(suite, counts, "passed" in counts or bool(self.rehearsal))
                continue
            causes = list(dict.fromkeys(row.outcome for row in outcomes if not row.ok))
            outcome = "; ".join([f"{passed} of {len(outcomes)} passed", *causes[:4]])
            yield Row(suite, outcome, passed == len(outcomes))

    def peers(self, group: str, deadline: float, **variables: str) -> Iterator[Row]:
        name = group + "-opencl" * bool(variables)
        results = self.logs / f"{name}.json"
        results.unlink(missing_ok=True)
        command = [sys.executable, PACK / "jobs/peers/compare.py", group, "--json", results]
        if self.rehearsal:
            command += [
                "--shape",
                "19x1003",
                "--ranks",
                "1",
                "--seconds",
                "0",
                "--without",
                "liger",
                "liger-1",
            ]
        else:
            command += ["--device", "cuda", "--seconds", "0.1", "--verbose"]
        outcome = self.attempt(name, command, deadline, **variables)
        for line in json.loads(results.read_text()) if results.exists() else []:
            times = [f"{n} {r['time']:.3g}" for n, r in line["results"].items() if "time" in r]
            ratios = [
                f"{heading} {ratio['value']:.3g}"
                + f" (misses {ratio['misses']})" * bool(ratio["misses"])
                for heading, ratio in line["ratios"].items()
            ]
            if times:
                yield Row(line["case"], "; ".join(filter(None, map(", ".join, (times, ratios)))))
        if not outcome.ok:
            yield outcome

    def opencl(self, deadline: float) -> Iterator[Row]:
        if self.has_opencl:
            yield from self.peers("gpu-steps", deadline, **ON_OPENCL)

    def sweep(self, deadline: float) -> Iterator[Row]:
        sizes = (
            "--rows 19 --vocab 8195,1003" if self.rehearsal else "--rows 4096 --vocab 65536,6283"
        )
        words = f"bench --op steps,enqueue --dtype bf16 --memory device {sizes}"
        words += " --iterations 1" * bool(self.rehearsal)
        groups, unrolls = ((32, 64), (2,)) if self.rehearsal else ((256, 512, 128, 1024), (4, 2, 8))
        for tuning in (f"GROUP={g},UNROLL={u}" for u in unrolls for g in groups):
            try:
                limit = (time.monotonic() + deadline) / 2 + 2  # a hang leaves time for the rest
                found = self.program(tuning.replace(",", "-"), words, limit, SHARDLOSS_TUNE=tuning)
            except StepError as error:
                yield Row(tuning, str(error), ok=False)
                continue
            times = (
                f"{r['op']} {r['rows']} x {r['vocab']} {r['time_us'] / 1e3:.3g}" for r in found
            )
            yield Row(tuning, ", ".join(times))

    def steps(self) -> dict[str, tuple[Callable[[float], Iterator[Row]], int]]:
        """In order, with their limits in seconds. The last ones get what the others leave."""

        def peers(name: str, limit: int) -> dict[str, Any]:
            return {name: (functools.partial(self.peers, f"gpu-{name}"), limit)}

        return {
            "machine": (self.machine, 20),
            "ops": (self.ops, 40),
            **peers("steps", 45),
            **peers("loss", 100),
            "tests": (self.tests, 130),
            **peers("linear", 70),
            "sweep": (self.sweep, 70),
            **peers("shapes", 50),
            **peers("options", 40),
            **peers("post-training", 50),
            "opencl": (self.opencl, 45),
            **peers("data", 30),
        }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("steps", nargs="*", metavar="STEP", help="only these; default: all")
    add("--out", type=Path, default="survey", help="the folder for table.md and logs.tar.gz")
    add("--seconds", type=float, default=USUAL_SECONDS, help="in all; the steps' limits go by it")
    add("--rehearse", choices=["stand-in", "pocl"], help="without a GPU, at small sizes")
    arguments = parser.parse_args()
    end = time.monotonic() + arguments.seconds
    set_environment(arguments.rehearse)
    logs = PACK / "logs"
    survey = Survey(logs, arguments.rehearse)
    steps = survey.steps()
    if set(arguments.steps) - set(steps):
        parser.error(f"the steps are {', '.join(steps)}")
    for folder in (logs, arguments.out):
        folder.mkdir(parents=True, exist_ok=True)

    table, ok = "| step | what | outcome, or times in ms |\n| --- | --- | --- |\n", True
    for name in arguments.steps or steps:
        step, limit = steps[name]
        began, rows = time.monotonic(), []
        try:
            for row in step(min(end, began + limit * max(1, arguments.seconds / USUAL_SECONDS))):
                rows.append(row)
        except Exception as error:  # whatever it is, the other steps go on
            rows.append(Row(name, str(error) or repr(error), ok=False))
        print(f"survey: {name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
        ok &= all(row.ok for row in rows)
        table += "".join(f"| {name} | {row.what} | {row.outcome} |\n" for row in rows)
        (arguments.out / "table.md").write_text(table)
    shutil.make_archive(str(arguments.out / "logs"), "gztar", PACK, "logs")
    print(table, end="")
    return 0 if ok else 1


if __name__ == "__main__":
    sys.exit(main())
