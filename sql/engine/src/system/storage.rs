//! Tables, and what they hold on disk.

use std::sync::Arc;

use drumlin_catalog::{
    IndexOrigin, Nulls, Privileges, Relation, RelationKind, clickhouse_type_name, key_text, terms_text,
};
use drumlin_scan::part_error;
use drumlin_store::StoredPart;
use drumlin_types::{ColumnWriter, Format, Result, Type};

use super::{Row, SystemTable, schema_names};
use crate::scope::Scope;
use crate::table::{OpenTable, RowBinder};

/// The relations on which the role has any privilege, each with the name of its schema.
fn visible_relations(scope: &Scope) -> impl Iterator<Item = (&str, &Arc<Relation>)> {
    let schemas = scope.catalog.schemas(scope.database);
    let relations =
        schemas.flat_map(|schema| scope.catalog.relations(schema.oid).map(|relation| (schema.name.as_str(), relation)));
    relations
        .filter(|(_, relation)| relation.as_sequence().is_none() && !scope.authority.on_relation(relation).is_empty())
}

fn parts<'a>(scope: &'a Scope, relation: &Relation) -> &'a [StoredPart] {
    scope.version.table(relation.oid).map_or(&[], |data| data.parts())
}

/// The values that DROP PARTITION takes.
fn partition_text(table: &OpenTable, stored: &StoredPart) -> Result<String> {
    let (binder, row) = (RowBinder::new(&table.relation), stored.part.partition_values().map_err(part_error)?);
    let mut texts = Vec::new();
    for term in &table.relation.table()?.partition {
        let ty = binder.value(&term.expression, "partition keys")?.ty;
        let Some((_, value)) = row.columns().iter().find(|(id, _)| *id == term.column) else { continue };
        let ty = if *value.data_type() == ty.arrow() { ty } else { ty.key_type() };
        let (writer, mut text) = (ColumnWriter::text(value, &ty, &Format::default())?, Vec::new());
        if writer.is_null(0) {
            text.extend(b"NULL")
        } else {
            writer.write(0, &mut text)
        }
        texts.push(String::from_utf8_lossy(&text).into_owned());
    }
    Ok(match texts.as_slice() {
        [] => "tuple()".to_owned(),
        [only] => only.clone(),
        _ => format!("({})", texts.join(",")),
    })
}

pub(super) const PARTS: SystemTable = SystemTable {
    name: "parts",
    columns: &[
        ("database", Type::Text),
        ("table", Type::Text),
        ("partition", Type::Text),
        ("name", Type::Text),
        ("active", Type::Bool),
        ("rows", Type::BigInt),
        ("deleted_rows", Type::BigInt),
        ("marks", Type::BigInt),
        ("bytes_on_disk", Type::BigInt),
        ("data_compressed_bytes", Type::BigInt),
        ("secondary_indices_compressed_bytes", Type::BigInt),
        ("is_current", Type::Bool),
        ("path", Type::Text),
    ],
    rows: |scope| {
        let mut rows = Vec::new();
        // A partition's value is data of the table.
        let is_readable = |relation: &Relation| scope.authority.on_relation(relation).contains(Privileges::SELECT);
        for (schema, relation) in visible_relations(scope).filter(|(_, relation)| is_readable(relation)) {
            for stored in parts(scope, relation) {
                let (table, part) = (scope.open_table(relation)?, &stored.part);
                let path = part.path().to_string_lossy();
                rows.push(vec![
                    schema.into(),
                    relation.name.as_str().into(),
                    partition_text(&table, stored)?.into(),
                    part.path().file_stem().unwrap_or_default().to_string_lossy().as_ref().into(),
                    true.into(),
                    part.rows().into(),
                    stored.deleted.as_ref().map_or(0, |deleted| deleted.len()).into(),
                    (part.granules() as u64).into(),
                    part.bytes().into(),
                    part.column_bytes().iter().map(|(_, bytes)| bytes).sum::<u64>().into(),
                    table.layout.indexes.iter().map(|index| part.index_bytes(index)).sum::<u64>().into(),
                    part.is_current(&table.layout).into(),
                    scope.authority.is_superuser.then_some(path.as_ref()).into(),
                ]);
            }
        }
        Ok(rows)
    },
};

