//! A MergeTree table as logical plans see it.

use std::sync::Arc;

use arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::tree_node::TreeNode;
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use drumlin_part::{ColumnId, TableLayout};
use drumlin_store::TableId;

use crate::ScanContext;
use crate::columns::Columns;
use crate::exec::ScanExec;
use crate::scan::Scan;

/// The name of the column that [`MergeTreeTable::with_row_address`] adds. No user's column holds a NUL.
pub const ROW_ADDRESS: &str = "\0row_address";

/// A table's definition, as far as a scan needs it.
#[derive(Debug, Clone)]
pub struct TableScanInfo {
    pub id: TableId,
    pub name: String,
    /// The columns that queries see.
    pub schema: SchemaRef,
    /// One for each field of `schema`.
    pub column_ids: Vec<ColumnId>,
    pub layout: Arc<TableLayout>,
    /// The layout's derived columns, as expressions over the unqualified names of `schema`.
    pub derived: Vec<(ColumnId, Expr)>,
}

#[derive(Debug, Clone)]
pub struct MergeTreeTable {
    info: Arc<TableScanInfo>,
    schema: SchemaRef,
}

impl MergeTreeTable {
    pub fn new(info: TableScanInfo) -> Self {
        Self { schema: info.schema.clone(), info: Arc::new(info) }
    }

    /// Adds a last column that tells where each row is: its part's or buffer's id << 32 | its number there.
    pub fn with_row_address(&self) -> Self {
        let address = Arc::new(Field::new(ROW_ADDRESS, DataType::UInt64, false));
        let fields: Vec<_> = self.info.schema.fields().iter().cloned().chain([address]).collect();
        Self { info: self.info.clone(), schema: Arc::new(Schema::new(fields)) }
    }

    pub fn info(&self) -> &TableScanInfo {
        &self.info
    }
}

#[async_trait]
impl TableProvider for MergeTreeTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        let needs_more_than_the_row = |expr: &Expr| {
            Ok(match expr {
                Expr::Column(column) => column.name == ROW_ADDRESS,
                Expr::ScalarSubquery(_) | Expr::InSubquery(_) | Expr::Exists(_) | Expr::OuterReferenceColumn(..) => {
                    true
                }
                _ => false,
            })
        };
        let support = |filter: &&Expr| match filter.exists(needs_more_than_the_row)? {
            true => Ok(TableProviderFilterPushDown::Unsupported),
            false => Ok(TableProviderFilterPushDown::Exact),
        };
        filters.iter().map(support).collect()
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = state.config().get_extension::<ScanContext>();
        let context = context.ok_or_else(|| internal_datafusion_err!("a scan needs a ScanContext"))?;
        let (columns, conditions) = Columns::bind(&self.info, &self.schema, filters, state.execution_props())?;
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let scan = Scan::new(self.info.clone(), context, columns, conditions)?;
        Ok(Arc::new(ScanExec::new(scan, &projection, limit, state.config().target_partitions())?))
    }
}
