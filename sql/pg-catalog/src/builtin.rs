//! The definitions of the catalogs themselves.

use std::sync::{Arc, LazyLock};

use drumlin_catalog::{
    Acl, BuiltinSchema, Column, FIRST_SUPERUSER, Nulls, Oid, PUBLIC, Privileges, Relation, RelationKind, StoredQuery,
    Table, View,
};
use drumlin_syntax::QueryText;
use drumlin_types::Type;

/// They hold password verifiers.
const FOR_SUPERUSERS: [&str; 2] = ["pg_authid", "pg_shadow"];

/// What is neither PostgreSQL's nor stored here is listed as part of a built-in extension, which pg_dump leaves out.
pub(crate) mod extension {
    pub const OID: super::Oid = 13_999;
    pub const NAME: &str = "drumlin";
    pub const VERSION: &str = env!("CARGO_PKG_VERSION");
    pub const COMMENT: &str = "system tables and attached catalogs";
}

pub(crate) static BUILTIN_RELATIONS: LazyLock<Vec<Arc<Relation>>> = LazyLock::new(|| {
    let files = [
        (BuiltinSchema::PgCatalog, include_str!("../data/pg_catalog.txt")),
        (BuiltinSchema::InformationSchema, include_str!("../data/information_schema.txt")),
    ];
    let relations =
        |(schema, file): (BuiltinSchema, &'static str)| file.split("\n\n").map(move |text| parse(schema, text));
    files
        .into_iter()
        .flat_map(relations)
        .map(|relation| Arc::new(relation.expect("a well-formed definition")))
        .collect()
});

pub fn builtin_relation(schema: BuiltinSchema, name: &str) -> Option<&'static Arc<Relation>> {
    BUILTIN_RELATIONS.iter().find(|relation| relation.name == name && relation.schema == schema.oid())
}

/// The OID of one of `pg_catalog`'s tables, by which other tables name a kind of object.
pub(crate) fn class_oid(name: &str) -> Oid {
    builtin_relation(BuiltinSchema::PgCatalog, name).map_or(0, |relation| relation.oid)
}

/// The definition of a table that is not stored here, and that everybody may read.
pub fn computed_relation(
    oid: Oid,
    schema: Oid,
    name: &str,
    columns: impl IntoIterator<Item = (String, Type)>,
) -> Relation {
    let mut acl = Acl::default();
    acl.grant(PUBLIC, FIRST_SUPERUSER, Privileges::SELECT, false);
    let column = |(number, (name, ty))| Column::new(number as u32, number, name, ty);
    let (columns, kind) = ((1..).zip(columns).map(column).collect(), RelationKind::Table(Box::new(Table::new(false))));
    Relation { oid, schema, name: name.to_owned(), owner: FIRST_SUPERUSER, comment: None, acl, columns, kind }
}

/// Tools leave views out where they list what holds data.
pub fn as_view(relation: Relation) -> Relation {
    let query = StoredQuery { text: QueryText::new(""), references: Vec::new(), column_names: Vec::new() };
    Relation { kind: RelationKind::View(View { query, security_invoker: false }), ..relation }
}

/// `table` or `view`, the name and the OID, then `column:type` for each column, with `!` if it is never NULL.
fn parse(schema: BuiltinSchema, text: &str) -> Option<Relation> {
    let words: Vec<&str> = text.split_whitespace().collect();
    let [kind, name, oid, columns @ ..] = &words[..] else { return None };
    let column = |text: &&str| {
        let (name, ty) = text.trim_end_matches('!').split_once(':')?;
        Some((name.to_owned(), Type::parse(ty).ok()?))
    };
    let typed = columns.iter().map(column).collect::<Option<Vec<_>>>()?;
    let mut relation = computed_relation(oid.parse().ok()?, schema.oid(), name, typed);
    for (column, _) in relation.columns.iter_mut().zip(columns).filter(|(_, text)| text.ends_with('!')) {
        column.nulls = Nulls::Refused;
    }
    if *kind == "view" {
        relation = as_view(relation);
    }
    if FOR_SUPERUSERS.contains(name) {
        relation.acl = Acl::default();
    }
    Some(relation)
}