pub(super) const TABLES: SystemTable = SystemTable {
    name: "tables",
    columns: &[
        ("database", Type::Text),
        ("name", Type::Text),
        ("engine", Type::Text),
        ("sorting_key", Type::Text),
        ("partition_key", Type::Text),
        ("total_rows", Type::BigInt),
        ("buffered_rows", Type::BigInt),
        ("total_bytes", Type::BigInt),
        ("parts", Type::BigInt),
        ("comment", Type::Text),
        ("create_table_query", Type::Text),
    ],
    rows: |scope| {
        let row = |(schema, relation): (&str, &Arc<Relation>)| -> Result<Row> {
            let (table, data) = (relation.as_table(), scope.version.table(relation.oid));
            let engine = match &relation.kind {
                RelationKind::Table(table) if table.materialized.is_some() => "MaterializedView",
                RelationKind::Table(_) => "MergeTree",
                _ => "View",
            };
            Ok(vec![
                schema.into(),
                relation.name.as_str().into(),
                engine.into(),
                table.map(|table| key_text(&table.key)).unwrap_or_default().into(),
                table.map(|table| terms_text(&table.partition)).unwrap_or_default().into(),
                data.map(|data| data.live_rows()).into(),
                data.map(|data| data.buffered().map(|chunk| chunk.rows.len() as u64).sum::<u64>()).into(),
                data.map(|data| data.parts().iter().map(|stored| stored.part.bytes()).sum::<u64>()).into(),
                data.map(|data| data.parts().len() as u64).into(),
                relation.comment.as_deref().unwrap_or("").into(),
                scope.catalog.create_statement(relation)?.into(),
            ])
        };
        visible_relations(scope).map(row).collect()
    },
};

pub(super) const COLUMNS: SystemTable = SystemTable {
    name: "columns",
    columns: &[
        ("database", Type::Text),
        ("table", Type::Text),
        ("name", Type::Text),
        ("type", Type::Text),
        ("position", Type::BigInt),
        ("default_expression", Type::Text),
        ("data_compressed_bytes", Type::BigInt),
        ("comment", Type::Text),
    ],
    rows: |scope| {
        let mut rows = Vec::new();
        for (schema, relation) in visible_relations(scope) {
            let sizes: Vec<_> = parts(scope, relation).iter().flat_map(|stored| stored.part.column_bytes()).collect();
            rows.extend(relation.columns.iter().zip(1u64..).map(|(column, position)| {
                vec![
                    schema.into(),
                    relation.name.as_str().into(),
                    column.name.as_str().into(),
                    clickhouse_type_name(&column.ty, column.nulls == Nulls::Allowed, column.low_cardinality).into(),
                    position.into(),
                    scope.catalog.value_text(column).unwrap_or_default().into(),
                    sizes.iter().filter(|(id, _)| *id == column.id).map(|(_, bytes)| bytes).sum::<u64>().into(),
                    column.comment.as_deref().unwrap_or("").into(),
                ]
            }));
        }
        Ok(rows)
    },
};

pub(super) const INDEXES: SystemTable = SystemTable {
    name: "data_skipping_indices",
    columns: &[
        ("database", Type::Text),
        ("table", Type::Text),
        ("name", Type::Text),
        ("type", Type::Text),
        ("expr", Type::Text),
        ("granularity", Type::BigInt),
        ("data_compressed_bytes", Type::BigInt),
    ],
    rows: |scope| {
        let mut rows = Vec::new();
        for (schema, relation) in visible_relations(scope).filter(|(_, relation)| !relation.indexes().is_empty()) {
            for (index, stored) in relation.indexes().iter().zip(&scope.open_table(relation)?.layout.indexes) {
                let method = match &index.origin {
                    IndexOrigin::Skip { method } => method.text().split('(').next().unwrap_or_default().trim(),
                    IndexOrigin::Postgres { method, .. } => method,
                };
                rows.push(vec![
                    schema.into(),
                    relation.name.as_str().into(),
                    index.name.as_str().into(),
                    method.into(),
                    terms_text(&index.terms).into(),
                    (index.granularity as u64).into(),
                    parts(scope, relation).iter().map(|part| part.part.index_bytes(stored)).sum::<u64>().into(),
                ]);
            }
        }
        Ok(rows)
    },
};

pub(super) const DATABASES: SystemTable = SystemTable {
    name: "databases",
    columns: &[("name", Type::Text)],
    rows: |scope| Ok(schema_names(scope).map(|name| vec![name.into()]).collect()),
};

pub(super) const MERGES: SystemTable = SystemTable {
    name: "merges",
    columns: &[
        ("database", Type::Text),
        ("table", Type::Text),
        ("elapsed", Type::Double),
        ("num_parts", Type::BigInt),
        ("rows", Type::BigInt),
        ("total_size_bytes_compressed", Type::BigInt),
    ],
    rows: |scope| {
        let rows = scope.server.store.merges().into_iter().filter_map(|merge| {
            let (schema, relation) = visible_relations(scope).find(|(_, relation)| relation.oid == merge.table)?;
            let mut row: Row = vec![schema.into(), relation.name.as_str().into(), merge.elapsed.as_secs_f64().into()];
            row.extend([merge.parts as u64, merge.rows, merge.bytes].map(Into::into));
            Some(row)
        });
        Ok(rows.collect())
    },
};
