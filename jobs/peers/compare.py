"""Times shardloss and its peers in one run, on the same cores or card, and checks their answers.

The exit status is 1 if a contestant fails or gives a wrong answer. docs/bench.md is the guide.
"""

import argparse
import contextlib
import itertools
import json
import os
import pickle
import shutil
import subprocess
import sys
import tempfile
from dataclasses import replace
from pathlib import Path

import cases
import launch
import report
from report import Line

HERE = Path(__file__).resolve().parent
TCMALLOC = "libtcmalloc_minimal.so.4"


def parse() -> tuple[argparse.Namespace, list[Line]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add(
        "groups",
        nargs="*",
        metavar="GROUP",
        help=f"{', '.join(cases.GROUPS)}; default: the device's",
    )
    add("--list", action="store_true", help="print the cases and their contestants, and stop")
    add("--match", default="", metavar="TEXT", help="only the cases whose names hold this")
    add("--only", nargs="+", choices=cases.CONTESTANTS, metavar="NAME", help="these contestants")
    add("--without", nargs="+", choices=cases.CONTESTANTS, metavar="NAME", default=[])
    add("--shape", type=cases.layout, metavar="AxB[:AXIS]", help="in place of every case's")
    add("--device", choices=["cpu", "cuda"], default="cpu", help="of the tensors")
    add("--ranks", type=int, help="of the sharded contestants; default: 2, or 1 with cuda")
    add("--seconds", type=float, default=0.3, help="of timed calls, for each contestant and case")
    add("--seed", type=int, default=1, help="of the group corners")
    add("--program", help="default: build/shardloss, or else the one on PATH")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--picture", type=Path, metavar="FILE", help="draw the first group: PNG, SVG or PDF")
    add("--verbose", action="store_true", help="name each measurement as it starts")
    settings = parser.parse_args()

    if unknown := set(settings.groups) - set(cases.GROUPS):
        parser.error(f"there is no group {unknown.pop()!r}")
    if settings.ranks is None:
        settings.ranks = 1 if settings.device == "cuda" else 2
    if settings.ranks < 1 or not 0 <= settings.seconds <= 3600:
        parser.error("--ranks is at least 1, and --seconds from 0 to 3600")
    path = f"{HERE.parent.parent / 'build'}{os.pathsep}{os.environ['PATH']}"
    settings.program = settings.program or shutil.which("shardloss", path=path) or "shardloss"

    lines, wanted = {}, set(settings.only or cases.CONTESTANTS) - set(settings.without)
    for group in settings.groups or cases.TABLE[settings.device]:
        for case in cases.of_group(group, settings.seed):
            who = tuple(name for name in case.who if name in wanted)
            shape, axis = settings.shape or (case.shape, case.axis)
            if who and settings.match in str(case):
                case = replace(case, who=who, shape=shape, axis=axis)
                lines[group, str(case)] = Line(group, case)
    if not lines:
        parser.error("no case is left")
    return settings, list(lines.values())


def allocator(settings: argparse.Namespace, glibc: bool) -> str | None:
    """With glibc's, page faults would make the peers several times slower."""
    if glibc or settings.device == "cuda":
        return None
    trial = subprocess.run(["true"], env=os.environ | {"LD_PRELOAD": TCMALLOC}, capture_output=True)
    if trial.stderr:
        sys.exit("tcmalloc is missing: apt-get install libtcmalloc-minimal4")
    return TCMALLOC


def run(settings: argparse.Namespace, lines: list[Line], launcher: str, glibc: bool) -> None:
    """One launch serves all its cases, as PyTorch takes seconds to start. If a contestant ends it,
    another launch takes the rest."""
    plan = [
        (line, name)
        for line in lines
        for name in line.case.who
        if (cases.CONTESTANTS[name][0], line.case.glibc) == (launcher, glibc)
    ]
    ranks = 1 if launcher == "alone" else settings.ranks
    while plan:
        with tempfile.TemporaryDirectory() as folder:
            work = settings, launcher, [(line.case, name) for line, name in plan]
            Path(folder, "plan").write_bytes(pickle.dumps(work))
            Path(folder, "results").touch()
            command = launch.python(launcher, ranks, str(HERE / "worker.py"), folder)
            env = launch.environment(ranks, allocator(settings, glibc))
            failure = "interrupted"
            try:
                status = subprocess.call(command, env=env, stdin=subprocess.DEVNULL, stdout=2)
                failure = f"its launch ended with status {status}"
            finally:
                results = list(map(json.loads, Path(folder, "results").read_text().splitlines()))
                for (line, name), result in zip(
                    plan, [*results, {"failure": failure}], strict=False
                ):
                    line.results[name] = result
        plan = plan[len(results) + 1 :]


def main() -> int:
    settings, lines = parse()
    if settings.list:
        for line in lines:
            print(f"{line.group}: {line.case}: {' '.join(line.case.who)}")
        return 0
    if settings.device == "cuda":
        os.environ.setdefault("SHARDLOSS_DEVICE", "cuda")
    with contextlib.suppress(KeyboardInterrupt):  # what was measured until then is reported
        for launcher, glibc in itertools.product(("torchrun", "mpirun", "alone"), (False, True)):
            run(settings, lines, launcher, glibc)
    if settings.json:
        settings.json.write_text(json.dumps(report.records(lines), indent=1) + "\n")
    groups = {line.group: [same for same in lines if same.group == line.group] for line in lines}
    print(f"Times are in ms, on {settings.device}. Ranks, where sharded: {settings.ranks}.")
    for group in groups.values():
        print(f"\n{report.table(group)}")
    failures = [failure for line in lines for failure in report.failures(line)]
    for failure in failures:
        print(failure, file=sys.stderr)
    if settings.picture:
        report.draw(groups[lines[0].group], settings.picture)
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
