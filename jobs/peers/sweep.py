"""Looks for slow corners: times every operation and option on random shapes and awkward data.

Lines are sorted by their gap, which is above 1 where shardloss loses to PyTorch (from 100,000
logits up), or where the plain loss or softmax costs more than 2.5 times its usual time per logit
(from 500,000 logits and 1,000 classes up). Lines that neither rule covers follow, by their ratio
to the floor. A program's line is the whole process, so it is only ranked by the floor.
"""

import argparse
import math
import random
import sys
import tempfile
from typing import Any

import contest
from cases import DTYPES, FEATURES, LOGIT_OPS, LOSS_OPS, Case

NAMES = ["c", "c-1", "python-mpi", "python-1", "program", "program-1", "torch"]
USUAL_OPS = (*LOSS_OPS, "softmax")
USUAL_SHAPE = (1024, 50257)
MOST_ROWS, FEWEST_CLASSES, MOST_CLASSES = 100_000, 10, 20_000_000

# One round of draws goes through these, so it leaves out no operation or option.
KINDS = [
    *((op, "plain") for op in (*LOGIT_OPS, *USUAL_OPS, *USUAL_OPS)),
    *(("loss-grad", feature) for feature in FEATURES if feature != "plain"),
]

COLUMNS = {
    "time_us": ("ms", 1e3, 3),
    "ns_per_logit": ("ns/logit", 1, 3),
    "vs_unsharded": ("x PyTorch", 1, 2),
    "of_floor": ("of floor", 1, 2),
    "of_usual": ("of usual", 1, 2),
    "gap": ("gap", 1, 2),
}

FIRST_CALL = (
    "import numpy, shardloss; "
    "shardloss.cross_entropy_grad(numpy.zeros((32, 32000), 'f4'), numpy.zeros(32, int))"
)


def log_uniform(draw: random.Random, low: float, high: float) -> int:
    return round(math.exp(draw.uniform(math.log(low), math.log(high))))


def draw_shape(draw: random.Random, most_logits: int) -> tuple[tuple[int, ...], int]:
    logits = log_uniform(draw, 100_000, most_logits)
    classes = log_uniform(draw, max(FEWEST_CLASSES, logits / MOST_ROWS), min(MOST_CLASSES, logits))
    rows = max(1, logits // classes)
    inner = log_uniform(draw, 1, rows)
    last = (rows, classes), -1
    return draw.choice([last, last, ((classes, rows), 0), ((rows // inner, classes, inner), 1)])


def draw_case(seed: int, index: int, most_logits: int) -> Case:
    draw = random.Random(f"{seed} {index}")
    op, feature = KINDS[index % len(KINDS)]
    dtype = list(DTYPES)[(seed + index + index // len(KINDS) * (1 - len(KINDS))) % len(DTYPES)]
    shape, axis = draw_shape(draw, most_logits)
    awkward: list[dict[str, Any]] = [{}, {"spread": 30.0}]  # which makes exponentials denormal
    if axis == -1:
        awkward.append({"row_padding": draw.randrange(1, 64, 2)})
    if op in LOSS_OPS and "target" not in FEATURES[feature]:
        awkward.append({"ignored": 0.9})
    # Elsewhere a mask makes the loss infinite, or PyTorch's NaN.
    if not {"target", "label_smoothing", "entropy", "softcap"} & FEATURES[feature].keys():
        awkward.append({"masked": 0.9})
    return Case(op, shape, dtype, feature, axis, **draw.choice(awkward))


def has_usual_cost(case: Case) -> bool:
    large = case.logits >= 500_000 and case.vocab >= 1000
    return large and case.op in USUAL_OPS and case.feature == "plain"


def add_gaps(arguments: argparse.Namespace, table: contest.Table, lines: list[Any]) -> None:
    usual = {c: Case(c.op, USUAL_SHAPE, c.dtype) for c in table if has_usual_cost(c)}
    times = contest.run(arguments, list(usual.values()), ["c"], memory=False)
    cases = {str(case): case for case in table}
    for line in lines:
        case, gaps = cases[line["case"]], []
        if line["name"].startswith("program"):
            continue
        if case in usual:
            usual_ns = 1e3 * times[usual[case]]["c"]["time_us"] / usual[case].logits
            line["of_usual"] = line["ns_per_logit"] / usual_ns
            gaps.append(line["of_usual"] / 2.5)
        if case.logits >= 100_000 and "vs_unsharded" in line:
            gaps.append(1 / line["vs_unsharded"])
        if gaps:
            line["gap"] = max(gaps)


def time_starts(arguments: argparse.Namespace) -> list[dict[str, Any]]:
    """Whole processes on a small batch: with an empty kernel cache, and then again."""
    commands = {
        "program": contest.launcher(arguments, 2, arguments.program, "loss"),
        "program-1": [arguments.program, "loss"],
        "python-1": [sys.executable, "-c", FIRST_CALL],
    }
    lines = []
    for name, command in commands.items():
        with tempfile.TemporaryDirectory() as cache:
            for start in ("cold", "warm"):
                time_us = contest.output_of(command, POCL_CACHE_DIR=cache)[1]
                lines.append({"case": f"{start} start", "name": name, "time_us": time_us})
    return lines


def main() -> int:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--seed", type=int, default=random.randrange(10**6))
    parser.add_argument("--count", type=int, default=4 * len(KINDS), help="of cases to draw")
    parser.add_argument("--first", type=int, default=0, help="skip this many of the seed's cases")
    parser.add_argument("--most-logits", type=int, default=50_000_000)
    parser.add_argument("--no-starts", action="store_true", help="skip the cold and warm starts")
    contest.add_arguments(parser, seconds=0.1)
    arguments = parser.parse_args()

    print(f"# seed {arguments.seed}", flush=True)
    indices = range(arguments.first, arguments.first + arguments.count)
    cases = [draw_case(arguments.seed, index, arguments.most_logits) for index in indices]
    table = contest.run(arguments, cases, arguments.only or NAMES, memory=False)
    lines = [line for line in contest.records(table) if line["name"] in contest.OURS]
    add_gaps(arguments, table, lines)
    lines.sort(key=lambda line: (line.get("gap", 0), line.get("of_floor", 0)), reverse=True)
    if not arguments.no_starts:
        lines += time_starts(arguments)
    contest.print_table(lines, COLUMNS)
    return contest.finish(arguments, lines)


if __name__ == "__main__":
    sys.exit(main())
