//! The SQL standard's views. Each shows only the objects on which the reader has some privilege.

use drumlin_catalog::{AclItem, Authority, Column, ColumnValue, Nulls, PUBLIC, Privileges, Relation};
use drumlin_syntax::ObjectKind;
use drumlin_types::Type;

use super::types::COLLATIONS;
use crate::definitions::{Constraint, Rule, constraints, declared_type};
use crate::{Rows, Viewpoint, acl, row};

const TEXT_BYTES_MAX: u32 = 1 << 30;

pub(super) fn fill(name: &str, view: &Viewpoint, rows: &mut Rows) {
    let database = view.database_name();
    match name {
        "applicable_roles" => applicable_roles(view, rows),
        "character_sets" => row!(rows, character_set_name: "UTF8", character_repertoire: "UCS", form_of_use: "UTF8"),
        "check_constraints" => check_constraints(view, rows),
        "collations" => {
            for (_, name) in COLLATIONS {
                row!(rows, collation_catalog: database, collation_schema: "pg_catalog", collation_name: name, pad_attribute: "NO PAD");
            }
        }
        "column_privileges" | "role_column_grants" => column_privileges(view, rows),
        "columns" | "column_udt_usage" => columns(view, rows),
        "element_types" => element_types(view, rows),
        "constraint_column_usage" => constraint_columns(view, rows, false),
        "constraint_table_usage" => {
            for (table, key) in visible_constraints(view).filter(|(_, found)| matches!(found.rule, Rule::Key { .. })) {
                constraint_row(view, rows, table, &key);
            }
        }
        "enabled_roles" => {
            for role in view.catalog.roles().filter(|role| view.authority.acts_as(role.oid)) {
                row!(rows, role_name: &role.name);
            }
        }
        "information_schema_catalog_name" => row!(rows, catalog_name: database),
        "key_column_usage" => constraint_columns(view, rows, true),
        "role_table_grants" | "table_privileges" => table_privileges(view, rows),
        "schemata" => {
            for schema in view.schemas().filter(|schema| !view.authority.on_schema(schema).is_empty()) {
                row!(rows, catalog_name: database, schema_name: &schema.name, schema_owner: view.role_name(schema.owner));
            }
        }
        "sequences" => sequences(view, rows),
        "table_constraints" => table_constraints(view, rows),
        "tables" => tables(view, rows),
        "view_table_usage" => view_table_usage(view, rows),
        "views" => views(view, rows),
        _ => {}
    }
}

fn yes_or_no(flag: bool) -> &'static str {
    if flag { "YES" } else { "NO" }
}

fn may_see(authority: &Authority, relation: &Relation) -> bool {
    !authority.on_relation(relation).is_empty()
        || relation.columns.iter().any(|column| !authority.on_column(relation, column).is_empty())
}

/// Tables and views. The standard knows no materialized ones.
fn visible(view: &Viewpoint) -> impl Iterator<Item = &Relation> {
    view.relations().filter(|relation| {
        matches!(relation.object_kind(), ObjectKind::Table | ObjectKind::View)
            && (!view.is_temporary(relation) || view.own_temporary_schema() == Some(relation.schema))
            && may_see(&view.authority, relation)
    })
}

fn visible_constraints(view: &Viewpoint) -> impl Iterator<Item = (&Relation, Constraint<'_>)> {
    let tables = view.stored_relations().filter(|table| may_see(&view.authority, table));
    tables.flat_map(|table| constraints(table).map(move |constraint| (&**table, constraint)))
}

fn table_row(view: &Viewpoint, rows: &mut Rows, table: &Relation) {
    row!(rows, table_catalog: view.database_name(), table_schema: view.schema_name(table.schema), table_name: &table.name);
}

fn constraint_row(view: &Viewpoint, rows: &mut Rows, table: &Relation, constraint: &Constraint) {
    table_row(view, rows, table);
    row!(rows, +
        constraint_catalog: view.database_name(), constraint_schema: view.schema_name(table.schema),
        constraint_name: &constraint.name,
    );
}

fn is_writable(view: &Viewpoint, relation: &Relation) -> bool {
    relation.as_table().is_some() && view.is_stored(relation)
}

fn tables(view: &Viewpoint, rows: &mut Rows) {
    for table in visible(view) {
        table_row(view, rows, table);
        let kind = match table.object_kind() {
            _ if view.is_temporary(table) => "LOCAL TEMPORARY",
            ObjectKind::View => "VIEW",
            _ => "BASE TABLE",
        };
        row!(rows, + table_type: kind, is_insertable_into: yes_or_no(is_writable(view, table)), is_typed: "NO");
    }
}

