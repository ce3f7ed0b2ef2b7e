//! How a draft's rows are laid out: its key, partitions, TTL and settings.

use datafusion::common::tree_node::TreeNode;
use datafusion::logical_expr::{Expr, Volatility};
use drumlin_catalog::{KeyPart, RelationKind, Term, View};
use drumlin_part::{ColumnId, Curve, DEFAULT_GRANULE_ROWS};
use drumlin_syntax::{self as syntax, Expression, Storage};
use drumlin_types::{Result, Type, bail, error, parse_bool};

use super::draft::Draft;
use crate::expiry;
use crate::table::RowBinder;

const CURVE_COLUMNS: std::ops::RangeInclusive<usize> = 2..=8;
const GRANULE_ROWS: std::ops::RangeInclusive<usize> = 1..=65_536;
const GRANULARITY_SETTING: &str = "index_granularity";

/// They tune ClickHouse's files or PostgreSQL's heap, and change no answer.
const SETTINGS_WITHOUT_EFFECT: &[&str] = &[
    "allow_nullable_key",
    "fillfactor",
    "enable_mixed_granularity_parts",
    "index_granularity_bytes",
    "max_bytes_to_merge_at_max_space_in_pool",
    "max_compress_block_size",
    "max_parts_in_total",
    "min_bytes_for_wide_part",
    "min_rows_for_wide_part",
    "min_compress_block_size",
    "old_parts_lifetime",
    "parallel_workers",
    "parts_to_delay_insert",
    "parts_to_throw_insert",
    "toast_tuple_target",
    "ttl_only_drop_parts",
];

/// A function that reads the session's zone is allowed on a column, since storage always computes it in UTC.
pub(super) fn depends_on_more_than_the_row(expr: &Expr) -> Result<bool> {
    Ok(expr.exists(|expr| {
        let Expr::ScalarFunction(call) = expr else { return Ok(false) };
        Ok(match call.func.signature().volatility {
            Volatility::Immutable => false,
            Volatility::Stable => !expr.any_column_refs(),
            Volatility::Volatile => true,
        })
    })?)
}

pub(super) fn set_view_option(view: &mut View, name: &str, value: &str) -> Result<()> {
    match name {
        "security_invoker" => view.security_invoker = parse_bool(value)?,
        "security_barrier" if !parse_bool(value)? => {}
        "security_barrier" | "check_option" => bail!(FEATURE_NOT_SUPPORTED, "view option \"{name}\" is not supported"),
        _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized parameter \"{name}\""),
    }
    Ok(())
}

impl Draft {
    fn checked_term(&self, expression: &Expression) -> Result<Expr> {
        let binder = RowBinder::new(&self.relation);
        let ty = binder.value(expression, "index expressions")?.ty;
        if !ty.is_comparable() {
            bail!(UNDEFINED_OBJECT, "data type {} has no order, so it cannot be sorted or indexed", ty.name());
        }
        let expr = binder.term(expression)?;
        if !expr.any_column_refs() {
            bail!(INVALID_OBJECT_DEFINITION, "\"{expression}\" uses no column, so it cannot be sorted or indexed");
        }
        if depends_on_more_than_the_row(&expr)? {
            bail!(INVALID_OBJECT_DEFINITION, "functions in index expression must be marked IMMUTABLE");
        }
        Ok(expr)
    }

    fn plain_column(&self, expr: &Expr) -> Option<ColumnId> {
        self.relation.column(&expr.try_as_col()?.name).map(|column| column.id)
    }

    /// Finds or makes the column that holds an expression's values.
    pub fn term(&mut self, expression: &Expression) -> Result<Term> {
        let expression = self.own(expression)?;
        let (expr, binder) = (self.checked_term(&expression)?, RowBinder::new(&self.relation));
        let is_same = |(term, condition): &(&Term, Option<&Expression>)| {
            condition.is_none() && binder.term(&term.expression).is_ok_and(|other| other == expr)
        };
        let shared = self.relation.table()?.terms_with_conditions().find(is_same).map(|(term, _)| term.column);
        let known = self.plain_column(&expr).or(shared);
        Ok(Term { expression, column: known.map_or_else(|| self.new_column_id(), Ok)? })
    }

    /// A term of a partial index.
    pub fn conditional_term(&mut self, expression: &Expression) -> Result<Term> {
        let expression = self.own(expression)?;
        let known = self.plain_column(&self.checked_term(&expression)?);
        Ok(Term { expression, column: known.map_or_else(|| self.new_column_id(), Ok)? })
    }

    pub fn terms(&mut self, expressions: &[Expression]) -> Result<Vec<Term>> {
        expressions.iter().map(|expression| self.term(expression)).collect()
    }

    pub fn set_key(&mut self, parts: &[syntax::KeyPart]) -> Result<()> {
        let key = parts.iter().map(|part| match part {
            syntax::KeyPart::Plain(expression) => self.term(expression).map(KeyPart::Plain),
            syntax::KeyPart::ZOrder(columns) => self.curve(Curve::ZOrder, columns),
            syntax::KeyPart::Hilbert(columns) => self.curve(Curve::Hilbert, columns),
        });
        let key = key.collect::<Result<_>>()?;
        let table = self.table()?;
        (table.key, table.key_prefix) = (key, None);
        Ok(())
    }

