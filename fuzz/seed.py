#!/usr/bin/env python3
"""Start each target's corpus, in fuzz/corpus, from the statements and the literals of the SQL cases."""

import hashlib
import json
import re
from pathlib import Path

HERE = Path(__file__).parent
TYPE_COUNT_MAX = 64


def add(target: str, data: bytes) -> None:
    folder = HERE / "corpus" / target
    folder.mkdir(parents=True, exist_ok=True)
    (folder / hashlib.sha1(data).hexdigest()).write_bytes(data)


def main() -> None:
    cases = "".join(path.read_text() for path in (HERE.parent / "tests/cases").glob("*.jsonl"))
    strings = {json.loads(text) for text in re.findall(r'"(?:[^"\\]|\\.)*"', cases)}
    statements = sorted(text for text in strings if re.match(r"[A-Z]{3,} ", text) and len(text) < 1000)
    for statement in statements:
        add("sql", statement.encode())
    literals = {match for statement in statements for match in re.findall(r"'([^']*)'::(\w+)", statement)}
    for literal, _ in list({name: (text, name) for text, name in sorted(literals)}.values()):
        for ty in range(TYPE_COUNT_MAX):
            add("values", bytes([ty, literal.startswith("{")]) + literal.encode())
    binary = b"PGCOPY\n\xff\r\n\0" + bytes(8) + b"\0\3\0\0\0\1x\0\0\0\4\0\0\0\1\xff\xff\xff\xff\xff\xff"
    for options in range(6):
        for data in (b"a\\tb\t1\t\\N\n\\.\n", b'a,b,c\r\n"x""\n",2,\\x00\r\n', binary):
            add("copy", bytes([options, 7]) + data)
    for target in ("part", "log"):
        add(target, bytes(3))


if __name__ == "__main__":
    main()