fn views(view: &Viewpoint, rows: &mut Rows) {
    for found in visible(view).filter(|relation| relation.query().is_some()) {
        table_row(view, rows, found);
        row!(rows, +
            view_definition: view.view_definition(found).filter(|_| view.authority.acts_as(found.owner)),
            check_option: "NONE", is_updatable: "NO", is_insertable_into: "NO", is_trigger_updatable: "NO",
            is_trigger_deletable: "NO", is_trigger_insertable_into: "NO",
        );
    }
}

fn view_table_usage(view: &Viewpoint, rows: &mut Rows) {
    for reader in visible(view) {
        let references = reader.query().into_iter().flat_map(|query| &query.references);
        for table in references.filter_map(|reference| view.relation(reference.relation)) {
            table_row(view, rows, table);
            row!(rows, + view_catalog: view.database_name(), view_schema: view.schema_name(reader.schema), view_name: &reader.name);
        }
    }
}

fn columns(view: &Viewpoint, rows: &mut Rows) {
    for table in visible(view) {
        let is_updatable = yes_or_no(is_writable(view, table));
        for column in table.columns.iter().filter(|column| !view.authority.on_column(table, column).is_empty()) {
            table_row(view, rows, table);
            let is_generated = matches!(column.value, Some(ColumnValue::Generated(_)));
            row!(rows, +
                column_name: &column.name, ordinal_position: column.number, dtd_identifier: column.number.to_string(),
                column_default: view.column_expression(column).filter(|_| !is_generated),
                generation_expression: view.column_expression(column).filter(|_| is_generated),
                is_generated: if is_generated { "ALWAYS" } else { "NEVER" },
                is_nullable: yes_or_no(column.nulls == Nulls::Allowed), is_self_referencing: "NO", is_updatable: is_updatable,
                udt_catalog: view.database_name(), udt_schema: "pg_catalog",
            );
            describe_type(rows, &declared_type(table, column));
            describe_identity(view, rows, column);
        }
    }
}

fn element_types(view: &Viewpoint, rows: &mut Rows) {
    for table in visible(view) {
        for column in table.columns.iter().filter(|column| column.ty.dimensions() > 0) {
            row!(rows,
                object_catalog: view.database_name(), object_schema: view.schema_name(table.schema), object_name: &table.name,
                object_type: "TABLE", collection_type_identifier: column.number.to_string(),
                dtd_identifier: format!("a{}", column.number), udt_catalog: view.database_name(), udt_schema: "pg_catalog",
            );
            describe_type(rows, column.ty.innermost());
        }
    }
}

fn describe_type(rows: &mut Rows, ty: &Type) {
    // ClickHouse's types are described as what they are on the wire.
    let ty = Type::from_oid(ty.oid()).map_or_else(|| ty.clone(), |wire| wire.with_modifier(ty.modifier()));
    let is_array = matches!(ty, Type::Array(_));
    row!(rows, +
        data_type: if is_array { "ARRAY".to_owned() } else { ty.name() },
        udt_name: format!("{}{}", if is_array { "_" } else { "" }, ty.info().name),
    );
    match ty {
        Type::SmallInt | Type::Integer | Type::BigInt => {
            row!(rows, + numeric_precision: ty.length() * 8, numeric_precision_radix: 2, numeric_scale: 0);
        }
        Type::Real => row!(rows, + numeric_precision: f32::MANTISSA_DIGITS, numeric_precision_radix: 2),
        Type::Double => row!(rows, + numeric_precision: f64::MANTISSA_DIGITS, numeric_precision_radix: 2),
        Type::Numeric(size) => row!(rows, +
            numeric_precision: size.map(|size| size.precision), numeric_precision_radix: 10,
            numeric_scale: size.map(|size| size.scale),
        ),
        Type::Text => row!(rows, + character_octet_length: TEXT_BYTES_MAX),
        Type::Varchar(length) | Type::Bpchar(length) => row!(rows, +
            character_maximum_length: length,
            character_octet_length: length.map_or(TEXT_BYTES_MAX, |length| length * char::MAX.len_utf8() as u32),
        ),
        Type::Date => row!(rows, + datetime_precision: 0),
        Type::Interval => row!(rows, + datetime_precision: 6),
        Type::Time(digits) | Type::TimeTz(digits) | Type::Timestamp(digits) | Type::TimestampTz(digits) => {
            row!(rows, + datetime_precision: digits.map_or(6, i32::from));
        }
        _ => {}
    }
}

fn describe_identity(view: &Viewpoint, rows: &mut Rows, column: &Column) {
    row!(rows, + is_identity: "NO", identity_cycle: "NO");
    if let Some(ColumnValue::Identity { sequence, always }) = column.value
        && let Some(sequence) = view.relation(sequence).and_then(Relation::as_sequence)
    {
        row!(rows, +
            is_identity: "YES", identity_generation: if always { "ALWAYS" } else { "BY DEFAULT" },
            identity_start: sequence.start.to_string(), identity_increment: sequence.increment.to_string(),
            identity_maximum: sequence.max.to_string(), identity_minimum: sequence.min.to_string(),
            identity_cycle: yes_or_no(sequence.cycle),
        );
    }
}

