from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from uuid import uuid4

import front
import pyarrow as pa
import pytest
import tables
from harness import Drumlin, Relay
from pyiceberg.table import Table


@pytest.fixture
def bare(tmp_path: Path) -> Iterator[Drumlin]:
    """A server with no catalog."""
    server = Drumlin(tmp_path)
    yield server
    server.kill()
    assert "panicked" not in server.log.read_text()


@pytest.fixture
def db(bare: Drumlin) -> Drumlin:
    """A server to which the lake is attached as `unity`."""
    bare(front.statement("drumlin", "unity"))
    return bare


@pytest.fixture
def catalog() -> Iterator[Relay]:
    relay = Relay(front.FRONT)
    yield relay
    relay.stop()


@pytest.fixture
def s3() -> Iterator[Relay]:
    relay = Relay(front.S3)
    yield relay
    relay.stop()


@pytest.fixture
def new_table() -> Iterator[Callable[..., tuple[Table, str]]]:
    """Makes an Iceberg table for one test, and gives it with its name in SQL."""
    names = []

    def create(schema: pa.Schema | None = None, **more: Any) -> tuple[Table, str]:
        names.append(f"scratch.t{uuid4().hex}")
        return tables.create(names[-1], schema or tables.numbered([]).schema, **more), f"unity.{names[-1]}"

    yield create
    for name in names:
        tables.catalog.drop_table(name)
