//! The `system` schema: tables that are computed when they are scanned, under ClickHouse's names.

mod lake;
mod metrics;
mod queries;
mod storage;

use std::any::Any;
use std::fmt;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::common::{ScalarValue, internal_datafusion_err};
use datafusion::datasource::memory::MemorySourceConfig;
use datafusion::datasource::provider_as_source;
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use drumlin_binder::Table;
use drumlin_catalog::{BuiltinSchema, Relation};
use drumlin_functions::QueryContext;
use drumlin_types::{Result, Type};

pub(crate) use self::metrics::prometheus_text;
pub(crate) use self::queries::{LoggedQuery, QueryLog, loggable};
use crate::Column;
use crate::outcome::{batch_of, schema_of};
use crate::scope::Scope;
use crate::table::visible_columns;
use crate::write::sequence;

type Row = Vec<ScalarValue>;

struct SystemTable {
    name: &'static str,
    columns: &'static [(&'static str, Type)],
    rows: fn(&Scope) -> Result<Vec<Row>>,
}

/// In the order of their names.
const TABLES: &[&SystemTable] = &[
    &storage::COLUMNS,
    &storage::INDEXES,
    &storage::DATABASES,
    &lake::FOLLOWERS,
    &lake::LOADS,
    &storage::MERGES,
    &metrics::METRICS,
    &storage::PARTS,
    &queries::PROCESSES,
    &queries::QUERY_LOG,
    &queries::SETTINGS,
    &storage::TABLES,
];

fn tables_of(schema: BuiltinSchema) -> &'static [&'static SystemTable] {
    if schema == BuiltinSchema::System { TABLES } else { &[] }
}

pub(crate) fn table_names(schema: BuiltinSchema) -> Vec<String> {
    tables_of(schema).iter().map(|table| table.name.to_owned()).collect()
}

/// What ClickHouse calls databases.
pub(crate) fn schema_names(scope: &Scope) -> impl Iterator<Item = &str> {
    let stored = scope.catalog.schemas(scope.database).filter(|schema| !schema.temporary);
    stored.map(|schema| schema.name.as_str()).chain(BuiltinSchema::ALL.map(BuiltinSchema::name))
}

pub(crate) fn table(schema: BuiltinSchema, name: &str) -> Option<Table> {
    let table = tables_of(schema).iter().find(|table| table.name == name)?;
    let columns = table.columns.iter().map(|(name, ty)| Column::new(*name, ty.clone())).collect();
    Some(Table { schema: Some(schema.name().to_owned()), ..computed(columns, Box::new(table.rows)) })
}

/// A sequence reads as one row.
pub(crate) fn sequence_table(relation: Arc<Relation>) -> Table {
    let columns = visible_columns(&relation);
    let rows = move |scope: &Scope| {
        let (last_value, is_called) = sequence::position(&scope.server.store, &relation);
        Ok(vec![vec![last_value.into(), 0.into(), is_called.into()]])
    };
    computed(columns, Box::new(rows))
}

type Compute = Box<dyn Fn(&Scope) -> Result<Vec<Row>> + Send + Sync>;

fn computed(columns: Vec<Column>, rows: Compute) -> Table {
    Table::new(
        provider_as_source(Arc::new(Computed { schema: schema_of(&columns), columns: columns.clone(), rows })),
        columns,
    )
}

/// It finds its statement at each scan, so a kept plan shows fresh rows.
struct Computed {
    schema: SchemaRef,
    columns: Vec<Column>,
    rows: Compute,
}

impl fmt::Debug for Computed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Computed").field("columns", &self.columns).finish_non_exhaustive()
    }
}

#[async_trait]
impl TableProvider for Computed {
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
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let context = state.config_options().extensions.get::<QueryContext>();
        let scope = context.and_then(|context| (context.hooks.as_ref() as &dyn Any).downcast_ref::<Scope>());
        let scope = scope.ok_or_else(|| internal_datafusion_err!("a system table was scanned outside a session"))?;
        let batch = batch_of(&self.columns, (self.rows)(scope)?)?;
        Ok(MemorySourceConfig::try_new_exec(&[vec![batch]], self.schema(), projection.cloned())?)
    }
}
