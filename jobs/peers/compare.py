"""Times shardloss and its peers in one run, on the same two cores, with a caching allocator.

Suites:
  loss      loss and gradient, through C and Python, against every peer
  features  each loss option, against the same computation in PyTorch
  axis      softmax on an axis that is not the last
  scale     an input, and one ten times as large
"""

import argparse
import itertools
import sys
from dataclasses import dataclass, field

import contest
from cases import DTYPES, FEATURES, LOGIT_OPS, Case


@dataclass
class Suite:
    shapes: list[str]
    names: list[str]
    ops: list[str] = field(default_factory=lambda: ["loss-grad"])
    features: list[str] = field(default_factory=lambda: ["plain"])


SUITES = {
    "loss": Suite(
        ["2048x50257", "1024x128256", "4099x32003", "301x262147", "32x32000"],
        [name for name in contest.RANKS if not name.endswith("-1") and name != "program"],
    ),
    "features": Suite(["1024x50257"], ["c", "python-mpi", "torch"], features=list(FEATURES)),
    "axis": Suite(
        ["10x4x32x16384:2", "8x32000x128:1", "50257x512:0"],
        ["c-1", "c", "python-1", "torch"],
        ops=["softmax"],
    ),
    "scale": Suite(["1024x50257", "10240x50257", "1024x502570"], ["c"]),
}

COLUMNS = {
    "time_us": ("ms", 1e3, 3),
    "peak_bytes": ("peak MiB", 2**20, 1),
    "vs_unsharded": ("x unsharded", 1, 2),
    "vs_sharded": ("x sharded", 1, 2),
    "of_floor": ("of floor", 1, 2),
    "of_plain": ("of plain", 1, 2),
}
LEGEND = """
x unsharded, x sharded: times as fast as the fastest such peer in this run.
of floor, of plain: time over that of a plain pass over the bytes, and of the loss with no options.
peak MiB: what one warm call adds to resident memory beyond its inputs, on all ranks together."""


def shape_and_axis(text: str) -> tuple[tuple[int, ...], int]:
    lengths, _, axis = text.partition(":")
    return tuple(map(int, lengths.split("x"))), int(axis or -1)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("suite", nargs="?", choices=SUITES, default="loss")
    parser.add_argument(
        "--shapes", nargs="+", type=shape_and_axis, metavar="AxB[:AXIS]", help="such as 32x32000"
    )
    parser.add_argument("--dtypes", nargs="+", choices=DTYPES, default=["f32", "bf16"])
    parser.add_argument("--ops", nargs="+", choices=LOGIT_OPS)
    parser.add_argument(
        "--features", nargs="+", choices=FEATURES, metavar="NAME", help=", ".join(FEATURES)
    )
    parser.add_argument("--no-memory", action="store_true", help="skip the peaks, to save time")
    contest.add_arguments(parser, seconds=1)
    return parser.parse_args()


def main() -> int:
    arguments = parse_arguments()
    suite = SUITES[arguments.suite]
    cases = [
        Case(op, shape, dtype, feature, axis)
        for op, (shape, axis), dtype, feature in itertools.product(
            arguments.ops or suite.ops,
            arguments.shapes or map(shape_and_axis, suite.shapes),
            arguments.dtypes,
            arguments.features or suite.features,
        )
        if feature == "plain" or op.startswith("loss")
    ]
    table = contest.run(arguments, cases, arguments.only or suite.names, not arguments.no_memory)
    lines = contest.records(table)
    for line in lines:
        plain = table.get(Case(line["op"], line["shape"], line["dtype"], axis=line["axis"]))
        if line["feature"] != "plain" and plain:
            line["of_plain"] = line["time_us"] / plain[line["name"]]["time_us"]
    contest.print_table(lines, COLUMNS)
    print(LEGEND)
    return contest.finish(arguments, lines)


if __name__ == "__main__":
    sys.exit(main())
