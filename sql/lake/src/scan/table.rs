//! An outside table, as the planner sees it.

use std::sync::Arc;

use arrow::array::{AsArray, RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::TreeNode;
use datafusion::error::Result as PlanResult;
use datafusion::logical_expr::utils::split_conjunction;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_expr::create_physical_expr;
use datafusion::physical_plan::ExecutionPlan;
use drumlin_types::{Result, Type, bail};
use itertools::Itertools;

use super::exec::{LakeScanExec, ScanPlan};
use super::predicate::Operands;
use super::{Condition, FileSet, LakeScans, Predicate};
use crate::IcebergTable;

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    pub name: String,
    pub ty: Type,
    pub is_nullable: bool,
}

impl Column {
    pub fn nullable(name: impl Into<String>, ty: Type) -> Self {
        Self { name: name.into(), ty, is_nullable: true }
    }
}

/// A fixed set of files, or one snapshot of an Iceberg table. It serves one statement, since it never sees a change.
#[derive(Debug)]
pub struct LakeTable {
    /// What EXPLAIN calls it.
    name: String,
    columns: Arc<[Column]>,
    schema: SchemaRef,
    files: Box<dyn FileSet>,
    /// How many of the last columns `*` leaves out.
    pub hidden_columns: usize,
    pub(crate) current_rows_of: Option<Arc<IcebergTable>>,
}

impl LakeTable {
    pub(crate) fn new(name: String, columns: Vec<Column>, files: impl FileSet + 'static) -> Result<Self> {
        if let Some(twin) = columns.iter().map(|column| &column.name).duplicates().next() {
            bail!(DUPLICATE_COLUMN, "\"{name}\" has more than one column named \"{twin}\"");
        }
        let fields = columns.iter().map(|column| Field::new(&column.name, column.ty.arrow(), true)).collect_vec();
        let schema = Arc::new(Schema::new(fields));
        Ok(Self {
            name,
            columns: columns.into(),
            schema,
            files: Box::new(files),
            hidden_columns: 0,
            current_rows_of: None,
        })
    }

    /// The Iceberg table whose current snapshot this is.
    pub fn current_rows_of(&self) -> Option<&Arc<IcebergTable>> {
        self.current_rows_of.as_ref()
    }

    pub fn columns(&self) -> &[Column] {
        &self.columns
    }

    fn condition(&self, filter: &Expr, cannot_fail: bool, session: &dyn Session) -> PlanResult<Condition> {
        let mut columns: Vec<usize> =
            filter.column_refs().iter().map(|column| self.schema.index_of(&column.name)).try_collect()?;
        columns.sort_unstable();
        let schema = Arc::new(self.schema.project(&columns)?);
        let test = create_physical_expr(filter, &DFSchema::try_from(Arc::clone(&schema))?, session.execution_props())?;
        let test = move |arrays, rows| {
            let options = RecordBatchOptions::new().with_row_count(Some(rows));
            let batch = RecordBatch::try_new_with_options(Arc::clone(&schema), arrays, &options)?;
            Ok(test.evaluate(&batch)?.into_array(rows)?.as_boolean().clone())
        };
        Ok(Condition { columns, cannot_fail, test: Arc::new(test) })
    }
}

#[async_trait]
impl TableProvider for LakeTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> PlanResult<Vec<TableProviderFilterPushDown>> {
        let needs_a_plan = |expr: &Expr| {
            Ok(matches!(
                expr,
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::OuterReferenceColumn(..)
            ))
        };
        let support = |filter: &&Expr| match filter.is_volatile() || filter.exists(needs_a_plan)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> PlanResult<Arc<dyn ExecutionPlan>> {
        let (mut conditions, mut predicates) = (Vec::new(), Vec::new());
        for filter in filters.iter().flat_map(split_conjunction) {
            let predicate = Predicate::new(filter, &Operands { schema: &self.schema, session });
            conditions.push(self.condition(filter, predicate.is_exact(), session)?);
            predicates.push(predicate);
        }
        let scans = session.config().get_extension::<LakeScans>();
        let prunes = scans.as_ref().is_none_or(|scans| scans.prunes);
        let predicate = if prunes { Predicate::And(predicates) } else { Predicate::Unknown };
        let listing = self.files.files(&predicate).await?;
        let projection = projection.cloned().unwrap_or_else(|| (0..self.columns.len()).collect());
        let schema = Arc::new(self.schema.project(&projection)?);
        let (name, columns, filters) = (self.name.clone(), Arc::clone(&self.columns), filters.to_vec());
        let plan = ScanPlan { name, columns, listing, filters, conditions, predicate, limit };
        let scan = LakeScanExec::new(plan, projection, schema, session.config().target_partitions());
        scans.iter().for_each(|scans| scans.add(&scan.progress));
        Ok(Arc::new(scan))
    }
}
