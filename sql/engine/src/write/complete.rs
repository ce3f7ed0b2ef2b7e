//! Makes whole, valid rows from the values that a statement gives: defaults, generated columns, the rule for NULLs,
//! and CHECK constraints.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, DictionaryArray, Int32Array, Int64Array, NullArray, Scalar};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{cast, concat, is_null};
use arrow::datatypes::Int32Type;
use datafusion::logical_expr::Expr;
use drumlin_catalog::{Column, ColumnValue, Nulls, Privileges};
use drumlin_functions::SessionHooks;
use drumlin_part::Rows;
use drumlin_scan::part_error;
use drumlin_types::{ColumnWriter, Error, Result, Subject, Type, bail, error, zero_value};
use itertools::Itertools;
use parking_lot::Mutex;

use super::run::{Compiled, Run, expand};
use crate::table::OpenTable;

/// How much of a value an error's detail shows.
const SHOWN_CHARS_MAX: usize = 64;

/// Each thread of a load works through one dictionary per column at a time.
const EXTENDED_DICTIONARIES_MAX: usize = 16;

pub(super) fn is_generated(column: &Column) -> bool {
    matches!(column.value, Some(ColumnValue::Generated(_)))
}

/// A default that reads other columns is asked for with a NULL, which only some columns replace.
pub(super) fn require_late_default(column: &Column) -> Result<()> {
    if is_generated(column) || column.nulls == Nulls::Replaced {
        return Ok(());
    }
    Err(error!(FEATURE_NOT_SUPPORTED, "the default of column \"{}\" depends on other columns", column.name)
        .with_hint("Leave the column out, in place of writing DEFAULT."))
}

/// The threads of a load share one.
pub(super) struct Completer {
    pub run: Arc<Run>,
    pub table: Arc<OpenTable>,
    /// The table's column for each given array.
    positions: Vec<usize>,
    columns: Vec<ColumnState>,
    checks: Vec<OnceLock<Compiled>>,
}

#[derive(Default)]
struct ColumnState {
    default: OnceLock<Compiled>,
    replaced_nulls: AtomicU64,
    /// Dictionaries' values, and the same with the default added. The part writer knows a dictionary by its address.
    extended: Mutex<Vec<(ArrayRef, ArrayRef)>>,
}

impl Completer {
    pub fn new(run: &Arc<Run>, table: &Arc<OpenTable>, positions: Vec<usize>) -> Self {
        let columns = table.columns.iter().map(|_| ColumnState::default()).collect();
        let checks = table.checks.iter().map(|_| OnceLock::new()).collect();
        Self { run: run.clone(), table: table.clone(), positions, columns, checks }
    }

    /// Text may come as dictionary arrays, and then stays so.
    pub fn complete(&self, given: &[ArrayRef], rows: usize) -> Result<Rows> {
        let columns = self.fill(given, rows)?;
        self.validate(columns, rows)
    }

    /// Every column of the table, in order.
    pub fn fill(&self, given: &[ArrayRef], rows: usize) -> Result<Vec<ArrayRef>> {
        let definitions = &self.table.relation.columns;
        let absent: ArrayRef = Arc::new(NullArray::new(rows));
        let mut columns = vec![absent.clone(); definitions.len()];
        for (&position, array) in self.positions.iter().zip(given) {
            if !is_generated(&definitions[position]) {
                columns[position] = array.clone();
            }
        }
        for dependent in [false, true] {
            for (position, definition) in definitions.iter().enumerate() {
                let is_absent = Arc::ptr_eq(&columns[position], &absent);
                let replaces_nulls = definition.nulls == Nulls::Replaced;
                if !(is_absent || replaces_nulls && columns[position].logical_null_count() > 0)
                    || self.table.defaults[position].expr.any_column_refs() != dependent
                {
                    continue;
                }
                if is_absent && let Some(drawn) = self.draw(definition, rows)? {
                    columns[position] = drawn;
                    continue;
                }
                let default = self.compiled(&self.columns[position].default, &self.table.defaults[position].expr)?;
                columns[position] = match is_absent {
                    true => default.evaluate(&columns, rows)?,
                    false => self.replace_nulls(position, default, &columns)?,
                };
                // The default itself can be NULL.
                if replaces_nulls && columns[position].logical_null_count() > 0 {
                    let column = expand(&columns[position])?;
                    columns[position] = zip(&is_null(&column)?, &Scalar::new(zero_value(&definition.ty)?), &column)?;
                }
            }
        }
        Ok(columns)
    }

    /// The next values of a `serial` or identity column, without the cost of compiling a call.
    fn draw(&self, column: &Column, rows: usize) -> Result<Option<ArrayRef>> {
        let (
            Some(ColumnValue::NextValue { sequence } | ColumnValue::Identity { sequence, .. }),
            Type::SmallInt | Type::Integer | Type::BigInt,
        ) = (&column.value, &column.ty)
        else {
            return Ok(None);
        };
        let values = Int64Array::from(self.run.scope.next_values(&sequence.to_string(), rows)?);
        let narrowed = cast(&values, &column.ty.arrow())?;
        if narrowed.null_count() > 0 {
            bail!(NUMERIC_VALUE_OUT_OF_RANGE, "{} out of range", column.ty.name());
        }
        Ok(Some(narrowed))
    }

