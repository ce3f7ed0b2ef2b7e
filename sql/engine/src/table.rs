//! A table's definition, bound: the layout that storage needs, the source that scans read, and the expressions that
//! writes evaluate.

use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch, RecordBatchOptions};
use arrow::datatypes::SchemaRef;
use datafusion::common::ScalarValue;
use datafusion::common::tree_node::TreeNode;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, Volatility};
use datafusion::physical_expr::PhysicalExpr;
use drumlin_binder::{Binder, Constant, Resolver, View};
use drumlin_catalog::{ColumnValue, KeyPart, Nulls, Relation, Term};
use drumlin_functions::{QueryContext, Typed};
use drumlin_part::{ColumnId, Derivation, DerivedColumn, DocumentFormat, DocumentPath, KeyElement, TableLayout};
use drumlin_planner::{Planner, QueryPlanner};
use drumlin_scan::{JsonDocuments, MergeTreeTable, TableScanInfo, json_path, part_error};
use drumlin_syntax::Expression;
use drumlin_types::{CastContext, Result, Type, bail, zero_value};
use itertools::Itertools;

use crate::Column;
use crate::ddl::tokenizer_name;
use crate::outcome::schema_of;

pub(crate) struct OpenTable {
    pub relation: Arc<Relation>,
    pub layout: Arc<TableLayout>,
    pub columns: Vec<Column>,
    /// Its fields have the columns' names, which the expressions below refer to.
    pub schema: SchemaRef,
    /// Each column's value when a write gives none, or its generation expression. These may refer to other columns:
    /// to plain ones, and to earlier ones that refer to others.
    pub defaults: Vec<Typed>,
    pub checks: Vec<(String, Expr)>,
    pub unique_keys: Vec<UniqueKey>,
    scan: MergeTreeTable,
    tokenizers: Vec<(Expr, String)>,
}

pub(crate) struct UniqueKey {
    /// Its place among the table's indexes.
    pub index: usize,
    /// The columns, or the derived columns that hold their canonical keys.
    pub columns: Vec<ColumnId>,
}

/// Binds the expressions of one table's definition.
pub(crate) struct RowBinder<'a> {
    table: &'a str,
    columns: Vec<Column>,
}

/// A definition's expressions hold no subqueries.
struct NoTables;

impl Resolver for NoTables {
    fn relation(&self, _name: &[String], _view: Option<&View>) -> Result<Option<drumlin_binder::Relation>> {
        Ok(None)
    }

    fn is_table_function(&self, _name: &str) -> bool {
        false
    }

    fn table_function(
        &self,
        name: &str,
        _arguments: &[Constant],
        _view: Option<&View>,
    ) -> Result<drumlin_binder::Table> {
        bail!(UNDEFINED_FUNCTION, "function {name} does not exist")
    }
}

pub(crate) fn visible_columns(relation: &Relation) -> Vec<Column> {
    relation.columns.iter().map(|column| Column::new(&column.name, column.ty.clone())).collect()
}

impl<'a> RowBinder<'a> {
    pub fn new(relation: &'a Relation) -> Self {
        Self { table: &relation.name, columns: visible_columns(relation) }
    }

    fn bind(
        &self,
        expression: &Expression,
        clause: &'static str,
        finish: impl FnOnce(&mut Binder, Typed) -> Result<Typed>,
    ) -> Result<Typed> {
        let mut binder = Binder::new(&NoTables, Vec::new());
        let value = binder.scalar(expression.tree()?, Some(self.table), &self.columns, clause)?;
        let value = finish(&mut binder, value)?;
        if !binder.parameter_types()?.is_empty() {
            bail!(UNDEFINED_PARAMETER, "parameters are not allowed in {clause}");
        }
        Ok(value)
    }

    /// An untyped literal becomes text.
    pub fn value(&self, expression: &Expression, clause: &'static str) -> Result<Typed> {
        self.bind(expression, clause, |binder, value| match value.ty {
            Type::Unknown => binder.cast(value, &Type::Text, CastContext::Implicit),
            _ => Ok(value),
        })
    }

    pub fn condition(&self, expression: &Expression, clause: &'static str) -> Result<Expr> {
        let to_boolean = |binder: &mut Binder, value: Typed| match &value.ty {
            Type::Bool | Type::Unknown => binder.cast(value, &Type::Bool, CastContext::Implicit),
            other => bail!(DATATYPE_MISMATCH, "argument of {clause} must be type boolean, not type {}", other.name()),
        };
        Ok(self.bind(expression, clause, to_boolean)?.expr)
    }

