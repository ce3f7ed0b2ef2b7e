//! Definitions as the SQL that would make them again.

use drumlin_part::Curve;
use drumlin_syntax::{backquote, quote_identifier, quote_literal};
use drumlin_types::{Result, Type};
use itertools::Itertools;

use crate::{
    Catalog, Column, ColumnValue, Index, IndexOrigin, KeyPart, Nulls, Oid, Relation, RelationKind, Sequence,
    StoredQuery, Table, Term,
};

/// A type as ClickHouse spells it, if it has one that means the same, and otherwise as PostgreSQL does.
pub fn clickhouse_type_name(ty: &Type, nullable: bool, low_cardinality: bool) -> String {
    let mut name = ty.clickhouse_name();
    if !Type::from_clickhouse(&name).is_ok_and(|read| read.is_some_and(|read| read.ty == *ty)) {
        return ty.to_string();
    }
    for (wrapper, _) in [("Nullable", nullable), ("LowCardinality", low_cardinality)].iter().filter(|(_, wraps)| *wraps)
    {
        name = format!("{wrapper}({name})");
    }
    name
}

pub fn terms_text(terms: &[Term]) -> String {
    terms.iter().map(|term| &term.expression).join(", ")
}

pub fn key_text(key: &[KeyPart]) -> String {
    let part = |part: &KeyPart| match part {
        KeyPart::Plain(term) => term.expression.to_string(),
        KeyPart::Curve(Curve::ZOrder, terms) => format!("zorder({})", terms_text(terms)),
        KeyPart::Curve(Curve::Hilbert, terms) => format!("hilbert({})", terms_text(terms)),
    };
    key.iter().map(part).join(", ")
}

fn tuple(items: String, count: usize) -> String {
    match count {
        0 => "tuple()".to_owned(),
        1 => items,
        _ => format!("({items})"),
    }
}

fn sequence_options(sequence: &Sequence) -> String {
    let Sequence { start, increment, min, max, cycle, .. } = sequence;
    format!("START {start} INCREMENT {increment} MINVALUE {min} MAXVALUE {max}{}", if *cycle { " CYCLE" } else { "" })
}

impl Catalog {
    pub fn qualified_name(&self, schema: Oid, name: &str) -> String {
        format!(
            "{}.{}",
            quote_identifier(self.schema(schema).map_or("", |schema| &schema.name)),
            quote_identifier(name)
        )
    }

    /// A column's default, or its generation expression.
    pub fn value_text(&self, column: &Column) -> Option<String> {
        match column.value.as_ref()? {
            ColumnValue::Default(expression) | ColumnValue::Generated(expression) => Some(expression.to_string()),
            ColumnValue::NextValue { sequence } => {
                let sequence = self.relation(*sequence)?;
                Some(format!(
                    "nextval({}::regclass)",
                    quote_literal(&self.qualified_name(sequence.schema, &sequence.name))
                ))
            }
            ColumnValue::Identity { .. } => None,
        }
    }

    /// A view's query, with the tables that it reads under their present, qualified names.
    pub fn query_text(&self, query: &StoredQuery) -> Result<String> {
        query.text.replace_tables(&|name, has_alias| {
            let reference = query.references.iter().find(|reference| reference.name == *name)?;
            let (relation, written) = (self.relation(reference.relation)?, name.last()?);
            let present = self.qualified_name(relation.schema, &relation.name);
            let old_name = |column: &Column| reference.columns.iter().find(|(number, _)| *number == column.number);
            let is_as_it_was =
                relation.columns.iter().all(|column| old_name(column).is_some_and(|(_, old)| *old == column.name));
            let source = match is_as_it_was {
                true if *written == relation.name => return Some(present),
                true => present,
                false => {
                    let known = relation.columns.iter().filter_map(|column| Some((&column.name, &old_name(column)?.1)));
                    let mut items = known.map(|(name, old)| match name == old {
                        true => quote_identifier(name).into_owned(),
                        false => format!("{} AS {}", quote_identifier(name), quote_identifier(old)),
                    });
                    format!("(SELECT {} FROM {present})", items.join(", "))
                }
            };
            Some(if has_alias { source } else { format!("{source} {}", quote_identifier(written)) })
        })
    }

