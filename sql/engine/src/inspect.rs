//! SHOW TABLES, SHOW CREATE, DESCRIBE and EXISTS.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use drumlin_catalog::{
    ColumnValue, IndexOrigin, Nulls, PathEntry, Relation, Schema, Table, clickhouse_type_name, key_text, terms_text,
};
use drumlin_syntax::{Inspect, NamePattern, QueryText, quote_identifier};
use drumlin_text::{Case, TextQuery};
use drumlin_types::{Result, Type, error};
use itertools::Itertools;

use crate::lake::{AttachedName, attach_statement, lake_table_names};
use crate::namespace::undefined_schema;
use crate::outcome::{Outcome, Rows};
use crate::plan::{Query, without_position};
use crate::scope::Scope;
use crate::{Column, system};

pub(crate) fn columns(inspect: &Inspect) -> Arc<[Column]> {
    let names: &[&str] = match inspect {
        Inspect::ShowDatabases | Inspect::ShowTables { .. } => &["name"],
        Inspect::ShowCreateTable(_) | Inspect::ShowCreateDatabase(_) => &["statement"],
        Inspect::DescribeTable(_) | Inspect::DescribeQuery(_) => {
            &["name", "type", "default_type", "default_expression", "comment", "codec_expression", "ttl_expression"]
        }
        Inspect::ShowIndexes(_) => &["name", "type", "expression"],
        Inspect::Exists(_) => return [Column::new("result", Type::UInt8)].into(),
    };
    names.iter().map(|name| Column::new(*name, Type::Text)).collect()
}

pub(crate) async fn run(scope: &Arc<Scope>, inspect: &Inspect, source: &str) -> Result<Outcome> {
    let column_of = |values: Vec<String>| values.into_iter().map(|value| vec![value.into()]).collect();
    let rows = match inspect {
        Inspect::ShowDatabases => column_of(system::schema_names(scope).sorted().map(str::to_owned).collect()),
        Inspect::ShowTables { schema, pattern } => {
            column_of(matching(table_names(scope, schema.as_deref())?, pattern.as_ref())?)
        }
        Inspect::ShowCreateTable(name) if let Some(name) = AttachedName::find(scope, name) => {
            column_of(vec![name.create_statement()?])
        }
        Inspect::DescribeTable(name) if let Some(name) = AttachedName::find(scope, name) => {
            let columns = name.load(&scope.authority)?.describe()?;
            columns.into_iter().map(|(name, ty)| description(&name, ty, [""; 4])).collect()
        }
        Inspect::Exists(name) if let Some(name) = AttachedName::find(scope, name) => {
            vec![vec![u8::from(name.exists()?).into()]]
        }
        Inspect::ShowCreateTable(name) => column_of(vec![scope.catalog.create_statement(&*scope.relation(name)?)?]),
        Inspect::ShowCreateDatabase(name) => column_of(vec![create_schema_statement(scope.schema(name)?)]),
        Inspect::DescribeTable(name) => match scope.find_relation(name).ok().flatten() {
            Some(relation) => describe_relation(scope, &relation),
            None => {
                let query = QueryText::new(format!(
                    "SELECT * FROM {}",
                    name.iter().map(|part| quote_identifier(part)).join(".")
                ));
                describe_query(scope, query.tree()?, "").map_err(without_position)?
            }
        },
        Inspect::ShowIndexes(name) => describe_indexes(scope.relation(name)?.table()?),
        Inspect::DescribeQuery(query) => describe_query(scope, query, source)?,
        Inspect::Exists(name) => vec![vec![u8::from(scope.find_relation(name)?.is_some()).into()]],
    };
    Rows::from_values(columns(inspect), rows, "SHOW").map(Outcome::Rows)
}

fn table_names(scope: &Scope, schema: Option<&str>) -> Result<Vec<String>> {
    let schema = match schema {
        Some(name) => Some(scope.usable_schema(name)?.ok_or_else(|| undefined_schema(name))?),
        None => scope.path.explicit().first().cloned(),
    };
    Ok(match schema {
        Some(PathEntry::Stored(schema)) if schema.attachment.is_some() => lake_table_names(scope, &schema)?,
        Some(PathEntry::Stored(schema)) => {
            let relations = scope.catalog.relations(schema.oid).filter(|relation| relation.as_sequence().is_none());
            relations.map(|relation| relation.name.clone()).collect()
        }
        Some(PathEntry::Builtin(schema)) => system::table_names(schema),
        None => Vec::new(),
    })
}

fn matching(mut names: Vec<String>, pattern: Option<&NamePattern>) -> Result<Vec<String>> {
    if let Some(NamePattern { pattern, negated, ignore_case }) = pattern {
        let case = if *ignore_case { Case::Ignore } else { Case::Sensitive };
        let query =
            TextQuery::like(pattern, Some('\\'), case).map_err(|cause| error!(INVALID_ESCAPE_SEQUENCE, "{cause}"))?;
        names.retain(|name| query.is_match(name) != *negated);
    }
    Ok(names)
}

fn create_schema_statement(schema: &Schema) -> String {
    match &schema.attachment {
        Some(attachment) => attach_statement(&schema.name, attachment),
        None => format!("CREATE SCHEMA {}", quote_identifier(&schema.name)),
    }
}

fn description(name: &str, ty: String, rest: [&str; 4]) -> Vec<ScalarValue> {
    [name, &ty].into_iter().chain(rest).chain([""]).map(ScalarValue::from).collect()
}

fn describe_relation(scope: &Scope, relation: &Relation) -> Vec<Vec<ScalarValue>> {
    let describe = |column: &drumlin_catalog::Column| {
        let kind = match &column.value {
            None => "",
            Some(ColumnValue::Generated(_)) => "MATERIALIZED",
            Some(ColumnValue::Identity { .. }) => "IDENTITY",
            Some(_) => "DEFAULT",
        };
        let value = scope.catalog.value_text(column).unwrap_or_default();
        let (comment, codec) = (column.comment.as_deref().unwrap_or(""), column.codec.as_deref().unwrap_or(""));
        let ty = clickhouse_type_name(&column.ty, column.nulls == Nulls::Allowed, column.low_cardinality);
        description(&column.name, ty, [kind, &value, comment, codec])
    };
    relation.columns.iter().map(describe).collect()
}

fn describe_indexes(table: &Table) -> Vec<Vec<ScalarValue>> {
    let key = (!table.key.is_empty()).then(|| ["PRIMARY".to_owned(), "key".to_owned(), key_text(&table.key)]);
    let indexes = table.indexes.iter().map(|index| {
        let method = match &index.origin {
            IndexOrigin::Skip { method } => method.to_string(),
            IndexOrigin::Postgres { .. } if index.is_unique() => "unique".to_owned(),
            IndexOrigin::Postgres { method, .. } => method.clone(),
        };
        [index.name.clone(), method, terms_text(&index.terms)]
    });
    key.into_iter().chain(indexes).map(|row| row.map(ScalarValue::from).into()).collect()
}

fn describe_query(scope: &Arc<Scope>, query: &sqlparser::ast::Query, source: &str) -> Result<Vec<Vec<ScalarValue>>> {
    let (query, _) = Query::bind(scope, query, source, Vec::new())?;
    Ok(query
        .columns
        .iter()
        .map(|column| description(&column.name, clickhouse_type_name(&column.ty, true, false), [""; 4]))
        .collect())
}
