//! A catalog as a table that plans can scan.

use std::sync::Arc;

use arrow::array::{Int64Array, RecordBatch, RecordBatchOptions, new_null_array};
use arrow::datatypes::{Field, Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{Result, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use drumlin_catalog::Relation;
use drumlin_functions::QueryContext;
use drumlin_types::Type;

use crate::{Viewpoint, tables};

/// The columns that follow a catalog's own, and that `*` leaves out.
pub fn hidden_columns(catalog: &Relation) -> impl Iterator<Item = (&'static str, Type)> {
    // Older clients ask for columns that PostgreSQL has since renamed. These are always NULL here.
    let former = match catalog.name.as_str() {
        "pg_database" => Some("daticulocale"),
        "pg_collation" => Some("colliculocale"),
        _ => None,
    };
    [("tableoid", Type::Oid), ("xmin", Type::Xid)].into_iter().chain(former.map(|name| (name, Type::Text)))
}

/// It holds no rows, so a kept plan sees the catalog of the statement that runs it.
#[derive(Debug)]
pub struct CatalogTable {
    relation: Arc<Relation>,
    schema: SchemaRef,
}

impl CatalogTable {
    pub fn new(relation: &Arc<Relation>) -> Self {
        let own = relation.columns.iter().map(|column| Field::new(&column.name, column.ty.arrow(), true));
        let fields: Vec<_> =
            own.chain(hidden_columns(relation).map(|(name, ty)| Field::new(name, ty.arrow(), true))).collect();
        Self { relation: relation.clone(), schema: Arc::new(Schema::new(fields)) }
    }
}

#[async_trait]
impl TableProvider for CatalogTable {
    fn schema(&self) -> SchemaRef {
        self.schema.clone()
    }

    fn table_type(&self) -> TableType {
        TableType::View
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        _filters: &[Expr],
        _limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let context = state.config_options().extensions.get::<QueryContext>();
        let context = context.ok_or_else(|| internal_datafusion_err!("a catalog needs a QueryContext"))?;
        let view = Viewpoint::of(context)?;
        if tables::lists_relations(&self.relation) {
            view.live.refresh(context).await;
        }
        let projection = projection.cloned().unwrap_or_else(|| (0..self.schema.fields().len()).collect());
        let own = &self.relation.columns;
        let own_positions: Vec<usize> = projection.iter().copied().filter(|position| *position < own.len()).collect();
        let (mut columns, len) = view.columns(&self.relation, &own_positions)?;
        // Tools watch `xmin` to learn of changes, so it is the version of the whole catalog.
        let system = [self.relation.oid.into(), view.live.catalog_version()];
        for (place, position) in projection.iter().enumerate() {
            if let Some(which) = position.checked_sub(own.len()) {
                let values = match system.get(which) {
                    Some(value) => Arc::new(Int64Array::from_value(*value, len)),
                    None => new_null_array(self.schema.field(*position).data_type(), len),
                };
                columns.insert(place, values);
            }
        }
        let schema = Arc::new(self.schema.project(&projection)?);
        let options = RecordBatchOptions::new().with_row_count(Some(len));
        let batch = RecordBatch::try_new_with_options(schema.clone(), columns, &options)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], schema, None)?)
    }
}
