//! Functions that name, define and find objects.

use drumlin_catalog::{IndexOrigin, Oid};
use drumlin_functions::{Call, Registry};
use drumlin_syntax::{ObjectKind, quote_identifier};
use drumlin_types::{ObjectNames, RegKind, Result};
use itertools::Itertools;

use super::{of_nothing, of_oid, viewpoint};
use crate::Viewpoint;
use crate::definitions::{constraints, included_columns, term_text};
use crate::names::type_name;
use crate::procedures::procedure;
use crate::tables::types::COLLATIONS;
use crate::viewpoint::Class;

pub(super) fn register(registry: &mut Registry) {
    names(registry);
    definitions(registry);
    properties(registry);
    descriptions(registry);
}

fn names(r: &mut Registry) {
    let format_type = |oid: i64, modifier: Option<i32>| match oid {
        0 => "-".to_owned(),
        _ => type_name(oid as Oid, modifier).unwrap_or_else(|| "???".to_owned()),
    };
    r.function("format_type(oid, int4) -> text", move |call| call.map2(format_type)).called_on_null();
    of_oid(r, "pg_get_userbyid(oid) -> name", |view, oid| {
        Some(view.role_name(oid).map_or_else(|| format!("unknown (OID={oid})"), str::to_owned))
    });
    let kinds = [
        ("regclass", RegKind::Class),
        ("regtype", RegKind::Type),
        ("regproc", RegKind::Proc),
        ("regprocedure", RegKind::Procedure),
        ("regnamespace", RegKind::Namespace),
        ("regrole", RegKind::Role),
        ("regcollation", RegKind::Collation),
    ];
    for (ty, kind) in kinds {
        let find = move |call: &Call| {
            let view = viewpoint(call)?;
            call.map1(|name: &str| view.oid(kind, name).ok().map(i64::from))
        };
        r.function(&format!("to_{ty}(text) -> {ty}"), find).stable();
    }
    of_oid(r, "pg_table_is_visible(oid) -> bool", |view, oid| Some(view.is_visible(view.class(oid)?)));
    of_oid(r, "pg_type_is_visible(oid) -> bool", |_, oid| type_name(oid, None).map(|_| true));
    of_oid(r, "pg_function_is_visible(oid) -> bool", |_, oid| procedure(oid).map(|_| true));
    of_oid(r, "pg_collation_is_visible(oid) -> bool", |_, oid| {
        COLLATIONS.iter().any(|(known, _)| *known == oid).then_some(true)
    });
    of_oid(r, "pg_operator_is_visible(oid) -> bool", |_, _| Some(true));
    of_nothing(r, "pg_my_temp_schema() -> oid", |view| i64::from(view.own_temporary_schema().unwrap_or(0)));
    of_oid(r, "pg_is_other_temp_schema(oid) -> bool", |view, oid| {
        Some(
            view.catalog.schema(oid).is_some_and(|schema| schema.temporary) && view.own_temporary_schema() != Some(oid),
        )
    });
    // No OID names an operator class, a conversion or the like, and for an unknown OID the answer is NULL.
    let of_absent_objects = "pg_opclass_is_visible pg_opfamily_is_visible pg_conversion_is_visible \
        pg_statistics_obj_is_visible pg_ts_config_is_visible pg_ts_dict_is_visible pg_ts_parser_is_visible pg_ts_template_is_visible";
    of_oid(r, &format!("{of_absent_objects}(oid) -> bool"), |_, _| None::<bool>);
}

