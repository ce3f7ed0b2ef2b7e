//! Constraints, indexes, defaults and views as PostgreSQL describes them.

use drumlin_catalog::{
    COLUMNS_MAX, Catalog, Check, Column, ColumnValue, Index, IndexOrigin, Nulls, Oid, Relation, RelationKind, Term,
    clickhouse_type_name, storage_options,
};
use drumlin_syntax::{quote_identifier, quote_literal};
use drumlin_types::{DECIMAL_DIGITS_MAX, Type};
use itertools::Itertools;
use sqlparser::ast::Expr;

use crate::Viewpoint;
use crate::viewpoint::Class;

/// An OID for a column's default or NOT NULL constraint, which are not objects of their own here.
pub(crate) fn column_oid(table: &Relation, column: &Column) -> Oid {
    table.oid.wrapping_mul(COLUMNS_MAX as u32).wrapping_add(column.number as u32) | 1 << 31
}

/// The sums in a view have the widest size that we compute in, and in PostgreSQL none.
pub(crate) fn declared_type(relation: &Relation, column: &Column) -> Type {
    match column.ty {
        Type::Numeric(Some(size)) if size.precision == DECIMAL_DIGITS_MAX && relation.query().is_some() => {
            Type::NUMERIC
        }
        ref other => other.clone(),
    }
}

pub(crate) struct Constraint<'a> {
    pub oid: Oid,
    pub name: String,
    pub rule: Rule<'a>,
}

pub(crate) enum Rule<'a> {
    Key { index: &'a Index, is_primary: bool, comment: Option<&'a String> },
    Check(&'a Check),
    NotNull(&'a Column),
}

pub(crate) fn constraints(table: &Relation) -> impl Iterator<Item = Constraint<'_>> {
    let keys = table.indexes().iter().filter_map(|index| {
        let constraint = index.constraint.as_ref()?;
        let rule = Rule::Key { index, is_primary: constraint.primary, comment: constraint.comment.as_ref() };
        Some(Constraint { oid: constraint.oid, name: index.name.clone(), rule })
    });
    let checks = table.as_table().into_iter().flat_map(|table| &table.checks);
    let checks = checks.map(|check| Constraint { oid: check.oid, name: check.name.clone(), rule: Rule::Check(check) });
    let required = table.columns.iter().filter(|column| table.as_table().is_some() && column.nulls != Nulls::Allowed);
    keys.chain(checks).chain(required.map(|column| Constraint {
        oid: column_oid(table, column),
        name: format!("{}_{}_not_null", table.name, column.name),
        rule: Rule::NotNull(column),
    }))
}

impl Constraint<'_> {
    pub fn columns<'a>(&self, table: &'a Relation) -> Vec<&'a Column> {
        match self.rule {
            Rule::Key { index, .. } => index.terms.iter().filter_map(|term| term_column(table, term)).collect(),
            Rule::Check(check) => {
                let is_used = |column: &&Column| check.condition.mentions(&table.name, &column.name).unwrap_or(false);
                table.columns.iter().filter(is_used).collect()
            }
            Rule::NotNull(column) => table.column_numbered(column.number).into_iter().collect(),
        }
    }

    pub fn comment(&self) -> Option<&String> {
        match self.rule {
            Rule::Key { comment, .. } => comment,
            Rule::Check(check) => check.comment.as_ref(),
            Rule::NotNull(_) => None,
        }
    }

    pub fn definition(&self, table: &Relation, is_pretty: bool) -> String {
        match self.rule {
            Rule::Key { index, is_primary, .. } => {
                let terms = index.terms.iter().map(|term| term_text(table, term)).join(", ");
                format!(
                    "{} ({terms}){}",
                    if is_primary { "PRIMARY KEY" } else { "UNIQUE" },
                    include_clause(table, index)
                )
            }
            Rule::Check(check) => {
                let condition = if is_pretty { check.condition.to_string() } else { check.condition.parenthesized() };
                format!("CHECK ({condition}){}", if check.validated { "" } else { " NOT VALID" })
            }
            Rule::NotNull(column) => format!("NOT NULL {}", quote_identifier(&column.name)),
        }
    }
}

pub(crate) fn term_column<'a>(table: &'a Relation, term: &Term) -> Option<&'a Column> {
    table.column(&term.expression.as_column()?)
}

pub(crate) fn term_text(table: &Relation, term: &Term) -> String {
    match term_column(table, term) {
        Some(column) => quote_identifier(&column.name).into_owned(),
        None if term.expression.tree().is_ok_and(|tree| matches!(**tree, Expr::Function(_))) => {
            term.expression.to_string()
        }
        None => term.expression.parenthesized(),
    }
}

pub(crate) fn included_columns<'a>(table: &'a Relation, index: &Index) -> Vec<&'a Column> {
    let IndexOrigin::Postgres { include, .. } = &index.origin else { return Vec::new() };
    include.iter().filter_map(|&number| table.column_numbered(number)).collect()
}

fn include_clause(table: &Relation, index: &Index) -> String {
    let names = included_columns(table, index).iter().map(|column| quote_identifier(&column.name)).join(", ");
    if names.is_empty() { names } else { format!(" INCLUDE ({names})") }
}

