#!/usr/bin/env python3
"""Draw the query times that compare.py wrote with --json.

usage: chart.py FIGURES.json OUT.svg --title TEXT      (needs matplotlib)
"""

import argparse
import json
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure
from matplotlib.ticker import StrMethodFormatter

ENGINES = {"drumlin": ("Drumlin", "#0b6e4f", "o"), "clickhouse": ("ClickHouse", "#d08c00", "s"),
           "duckdb": ("DuckDB", "#5b6bbf", "^")}  # fmt: skip


def draw(rows: dict[str, dict[str, float]], title: str) -> Figure:
    figure = Figure(figsize=(8.5, 1.3 + 0.3 * len(rows)), layout="constrained")
    axes = figure.subplots()
    for engine, (label, color, marker) in ENGINES.items():
        axes.scatter([row[engine] for row in rows.values()], list(rows), label=label, color=color, marker=marker)
    axes.invert_yaxis()
    axes.set(xscale="log", xlabel="milliseconds (log scale; less is better)", axisbelow=True)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:g}"))
    axes.grid(color="#e4e4e4")
    leads = axes.secondary_yaxis("right")
    leads.set_yticks(range(len(rows)), [f"{row['lead']:.1f}x" for row in rows.values()])
    leads.set_ylabel("lead over the better peer")
    axes.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=len(ENGINES), frameon=False)
    figure.suptitle(title)
    return figure


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("figures", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--title", required=True)
    args = parser.parse_args()
    report = json.loads(args.figures.read_text())
    # The same figures then give the same file.
    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "drumlin"})
    draw(report["queries"] | {"geometric mean": report["mean"]}, args.title).savefig(args.out, metadata={"Date": None})


if __name__ == "__main__":
    main()
