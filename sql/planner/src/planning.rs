//! One execution of a plan: runs the rules in order, and runs the inner queries whose results they need.

use std::collections::HashMap;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use arrow::array::{BooleanArray, RecordBatch, new_null_array};
use arrow::compute::concat_batches;
use arrow::datatypes::{FieldRef, Schema};
use datafusion::catalog::Session;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::{Expr, Limit, LogicalPlan, lit};
use datafusion::physical_plan::{ExecutionPlan, execute_stream};
use drumlin_binder::plan::{self, Shared, Subquery, SubqueryKind};
use drumlin_types::Result;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

use crate::exec::{HeldRows, bound_heaps};
use crate::logical::{self, Folder};
use crate::physical::Flow;
use crate::session::QuerySession;

pub(crate) type Plan = Arc<dyn ExecutionPlan>;

/// The values of a subquery's parameters.
pub(crate) type OuterValues = [(FieldRef, ScalarValue)];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Mode {
    Run,
    Explain,
}

/// Cheap to clone: operators that plan while they run keep a copy.
#[derive(Clone)]
pub(crate) struct Planning {
    pub session: Arc<QuerySession>,
    pub parameters: Arc<[ScalarValue]>,
    pub mode: Mode,
    /// The whole query as it was bound, where the optimizer may look at it.
    pub statement: Option<Arc<LogicalPlan>>,
    /// The last round of each recursive query around the plan.
    pub work_tables: HashMap<String, Arc<HeldRows>>,
    /// Operators that are made already, which a plan reads as it would a work table.
    pub lowered: HashMap<String, Flow>,
    /// Whether estimates decide among joins, and so repay a look at the data.
    pub weighs_joins: bool,
    /// The WITH queries that have run.
    shared: Arc<Mutex<HashMap<Arc<Shared>, Arc<HeldRows>>>>,
}

impl Planning {
    pub fn new(session: Arc<QuerySession>, parameters: &[ScalarValue], mode: Mode) -> Self {
        Self {
            session,
            parameters: parameters.into(),
            mode,
            statement: None,
            work_tables: HashMap::new(),
            lowered: HashMap::new(),
            weighs_joins: false,
            shared: Arc::default(),
        }
    }

    pub fn plan<'p>(&'p self, plan: LogicalPlan, outer: &'p OuterValues) -> BoxFuture<'p, Result<Plan>> {
        with_stack(Box::pin(async move {
            let results = Arc::clone(plan.schema());
            let mut folder = Folder::new(self);
            let mut plan = folder.plan(plan, outer)?;
            while self.mode == Mode::Run && folder.run_subqueries().await? {
                plan = folder.plan(plan, &[])?;
            }
            self.finish(self.rewrite(plan, results.fields(), folder.saw_correlated()).await?)
        }))
    }

    /// Applies the rules after folding, up to the operators that give the columns `results`.
    pub async fn rewrite(&self, mut plan: LogicalPlan, results: &[FieldRef], has_correlated: bool) -> Result<Flow> {
        if has_correlated {
            plan = logical::decorrelate(plan, &self.session)?;
        }
        if self.session.options.use_optimizer {
            plan = logical::read_paths_early(logical::push_down(plan)?)?;
        }
        let weighs_joins = plan::any_node(&plan, &mut |node| matches!(node, LogicalPlan::Join(_)));
        Self { weighs_joins, ..self.clone() }.lower_in_order(&plan, results).await
    }

    /// Applies the rules that work on operators.
    pub fn finish(&self, Flow { plan, .. }: Flow) -> Result<Plan> {
        bound_heaps(drumlin_scan::fold_into_scans(plan)?)
    }

    pub fn fold_expr(&self, expr: Expr) -> Result<Expr> {
        Folder::new(self).lone_expr(expr)
    }

    pub async fn collect(&self, plan: Plan) -> Result<HeldRows> {
        HeldRows::collect(execute_stream(plan, self.session.task_ctx())?, &self.session.task).await
    }

    /// The result of a subquery for one outer row: one row for a scalar subquery or EXISTS, the distinct values for IN.
    pub async fn run_subquery(&self, subquery: &Subquery, outer: &OuterValues) -> Result<RecordBatch> {
        let inner = LogicalPlan::clone(&subquery.plan);
        let first_rows = |input, count: i64| {
            LogicalPlan::Limit(Limit { skip: None, fetch: Some(Box::new(lit(count))), input: Arc::new(input) })
        };
        let inner = match subquery.kind {
            SubqueryKind::Scalar => first_rows(inner, 2),
            SubqueryKind::Exists => plan::project(first_rows(inner, 1), Vec::new())?,
            SubqueryKind::In => {
                plan::aggregate(inner, plan::columns_of(&subquery.plan).map(plan::pass_through).collect(), Vec::new())?
            }
            SubqueryKind::Rows => inner,
        };
        let rows = self.collect(self.plan(inner, outer).await?).await?;
        subquery_value(subquery, concat_batches(rows.schema(), rows.batches())?)
    }

    /// The rows of a WITH query, which runs when they are first asked for.
    pub async fn shared_rows(&self, shared: &Arc<Shared>) -> Result<Arc<HeldRows>> {
        if let Some(rows) = self.shared.lock().get(shared) {
            return Ok(Arc::clone(rows));
        }
        let plan = match &self.statement {
            Some(statement) => logical::without_unread_columns(shared, statement)?,
            None => shared.plan.clone(),
        };
        let rows = self.collect(self.plan(plan, &[]).await?).await?;
        // If two threads ran it at once, both take the first result.
        Ok(Arc::clone(self.shared.lock().entry(Arc::clone(shared)).or_insert_with(|| Arc::new(rows))))
    }
}

/// What the `rows` of a subquery come to: a single value if it is scalar or EXISTS.
pub(crate) fn subquery_value(subquery: &Subquery, rows: RecordBatch) -> Result<RecordBatch> {
    let value = match (subquery.kind, rows.num_rows()) {
        (SubqueryKind::Exists, count) => Arc::new(BooleanArray::from(vec![count > 0])),
        (SubqueryKind::Scalar, 0) => new_null_array(&subquery.result_type(), 1),
        (SubqueryKind::Scalar, 2..) => return Err(too_many_rows()),
        _ => return Ok(rows),
    };
    Ok(RecordBatch::try_new(Arc::new(Schema::new([plan::field("value", subquery.result_type())])), vec![value])?)
}

pub(crate) fn too_many_rows() -> drumlin_types::Error {
    drumlin_types::error!(CARDINALITY_VIOLATION, "more than one row returned by a subquery used as an expression")
}

/// Grows the stack as needed under a future that recurses as deep as a plan goes.
pub(crate) fn with_stack<'f, T: 'f>(mut future: BoxFuture<'f, T>) -> BoxFuture<'f, T> {
    #[recursive::recursive]
    fn poll<T>(future: &mut BoxFuture<T>, context: &mut Context) -> Poll<T> {
        future.poll_unpin(context)
    }
    Box::pin(poll_fn(move |context| poll(&mut future, context)))
}

/// Likewise under a stream, which polls those of the operators below it.
pub(crate) fn with_stack_for_stream<T: 'static>(mut stream: BoxStream<'static, T>) -> BoxStream<'static, T> {
    #[recursive::recursive]
    fn poll<T>(stream: &mut BoxStream<T>, context: &mut Context) -> Poll<Option<T>> {
        stream.poll_next_unpin(context)
    }
    futures::stream::poll_fn(move |context| poll(&mut stream, context)).boxed()
}