fn sequences(view: &Viewpoint, rows: &mut Rows) {
    for relation in view.stored_relations().filter(|relation| may_see(&view.authority, relation)) {
        let Some(sequence) = relation.as_sequence() else { continue };
        let column = sequence.owned_by.and_then(|(table, number)| view.relation(table)?.column_numbered(number));
        if column.is_some_and(Column::is_identity) {
            continue;
        }
        row!(rows,
            sequence_catalog: view.database_name(), sequence_schema: view.schema_name(relation.schema),
            sequence_name: &relation.name, start_value: sequence.start.to_string(), minimum_value: sequence.min.to_string(),
            maximum_value: sequence.max.to_string(), increment: sequence.increment.to_string(),
            cycle_option: yes_or_no(sequence.cycle),
        );
        describe_type(rows, &sequence.ty);
    }
}

fn table_constraints(view: &Viewpoint, rows: &mut Rows) {
    for (table, constraint) in visible_constraints(view) {
        constraint_row(view, rows, table, &constraint);
        let kind = match constraint.rule {
            Rule::Key { is_primary: true, .. } => "PRIMARY KEY",
            Rule::Key { .. } => "UNIQUE",
            Rule::Check(_) | Rule::NotNull(_) => "CHECK",
        };
        row!(rows, +
            constraint_type: kind, is_deferrable: "NO", initially_deferred: "NO", enforced: "YES",
            nulls_distinct: (kind == "UNIQUE").then_some("YES"),
        );
    }
}

fn check_constraints(view: &Viewpoint, rows: &mut Rows) {
    for (table, constraint) in visible_constraints(view) {
        let clause = match constraint.rule {
            Rule::Key { .. } => continue,
            Rule::Check(check) => check.condition.parenthesized(),
            Rule::NotNull(column) => format!("{} IS NOT NULL", column.name),
        };
        constraint_row(view, rows, table, &constraint);
        row!(rows, + check_clause: clause);
    }
}

fn constraint_columns(view: &Viewpoint, rows: &mut Rows, only_keys: bool) {
    for (table, constraint) in
        visible_constraints(view).filter(|(_, found)| !only_keys || matches!(found.rule, Rule::Key { .. }))
    {
        for (position, column) in (1..).zip(constraint.columns(table)) {
            constraint_row(view, rows, table, &constraint);
            row!(rows, + column_name: &column.name, ordinal_position: position);
        }
    }
}

fn applicable_roles(view: &Viewpoint, rows: &mut Rows) {
    for member in view.catalog.roles().filter(|role| view.authority.acts_as(role.oid)) {
        for membership in &member.member_of {
            row!(rows, grantee: &member.name, role_name: view.role_name(membership.role), is_grantable: yes_or_no(membership.admin));
        }
    }
}

/// A row for each privilege of a grant that concerns the reader.
fn grant_rows(view: &Viewpoint, rows: &mut Rows, table: &Relation, column: Option<&Column>, item: &AclItem) {
    if item.grantee != PUBLIC && !view.authority.acts_as(item.grantee) && !view.authority.acts_as(item.grantor) {
        return;
    }
    for (privilege, is_grantable) in acl::privileges(item) {
        table_row(view, rows, table);
        row!(rows, +
            grantor: view.role_name(item.grantor), grantee: view.role_name(item.grantee).unwrap_or("PUBLIC"),
            column_name: column.map(|column| &column.name), privilege_type: privilege,
            is_grantable: yes_or_no(is_grantable || item.grantee == table.owner), with_hierarchy: yes_or_no(privilege == "SELECT"),
        );
    }
}

fn table_privileges(view: &Viewpoint, rows: &mut Rows) {
    for table in visible(view) {
        for item in acl::items(&table.acl, table.owner, ObjectKind::Table) {
            grant_rows(
                view,
                rows,
                table,
                None,
                &AclItem { privileges: item.privileges - Privileges::MAINTAIN, ..item },
            );
        }
    }
}

fn column_privileges(view: &Viewpoint, rows: &mut Rows) {
    for table in visible(view) {
        for column in &table.columns {
            for item in acl::items(&table.acl, table.owner, ObjectKind::Table).chain(column.acl.items().iter().cloned())
            {
                let item = AclItem { privileges: item.privileges & Privileges::of_columns(), ..item };
                grant_rows(view, rows, table, Some(column), &item);
            }
        }
    }
}
