#!/usr/bin/env python3
"""Run random queries on Drumlin and on PostgreSQL, and report those whose answers differ.

usage: compare_queries.py DRUMLIN_URL POSTGRES_URL [--seed N] [--queries N] [--rows N] [--cases FILE]

The queries nest joins, subqueries, grouping, windows and set operations over small tables that are full of NULLs and
duplicates. Each has one right answer and cannot fail. A seed replays its run. Needs psycopg 3.
"""

import argparse
import json
import random
import sys
import uuid
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

import psycopg

TABLES = ("t1", "t2", "t3")
COLUMNS = ("a", "b", "c")
COMPARISONS = ("=", "=", "<>", "<", "<=", ">", ">=")

Answer = list[list[str | None]] | str


class Generator:
    """Writes SQL over integers. A scope is the list of expressions that a place in the query may name."""

    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.aliases = 0
        self.tables = list(TABLES)

    def one_of(self, *choices: Callable[[], str]) -> str:
        return self.random.choice(choices)()

    def pick(self, *choices: str) -> str:
        return self.random.choice(choices)

    def chance(self, probability: float) -> bool:
        return self.random.random() < probability

    def alias(self) -> str:
        self.aliases += 1
        return f"x{self.aliases}"

    def setup(self, rows: int) -> list[str]:
        def cell(highest: int) -> str:
            return "NULL" if self.chance(0.15) else str(self.random.randint(0, highest))

        statements = []
        for table, count in zip(TABLES, (rows, rows // 2, rows // 5)):
            values = ", ".join(f"({cell(rows)}, {cell(4)}, {cell(8)})" for _ in range(max(count, 1)))
            statements += [f"CREATE TABLE {table} (a int, b int, c int)", f"INSERT INTO {table} VALUES {values}"]
        return statements

    def value(self, scope: list[str], depth: int) -> str:
        if depth <= 0 or self.chance(0.55):
            return self.pick(*scope) if scope and self.chance(0.9) else str(self.random.randint(0, 5))

        def part() -> str:
            return self.value(scope, depth - 1)

        return self.one_of(
            lambda: f"({part()} {self.pick('+', '-')} {part()})",
            lambda: f"coalesce({part()}, {part()})",
            lambda: f"CASE WHEN {self.condition(scope, depth - 1)} THEN {part()} {self.pick('', 'ELSE 0')} END",
            lambda: f"({self.single_value(scope, depth - 1)})",
            lambda: f"({self.single_value(scope, depth - 1)})",
        )

    def condition(self, scope: list[str], depth: int) -> str:
        def value() -> str:
            return self.value(scope, depth - 1)

        def part() -> str:
            return self.condition(scope, depth - 1)

        negation, comparison = self.pick("", "NOT"), self.pick(*COMPARISONS)
        if depth <= 0 or self.chance(0.4):
            return self.one_of(
                lambda: f"{value()} {comparison} {value()}",
                lambda: f"{value()} {comparison} {self.random.randint(0, 5)}",
                lambda: f"{value()} IS {negation} NULL",
                lambda: f"{value()} {negation} IN (1, 2, {self.pick('3', '4', 'NULL')})",
            )
        return self.one_of(
            lambda: f"({part()} AND {part()})",
            lambda: f"({part()} OR {part()})",
            lambda: f"NOT ({part()})",
            lambda: f"({part()}) IS {negation} {self.pick('TRUE', 'FALSE', 'UNKNOWN')}",
            lambda: f"{negation} EXISTS ({self.query(scope, 1, depth - 1)})",
            lambda: f"{value()} {negation} IN ({self.query(scope, 1, depth - 1)})",
            lambda: f"({value()}, {value()}) {negation} IN ({self.query(scope, 2, depth - 1)})",
            lambda: f"{value()} {comparison} {self.pick('ANY', 'ALL')} ({self.query(scope, 1, depth - 1)})",
        )

    def link(self, left: list[str], right: list[str], depth: int) -> str:
        """A condition between two scopes, most often an equality."""
        link = f"{self.pick(*left)} {self.pick('=', '=', '=', '=', '<', '<>')} {self.pick(*right)}"
        if self.chance(0.4):
            return f"({link} {self.pick('AND', 'AND', 'OR')} {self.condition(left + right, depth)})"
        return link

    def source(self, outer: list[str], before: list[str], depth: int) -> tuple[str, list[str]]:
        alias = self.alias()
        columns = [f"{alias}.{column}" for column in COLUMNS]
        if depth <= 0 or self.chance(0.6):
            return f"{self.pick(*self.tables)} {alias}", columns
        lateral = "LATERAL " if before else ""
        if self.chance(0.15):
            items = ", ".join(self.value(outer + before, 0) for _ in range(self.random.randint(1, 3)))
            return f"{lateral}unnest(ARRAY[{items}]) WITH ORDINALITY {alias}(a, b)", columns[:2]
        return f"{lateral}({self.query(outer + before, 3, depth - 1)}) {alias}(a, b, c)", columns

    def rows(self, outer: list[str], depth: int) -> tuple[str, list[str]]:
        """FROM and WHERE, and the columns that they give."""
        text, scope = self.source(outer, [], depth)
        for _ in range(self.random.choice((0, 0, 1, 1, 2)) if depth > 0 else 0):
            kind = self.pick("JOIN", "JOIN", "LEFT JOIN", "LEFT JOIN", "RIGHT JOIN", "FULL JOIN")
            right, columns = self.source(outer, scope if kind in ("JOIN", "LEFT JOIN") else [], depth)
            # PostgreSQL wants an equality for a full join.
            equality = f"{self.pick(*scope)} = {self.pick(*columns)}"
            text += f" {kind} {right} ON {equality if kind == 'FULL JOIN' else self.link(scope, columns, depth - 1)}"
            scope = scope + columns
        conditions = [self.link(scope, outer, depth - 1)] if outer and self.chance(0.7) else []
        conditions += [self.condition(scope + outer, depth)] if self.chance(0.5) else []
        return f"FROM {text}" + (" WHERE " + " AND ".join(conditions) if conditions else ""), scope

    def aggregate(self, scope: list[str], depth: int) -> str:
        argument = self.pick(*scope)
        if self.chance(0.2):
            argument += f" + {self.value(scope, depth)}"
        call = self.pick(
            "count(*)", *(f"{name}{argument})" for name in ("count(", "count(DISTINCT ", "sum(", "min(", "max("))
        )
        if self.chance(0.15):
            call += f" FILTER (WHERE {self.pick(*scope)} > 1)"
        return f"{call}::int"

    def window(self, scope: list[str]) -> str:
        call = self.pick("rank()", "dense_rank()", "count(*)", f"sum({self.pick(*scope)})", f"max({self.pick(*scope)})")
        partition = f"PARTITION BY {self.pick(*scope)}" if self.chance(0.6) else ""
        order = f"ORDER BY {self.pick(*scope)} {self.pick('', 'DESC')}" if self.chance(0.7) else ""
        return f"({call} OVER ({partition} {order}))::int"

    def single_value(self, outer: list[str], depth: int) -> str:
        if self.chance(0.3):
            return f"({self.select(outer, 1, depth)}) ORDER BY 1 {self.pick('', 'DESC')} LIMIT 1"
        rows, scope = self.rows(outer, depth)
        return f"SELECT {self.aggregate(scope, depth)} {rows}"

    def select(self, outer: list[str], width: int, depth: int) -> str:
        rows, scope = self.rows(outer, depth)
        if self.chance(0.7):
            items = [self.window(scope) if self.chance(0.1) else self.value(scope + outer, depth) for _ in range(width)]
            return f"SELECT {'DISTINCT ' if self.chance(0.15) else ''}{', '.join(items)} {rows}"
        keys = self.random.sample(scope, self.random.randint(0, 2))
        grouping = self.pick("{}", "{}", "{}", "ROLLUP ({})", "CUBE ({})").format(", ".join(keys)) if keys else "()"
        items = [self.pick(*keys) if keys and self.chance(0.5) else self.aggregate(scope, depth) for _ in range(width)]
        having = f" HAVING {self.condition([*keys, *outer, 'count(*)'], 0)}" if self.chance(0.3) else ""
        return f"SELECT {', '.join(items)} {rows} GROUP BY {grouping}{having}"

    def query(self, outer: list[str], width: int, depth: int) -> str:
        if depth > 0 and self.chance(0.1):
            name, definition = self.alias(), self.query(outer, 3, depth - 1)
            self.tables += [name, name]
            body = self.query(outer, width, depth - 1)
            del self.tables[-2:]
            return f"WITH {name}(a, b, c) AS ({definition}) SELECT * FROM ({body}) {self.alias()}"
        text = self.select(outer, width, depth)
        if self.chance(0.15):
            operation = f"{self.pick('UNION', 'INTERSECT', 'EXCEPT')} {self.pick('', 'ALL')}"
            text = f"{text} {operation} {self.select(outer, width, depth - 1)}"
        if self.chance(0.15):
            order = ", ".join(f"{position + 1} {self.pick('', 'DESC', 'NULLS FIRST')}" for position in range(width))
            text += f" ORDER BY {order} LIMIT {self.random.randint(1, 4)} {self.pick('', '', 'OFFSET 1')}"
        return text


def answer(connection: psycopg.Connection, sql: str) -> Answer:
    """The sorted rows as text, or the error."""
    try:
        rows = [[None if value is None else str(value) for value in row] for row in connection.execute(sql.encode())]
    except psycopg.Error as error:
        return f"{error.sqlstate} {error}"
    return sorted(rows, key=json.dumps)


def prepare(stack: ExitStack, url: str, setup: list[str]) -> psycopg.Connection:
    connection = stack.enter_context(psycopg.connect(url, autocommit=True, prepare_threshold=None))
    schema = f"compare_{uuid.uuid4().hex[:12]}"
    for statement in [
        f"CREATE SCHEMA {schema}",
        f"SET search_path TO {schema}",
        *setup,
        "SET statement_timeout = '5s'",
    ]:
        connection.execute(statement.encode())
    stack.callback(connection.execute, f"DROP SCHEMA {schema} CASCADE".encode())
    return connection


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("drumlin")
    parser.add_argument("postgres")
    parser.add_argument("--seed", type=int, default=random.randrange(1_000_000))
    parser.add_argument("--queries", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=30, help="the rows of the largest table")
    parser.add_argument("--depth", type=int, default=2, help="how deep queries nest")
    parser.add_argument("--cases", type=Path, help="also write the queries, with PostgreSQL's answers, as SQL cases")
    args = parser.parse_args()

    generator = Generator(args.seed)
    setup, cases, different = generator.setup(args.rows), [], 0
    with ExitStack() as stack:
        drumlin, postgres = prepare(stack, args.drumlin, setup), prepare(stack, args.postgres, setup)
        for number in range(args.queries):
            sql = generator.query([], 2, args.depth)
            expected = answer(postgres, sql)
            if isinstance(expected, str):
                continue
            cases.append({"name": f"generated: query {number}", "setup": setup, "sql": sql, "rows": expected})
            if (found := answer(drumlin, sql)) != expected:
                different += 1
                print(f"{sql}\n  expected {str(expected)[:200]}\n  found    {str(found)[:200]}")
    if args.cases:
        args.cases.write_text("".join(json.dumps(case) + "\n" for case in cases))
    print(f"seed {args.seed}: {different} of {len(cases)} queries differ")
    return 1 if different else 0


if __name__ == "__main__":
    sys.exit(main())
