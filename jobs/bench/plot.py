#!/usr/bin/env python3
"""Plot the results of `shardloss bench --json` or `--csv`.

Each swept quantity (rows, vocab, ranks) gets a row of panels. Results in which nothing was swept
become bars.
"""

import argparse
import csv
import io
import json
import math
import sys
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from matplotlib.axes import Axes
from matplotlib.figure import Figure

Result = dict[str, Any]

NAMES = ("op", "dtype", "scaling", "options", "file")
SIZES = ("rows", "vocab", "ranks")
METRICS = {
    "time_us": "time (µs); dotted: the floor",
    "gb_per_s": "GB/s",
    "floor_share": "share of the floor",
    "efficiency": "scaling efficiency",
}


def load(path: Path) -> list[Result]:
    text = path.read_text(encoding="utf-8-sig")
    records = (
        json.loads(text) if text.lstrip().startswith("[") else csv.DictReader(io.StringIO(text))
    )
    results = [
        {name: record[name] for name in NAMES[:-1]}
        | {size: int(record[size]) for size in SIZES}
        | {key: float(record[key] or math.nan) for key in (*METRICS, "floor_us")}
        | {"file": path.stem, "crowded": str(record["oversubscribed"]).lower() == "true"}
        for record in records
    ]
    for result in results:
        if result["scaling"] == "weak":
            result["vocab"] //= result["ranks"]
    if not results:
        raise ValueError("it holds no results")
    return results


def series(results: list[Result], keys: Iterable[str]) -> dict[str, list[Result]]:
    """Group results by `keys`, and name each group by the keys that tell groups apart."""
    varied = [key for key in keys if key == "op" or len({r[key] for r in results}) > 1]
    groups = defaultdict(list)
    for result in results:
        words = (f"{key} {result[key]}" if key in SIZES else result[key] for key in varied)
        # A file's name may hold dollar signs, which matplotlib would read as a formula.
        groups[", ".join(filter(None, words)).replace("$", r"\$")].append(result)
    return groups


def curves(results: list[Result], size: str) -> dict[str, list[Result]]:
    groups = series(results, (*NAMES, *(other for other in SIZES if other != size)))
    return {
        name: sorted(points, key=lambda point: point[size])
        for name, points in groups.items()
        if len({point[size] for point in points}) > 1
    }


def draw_curves(axes: Axes, groups: dict[str, list[Result]], size: str, metric: str) -> None:
    for index, (name, points) in enumerate(groups.items()):
        color, marker = f"C{index % 10}", "osD^v"[index // 10 % 5]
        x = [point[size] for point in points]
        axes.plot(x, [point[metric] for point in points], marker=marker, color=color, label=name)
        crowded = [(point[size], point[metric]) for point in points if point["crowded"]]
        if crowded:
            axes.plot(*zip(*crowded, strict=True), marker, color=color, markerfacecolor="white")
        if metric == "time_us":
            axes.plot(x, [point["floor_us"] for point in points], ":", color=color)
    ticks = sorted({point[size] for points in groups.values() for point in points})
    ticks = ticks[:: math.ceil(len(ticks) / 6)]
    axes.set_xscale("log")
    axes.set_xticks(ticks, [str(tick) for tick in ticks])
    axes.set_xticks([], minor=True)
    axes.set(xlabel=size, ylabel=METRICS[metric])
    if metric == "time_us":
        axes.set_yscale("log")
    else:
        axes.set_ylim(bottom=0)
    axes.grid(alpha=0.3)


def draw_bars(results: list[Result]) -> Figure:
    groups = series(results, (*NAMES, *SIZES))
    figure = Figure(figsize=(9, 1.5 + 0.35 * len(groups)), layout="constrained")
    axes = figure.subplots()
    last = [points[-1] for points in groups.values()]
    names = [
        name + " (oversubscribed)" * r["crowded"] for name, r in zip(groups, last, strict=True)
    ]
    axes.barh(names, [result["time_us"] for result in last], label="time")
    axes.barh(names, [result["floor_us"] for result in last], height=0.35, label="floor")
    axes.invert_yaxis()
    axes.set_xlabel("µs")
    axes.legend()
    return figure


def draw(results: list[Result]) -> Figure:
    swept = {size: groups for size in SIZES if (groups := curves(results, size))}
    if not swept:
        return draw_bars(results)
    heights = [max(3.6, 0.2 * len(groups)) for groups in swept.values()]
    figure = Figure(figsize=(15, sum(heights)), layout="constrained")
    panels = figure.subplots(len(swept), 3, squeeze=False, height_ratios=heights)
    for row, (size, groups) in zip(panels, swept.items(), strict=True):
        last = "efficiency" if size == "ranks" else "floor_share"
        for axes, metric in zip(row, ("time_us", "gb_per_s", last), strict=True):
            draw_curves(axes, groups, size, metric)
        row[-1].legend(loc="upper left", bbox_to_anchor=(1, 1), fontsize="small")
    if any(result["crowded"] for result in results):
        figure.suptitle("Hollow markers: more busy threads than cores", fontsize="medium")
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, nargs="+", help="JSON or CSV files")
    parser.add_argument("-o", "--output", type=Path, default="bench.png", help="PNG, SVG or PDF")
    arguments = parser.parse_args()
    results = []
    for path in arguments.results:
        try:
            results += load(path)
        except (OSError, ValueError, KeyError, TypeError) as error:
            parser.error(f"cannot read {path} as results of shardloss bench: {error!r}")
    try:
        draw(results).savefig(arguments.output)
    except (OSError, ValueError) as error:
        sys.exit(f"cannot write {arguments.output}: {error}")


if __name__ == "__main__":
    main()