    /// CREATE INDEX, in the dialect that the index was declared in.
    pub fn index_statement(&self, relation: &Relation, index: &Index) -> String {
        let head = format!(
            "INDEX {} ON {}",
            quote_identifier(&index.name),
            self.qualified_name(relation.schema, &relation.name)
        );
        let (method, orders, include, predicate) = match &index.origin {
            IndexOrigin::Skip { method } => {
                return format!(
                    "CREATE {head} ({}) TYPE {method} GRANULARITY {}",
                    terms_text(&index.terms),
                    index.granularity
                );
            }
            IndexOrigin::Postgres { method, orders, include, predicate } => (method, orders, include, predicate),
        };
        let mut elements = index.terms.iter().zip(orders).map(|(term, order)| {
            let mut words = vec![term.index_element()];
            words.extend(order.operator_class.clone());
            words.extend(order.descending.then(|| "DESC".to_owned()));
            if order.nulls_first != order.descending {
                words.push(format!("NULLS {}", if order.nulls_first { "FIRST" } else { "LAST" }));
            }
            words.join(" ")
        });
        let unique = if index.is_unique() { "UNIQUE " } else { "" };
        let mut statement = format!("CREATE {unique}{head} USING {method} ({})", elements.join(", "));
        let included = include.iter().filter_map(|number| relation.column_numbered(*number));
        let included = included.map(|column| quote_identifier(&column.name)).join(", ");
        if !included.is_empty() {
            statement += &format!(" INCLUDE ({included})");
        }
        statement.extend(predicate.iter().map(|predicate| format!(" WHERE {}", predicate.condition.parenthesized())));
        statement
    }

    /// What SHOW CREATE TABLE prints.
    pub fn create_statement(&self, relation: &Relation) -> Result<String> {
        let name = self.qualified_name(relation.schema, &relation.name);
        let column_names = || relation.columns.iter().map(|column| quote_identifier(&column.name)).join(", ");
        let elements = |table: &Table| {
            let columns = relation.columns.iter().map(|column| self.column_definition(column, table.has_engine));
            columns.chain(table_elements(table)).join(",\n    ")
        };
        Ok(match &relation.kind {
            RelationKind::Sequence(sequence) => {
                format!("CREATE SEQUENCE {name} AS {} {}", sequence.ty, sequence_options(sequence))
            }
            RelationKind::View(view) => {
                format!("CREATE VIEW {name} ({})\nAS {}", column_names(), self.query_text(&view.query)?)
            }
            RelationKind::Table(table) if let Some(view) = &table.materialized => {
                let (clauses, query) = (storage_clauses(table), self.query_text(&view.query)?);
                let refresh = view.refresh_seconds.map(|seconds| format!(" REFRESH EVERY {}", period_text(seconds)));
                let columns = if table.has_engine { format!("\n    {}\n", elements(table)) } else { column_names() };
                format!(
                    "CREATE MATERIALIZED VIEW {name}{} ({columns}){clauses}\nAS {query}",
                    refresh.unwrap_or_default()
                )
            }
            RelationKind::Table(table) => {
                let elements = elements(table);
                let mut statement = format!("CREATE TABLE {name}\n(\n    {elements}\n){}", storage_clauses(table));
                statement
                    .extend(relation.comment.iter().map(|comment| format!("\nCOMMENT {}", quote_literal(comment))));
                let separate = table.indexes.iter().filter(|index| index.is_in_schema() && index.constraint.is_none());
                statement.extend(separate.map(|index| format!(";\n{}", self.index_statement(relation, index))));
                statement
            }
        })
    }

    /// What a materialized view declares that PostgreSQL's DDL cannot say, as options of `WITH (...)`.
    pub fn view_options(&self, relation: &Relation) -> Vec<String> {
        let (Some(table), Some(view)) = (relation.as_table(), relation.materialized()) else { return Vec::new() };
        let columns = relation.columns.iter().map(|column| self.column_definition(column, true)).join(", ");
        let interval = view.refresh_seconds.map(|seconds| format!("refresh_every={}", period_text(seconds)));
        table.has_engine.then(|| format!("columns={columns}")).into_iter().chain(interval).collect()
    }