    fn curve(&mut self, curve: Curve, columns: &[Expression]) -> Result<KeyPart> {
        if !CURVE_COLUMNS.contains(&columns.len()) {
            bail!(
                INVALID_OBJECT_DEFINITION,
                "a curve takes {} to {} columns",
                CURVE_COLUMNS.start(),
                CURVE_COLUMNS.end()
            );
        }
        Ok(KeyPart::Curve(curve, self.terms(columns)?))
    }

    /// `primary_key` is ClickHouse's, which only names a prefix of the key.
    pub fn set_storage(&mut self, storage: &Storage, primary_key: Option<&[syntax::KeyPart]>) -> Result<()> {
        if let Some(key) = storage.order_by.as_deref().or(primary_key) {
            self.set_key(key)?;
        } else if storage.has_engine {
            let error = error!(INVALID_TABLE_DEFINITION, "a MergeTree table needs an ORDER BY or a PRIMARY KEY clause");
            return Err(error.with_hint("Write ORDER BY tuple() for a table without a key."));
        }
        if let (Some(prefix), Some(key)) = (primary_key, &storage.order_by) {
            let spelling = |part: &syntax::KeyPart| -> Result<Vec<_>> {
                let expressions = match part {
                    syntax::KeyPart::Plain(expression) => std::slice::from_ref(expression),
                    syntax::KeyPart::ZOrder(columns) | syntax::KeyPart::Hilbert(columns) => columns,
                };
                expressions.iter().map(|expression| RowBinder::new(&self.relation).term(expression)).collect()
            };
            let [prefix, key] = [prefix, key].map(|parts| parts.iter().map(spelling).collect::<Result<Vec<_>>>());
            let prefix = prefix?;
            if !key?.starts_with(&prefix) {
                bail!(INVALID_TABLE_DEFINITION, "the primary key must be a prefix of the sorting key");
            }
            self.table()?.key_prefix = Some(prefix.len());
        }
        if !storage.partition_by.is_empty() {
            self.table()?.partition = self.terms(&storage.partition_by)?;
        }
        if storage.ttl.is_some() {
            self.set_ttl(storage.ttl.as_ref())?;
        }
        storage.settings.iter().try_for_each(|(name, value)| self.set_setting(name, Some(value)))
    }

    pub fn set_ttl(&mut self, ttl: Option<&Expression>) -> Result<()> {
        let ttl = ttl.map(|ttl| self.own(ttl)).transpose()?;
        if let Some(ttl) = &ttl {
            let expiry = RowBinder::new(&self.relation).value(ttl, "TTL expressions")?;
            if !matches!(expiry.ty.base(), Type::Date | Type::Timestamp(_) | Type::TimestampTz(_)) {
                bail!(DATATYPE_MISMATCH, "a TTL must be a date or a timestamp, not {}", expiry.ty.name());
            }
            if !expiry.expr.any_column_refs() || depends_on_more_than_the_row(&expiry.expr)? {
                bail!(INVALID_OBJECT_DEFINITION, "a TTL must be computed from the row alone");
            }
        }
        self.table()?.ttl = ttl;
        Ok(())
    }

    /// No value resets it.
    pub fn set_setting(&mut self, name: &str, value: Option<&str>) -> Result<()> {
        if let RelationKind::View(view) = &mut self.relation.kind {
            return set_view_option(view, name, value.unwrap_or("false"));
        }
        let invalid = || {
            error!(INVALID_PARAMETER_VALUE, "invalid value for table setting \"{name}\": {}", value.unwrap_or_default())
        };
        let count = || value.map(|value| value.parse::<usize>().map_err(|_| invalid())).transpose();
        let table = self.table()?;
        match name {
            GRANULARITY_SETTING => {
                let rows = Some(count()?.unwrap_or(DEFAULT_GRANULE_ROWS)).filter(|rows| GRANULE_ROWS.contains(rows));
                table.granule_rows =
                    rows.ok_or_else(|| invalid().with_detail(format!("It must be in {GRANULE_ROWS:?}.")))?;
            }
            expiry::INTERVAL_SETTING => count().map(|_| ())?,
            _ if SETTINGS_WITHOUT_EFFECT.contains(&name)
                || name.starts_with("autovacuum_")
                || name.starts_with("toast.") => {}
            _ => bail!(INVALID_PARAMETER_VALUE, "unrecognized table setting \"{name}\""),
        }
        table.settings.retain(|(earlier, _)| earlier != name);
        table.settings.extend(value.map(|value| (name.to_owned(), value.to_owned())));
        Ok(())
    }

    /// Gives new columns to the terms that `is_stale` picks, whose expressions have come to mean something else.
    pub fn derive_terms_again(&mut self, is_stale: impl Fn(&Expression) -> Result<bool>) -> Result<()> {
        let mut renewed: Vec<(Expr, ColumnId)> = Vec::new();
        let mut columns = Vec::new();
        for (term, condition) in self.relation.table()?.clone().terms_with_conditions() {
            if !is_stale(&term.expression)? && !condition.map_or(Ok(false), &is_stale)? {
                columns.push(term.column);
                continue;
            }
            if condition.is_some() {
                columns.push(self.conditional_term(&term.expression)?.column);
                continue;
            }
            let expr = self.checked_term(&term.expression)?;
            let known =
                self.plain_column(&expr).or(renewed.iter().find(|(other, _)| *other == expr).map(|(_, id)| *id));
            let column = known.map_or_else(|| self.new_column_id(), Ok)?;
            renewed.push((expr, column));
            columns.push(column);
        }
        self.table()?.terms_mut().zip(columns).for_each(|(term, column)| term.column = column);
        self.relation.indexes().iter().try_for_each(|index| self.check_index(index))
    }
}
