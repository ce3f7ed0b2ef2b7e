//! Bound statements, which can be kept and run again.

use std::sync::{Arc, Weak};

use arrow::array::RecordBatch;
use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use drumlin_binder::Binder;
use drumlin_binder::plan::{Subquery, any_expr, any_node, is_volatile};
use drumlin_catalog::Oid;
use drumlin_store::LockMode;
use drumlin_syntax::{Command, Ddl};
use drumlin_types::{Result, Type};
use futures::{StreamExt, stream};
use sqlparser::ast;

use crate::context::StatementContext;
use crate::namespace::Namespace;
use crate::outcome::{Outcome, Rows};
use crate::pg_catalog::mark_origins;
use crate::scope::Scope;
use crate::write::{self, BoundWrite};
use crate::{Column, explain, inspect};

/// The values of a statement's parameters, with their types.
#[derive(Clone, Default)]
pub(crate) struct Parameters {
    pub types: Vec<Type>,
    pub values: Vec<ScalarValue>,
}

pub(crate) struct Plan {
    pub parameter_types: Vec<Type>,
    pub columns: Option<Arc<[Column]>>,
    pub body: Body,
    /// It rests on something outside the catalog, such as a list of files, and so grows stale.
    pub reads_outside: bool,
    /// Weak, so that a plan that is stale and never run again does not keep a whole catalog alive.
    namespace: Weak<Namespace>,
}

pub(crate) enum Body {
    Query(Query),
    Write(Box<BoundWrite>),
    /// A statement that resolves its names as it runs.
    Unbound,
}

pub(crate) struct Query {
    pub plan: Arc<LogicalPlan>,
    pub columns: Arc<[Column]>,
    /// It reads no table and cannot wait, so it costs less than a thread switch.
    is_light: bool,
    /// Its one row, if it selects nothing but literals.
    literals: Option<RecordBatch>,
}

impl Plan {
    /// `declared` holds `Unknown` for the parameters whose types are to be inferred.
    pub fn bind(scope: &Arc<Scope>, command: &Command, source: &str, declared: Vec<Type>) -> Result<Self> {
        let outside_reads = scope.activity.outside_reads();
        let (parameter_types, columns, body) = match command {
            Command::Query(query) => {
                let (query, types) = Query::bind(scope, query, source, declared)?;
                (types, Some(query.columns.clone()), Body::Query(query))
            }
            Command::Write(statement) => {
                let write = write::bind(scope, statement, source, declared)?;
                (write.parameter_types().to_vec(), write.columns(), Body::Write(write.into()))
            }
            Command::Explain(explain) => {
                let plan = Self::bind(scope, &explain.command, source, declared)?;
                (plan.parameter_types, Some(explain::columns(explain)), plan.body)
            }
            Command::Inspect(inspect) => (declared, Some(inspect::columns(inspect)), Body::Unbound),
            Command::Ddl(ddl) => match ddl.as_ref() {
                Ddl::CreateTable(table) if let Some(query) = &table.query => {
                    (Query::bind(scope, query, source, declared)?.1, None, Body::Unbound)
                }
                _ => (declared, None, Body::Unbound),
            },
            _ => (declared, None, Body::Unbound),
        };
        let reads_outside = scope.activity.outside_reads() != outside_reads;
        Ok(Self { parameter_types, columns, body, reads_outside, namespace: Arc::downgrade(&scope.namespace) })
    }

    pub fn is_bound_in(&self, scope: &Scope) -> bool {
        std::ptr::eq(self.namespace.as_ptr(), Arc::as_ptr(&scope.namespace))
    }

    pub fn written_tables(&self) -> &[Oid] {
        if let Body::Write(write) = &self.body { write.tables() } else { &[] }
    }

    /// Takes the locks that a write needs, and says whether it needed any. The catalog may move on meanwhile.
    pub async fn lock_tables(&self, cx: &mut StatementContext) -> Result<bool> {
        let Body::Write(write) = &self.body else { return Ok(false) };
        for table in write.tables() {
            cx.scope.require_writable_relation(write.verb(), *table)?;
            cx.lock_object(*table, LockMode::Shared).await?;
        }
        Ok(true)
    }
}

impl Query {
    /// Also gives the types of the parameters.
    pub fn bind(
        scope: &Arc<Scope>,
        query: &ast::Query,
        source: &str,
        declared: Vec<Type>,
    ) -> Result<(Self, Vec<Type>)> {
        let resolver = scope.resolver();
        let mut binder = Binder::new(&resolver, declared).with_source(source);
        let (mut bound, types) = (binder.query(query)?, binder.parameter_types()?);
        drop(binder);
        mark_origins(scope, &mut bound, &resolver.into_references());
        let (is_light, literals) = (is_light(&bound.plan), literals(&bound.plan));
        let query = Self { is_light, literals, plan: Arc::new(bound.plan), columns: bound.columns.into() };
        Ok((query, types))
    }

    pub fn run(&self, scope: &Arc<Scope>, parameters: Vec<ScalarValue>) -> Rows {
        match &self.literals {
            Some(row) => Rows::new(self.columns.clone(), stream::iter([Ok(row.clone())]).boxed()),
            None => scope.run(self.plan.clone(), parameters, self.columns.clone(), self.is_light),
        }
    }
}

/// Pools check their connections with such a query, and it needs no planning.
fn literals(plan: &LogicalPlan) -> Option<RecordBatch> {
    let LogicalPlan::Projection(select) = plan else { return None };
    if !matches!(select.input.as_ref(), LogicalPlan::EmptyRelation(source) if source.produce_one_row) {
        return None;
    }
    let values = select.expr.iter().map(|expr| expr.clone().unalias().as_literal()?.to_array().ok());
    RecordBatch::try_new(select.schema.inner().clone(), values.collect::<Option<_>>()?).ok()
}

fn is_light(plan: &LogicalPlan) -> bool {
    !any_node(plan, &mut |node| !matches!(node, LogicalPlan::Projection(_) | LogicalPlan::EmptyRelation(_)))
        && !any_expr(plan, &mut |expr| Subquery::of(expr).is_some())
        && !is_volatile(plan)
}

/// Runs a query or a write that the engine itself has composed, as a step of the running statement.
pub(crate) async fn run_sql(cx: &mut StatementContext, sql: &str) -> Result<Vec<RecordBatch>> {
    let run = async {
        let mut batches = Vec::new();
        for statement in drumlin_syntax::parse(sql)? {
            let plan = Plan::bind(&cx.scope, &statement.command, sql, Vec::new())?;
            plan.lock_tables(cx).await?;
            let outcome = match &plan.body {
                Body::Query(query) => Outcome::Rows(query.run(&cx.scope, Vec::new())),
                Body::Write(write) => write::execute(cx, write, &[]).await?,
                Body::Unbound => Outcome::Empty,
            };
            if let Outcome::Rows(mut rows) = outcome {
                while let Some(batch) = rows.next().await? {
                    batches.extend(Some(batch).filter(|batch| batch.num_rows() > 0));
                }
            }
            cx.look_again()?;
        }
        Ok(batches)
    };
    run.await.map_err(without_position)
}

/// For an error in text other than the client's.
pub(crate) fn without_position(mut error: drumlin_types::Error) -> drumlin_types::Error {
    error.position = None;
    error
}