    fn compiled<'a>(&self, cell: &'a OnceLock<Compiled>, expr: &Expr) -> Result<&'a Compiled> {
        if let Some(compiled) = cell.get() {
            return Ok(compiled);
        }
        let compiled = self.run.compile(expr, &self.table.schema)?;
        Ok(cell.get_or_init(|| compiled))
    }

    fn replace_nulls(&self, position: usize, default: &Compiled, columns: &[ArrayRef]) -> Result<ArrayRef> {
        let (state, column) = (&self.columns[position], &columns[position]);
        state.replaced_nulls.fetch_add(column.logical_null_count() as u64, Ordering::Relaxed);
        if let (Compiled::Constant(default), Some(dictionary)) = (default, column.as_dictionary_opt::<Int32Type>()) {
            let values = state.extend(dictionary.values(), &default.to_array()?)?;
            let last = values.len() as i32 - 1;
            let keys = Int32Array::from_iter_values(dictionary.keys().iter().map(|key| key.unwrap_or(last)));
            return Ok(Arc::new(DictionaryArray::try_new(keys, values)?));
        }
        let column = expand(column)?;
        Ok(match default {
            Compiled::Constant(default) => zip(&is_null(&column)?, &default.to_scalar()?, &column)?,
            _ => zip(&is_null(&column)?, &expand(&default.evaluate(columns, column.len())?)?, &column)?,
        })
    }

    /// Checks the result of [`Self::fill`] against NOT NULL and CHECK constraints.
    pub fn validate(&self, columns: Vec<ArrayRef>, rows: usize) -> Result<Rows> {
        let relation = &self.table.relation;
        for (definition, column) in relation.columns.iter().zip(&columns) {
            let nulls = (definition.nulls == Nulls::Refused).then(|| column.logical_nulls()).flatten();
            let nulls = nulls.filter(|nulls| nulls.null_count() > 0);
            if let Some(row) = nulls.and_then(|nulls| nulls.iter().position(|is_valid| !is_valid)) {
                let (name, table) = (&definition.name, &relation.name);
                let error = error!(
                    NOT_NULL_VIOLATION,
                    "null value in column \"{name}\" of relation \"{table}\" violates not-null constraint"
                );
                let error = self.about_table(error).about(Subject::Column, name);
                return Err(self.with_failing_row(error, &columns, row));
            }
        }
        for ((name, condition), cell) in self.table.checks.iter().zip(&self.checks) {
            let verdicts = self.compiled(cell, condition)?.evaluate(&columns, rows)?;
            if let Some(row) = verdicts.as_boolean().iter().position(|verdict| verdict == Some(false)) {
                let table = &relation.name;
                let error =
                    error!(CHECK_VIOLATION, "new row for relation \"{table}\" violates check constraint \"{name}\"");
                let error = self.about_table(error).about(Subject::Constraint, name);
                return Err(self.with_failing_row(error, &columns, row));
            }
        }
        Rows::new(rows, relation.columns.iter().map(|column| column.id).zip(columns).collect()).map_err(part_error)
    }

    pub fn about_table(&self, error: Error) -> Error {
        let table = &self.table.relation;
        let schema = self.run.scope.catalog.schema(table.schema).map_or("", |schema| &schema.name);
        error.about(Subject::Schema, schema).about(Subject::Table, &table.name)
    }

    fn with_failing_row(&self, error: Error, columns: &[ArrayRef], row: usize) -> Error {
        match self.show(columns.iter().cloned().enumerate(), row) {
            Some(values) => error.with_detail(format!("Failing row contains ({values}).")),
            None => error,
        }
    }

    /// One row's values in the given columns, for an error's detail. `None` if the user may not read the table.
    pub fn show(&self, columns: impl Iterator<Item = (usize, ArrayRef)>, row: usize) -> Option<String> {
        let scope = &self.run.scope;
        scope.require(&self.table.relation, Privileges::SELECT).ok()?;
        let show = |(position, array): (usize, ArrayRef)| {
            let value = expand(&array.slice(row, 1)).ok()?;
            let writer = ColumnWriter::text(&value, &self.table.columns[position].ty, &scope.format()).ok()?;
            if writer.is_null(0) {
                return Some("null".to_owned());
            }
            let mut text = vec![];
            writer.write(0, &mut text);
            Some(shorten(&String::from_utf8_lossy(&text)))
        };
        Some(columns.map(show).collect::<Option<Vec<_>>>()?.join(", "))
    }

    /// Tells the client how many NULLs gave way to defaults.
    pub fn report(&self) {
        let counts = self.table.columns.iter().zip(&self.columns);
        let counts = counts.map(|(column, state)| (&column.name, state.replaced_nulls.load(Ordering::Relaxed)));
        let counts = counts.filter(|(_, count)| *count > 0).collect_vec();
        if counts.is_empty() {
            return;
        }
        let total: u64 = counts.iter().map(|(_, count)| count).sum();
        let nulls = if total == 1 { "NULL was" } else { "NULLs were" };
        let notice = error!(SUCCESSFUL_COMPLETION, "{total} {nulls} replaced by the column's default")
            .with_detail(counts.iter().map(|(name, count)| format!("{name}: {count}")).join(", "))
            .with_hint("Declare a column Nullable(...) to keep its NULLs.");
        self.run.scope.notice(notice);
    }
}

impl ColumnState {
    fn extend(&self, values: &ArrayRef, default: &ArrayRef) -> Result<ArrayRef> {
        let mut known = self.extended.lock();
        if let Some((_, extended)) = known.iter().find(|(original, _)| Arc::ptr_eq(original, values)) {
            return Ok(extended.clone());
        }
        let extended = concat(&[values, default])?;
        known.truncate(EXTENDED_DICTIONARIES_MAX - 1);
        known.insert(0, (values.clone(), extended.clone()));
        Ok(extended)
    }
}

pub(super) fn shorten(text: &str) -> String {
    match text.char_indices().nth(SHOWN_CHARS_MAX) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.to_owned(),
    }
}