fn definitions(r: &mut Registry) {
    // The catalogs hold expressions as text.
    r.rewrite("pg_get_expr(text, oid, pretty bool = false) -> text", |mut arguments| Ok(arguments.swap_remove(0)));
    r.function("pg_get_indexdef(oid, column int4 = 0, pretty bool = false) -> text", |call| {
        let view = viewpoint(call)?;
        call.map3(|oid: i64, column: i32, is_pretty: bool| index_definition(view, oid as Oid, column, is_pretty))
    })
    .stable();
    r.function("pg_get_constraintdef(oid, pretty bool = false) -> text", |call| {
        let view = viewpoint(call)?;
        call.map2(|oid: i64, is_pretty: bool| {
            let table = view.owner_of(oid as Oid)?;
            Some(constraints(table).find(|found| found.oid == oid as Oid)?.definition(table, is_pretty))
        })
    })
    .stable();
    for arguments in ["oid, pretty bool = false", "oid, wrap_column int4"] {
        of_oid(r, &format!("pg_get_viewdef({arguments}) -> text"), |view, oid| {
            view.view_definition(view.relation(oid)?)
        });
    }
    r.function("pg_get_viewdef(text, pretty bool = false) -> text", |call| {
        let view = viewpoint(call)?;
        call.map1(|name: &str| Result::Ok(view.view_definition(view.find_class(name)?.relation())))
    })
    .stable();
    of_oid(r, "pg_get_ruledef(oid, pretty bool = false) -> text", |view, oid| {
        let relation = view.relation(oid)?;
        let (name, query) = (view.qualified_name(Class::Relation(relation)), view.view_definition(relation)?);
        Some(format!("CREATE RULE \"_RETURN\" AS\n    ON SELECT TO {name} DO INSTEAD {query}"))
    });
    r.function("pg_get_serial_sequence(text, text) -> text", |call| {
        let view = viewpoint(call)?;
        call.map2(|table: &str, column: &str| {
            let table = view.find_class(table)?.relation();
            let number = table.columns[table.position(column)?].number;
            let owned = view.catalog.sequences_owned_by(table).find(|(_, owner)| *owner == number);
            Result::Ok(owned.map(|(sequence, _)| view.qualified_name(Class::Relation(sequence))))
        })
    })
    .stable();
    of_oid(r, "pg_get_function_arguments(oid) -> text", |_, oid| Some(procedure(oid)?.describe_arguments(true)));
    of_oid(r, "pg_get_function_identity_arguments(oid) -> text", |_, oid| {
        Some(procedure(oid)?.describe_arguments(false))
    });
    of_oid(r, "pg_get_function_result(oid) -> text", |_, oid| procedure(oid)?.describe_result());
    // Drumlin has no triggers, statistics objects, SQL functions or PostgreSQL-style partitions.
    let of_absent_objects = "pg_get_partkeydef pg_get_partition_constraintdef pg_get_triggerdef pg_get_statisticsobjdef \
        pg_get_statisticsobjdef_columns pg_get_function_sqlbody";
    of_oid(r, &format!("{of_absent_objects}(oid, pretty bool = false) -> text"), |_, _| None::<String>);
    of_oid(r, "pg_partition_root(regclass) -> regclass", |_, _| None::<i64>);
    of_oid(r, "pg_partition_ancestors(regclass) -> setof (relid regclass)", |_, _| Vec::<i64>::new());
    of_oid(r, "pg_get_replica_identity_index(regclass) -> regclass", |_, _| None::<i64>);
    of_oid(r, "row_security_active(regclass) -> bool", |_, _| Some(false));
    r.function("pg_describe_object(oid, oid, int4) -> text", |call| {
        let view = viewpoint(call)?;
        call.map3(|catalog: i64, oid: i64, column: i32| describe_object(view, catalog as Oid, oid as Oid, column))
    })
    .stable();
    of_oid(r, "pg_relation_is_publishable(regclass) -> bool", |view, oid| view.class(oid).map(|_| false));
}

fn describe_object(view: &Viewpoint, catalog: Oid, oid: Oid, column: i32) -> Option<String> {
    let describe = |class: Class| match class {
        Class::Relation(relation) => format!("{} {}", relation.object_kind().noun(), view.shortest_name(class)),
        Class::Index(..) => format!("index {}", view.shortest_name(class)),
    };
    Some(match view.relation(catalog)?.name.as_str() {
        "pg_class" if column == 0 => describe(view.class(oid)?),
        "pg_class" => {
            let table = view.relation(oid)?;
            format!(
                "column {} of {}",
                table.column_numbered(column.try_into().ok()?)?.name,
                describe(Class::Relation(table))
            )
        }
        "pg_constraint" => {
            let table = view.owner_of(oid)?;
            let constraint = constraints(table).find(|found| found.oid == oid)?;
            format!("constraint {} on {}", constraint.name, describe(Class::Relation(table)))
        }
        "pg_rewrite" => format!("rule _RETURN on {}", describe(view.class(oid)?)),
        "pg_namespace" => format!("schema {}", view.schema_name(oid)?),
        "pg_authid" => format!("role {}", view.role_name(oid)?),
        "pg_database" => format!("database {}", view.catalog.database(oid)?.name),
        "pg_type" => format!("type {}", type_name(oid, None)?),
        _ => return None,
    })
}

