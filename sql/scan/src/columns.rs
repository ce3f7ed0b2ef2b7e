//! Everything that a scan can read, and the expressions over it.

use std::collections::HashMap;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::execution::context::ExecutionProps;
use datafusion::logical_expr::Expr;
use datafusion::logical_expr::expr_rewriter::unnormalize_col;
use datafusion::physical_expr::expressions::{Column, Literal};
use datafusion::physical_expr::{PhysicalExprRef, ScalarFunctionExpr, create_physical_expr};
use drumlin_functions::{Hint, hint};
use drumlin_part::{ColumnId, DocumentPath, Part, TableLayout};

use crate::TableScanInfo;
use crate::error::Result;
use crate::json_paths::json_path;

/// The table's columns, then its row address if that is asked for, then its derived columns and JSON paths.
/// All expressions of a scan refer to this list.
#[derive(Debug)]
pub(crate) struct Columns {
    pub schema: SchemaRef,
    pub layout: Arc<TableLayout>,
    /// `None` stands for the row address.
    ids: Vec<Option<ColumnId>>,
    derived: Vec<Derived>,
    /// The position of each path's column, by the position of its documents and its keys.
    paths: HashMap<(usize, DocumentPath), usize>,
}

#[derive(Debug)]
struct Derived {
    expr: PhysicalExprRef,
    position: usize,
    stored: bool,
}

impl Columns {
    /// Also compiles `filters`.
    pub fn bind(
        table: &TableScanInfo,
        visible: &SchemaRef,
        filters: &[Expr],
        props: &ExecutionProps,
    ) -> Result<(Self, Vec<PhysicalExprRef>)> {
        let names = DFSchema::try_from(visible.clone())?;
        let compile = |expr: &Expr| Ok(create_physical_expr(&unnormalize_col(expr.clone()), &names, props)?);
        let mut fields = visible.fields().to_vec();
        let mut ids: Vec<_> = table.column_ids.iter().copied().map(Some).collect();
        ids.resize(fields.len(), None);
        let (layout, mut derived) = (&table.layout, Vec::new());
        for (id, expr) in &table.derived {
            let stored = layout.partition.contains(id) || layout.key.iter().any(|key| key.columns().contains(id));
            derived.push(Derived { expr: compile(expr)?, position: fields.len(), stored });
            fields.push(Arc::new(Field::new(format!("derived {id}"), layout.data_type(*id)?.clone(), true)));
            ids.push(Some(*id));
        }
        let conditions = filters.iter().map(compile).collect::<Result<_>>()?;
        let schema = Arc::new(Schema::new(fields));
        Ok((Self { schema, layout: layout.clone(), ids, derived, paths: HashMap::new() }, conditions))
    }

    /// Adds the JSON paths that these parts store on their own.
    pub fn add_paths<'a>(&mut self, parts: impl Iterator<Item = &'a Part>) {
        if self.layout.documents.is_empty() {
            return;
        }
        self.layout = self.layout.with_stored_paths(parts);
        let mut fields = self.schema.fields().to_vec();
        for column in &self.layout.derived {
            if let Some(path) = column.function.document_path()
                && let Some(documents) = self.ids.iter().position(|id| id.as_slice() == column.inputs)
            {
                // An index on the path comes first in the list, and its column is the one to prune by.
                self.paths.entry((documents, path.clone())).or_insert(fields.len());
                fields.push(Arc::new(Field::new(path.join("."), column.data_type.clone(), true)));
                self.ids.push(Some(column.id));
            }
        }
        self.schema = Arc::new(Schema::new(fields));
    }

    pub fn id(&self, position: usize) -> Option<ColumnId> {
        self.ids[position]
    }

    pub fn column(&self, position: usize) -> PhysicalExprRef {
        Arc::new(Column::new(self.schema.field(position).name(), position))
    }

    /// The column that holds the values of `expr`. One that only an index keeps must be computed to be read.
    pub fn position(&self, expr: &PhysicalExprRef, stored_only: bool) -> Option<usize> {
        if let Some(column) = expr.downcast_ref::<Column>() {
            return Some(column.index());
        }
        let is_it = |derived: &&Derived| (derived.stored || !stored_only) && derived.expr.eq(expr);
        self.derived.iter().find(is_it).map(|derived| derived.position).or_else(|| self.stored_path(expr))
    }

    pub fn find_derived(&self, is_it: impl Fn(&PhysicalExprRef) -> bool) -> Option<ColumnId> {
        self.id(self.derived.iter().find(|derived| is_it(&derived.expr))?.position)
    }

    pub fn path_position(&self, documents: usize, path: DocumentPath) -> Option<usize> {
        self.paths.get(&(documents, path)).copied()
    }

    fn stored_path(&self, expr: &PhysicalExprRef) -> Option<usize> {
        let (documents, path) = (!self.paths.is_empty()).then(|| json_path(expr))??;
        self.path_position(documents, path)
    }
}

