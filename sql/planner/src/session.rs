//! A statement's settings, in the form that DataFusion's expressions and table providers ask for.
//!
//! DataFusion's `SessionState` would do, but it takes longer to build than a query takes to plan.

use std::any::Any;
use std::collections::HashMap;
use std::sync::{Arc, LazyLock, OnceLock};

use arrow::array::{RecordBatch, RecordBatchOptions};
use arrow::datatypes::{Schema, SchemaRef};
use async_trait::async_trait;
use datafusion::catalog::Session;
use datafusion::common::config::TableOptions;
use datafusion::common::{DFSchema, Result as PlanResult, ScalarValue, not_impl_err};
use datafusion::execution::TaskContext;
use datafusion::execution::runtime_env::RuntimeEnv;
use datafusion::logical_expr::execution_props::ExecutionProps;
use datafusion::logical_expr::registry::{ExtensionTypeRegistryRef, MemoryExtensionTypeRegistry};
use datafusion::logical_expr::{AggregateUDF, ColumnarValue, Expr, HigherOrderUDF, LogicalPlan, ScalarUDF, WindowUDF};
use datafusion::physical_expr::{PhysicalExprRef, create_physical_expr};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use drumlin_types::Result;

use crate::PlanOptions;
use crate::exec::guard_junctions;
use crate::logical::Names;

pub(crate) struct QuerySession {
    pub task: Arc<TaskContext>,
    pub props: ExecutionProps,
    pub options: PlanOptions,
    pub names: Names,
    runtime: Arc<RuntimeEnv>,
    table_options: OnceLock<TableOptions>,
}

impl QuerySession {
    pub fn new(config: SessionConfig, runtime: Arc<RuntimeEnv>) -> Self {
        let mut props = ExecutionProps::new();
        props.config_options = Some(Arc::clone(config.options()));
        let options = config.get_extension::<PlanOptions>().map(|options| *options).unwrap_or_default();
        // Plans hold their functions, so the task needs no registry of them.
        let (scalar, higher_order, aggregate, window) = Default::default();
        let task = TaskContext::new(
            None,
            String::new(),
            config,
            scalar,
            higher_order,
            aggregate,
            window,
            Arc::clone(&runtime),
        );
        Self { task: Arc::new(task), props, options, names: Names::default(), runtime, table_options: OnceLock::new() }
    }

    pub fn threads(&self) -> usize {
        self.config().target_partitions()
    }

    pub fn batch_rows(&self) -> usize {
        self.config().batch_size()
    }

    pub fn compile(&self, expr: &Expr, schema: &SchemaRef) -> Result<PhysicalExprRef> {
        guard_junctions(create_physical_expr(expr, &DFSchema::try_from(Arc::clone(schema))?, &self.props)?)
    }

    pub fn compile_all<'e>(
        &self,
        exprs: impl IntoIterator<Item = &'e Expr>,
        schema: &SchemaRef,
    ) -> Result<Vec<PhysicalExprRef>> {
        exprs.into_iter().map(|expr| self.compile(expr, schema)).collect()
    }

    /// The value of an expression without columns.
    pub fn evaluate(&self, expr: &Expr) -> Result<ScalarValue> {
        if let Expr::Literal(value, _) = expr {
            return Ok(value.clone());
        }
        let one_row = RecordBatchOptions::new().with_row_count(Some(1));
        let batch = RecordBatch::try_new_with_options(Arc::new(Schema::empty()), Vec::new(), &one_row)?;
        Ok(match self.compile(expr, batch.schema_ref())?.evaluate(&batch)? {
            ColumnarValue::Scalar(value) => value,
            ColumnarValue::Array(values) => ScalarValue::try_from_array(&values, 0)?,
        })
    }
}

#[async_trait]
impl Session for QuerySession {
    fn session_id(&self) -> &str {
        ""
    }

    fn config(&self) -> &SessionConfig {
        self.task.session_config()
    }

    async fn create_physical_plan(&self, _plan: &LogicalPlan) -> PlanResult<Arc<dyn ExecutionPlan>> {
        not_impl_err!("a table cannot plan queries of its own")
    }

    fn create_physical_expr(&self, expr: Expr, schema: &DFSchema) -> PlanResult<PhysicalExprRef> {
        create_physical_expr(&expr, schema, &self.props)
    }

    fn scalar_functions(&self) -> &HashMap<String, Arc<ScalarUDF>> {
        self.task.scalar_functions()
    }

    fn higher_order_functions(&self) -> &HashMap<String, Arc<HigherOrderUDF>> {
        self.task.higher_order_functions()
    }

    fn aggregate_functions(&self) -> &HashMap<String, Arc<AggregateUDF>> {
        self.task.aggregate_functions()
    }

    fn window_functions(&self) -> &HashMap<String, Arc<WindowUDF>> {
        self.task.window_functions()
    }

    fn extension_type_registry(&self) -> &ExtensionTypeRegistryRef {
        static NONE: LazyLock<ExtensionTypeRegistryRef> =
            LazyLock::new(|| Arc::new(MemoryExtensionTypeRegistry::new_empty()));
        &NONE
    }

    fn runtime_env(&self) -> &Arc<RuntimeEnv> {
        &self.runtime
    }

    fn execution_props(&self) -> &ExecutionProps {
        &self.props
    }

    fn as_any(&self) -> &dyn Any {
        self
    }

    fn table_options(&self) -> &TableOptions {
        self.table_options.get_or_init(TableOptions::new)
    }

    fn table_options_mut(&mut self) -> &mut TableOptions {
        self.table_options();
        self.table_options.get_mut().expect("the options were made just above")
    }

    fn task_ctx(&self) -> Arc<TaskContext> {
        Arc::clone(&self.task)
    }
}
