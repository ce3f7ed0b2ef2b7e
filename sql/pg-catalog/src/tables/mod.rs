//! The rows of each catalog.

mod access;
mod classes;
mod constraints;
mod information_schema;
mod summaries;
pub(crate) mod types;

use drumlin_catalog::{BuiltinSchema, Column, Relation};

pub(crate) use self::access::UTF8;
use crate::{LiveTable, Rows, Viewpoint};

pub(crate) fn lists_relations(catalog: &Relation) -> bool {
    catalog.schema == BuiltinSchema::InformationSchema.oid()
        || matches!(catalog.name.as_str(), "pg_attribute" | "pg_class" | "pg_depend" | "pg_init_privs" | "pg_tables")
}

/// Whether a column's values change only when a definition does, and not with rows, sessions or time.
pub(crate) fn follows_from_definitions(catalog: &Relation, column: &Column) -> bool {
    match catalog.name.as_str() {
        "pg_class" => !matches!(column.name.as_str(), "relpages" | "reltuples"),
        "pg_attrdef" | "pg_attribute" | "pg_constraint" | "pg_depend" | "pg_description" | "pg_index"
        | "pg_indexes" => true,
        "pg_proc" | "pg_rewrite" | "pg_sequence" | "pg_tables" | "pg_type" | "pg_views" => true,
        _ => catalog.schema == BuiltinSchema::InformationSchema.oid(),
    }
}

/// A catalog that is not named here describes a feature that Drumlin lacks, and stays empty.
pub(crate) fn fill(catalog: &Relation, view: &Viewpoint, rows: &mut Rows) {
    if catalog.schema == BuiltinSchema::InformationSchema.oid() {
        return information_schema::fill(&catalog.name, view, rows);
    }
    match catalog.name.as_str() {
        "pg_aggregate" => types::aggregates(rows),
        "pg_am" => classes::access_methods(rows),
        "pg_attrdef" => classes::defaults(view, rows),
        "pg_attribute" => classes::attributes(view, rows),
        "pg_auth_members" => access::memberships(view, rows),
        "pg_authid" => access::roles(view, rows, true),
        "pg_cast" => types::casts(rows),
        "pg_class" => classes::classes(view, rows),
        "pg_collation" => types::collations(rows),
        "pg_constraint" => constraints::table_constraints(view, rows),
        "pg_cursors" => view.live.fill(LiveTable::Cursors, rows),
        "pg_database" => access::databases(view, rows),
        "pg_db_role_setting" => access::role_settings(view, rows),
        "pg_default_acl" => access::default_privileges(view, rows),
        "pg_depend" => constraints::dependencies(view, rows),
        "pg_description" => access::descriptions(access::comments(view), rows),
        "pg_extension" | "pg_available_extensions" | "pg_available_extension_versions" => constraints::extensions(rows),
        "pg_group" => access::groups(view, rows),
        "pg_index" => constraints::indexes(view, rows),
        "pg_indexes" | "pg_stat_all_indexes" | "pg_stat_user_indexes" => summaries::indexes(view, rows),
        "pg_init_privs" => access::initial_privileges(view, rows),
        "pg_language" => types::languages(rows),
        "pg_locks" => view.live.fill(LiveTable::Locks, rows),
        "pg_matviews" => summaries::materialized_views(view, rows),
        "pg_namespace" => access::namespaces(view, rows),
        "pg_operator" => types::operators(rows),
        "pg_prepared_statements" => view.live.fill(LiveTable::PreparedStatements, rows),
        "pg_proc" => types::procedures(rows),
        "pg_rewrite" => constraints::view_rules(view, rows),
        "pg_roles" => access::roles(view, rows, false),
        "pg_sequence" | "pg_sequences" => summaries::sequences(view, rows),
        "pg_settings" => view.live.fill(LiveTable::Settings, rows),
        "pg_shadow" => access::users(view, rows, true),
        "pg_shdescription" => access::descriptions(access::shared_comments(view), rows),
        "pg_stat_activity" | "pg_stat_ssl" => view.live.fill(LiveTable::Activity, rows),
        "pg_stat_database" => view.live.fill(LiveTable::Databases, rows),
        "pg_statio_all_indexes" | "pg_statio_user_indexes" => summaries::indexes(view, rows),
        "pg_statio_all_tables" | "pg_statio_user_tables" => summaries::table_statistics(view, rows),
        "pg_stat_all_tables" | "pg_stat_user_tables" => summaries::table_statistics(view, rows),
        "pg_tables" => summaries::tables(view, rows),
        "pg_tablespace" => access::tablespaces(rows),
        "pg_timezone_names" => summaries::time_zones(rows),
        "pg_range" => types::ranges(rows),
        "pg_type" => types::types(rows),
        "pg_user" => access::users(view, rows, false),
        "pg_views" => summaries::views(view, rows),
        _ => {}
    }
}