/// The name of the index's kind: `btree`, or `minmax` for one of ClickHouse's.
pub(crate) fn index_method(index: &Index) -> &str {
    match &index.origin {
        IndexOrigin::Postgres { method, .. } => method,
        IndexOrigin::Skip { method } => method.text().split('(').next().unwrap_or_default().trim(),
    }
}

impl Viewpoint {
    pub(crate) fn index_definition(&self, table: &Relation, index: &Index, is_pretty: bool) -> String {
        let mut terms: Vec<String> = index.terms.iter().map(|term| term_text(table, term)).collect();
        if let IndexOrigin::Postgres { orders, .. } = &index.origin {
            for (term, order) in terms.iter_mut().zip(orders) {
                term.extend(order.operator_class.iter().map(|class| format!(" {class}")));
                term.push_str(match (order.descending, order.nulls_first) {
                    (false, false) => "",
                    (false, true) => " NULLS FIRST",
                    (true, true) => " DESC",
                    (true, false) => " DESC NULLS LAST",
                });
            }
        }
        let class = Class::Relation(table);
        format!(
            "CREATE {}INDEX {} ON {} USING {} ({}){}{}",
            if index.is_unique() { "UNIQUE " } else { "" },
            quote_identifier(&index.name),
            if is_pretty { self.shortest_name(class) } else { self.qualified_name(class) },
            index_method(index),
            terms.join(", "),
            include_clause(table, index),
            match &index.origin {
                IndexOrigin::Skip { method } => format!(" TYPE {method} GRANULARITY {}", index.granularity),
                IndexOrigin::Postgres { predicate: Some(found), .. } =>
                    format!(" WHERE {}", found.condition.parenthesized()),
                IndexOrigin::Postgres { predicate: None, .. } => String::new(),
            },
        )
    }

    /// The expression of a default or of a generated column.
    pub(crate) fn column_expression(&self, column: &Column) -> Option<String> {
        match column.value.as_ref()? {
            ColumnValue::Default(expression) | ColumnValue::Generated(expression) => Some(expression.to_string()),
            ColumnValue::NextValue { sequence } => {
                Some(format!("nextval({}::regclass)", quote_literal(&self.shortest_name(self.class(*sequence)?))))
            }
            ColumnValue::Identity { .. } => None,
        }
    }

    /// A query that makes the view again as it is today, whatever has been renamed since.
    pub(crate) fn view_definition(&self, view: &Relation) -> Option<String> {
        let query = view.query().filter(|_| self.is_stored(view))?;
        let text = self.catalog.query_text(query).ok()?;
        if let Some(stored) = view.materialized().filter(|stored| stored.results != query.column_names) {
            let item = |(result, column): (&String, &Column)| {
                format!("{} AS {}", quote_identifier(result), quote_identifier(&column.name))
            };
            let items = stored.results.iter().zip(&view.columns).map(item).join(", ");
            return Some(format!(" SELECT {items}\n   FROM ({text}) {};", quote_identifier(&view.name)));
        }
        if view.columns.iter().map(|column| &column.name).eq(&query.column_names) {
            return Some(format!(" {text};"));
        }
        let names = view.columns.iter().map(|column| quote_identifier(&column.name)).join(", ");
        Some(format!(" SELECT {names}\n   FROM ({text}) {} ({names});", quote_identifier(&view.name)))
    }
}

/// `pg_class.reloptions`: what PostgreSQL's own DDL cannot say of a relation. pg_dump writes it into `WITH (...)`.
pub(crate) fn options(catalog: &Catalog, relation: &Relation) -> Option<Vec<String>> {
    let options: Vec<String> = match &relation.kind {
        RelationKind::View(view) if view.security_invoker => vec!["security_invoker=true".to_owned()],
        RelationKind::Table(table) => {
            let types =
                relation.columns.iter().filter(|_| table.materialized.is_none()).filter_map(exact_type).join(", ");
            storage_options(table)
                .chain(catalog.view_options(relation))
                .chain((!types.is_empty()).then(|| format!("column_types={types}")))
                .collect()
        }
        _ => Vec::new(),
    };
    (!options.is_empty()).then_some(options)
}

/// The column's declaration, if its PostgreSQL type leaves something out.
fn exact_type(column: &Column) -> Option<String> {
    let is_plain = column.nulls != Nulls::Replaced && !column.low_cardinality && column.codec.is_none();
    let inner_dimensions = column.ty.dimensions().saturating_sub(1);
    if is_plain
        && inner_dimensions == 0
        && column.ty.wire_type() == column.ty
        && !matches!(column.ty.innermost(), Type::Record(_))
    {
        return None;
    }
    let ty = match inner_dimensions {
        0 => clickhouse_type_name(&column.ty, column.nulls != Nulls::Replaced, column.low_cardinality),
        more => format!("{}{}", column.ty, "[]".repeat(more)),
    };
    let required = if column.nulls == Nulls::Refused { " NOT NULL" } else { "" };
    let codec = column.codec.as_ref().map(|codec| format!(" CODEC({codec})")).unwrap_or_default();
    Some(format!("{} {ty}{required}{codec}", quote_identifier(&column.name)))
}
