#!/usr/bin/env python3
"""Model the time of loss and gradient, check the model against a run, and project it.

Reads the JSON of
  shardloss bench --op loss-grad,three-allreduce --ranks 1,N --scaling weak --json
The model takes only the kernel's time on one rank, and the link's latency and bandwidth from plain
MPI messages. Nothing is fitted to the runs that it is checked against. docs/clusters.md has the
formulas.
"""

import argparse
import json
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

Result = dict[str, Any]

OURS, BASELINE = "loss-grad", "three-allreduce"
PROJECTED_RANKS = (4, 16, 64, 256, 1024)

# The library's constants, from collective/.
PACKET_BYTES, HEADER_BYTES, RECORD_BYTES, PACKET_ROWS = 3664, 592, 12, 64
SLOW_MESSAGE_US, SLOW_FIRST_PACKETS, MOST_DIRECT_RANKS = 20, 4, 16


@dataclass
class Link:
    hop_us: float
    gb_per_s: float

    def transfer_us(self, size: float) -> float:
        return size / self.gb_per_s / 1e3

    def doubling_us(self, ranks: int, size: float) -> float:
        """Recursive doubling, as in a blocking MPI_Allreduce."""
        return math.ceil(math.log2(ranks)) * (self.hop_us + self.transfer_us(size))

    def tree_us(self, ranks: int, size: float) -> float:
        """Up a binomial tree and down again, as in Open MPI's MPI_Iallreduce."""
        return 2 * self.doubling_us(ranks, size)

    def direct_us(self, ranks: int, size: float) -> float:
        return self.hop_us + (ranks - 1) * self.transfer_us(size)


def our_messages_us(link: Link, ranks: int, rows: int) -> float:
    slow = link.tree_us(ranks, PACKET_BYTES) > SLOW_MESSAGE_US
    first = SLOW_FIRST_PACKETS if slow else 1
    packets = math.ceil(rows * RECORD_BYTES / (PACKET_BYTES - HEADER_BYTES))
    # Each message's packets and records. With several tiles, scans hide all but about one's.
    if rows > first * PACKET_ROWS:
        messages = [(first, 0), (packets, rows), (1, 0)]
    else:
        messages = [(first, rows)] if slow else [(first, rows), (1, 0)]
    if slow and ranks <= MOST_DIRECT_RANKS:
        return sum(link.direct_us(ranks, HEADER_BYTES + n * RECORD_BYTES) for _, n in messages)
    return sum(link.tree_us(ranks, count * PACKET_BYTES) for count, _ in messages)


def step_us(op: str, kernel_us: float, link: Link, ranks: int, rows: int) -> float:
    if op == BASELINE:
        return kernel_us + 3 * link.doubling_us(ranks, 8 * rows)
    return kernel_us + our_messages_us(link, ranks, rows)


def link_of(result: Result) -> Link:
    return Link(result["link_hop_us"], result["link_gb_per_s"])


def shard_of(result: Result) -> tuple[str, int, int]:
    return result["dtype"], result["rows"], result["vocab"] // result["ranks"]


def print_check(runs: list[Result], kernel_us: dict[Any, float]) -> None:
    print("| op | type | rows | classes a rank | ranks | measured, us | model, us | error |")
    print("| --- | --- | --- | --- | --- | --- | --- | --- |")
    for run in runs:
        op, ranks, measured = run["op"], run["ranks"], run["time_us"]
        kernel = kernel_us[op, shard_of(run)] * max(1, run["threads_per_core"])
        model = step_us(op, kernel, link_of(run), ranks, run["rows"])
        cells = op, *shard_of(run), ranks, round(measured), round(model)
        print("|", " | ".join(map(str, cells)), f"| {model / measured - 1:+.0%} |")


def print_projection(link: Link, kernel_us: dict[Any, float]) -> None:
    print(f"A model, not a measurement: {link.hop_us:.4g} us a hop, {link.gb_per_s:.3g} GB/s, and")
    print(f"cores of its own for each rank. Microseconds of {OURS} / {BASELINE}.\n")
    print(
        "| type | rows | classes a rank |", " | ".join(f"{n} ranks" for n in PROJECTED_RANKS), "|"
    )
    print("| --- " * (3 + len(PROJECTED_RANKS)) + "|")
    for shard in dict.fromkeys(shard for _, shard in kernel_us):
        cells = [str(value) for value in shard]
        for ranks in PROJECTED_RANKS:
            times = (
                step_us(op, kernel_us[op, shard], link, ranks, shard[1]) for op in (OURS, BASELINE)
            )
            cells.append(" / ".join(f"{time:.0f}" for time in times))
        print("|", " | ".join(cells), "|")


def load(path: Path) -> tuple[list[Result], dict[Any, float]]:
    """The runs on several ranks, and each op's time on one rank with the same shard."""
    results = [r for r in json.loads(path.read_text()) if r["op"] in (OURS, BASELINE)]
    kernel_us = {(r["op"], shard_of(r)): r["time_us"] for r in results if r["ranks"] == 1}
    runs = [r for r in results if r["ranks"] > 1 and (r["op"], shard_of(r)) in kernel_us]
    if {run["op"] for run in runs} != {OURS, BASELINE}:
        raise ValueError("it needs both ops, on one rank and on more, with --scaling weak")
    return runs, kernel_us


def positive(text: str) -> float:
    if not 0 < float(text) < math.inf:
        raise ValueError(text)
    return float(text)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("results", type=Path)
    parser.add_argument("--hop-us", type=positive, help="project to a link with this latency")
    parser.add_argument("--gb-per-s", type=positive, help="and this bandwidth")
    arguments = parser.parse_args()
    try:
        runs, kernel_us = load(arguments.results)
    except (OSError, ValueError, KeyError, TypeError) as error:
        parser.error(f"cannot use {arguments.results}: {error!r}")
    print_check(runs, kernel_us)
    print()
    measured = link_of(max(runs, key=lambda run: run["ranks"]))
    link = Link(arguments.hop_us or measured.hop_us, arguments.gb_per_s or measured.gb_per_s)
    print_projection(link, kernel_us)


if __name__ == "__main__":
    main()