    fn column_definition(&self, column: &Column, has_engine: bool) -> String {
        let is_clickhouse_type = Type::parse(&column.ty.to_string()).ok().as_ref() != Some(&column.ty);
        let mut words = match has_engine || is_clickhouse_type {
            true => vec![clickhouse_type_name(
                &column.ty,
                has_engine && column.nulls == Nulls::Allowed,
                column.low_cardinality,
            )],
            false => vec![column.ty.to_string()],
        };
        words.extend((column.nulls == Nulls::Refused).then(|| "NOT NULL".to_owned()));
        words.extend(match &column.value {
            Some(ColumnValue::Generated(expression)) if has_engine => Some(format!("MATERIALIZED {expression}")),
            Some(ColumnValue::Generated(expression)) => Some(format!("GENERATED ALWAYS AS ({expression}) STORED")),
            Some(ColumnValue::Identity { sequence, always }) => {
                let options =
                    self.relation(*sequence).and_then(|relation| relation.as_sequence()).map(sequence_options);
                let when = if *always { "ALWAYS" } else { "BY DEFAULT" };
                options.map(|options| format!("GENERATED {when} AS IDENTITY ({options})"))
            }
            _ => self.value_text(column).map(|default| format!("DEFAULT {default}")),
        });
        words.extend(column.comment.iter().map(|comment| format!("COMMENT {}", quote_literal(comment))));
        words.extend(column.codec.iter().map(|codec| format!("CODEC({codec})")));
        let name = if has_engine { backquote(&column.name) } else { quote_identifier(&column.name).into() };
        format!("{name} {}", words.join(" "))
    }
}

impl Term {
    /// As CREATE INDEX writes it.
    pub fn index_element(&self) -> String {
        match self.expression.as_column() {
            Some(column) => quote_identifier(&column).into_owned(),
            None => format!("({})", self.expression),
        }
    }
}

/// In the largest unit that fits exactly.
fn period_text(seconds: u32) -> String {
    let mut units = drumlin_syntax::PERIOD_UNITS.into_iter().rev();
    let (unit, length) = units.find(|(_, length)| seconds.is_multiple_of(*length)).unwrap_or(("SECOND", 1));
    format!("{} {unit}", seconds / length)
}

/// The constraints and skip indexes that stand among a table's columns.
fn table_elements(table: &Table) -> impl Iterator<Item = String> {
    let indexes = table.indexes.iter().filter_map(|index| {
        let (name, terms) = (quote_identifier(&index.name), terms_text(&index.terms));
        match (&index.origin, &index.constraint) {
            (IndexOrigin::Skip { method }, _) => Some(format!(
                "INDEX {name} {} TYPE {method} GRANULARITY {}",
                tuple(terms, index.terms.len()),
                index.granularity
            )),
            (_, Some(constraint)) => Some(format!(
                "CONSTRAINT {name} {} ({terms})",
                if constraint.primary { "PRIMARY KEY" } else { "UNIQUE" }
            )),
            _ => None,
        }
    });
    indexes.chain(
        table
            .checks
            .iter()
            .map(|check| format!("CONSTRAINT {} CHECK ({})", quote_identifier(&check.name), check.condition)),
    )
}

/// Each storage clause that a table needs: its words in CREATE TABLE, its name as an option, and its value.
fn clauses(table: &Table) -> impl Iterator<Item = (&'static str, &'static str, String)> {
    let key = |parts: &[KeyPart]| tuple(key_text(parts), parts.len());
    let is_implied = !table.has_engine
        && key_text(&table.key) == table.primary_key().map(|index| terms_text(&index.terms)).unwrap_or_default();
    let partition = (!table.partition.is_empty()).then(|| tuple(terms_text(&table.partition), table.partition.len()));
    let clauses = [
        ("ENGINE =", "engine", table.has_engine.then(|| "MergeTree".to_owned())),
        ("PARTITION BY", "partition_by", partition),
        ("PRIMARY KEY", "primary_key", table.key_prefix.and_then(|length| table.key.get(..length)).map(key)),
        ("ORDER BY", "order_by", (!is_implied).then(|| key(&table.key))),
        ("TTL", "ttl", table.ttl.as_ref().map(ToString::to_string)),
    ];
    clauses.into_iter().filter_map(|(words, option, text)| Some((words, option, text?)))
}

fn storage_clauses(table: &Table) -> String {
    let mut settings = table.settings.iter().map(|(name, value)| match value.parse::<u64>() {
        Ok(number) => format!("{name} = {number}"),
        Err(_) => format!("{name} = {}", quote_literal(value)),
    });
    let settings = (!table.settings.is_empty()).then(|| format!("\nSETTINGS {}", settings.join(", ")));
    clauses(table).map(|(words, _, text)| format!("\n{words} {text}")).chain(settings).collect()
}

/// The clauses and the settings as `name=value`, which `WITH (...)` takes back.
pub fn storage_options(table: &Table) -> impl Iterator<Item = String> {
    let settings = table.settings.iter().map(|(name, value)| format!("{name}={value}"));
    clauses(table).map(|(_, option, text)| format!("{option}={text}")).chain(settings)
}
