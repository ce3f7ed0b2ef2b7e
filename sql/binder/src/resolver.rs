//! What the binder asks of the catalog.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, TableSource};
use drumlin_functions::Registry;
use drumlin_types::{Result, Type};
use sqlparser::ast;

/// Gives names their meaning. Names arrive folded and split at the dots.
pub trait Resolver {
    /// The table or view called `name`, if there is one. `view` is the innermost view being expanded,
    /// whose owner's privileges apply.
    fn relation(&self, name: &[String], view: Option<&View>) -> Result<Option<Relation>>;

    /// Whether `name` is a function that [`Resolver::table_function`] serves.
    fn is_table_function(&self, name: &str) -> bool;

    /// Opens a table function such as `file('x.parquet')`.
    fn table_function(&self, name: &str, arguments: &[Constant], view: Option<&View>) -> Result<Table>;

    /// The functions that queries can call.
    fn registry(&self) -> &Registry {
        Registry::builtin()
    }
}

/// A column of a table or of a result.
#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    /// For a result that is no more than a table's column, the table's OID and the column's number.
    pub origin: Option<(u32, i16)>,
}

impl Column {
    pub fn new(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, origin: None }
    }
}

/// What a name in FROM stands for.
pub enum Relation {
    Table(Table),
    View(View),
}

/// Something that can be scanned.
#[derive(Clone)]
pub struct Table {
    /// A `TableProvider` wrapped by `provider_as_source`. Its leading fields are `columns`.
    pub source: Arc<dyn TableSource>,
    pub columns: Vec<Column>,
    /// How many of the last `columns` are like `xmin`: they can be named, but `*` leaves them out.
    pub system_columns: usize,
    /// The schema that holds the table, so that `schema.table.column` resolves.
    pub schema: Option<String>,
    /// The positions of an enforced primary key. Grouping by it lets a query select the other columns.
    pub primary_key: Vec<usize>,
    /// For files and lake tables: an unquoted name falls back to the one column that matches without regard to case.
    pub ignore_case: bool,
    /// The expressions that have a text index, over the fields of `source`, each with its tokenizer.
    pub tokenizers: Vec<(Expr, String)>,
}

impl Table {
    pub fn new(source: Arc<dyn TableSource>, columns: Vec<Column>) -> Self {
        Self {
            source,
            columns,
            system_columns: 0,
            schema: None,
            primary_key: Vec::new(),
            ignore_case: false,
            tokenizers: Vec::new(),
        }
    }
}

/// A stored query.
#[derive(Clone)]
pub struct View {
    /// The resolver's own handle on the view, given back while the view's query is bound.
    pub id: u64,
    pub schema: Option<String>,
    pub query: Arc<ast::Query>,
    /// The names of the view's columns. The query's own names serve where this list ends.
    pub column_names: Vec<String>,
}

/// An argument of a table function. A bare word such as `Parquet` or `NOSIGN` arrives as text.
#[derive(Clone, Debug)]
pub struct Constant {
    /// Set for `name = value` and `name => value`.
    pub name: Option<String>,
    pub value: ScalarValue,
    pub ty: Type,
}
