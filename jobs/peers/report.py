"""The results as Markdown tables, and as a picture."""

import fnmatch
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from cases import CONTESTANTS, Case, is_ours


@dataclass
class Line:
    group: str
    case: Case
    # By contestant: `time` and `floor` in ms, `MiB`, and `error`; or `failure`.
    results: dict[str, dict[str, Any]] = field(default_factory=dict)


def failures(line: Line) -> list[str]:
    return [f"{line.case}: {n}: {r['failure']}" for n, r in line.results.items() if "failure" in r]


def ratios(line: Line, lines: list[Line]) -> Iterator[tuple[str, float, str]]:
    """The heading, the value and any missed target of each ratio whose terms were measured."""
    columns = {
        (n, key): value for n, result in line.results.items() for key, value in result.items()
    }
    plain = line.group, str(replace(line.case, feature="plain"))
    for other in lines:
        if other is not line and (other.group, str(other.case)) == plain:
            columns |= {(n, "plain"): r["time"] for n, r in other.results.items() if "time" in r}

    def least(term: str) -> float:
        pattern, _, key = term.partition(":")
        names = fnmatch.filter(line.results, pattern)
        return min(
            (columns[n, k] for n, k in columns if n in names and k == (key or "time")),
            default=math.nan,
        )

    for ratio in line.case.ratios:
        heading, sign, target = [*ratio.split(), ">=", "0"][:3]
        over, _, under = heading.partition("/")
        value = least(over) / (max(least(under), 1e-9) if under else 1)
        if not math.isnan(value):
            met = value >= float(target) if sign == ">=" else value <= float(target)
            yield heading, value, "" if met else target


def _number(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:#.3g}" if value >= 0.01 else f"{value:.2g}"


def _cells(line: Line, lines: list[Line]) -> dict[str, str]:
    results = {name: line.results[name] for name in line.case.who if name in line.results}
    cells = {name: _number(r["time"]) if "time" in r else "failed" for name, r in results.items()}
    cells |= {f"{name}:MiB": _number(r["MiB"]) for name, r in results.items() if "MiB" in r}
    for heading, value, missed in ratios(line, lines):
        cells[heading] = _number(value) + f" (misses {missed})" * bool(missed)
    return cells


def table(lines: list[Line]) -> str:
    """Of one group. Its cases are the rows, unless they are few beside its columns."""
    cells = [_cells(line, lines) for line in lines]
    headings = list(dict.fromkeys(heading for row in cells for heading in row))
    headings.sort(key=lambda heading: "/" in heading)
    rows = [[lines[0].group, *headings]]
    for line, row in zip(lines, cells, strict=True):
        rows.append([str(line.case), *(row.get(heading, "") for heading in headings)])
    if len(headings) > 10 + len(lines):
        rows = [list(column) for column in zip(*rows, strict=True)]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)


def records(lines: list[Line]) -> list[dict[str, Any]]:
    return [
        {
            "group": line.group,
            "case": str(line.case),
            "results": line.results,
            "ratios": {name: {"value": v, "misses": m} for name, v, m in ratios(line, lines)},
            "failures": failures(line),
        }
        for line in lines
    ]


def draw(lines: list[Line], path: Path) -> None:
    """Bars of the times, with a panel for each case."""
    from matplotlib.figure import Figure

    figure = Figure(figsize=(2.5 + 3.5 * len(lines), 3.2), layout="constrained")
    panels = figure.subplots(1, len(lines), sharex=True, sharey=True, squeeze=False)[0]
    for panel, line in zip(panels, lines, strict=True):
        names = [name for name in CONTESTANTS if "time" in line.results.get(name, {})]
        names = [name for name in names if "-mpi" not in name and name != "c-separate"]
        bars = panel.barh(
            [CONTESTANTS[name][1] for name in names],
            [line.results[name]["time"] for name in names],
            color=["tab:blue" if is_ours(name) else "darkgray" for name in names],
        )
        panel.bar_label(bars, fmt=_number, padding=3)
        panel.set(title=str(line.case), xlabel="milliseconds")
        panel.spines[["top", "right"]].set_visible(False)
    panels[0].invert_yaxis()
    figure.savefig(path, dpi=110)