    /// What a key or an index holds for an expression: a form that storage can compare as it is.
    pub fn term(&self, expression: &Expression) -> Result<Expr> {
        let value = self.value(expression, "index expressions")?;
        if value.ty.is_float() { Ok(value.expr) } else { drumlin_functions::key(value) }
    }

    pub fn default(&self, column: &drumlin_catalog::Column) -> Result<Typed> {
        let target = Column::new(&column.name, column.ty.clone());
        let assign = |binder: &mut Binder, value| binder.assign(value, &target);
        match &column.value {
            Some(ColumnValue::Default(expression)) => self.bind(expression, "DEFAULT expressions", assign),
            Some(ColumnValue::Generated(expression)) => self.bind(expression, "column generation expressions", assign),
            Some(ColumnValue::NextValue { sequence } | ColumnValue::Identity { sequence, .. }) => {
                self.bind(&Expression::new(format!("nextval('{sequence}')")), "DEFAULT expressions", assign)
            }
            None if column.nulls == Nulls::Replaced => {
                let zero = ScalarValue::try_from_array(&zero_value(&column.ty)?, 0)?;
                Ok(Typed::new(Expr::Literal(zero, None), column.ty.clone()))
            }
            None => Ok(Typed::null_of(column.ty.clone())),
        }
    }
}

/// Whether the same row always gives the same value, in every session.
pub(crate) fn is_immutable(expr: &Expr) -> bool {
    let varies = |expr: &Expr| {
        Ok(matches!(expr, Expr::ScalarFunction(call) if call.func.signature().volatility != Volatility::Immutable))
    };
    !expr.exists(varies).unwrap_or(true)
}

impl OpenTable {
    pub fn new(relation: &Arc<Relation>, planner: &Planner) -> Result<Self> {
        let table = relation.table()?;
        let binder = RowBinder::new(relation);
        let schema = schema_of(&binder.columns);
        let mut layout = stored_layout(relation)?;

        // Storage computes derived columns outside any session, so always in UTC.
        let mut config = planner.config();
        config.options_mut().extensions.insert(QueryContext::default());
        let planner = planner.query(config, None);
        let mut derived = Vec::new();
        let is_derived = |(term, _): &(&Term, _)| relation.columns.iter().all(|column| column.id != term.column);
        for (term, condition) in table.terms_with_conditions().filter(is_derived).unique_by(|(term, _)| term.column) {
            let expr = binder.term(&term.expression.only_where(condition))?;
            layout.derived.push(derive(term.column, &expr, relation, &schema, &planner)?);
            // The same expression in a query may mean something else in the session's zone.
            derived.extend(is_immutable(&expr).then_some((term.column, expr)));
        }

        let layout = Arc::new(layout);
        let column_ids = relation.columns.iter().map(|column| column.id).collect();
        let (id, name) = (relation.oid, relation.name.clone());
        let checks =
            table.checks.iter().map(|check| Ok((check.name.clone(), binder.condition(&check.condition, "CHECK")?)));
        let unique = layout.indexes.iter().enumerate().filter(|(index, _)| table.indexes[*index].is_unique());
        let tokenizers = table.indexes.iter().filter_map(|index| Some((index.terms.first()?, tokenizer_name(index)?)));
        Ok(Self {
            relation: relation.clone(),
            tokenizers: tokenizers
                .map(|(term, name)| Ok((binder.term(&term.expression)?, name)))
                .collect::<Result<_>>()?,
            defaults: relation.columns.iter().map(|column| binder.default(column)).collect::<Result<_>>()?,
            checks: checks.collect::<Result<_>>()?,
            unique_keys: unique.map(|(index, stored)| UniqueKey { index, columns: stored.columns.clone() }).collect(),
            scan: MergeTreeTable::new(TableScanInfo {
                id,
                name,
                schema: schema.clone(),
                column_ids,
                layout: layout.clone(),
                derived,
            }),
            columns: binder.columns,
            schema,
            layout,
        })
    }

    /// What the binder scans. It checks no privileges.
    pub fn source(&self, with_row_address: bool) -> drumlin_binder::Table {
        let scan = if with_row_address { self.scan.with_row_address() } else { self.scan.clone() };
        self.describe(scan, self.columns.clone())
    }

    /// The table as a view knows it: only the columns at these positions, under the names given.
    pub fn source_of(&self, columns: &[(usize, &str)]) -> Result<drumlin_binder::Table> {
        let positions: Vec<usize> = columns.iter().map(|(position, _)| *position).collect();
        let mut info = self.scan.info().clone();
        info.schema = Arc::new(info.schema.project(&positions)?);
        info.column_ids = positions.iter().map(|position| self.relation.columns[*position].id).collect();
        info.derived.retain(|(_, expr)| is_over(expr, &info.schema));
        let columns = columns.iter().map(|(position, name)| Column::new(*name, self.columns[*position].ty.clone()));
        Ok(self.describe(MergeTreeTable::new(info), columns.collect()))
    }

