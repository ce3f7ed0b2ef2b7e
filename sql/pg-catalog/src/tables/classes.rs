//! Relations and their columns.

use drumlin_catalog::{Column, ColumnValue, Index, Nulls, Oid, Relation};
use drumlin_syntax::ObjectKind;
use drumlin_types::Type;
use itertools::Itertools;

use super::types::{collation_of, physical_form};
use crate::definitions::{column_oid, declared_type, included_columns, index_method, options, term_column};
use crate::{Rows, Viewpoint, row};

const PAGE_BYTES: u64 = 8192;
const HEAP: Oid = 2;

/// PostgreSQL's kinds of index, which Drumlin maps to its own, then ClickHouse's.
const INDEX_METHODS: [(Oid, &str); 12] = [
    (403, "btree"),
    (405, "hash"),
    (783, "gist"),
    (2742, "gin"),
    (3580, "brin"),
    (4000, "spgist"),
    (9001, "minmax"),
    (9002, "set"),
    (9003, "bloom_filter"),
    (9004, "tokenbf_v1"),
    (9005, "ngrambf_v1"),
    (9006, "text"),
];

pub(super) fn access_methods(rows: &mut Rows) {
    // Tools leave a table's method unsaid only if it has PostgreSQL's default name.
    row!(rows, oid: HEAP, amname: "heap", amtype: 't');
    for (oid, name) in INDEX_METHODS {
        row!(rows, oid: oid, amname: name, amtype: 'i');
    }
}

pub(super) fn classes(view: &Viewpoint, rows: &mut Rows) {
    let persistence = |relation| if view.is_temporary(relation) { 't' } else { 'p' };
    for relation in view.relations() {
        let (table, kind) = (relation.as_table(), relation.object_kind());
        let size = || (table.is_some() && view.is_stored(relation)).then(|| view.live.table_size(relation));
        row!(rows,
            oid: relation.oid, relname: &relation.name, relnamespace: relation.schema, relowner: relation.owner,
            relam: table.map(|_| HEAP), relfilenode: table.map(|_| relation.oid),
            relpages: size().map(|size| size.bytes.div_ceil(PAGE_BYTES)),
            reltuples: size().map_or(-1, |size| size.rows as i64),
            relhasindex: !relation.indexes().is_empty(), relpersistence: persistence(relation),
            relkind: match kind {
                ObjectKind::View => 'v',
                ObjectKind::MaterializedView => 'm',
                ObjectKind::Sequence => 'S',
                _ => 'r',
            },
            relnatts: relation.columns.iter().map(|column| column.number).max(),
            relchecks: table.map(|table| table.checks.len()), relhasrules: relation.query().is_some(),
            relispopulated: table.and_then(|table| table.materialized.as_ref()).is_none_or(|view| view.refreshed_at.is_some()),
            relreplident: if table.is_some() { 'd' } else { 'n' },
            relacl: view.acl(&relation.acl, relation.owner, kind),
            reloptions: options(&view.catalog, relation),
        );
    }
    for (table, index) in view.indexes() {
        let method = INDEX_METHODS.iter().find(|(_, name)| name.eq_ignore_ascii_case(index_method(index)));
        row!(rows,
            oid: index.oid, relname: &index.name, relnamespace: table.schema, relowner: table.owner,
            relam: method.map(|(oid, _)| *oid), relfilenode: index.oid, reltuples: -1,
            relpersistence: persistence(table), relkind: 'i', relnatts: index_columns(table, index).count(),
            relispopulated: true, relreplident: 'n',
        );
    }
}

/// `None` for an expression.
pub(super) fn index_columns<'a>(table: &'a Relation, index: &'a Index) -> impl Iterator<Item = Option<&'a Column>> {
    index.terms.iter().map(|term| term_column(table, term)).chain(included_columns(table, index).into_iter().map(Some))
}

pub(super) fn attributes(view: &Viewpoint, rows: &mut Rows) {
    for relation in view.relations() {
        let mut next_number = 1;
        // ClickHouse's FIRST and AFTER move a column, and leave its number.
        for column in relation.columns.iter().sorted_by_key(|column| column.number) {
            // Tools expect the numbers to have no gaps.
            for number in next_number..column.number {
                row!(rows,
                    attrelid: relation.oid, attname: format!("........pg.dropped.{number}........"), attnum: number,
                    attlen: 4, atttypmod: -1, attalign: 'i', attstorage: 'p', attisdropped: true, attislocal: true,
                );
            }
            next_number = column.number + 1;
            attribute(rows, relation.oid, column.number, &column.name, &declared_type(relation, column));
            row!(rows, +
                attnotnull: column.nulls != Nulls::Allowed,
                atthasdef: !matches!(column.value, None | Some(ColumnValue::Identity { .. })),
                attidentity: match column.value {
                    Some(ColumnValue::Identity { always, .. }) => Some(if always { 'a' } else { 'd' }),
                    _ => None,
                },
                attgenerated: matches!(column.value, Some(ColumnValue::Generated(_))).then_some('s'),
                attacl: view.grants(&column.acl),
            );
        }
    }
    for (table, index) in view.indexes() {
        for (number, column) in (1..).zip(index_columns(table, index)) {
            let (name, ty) = column.map_or(("expr", &Type::Unknown), |column| (&column.name, &column.ty));
            attribute(rows, index.oid, number, name, ty);
        }
    }
}

fn attribute(rows: &mut Rows, class: Oid, number: i16, name: &str, ty: &Type) {
    let (by_value, alignment, storage) = physical_form(ty);
    row!(rows,
        attrelid: class, attname: name, atttypid: ty.oid(), attlen: ty.length(), attnum: number,
        atttypmod: ty.modifier(), attndims: i16::from(matches!(ty, Type::Array(_))), attbyval: by_value,
        attalign: alignment, attstorage: storage, attislocal: true, attcollation: collation_of(ty),
    );
}

pub(super) fn defaults(view: &Viewpoint, rows: &mut Rows) {
    for table in view.stored_relations() {
        for column in &table.columns {
            if let Some(expression) = view.column_expression(column) {
                row!(rows, oid: column_oid(table, column), adrelid: table.oid, adnum: column.number, adbin: expression);
            }
        }
    }
}
