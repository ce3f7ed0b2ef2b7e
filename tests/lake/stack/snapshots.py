"""Writes what pyiceberg has no call for: equality deletes, compactions, and files that lack a column."""

import io
import json
import secrets
import time
from collections.abc import Sequence
from typing import Any
from uuid import uuid4

import front
import pyarrow as pa
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.io.pyarrow import schema_to_pyarrow
from pyiceberg.table import Table
from pyiceberg.typedef import Record


class DeleteManifestWriter(manifest.ManifestWriterV2):
    def content(self) -> manifest.ManifestContent:
        return manifest.ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return super()._meta | {"content": "deletes"}


def write_file(
    table: Table,
    rows: pa.Table,
    partition: Sequence[Any] = (),
    deletes_by: Sequence[str] = (),
    claimed_format: str = "PARQUET",
) -> manifest.DataFile:
    """Stores rows, or the keys of deleted rows, under the table's field ids."""
    schema, content = schema_to_pyarrow(table.schema()), io.BytesIO()
    pq.write_table(rows.cast(pa.schema(schema.field(name) for name in rows.column_names)), content)
    path = f"{table.location()}/data/{uuid4()}.parquet"
    with table.io.new_output(path).create() as output:
        output.write(content.getvalue())
    return manifest.DataFile.from_args(
        content=manifest.DataFileContent.EQUALITY_DELETES if deletes_by else manifest.DataFileContent.DATA,
        file_path=path,
        file_format=manifest.FileFormat(claimed_format),
        partition=Record(*partition),
        record_count=len(rows),
        file_size_in_bytes=content.tell(),
        equality_ids=[table.schema().find_field(name).field_id for name in deletes_by] or None,
    )


def commit(table: Table, operation: str, file: manifest.DataFile) -> None:
    """Adds a file in a new snapshot. After a `replace`, it is the table's only one."""
    parent, snapshot_id = table.refresh().current_snapshot(), secrets.randbits(63)
    parent_id, sequence_number = parent and parent.snapshot_id, table.metadata.next_sequence_number()
    added, listing = (table.io.new_output(f"{table.location()}/metadata/{uuid4()}.avro") for _ in range(2))
    kind = manifest.ManifestWriterV2 if file.content == manifest.DataFileContent.DATA else DeleteManifestWriter
    with kind(table.spec(), table.schema(), added, snapshot_id, "deflate") as writer:
        writer.add(manifest.ManifestEntry.from_args(status=manifest.ManifestEntryStatus.ADDED, data_file=file))
    kept = parent.manifests(table.io) if parent and operation != "replace" else []
    with manifest.write_manifest_list(2, listing, snapshot_id, parent_id, sequence_number, "deflate") as lister:
        lister.add_manifests([writer.to_manifest_file(), *kept])
    snapshot = {
        "snapshot-id": snapshot_id,
        "parent-snapshot-id": parent_id,
        "sequence-number": sequence_number,
        "timestamp-ms": int(time.time() * 1000),
        "manifest-list": listing.location,
        "summary": {"operation": operation},
        "schema-id": table.schema().schema_id,
    }
    head = {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": snapshot_id}
    change = {"requirements": [], "updates": [{"action": "add-snapshot", "snapshot": snapshot}, head]}
    namespace, name = table.name()
    status, reply = front.upstream("POST", f"/namespaces/{namespace}/tables/{name}", json.dumps(change).encode())
    assert status == 200, reply
    table.refresh()