    fn describe(&self, scan: MergeTreeTable, columns: Vec<Column>) -> drumlin_binder::Table {
        let key =
            self.relation.as_table().and_then(|table| table.primary_key()).into_iter().flat_map(|index| &index.terms);
        let positions = key.map(|term| scan.info().schema.index_of(&term.expression.as_column()?).ok());
        let primary_key = positions.collect::<Option<_>>().unwrap_or_default();
        let tokenizers =
            self.tokenizers.iter().filter(|(expr, _)| is_over(expr, &scan.info().schema)).cloned().collect();
        drumlin_binder::Table {
            primary_key,
            tokenizers,
            ..drumlin_binder::Table::new(provider_as_source(Arc::new(scan)), columns)
        }
    }
}

fn is_over(expr: &Expr, schema: &SchemaRef) -> bool {
    expr.column_refs().iter().all(|column| schema.index_of(&column.name).is_ok())
}

/// The layout without its derived columns.
fn stored_layout(relation: &Relation) -> Result<TableLayout> {
    fn ids<'a>(terms: impl IntoIterator<Item = &'a Term>) -> Vec<ColumnId> {
        terms.into_iter().map(|term| term.column).collect()
    }
    let column = |column: &drumlin_catalog::Column| {
        let row = column.missing.as_deref().map(drumlin_part::Rows::from_bytes).transpose().map_err(part_error)?;
        let missing = row.and_then(|row| row.columns().first().map(|(_, value)| value.clone()));
        Ok(drumlin_part::Column { id: column.id, data_type: column.ty.arrow(), missing })
    };
    let element = |part: &KeyPart| match part {
        KeyPart::Plain(term) => KeyElement::Column(term.column),
        KeyPart::Curve(curve, terms) => KeyElement::Curve { curve: *curve, columns: ids(terms) },
    };
    let index = |index: &drumlin_catalog::Index| drumlin_part::Index {
        name: index.name.clone(),
        columns: ids(index.stored_terms()),
        kind: index.kind.clone(),
        granularity: index.granularity,
    };
    let documents = relation.columns.iter().filter(|column| matches!(column.ty, Type::Json | Type::Jsonb));
    let table = relation.table()?;
    Ok(TableLayout {
        documents: documents.map(|column| (column.id, Arc::new(JsonDocuments) as Arc<dyn DocumentFormat>)).collect(),
        key: table.key.iter().map(element).collect(),
        partition: ids(&table.partition),
        indexes: table.indexes.iter().map(index).collect(),
        granule_rows: table.granule_rows,
        ..TableLayout::new(relation.columns.iter().map(column).collect::<Result<_>>()?)
    })
}

fn derive(
    id: ColumnId,
    expr: &Expr,
    relation: &Relation,
    schema: &SchemaRef,
    planner: &QueryPlanner,
) -> Result<DerivedColumn> {
    let mut positions: Vec<usize> =
        expr.column_refs().iter().map(|column| relation.position(&column.name)).try_collect()?;
    positions.sort_unstable();
    let schema = Arc::new(schema.project(&positions)?);
    let expr = planner.expr(expr, &schema, &[])?;
    let inputs = positions.iter().map(|position| relation.columns[*position].id).collect();
    let (data_type, path) = (expr.data_type(&schema)?, json_path(&expr).map(|(_, path)| path));
    Ok(DerivedColumn { id, data_type, inputs, function: Arc::new(Computed { expr, schema, path }) })
}

#[derive(Debug)]
struct Computed {
    expr: Arc<dyn PhysicalExpr>,
    schema: SchemaRef,
    path: Option<DocumentPath>,
}

impl Derivation for Computed {
    fn compute(&self, inputs: &[ArrayRef], rows: usize) -> drumlin_part::Result<ArrayRef> {
        let options = RecordBatchOptions::new().with_row_count(Some(rows));
        let batch = RecordBatch::try_new_with_options(self.schema.clone(), inputs.to_vec(), &options)?;
        let values = self.expr.evaluate(&batch).and_then(|values| values.into_array(rows));
        values.map_err(|error| drumlin_part::Error::External(Box::new(error)))
    }

    fn document_path(&self) -> Option<&DocumentPath> {
        self.path.as_ref()
    }
}