/// An expression cut off from the scan's columns, to be computed from arrays of its inputs.
#[derive(Debug)]
pub(crate) struct Formula {
    expr: PhysicalExprRef,
    schema: SchemaRef,
}

impl Formula {
    /// Cuts at the outermost parts that `is_input` picks, and returns those in the order that `compute` takes.
    pub fn cut(
        expr: &PhysicalExprRef,
        columns: &Columns,
        is_input: &dyn Fn(&PhysicalExprRef) -> bool,
    ) -> Result<(Self, Vec<PhysicalExprRef>)> {
        let (mut inputs, mut fields) = (Vec::<PhysicalExprRef>::new(), Vec::new());
        let cut = expr.clone().transform_down(|part| {
            if !part.is::<Column>() && !is_input(&part) {
                return Ok(Transformed::no(part));
            }
            let position = inputs.iter().position(|input| input.eq(&part)).unwrap_or(inputs.len());
            if position == inputs.len() {
                fields.push(Field::new("input", part.data_type(&columns.schema)?, true));
                inputs.push(part);
            }
            Ok(Transformed::yes(Arc::new(Column::new("input", position))))
        })?;
        Ok((Self { expr: cut.data, schema: Arc::new(Schema::new(fields)) }, inputs))
    }

    /// The formula over the columns and JSON paths that `expr` names, and their positions.
    pub fn over_columns(expr: &PhysicalExprRef, columns: &Columns) -> Result<(Self, Vec<usize>)> {
        let (formula, inputs) = Self::cut(expr, columns, &|part| columns.stored_path(part).is_some())?;
        Ok((formula, inputs.iter().filter_map(|input| columns.position(input, true)).collect()))
    }

    pub fn compute(&self, inputs: Vec<ArrayRef>, rows: usize) -> Result<ArrayRef> {
        Ok(self.expr.evaluate(&batch(&self.schema, inputs, rows)?)?.into_array(rows)?)
    }
}

/// A batch that knows its length even without columns.
pub(crate) fn batch(schema: &SchemaRef, columns: Vec<ArrayRef>, rows: usize) -> Result<RecordBatch> {
    let options = RecordBatchOptions::new().with_row_count(Some(rows));
    Ok(RecordBatch::try_new_with_options(schema.clone(), columns, &options)?)
}

/// Rewrites an expression over a scan's output as one over its columns.
pub(crate) fn inline(expr: &PhysicalExprRef, outputs: &[PhysicalExprRef]) -> Result<PhysicalExprRef> {
    let inlined = expr.clone().transform_up(|part| match part.downcast_ref::<Column>() {
        Some(column) => Ok(Transformed::yes(outputs[column.index()].clone())),
        None => Ok(Transformed::no(part)),
    })?;
    Ok(inlined.data)
}

pub(crate) fn literal(expr: &PhysicalExprRef) -> Option<&ScalarValue> {
    expr.downcast_ref::<Literal>().map(Literal::value)
}

/// For a call with one argument that is not a constant: what is known of the function, and that argument.
pub(crate) fn hinted_call(expr: &PhysicalExprRef) -> Option<(Hint, &PhysicalExprRef)> {
    let call = expr.downcast_ref::<ScalarFunctionExpr>()?;
    if call.args().iter().filter_map(literal).any(ScalarValue::is_null) {
        return None;
    }
    let mut variable = call.args().iter().filter(|argument| literal(argument).is_none());
    match (variable.next(), variable.next()) {
        (Some(argument), None) => Some((hint(call.fun())?, argument)),
        _ => None,
    }
}
