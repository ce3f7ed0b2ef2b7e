#!/usr/bin/env python3
"""Draw which granules each kind of key reads, for docs/tables.md.

usage: draw_keys.py BINARY OUT.svg

One table of advertising rows is sorted by each key in turn. A box is the range of one granule in the two columns, with
each axis scaled by rank. It is coloured if EXPLAIN says that the filter keeps that granule.
"""

import argparse
import random
import re
import tempfile
from bisect import bisect_left, bisect_right
from dataclasses import dataclass
from pathlib import Path

import psycopg
from launch import launch

GRANULES, GRANULE_ROWS = 256, 256
COLUMNS = ["advertiser", "site"]
KEYS = ["(advertiser, site)", "(site, advertiser)", "zorder(advertiser, site)", "hilbert(advertiser, site)"]
# Each filter asks for the value at this rank of its column.
FILTER_RANKS = [0.62, 0.56]
PANEL, GAP, LEFT, TOP = 200, 22, 34, 34


@dataclass
class Granule:
    first_id: int
    ranges: list[tuple[int, int]]


def load_source(conn: psycopg.Connection) -> list[list[int]]:
    """Both columns are long-tailed, and their ranges differ. Gives the sorted values of each."""
    chance = random.Random(0)
    columns = [[int(100 * limit ** chance.random()) for _ in range(GRANULES * GRANULE_ROWS)] for limit in (50, 20_000)]
    conn.execute("CREATE TABLE source (id int, advertiser int, site int)")
    with conn.cursor().copy("COPY source FROM STDIN") as copy:
        for number, values in enumerate(zip(*columns)):
            copy.write_row((number, *values))
    return [sorted(values) for values in columns]


def sort_table(conn: psycopg.Connection, key: str) -> list[Granule]:
    """The exact index on `id` lets a filter name one granule."""
    conn.execute(
        f"""
        CREATE OR REPLACE TABLE t (id Int32, advertiser Int32, site Int32, INDEX one id TYPE set(0))
        ENGINE = MergeTree ORDER BY {key} SETTINGS index_granularity = {GRANULE_ROWS} AS TABLE source""".encode()
    )
    conn.execute("OPTIMIZE TABLE t FINAL")
    rows = conn.execute("SELECT id, advertiser, site FROM t").fetchall()
    columns = (list(zip(*rows[start : start + GRANULE_ROWS])) for start in range(0, len(rows), GRANULE_ROWS))
    return [Granule(ids[0], [(min(values), max(values)) for values in rest]) for ids, *rest in columns]


def kept(conn: psycopg.Connection, condition: str) -> int:
    plan = conn.execute(f"EXPLAIN SELECT id FROM t WHERE {condition}".encode()).fetchall()
    return int(re.findall(r"granules=(\d+)/", str(plan))[0])


def span(values: list[int], low: int, high: int) -> tuple[float, float]:
    """Where a range starts on an axis, and its length."""
    start, end = bisect_left(values, low), bisect_right(values, high)
    return PANEL * start / len(values), PANEL * (end - start) / len(values)


def box(axes: list[list[int]], ranges: list[tuple[int, int]], style: str) -> str:
    (x, width), (y, height) = (span(values, *ends) for values, ends in zip(axes, ranges))
    size = f'width="{max(width, 0.8):.1f}" height="{max(height, 0.8):.1f}"'
    return f'<rect class="{style}" x="{x:.1f}" y="{PANEL - y - height:.1f}" {size}/>'


def panel(conn: psycopg.Connection, granules: list[Granule], axes: list[list[int]], axis: int) -> str:
    value = axes[axis][int(FILTER_RANKS[axis] * len(axes[axis]))]
    condition = f"{COLUMNS[axis]} = {value}"
    is_read = [kept(conn, f"{condition} AND id = {granule.first_id}") == 1 for granule in granules]
    if sum(is_read) != kept(conn, condition):
        raise RuntimeError(f"the granules that {condition} keeps were not all found")
    boxes = sorted(zip(is_read, granules), key=lambda pair: pair[0])
    wanted = [(value, value) if other == axis else (values[0], values[-1]) for other, values in enumerate(axes)]
    label = f"one {COLUMNS[axis]}: {sum(is_read)} of {len(granules)}"
    return "".join(
        [
            *(box(axes, granule.ranges, "read" if read else "skipped") for read, granule in boxes),
            box(axes, wanted, "wanted"),
            f'<text x="{PANEL / 2}" y="{PANEL + 17}">{label}</text>',
        ]
    )


def draw(conn: psycopg.Connection) -> str:
    conn.execute("SET max_threads = 1")
    axes = load_source(conn)
    width, height = LEFT + len(KEYS) * (PANEL + GAP), TOP + 2 * (PANEL + 34) + 22
    parts = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" font-family="sans-serif">',
        "<style>text{font-size:13px;text-anchor:middle;fill:#222}.key{font-family:monospace;font-weight:bold}"
        ".skipped{fill:none;stroke:#9aa5b1;stroke-width:.4}.wanted{fill:#111}"
        ".read{fill:#f0883e;fill-opacity:.45;stroke:#c4540c;stroke-width:.5}</style>",
        f'<rect width="{width}" height="{height}" fill="#fff"/>',
        f'<text x="{width / 2}" y="{height - 8}">advertiser, by rank →</text>',
        f'<text transform="translate(18 {height / 2}) rotate(-90)">site, by rank →</text>',
    ]
    for column, key in enumerate(KEYS):
        granules, x = sort_table(conn, key), LEFT + column * (PANEL + GAP)
        parts.append(f'<text class="key" x="{x + PANEL / 2}" y="{TOP - 12}">{key}</text>')
        for axis in range(len(COLUMNS)):
            y = TOP + axis * (PANEL + 34)
            parts.append(f'<g transform="translate({x} {y})">{panel(conn, granules, axes, axis)}</g>')
    return "\n".join([*parts, "</svg>\n"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("binary")
    parser.add_argument("out", type=Path)
    args = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder, launch(args.binary, Path(folder) / "data") as server:
        with server.connect() as conn:
            args.out.write_text(draw(conn))


if __name__ == "__main__":
    main()
