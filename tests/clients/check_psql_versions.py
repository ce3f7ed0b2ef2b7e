"""Every backslash command that reads the catalog, in psql 18 and in Debian's older psql."""

import os
import subprocess

from harness import Check, Target, check, holds, main

SETUP = """
CREATE VIEW unpaid AS SELECT id FROM orders WHERE NOT paid;
CREATE MATERIALIZED VIEW total AS SELECT sum(amount) FROM orders;
CREATE SEQUENCE tickets;
CREATE TABLE logs (at DateTime, line String, INDEX words line TYPE text) ENGINE = MergeTree ORDER BY at;
"""

LISTINGS = """d dt dv dm di ds dE da dA dAc dAf dAo dAp db dc dconfig dC dd dD ddp des det deu dew df dF dFd dFp dFt dg
dl dL dn do dO dp dP drds dRp dRs dT du dx dX dy l z"""

SHOWN = {
    r"\l": ["UTF8"],
    r"\l+": ["pg_default"],
    r"\d orders": ["character varying(40)", '"orders_pkey" PRIMARY KEY, btree (id)'],
    r"\d+ logs": ["order_by=at", '"words" text (line)'],
    r"\d+ unpaid": ["View definition:", "WHERE NOT paid"],
    r"\d+ total": ["sum(amount)"],
    r"\d+ orders_pkey": ["primary key, btree"],
    r"\d tickets": ["9223372036854775807"],
    r"\d pg_class": ["relname"],
    r"\d system.parts": ["bytes_on_disk"],
    r"\sv unpaid": ["CREATE OR REPLACE VIEW"],
    r"\df+ lower": ["lower"],
    r"\daS sum": ["sum"],
    r"\dTS+ int4": ["integer"],
    r"\dconfig+ work_mem": ["4MB"],
    r"\du": ["Superuser"],
}


def psql(program: str, t: Target, *commands: str) -> str:
    commands = (f"SET search_path TO {t.schema}", *commands)
    argv = [program, "-XwA", "-d", t.url, *(f"--command={command}" for command in commands)]
    done = subprocess.run(argv, capture_output=True, encoding="utf-8", timeout=50)
    if "ERROR" in done.stderr or "error" in done.stderr or "invalid command" in done.stderr:
        raise AssertionError(done.stderr)
    return done.stdout


def listings(program: str) -> Check:
    def body(t: Target) -> None:
        t.sql(SETUP)
        commands = [f"\\{name}{more}" for name in LISTINGS.split() for more in ("", "+") if name + more != "z+"]
        holds(psql(program, t, *commands), "orders_pkey|index", "tickets|sequence", "total|materialized view")

    return body


def descriptions(program: str) -> Check:
    def body(t: Target) -> None:
        t.sql(SETUP)
        for command, parts in SHOWN.items():
            holds(psql(program, t, command), *parts)

    return body


if __name__ == "__main__":
    for age, program in [("new", "psql"), ("old", os.environ["OLD_PSQL"])]:
        check(f"{age} psql runs every listing")(listings(program))
        check(f"{age} psql describes each kind of object")(descriptions(program))
    main("psql_versions", seconds=60)
