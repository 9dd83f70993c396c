"""Draws the times in the JSON of compare.py as bars, with a panel for each case."""

import argparse
import json
from pathlib import Path

import contest
from matplotlib.figure import Figure

LABELS = {
    "c": "shardloss, C, in place",
    "python-mpi": "shardloss, Python",
    "python-mpi-inplace": "shardloss, Python, in place",
    "torch": "PyTorch, unsharded",
    "torch-compiled": "PyTorch, unsharded, compiled",
    "megatron": "Megatron",
    "megatron-fused": "Megatron, fused",
    "loss-parallel": "PyTorch loss_parallel",
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="PNG, SVG or PDF")
    parser.add_argument("--match", default="", help="only the cases that hold this text")
    arguments = parser.parse_args()
    lines = [
        line
        for line in json.loads(arguments.results.read_text())
        if line["name"] in LABELS and arguments.match in line["case"]
    ]
    cases = list(dict.fromkeys(line["case"] for line in lines))
    if not cases:
        parser.error("no case matches")
    figure = Figure(figsize=(2 + 3.5 * len(cases), 3), layout="constrained")
    panels = figure.subplots(1, len(cases), sharex=True, sharey=True, squeeze=False)[0]
    for panel, case in zip(panels, cases, strict=True):
        times = {line["name"]: line["time_us"] / 1e3 for line in lines if line["case"] == case}
        colours = ["tab:blue" if name in contest.OURS else "darkgray" for name in times]
        bars = panel.barh([LABELS[name] for name in times], list(times.values()), color=colours)
        panel.bar_label(bars, fmt="%.3g", padding=3)
        panel.set(title=case, xlabel="milliseconds")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(arguments.picture, dpi=110)


if __name__ == "__main__":
    main()