fn properties(r: &mut Registry) {
    r.function("oidvectortypes(oidvector) -> text", |call| {
        call.map1(|types: Vec<i64>| types.into_iter().filter_map(|oid| type_name(oid as Oid, None)).join(", "))
    });
    of_oid(r, "pg_get_functiondef(oid) -> text", |_, oid| {
        let found = procedure(oid)?;
        let (name, arguments, result) =
            (quote_identifier(&found.name), found.describe_arguments(true), found.describe_result()?);
        Some(format!(
            "CREATE OR REPLACE FUNCTION pg_catalog.{name}({arguments})\n RETURNS {result}\n LANGUAGE internal\n"
        ))
    });
    of_oid(r, "pg_column_is_updatable(regclass, int2, bool) -> bool", |view, oid| {
        Some(view.catalog.relation(oid).is_some_and(|relation| relation.object_kind() == ObjectKind::Table))
    });
    r.function("pg_index_column_has_property(regclass, int4, text) -> bool", |call| {
        let view = viewpoint(call)?;
        call.map3(|oid: i64, column: i32, property: &str| {
            let IndexOrigin::Postgres { orders, .. } = &view.index(oid as Oid)?.1.origin else { return None };
            let order = orders.get(usize::try_from(column.checked_sub(1)?).ok()?)?;
            match property {
                "asc" | "desc" => Some(order.descending == (property == "desc")),
                "nulls_first" | "nulls_last" => Some(order.nulls_first == (property == "nulls_first")),
                _ => None,
            }
        })
    })
    .stable();
}

/// The whole statement, or with a `column` above 0 that one column.
fn index_definition(view: &Viewpoint, oid: Oid, column: i32, is_pretty: bool) -> Option<String> {
    let (table, index) = view.index(oid)?;
    let Ok(position) = usize::try_from(column.saturating_sub(1)) else {
        return Some(view.index_definition(table, index, is_pretty));
    };
    let included = included_columns(table, index).into_iter().map(|column| quote_identifier(&column.name).into_owned());
    Some(index.terms.iter().map(|term| term_text(table, term)).chain(included).nth(position).unwrap_or_default())
}

/// The comment on an object of the current database, and the catalog that lists the object.
fn comment(view: &Viewpoint, oid: Oid) -> Option<(&'static str, String)> {
    let of_schema = || Some(("pg_namespace", view.schemas().find(|schema| schema.oid == oid)?.comment.clone()?));
    match (view.class(oid), view.owner_of(oid)) {
        (Some(Class::Relation(relation)), _) => Some(("pg_class", relation.comment.clone()?)),
        (Some(Class::Index(_, index)), _) => Some(("pg_class", index.comment.clone()?)),
        (None, Some(table)) => {
            Some(("pg_constraint", constraints(table).find(|found| found.oid == oid)?.comment()?.clone()))
        }
        (None, None) => of_schema(),
    }
}

fn shared_comment(view: &Viewpoint, oid: Oid) -> Option<(&'static str, String)> {
    match view.catalog.role(oid) {
        Some(role) => Some(("pg_authid", role.comment.clone()?)),
        None => Some(("pg_database", view.catalog.database(oid)?.comment.clone()?)),
    }
}

fn descriptions(r: &mut Registry) {
    for (name, find) in
        [("obj_description", comment as fn(&Viewpoint, Oid) -> _), ("shobj_description", shared_comment)]
    {
        r.function(&format!("{name}(oid, catalog name = '') -> text"), move |call| {
            let view = viewpoint(call)?;
            call.map2(|oid: i64, wanted: &str| {
                find(view, oid as Oid)
                    .filter(|(catalog, _)| wanted.is_empty() || wanted == *catalog)
                    .map(|(_, text)| text)
            })
        })
        .stable();
    }
    r.function("col_description(oid, int4) -> text", |call| {
        let view = viewpoint(call)?;
        call.map2(|table: i64, number: i32| {
            view.relation(table as Oid)?.column_numbered(number.try_into().ok()?)?.comment.clone()
        })
    })
    .stable();
}
