//! Prepared statements, and the plans that they keep.

use std::sync::Arc;

use drumlin_syntax::{Command, SessionCommand, Statement, TransactionCommand, mask_secrets};
use drumlin_types::{Result, Subject, Type, bail, error};
use parking_lot::Mutex;

use super::{Session, with_text};
use crate::Column;
use crate::activity::Activity;
use crate::context::StatementContext;
use crate::pg_catalog::Listed;
use crate::plan::Plan;
use crate::system::loggable;
use crate::transaction::{TransactionStatus, aborted};

pub struct Prepared {
    /// `None` for an empty query.
    pub(super) statement: Option<Statement>,
    /// Fit for logs.
    pub(super) text: Arc<str>,
    /// What the client was told, which every later plan must keep to. A simple query has none.
    description: Option<Description>,
    kept: Mutex<Option<Kept>>,
    listed: Option<Arc<Listed>>,
}

struct Description {
    parameter_types: Vec<Type>,
    columns: Option<Arc<[Column]>>,
}

struct Kept {
    plan: Arc<Plan>,
    /// The transaction that described the statement, until the plan has run once. So soon, even a plan over files
    /// is still good.
    fresh_in: Option<u64>,
}

impl Prepared {
    pub(super) fn new(statement: Option<Statement>) -> Self {
        let text = statement.as_ref().map_or("", Statement::text);
        let text = with_text(text, || loggable(&mask_secrets(text)));
        Self { statement, text, description: None, kept: Mutex::new(None), listed: None }
    }

    pub fn parameter_types(&self) -> &[Type] {
        self.description.as_ref().map_or(&[], |description| &description.parameter_types)
    }

    /// The same statement, to be bound again for other types that the client cannot tell from the first.
    pub fn with_parameter_types(&self, parameter_types: Vec<Type>) -> Self {
        let description = Some(Description { parameter_types, columns: self.columns().cloned() });
        Self {
            statement: self.statement.clone(),
            text: self.text.clone(),
            description,
            kept: Mutex::new(None),
            listed: None,
        }
    }

    /// `None` if the statement gives no rows.
    pub fn columns(&self) -> Option<&Arc<[Column]>> {
        self.description.as_ref()?.columns.as_ref()
    }

    /// A plan for the statement's catalog, with the locks that it needs.
    pub(super) async fn plan(
        &self,
        statement: &Statement,
        cx: &mut StatementContext,
        transaction: u64,
    ) -> Result<Arc<Plan>> {
        let kept = self.kept.lock().as_mut().map(|kept| (kept.plan.clone(), kept.fresh_in.take() == Some(transaction)));
        let mut plan = match kept {
            Some((plan, is_fresh)) if plan.is_bound_in(&cx.scope) && (is_fresh || !plan.reads_outside) => plan,
            _ => self.bind(statement, cx)?,
        };
        loop {
            let took_locks = plan.lock_tables(cx).await?;
            if !took_locks || plan.is_bound_in(&cx.scope) {
                return Ok(plan);
            }
            let stale = std::mem::replace(&mut plan, self.bind(statement, cx)?);
            if stale.written_tables() == plan.written_tables() {
                return Ok(plan);
            }
        }
    }

    fn bind(&self, statement: &Statement, cx: &StatementContext) -> Result<Arc<Plan>> {
        let plan = bind(statement, cx, self.parameter_types().to_vec())?;
        let Some(description) = &self.description else {
            return match plan.parameter_types.len() {
                0 => Ok(plan),
                count => bail!(UNDEFINED_PARAMETER, "there is no parameter ${count}"),
            };
        };
        if on_the_wire(plan.columns.as_deref()) != on_the_wire(description.columns.as_deref()) {
            let error = error!(FEATURE_NOT_SUPPORTED, "cached plan must not change result type");
            return Err(error.about(Subject::Routine, "RevalidateCachedQuery"));
        }
        *self.kept.lock() = Some(Kept { plan: plan.clone(), fresh_in: None });
        Ok(plan)
    }
}

fn on_the_wire(columns: Option<&[Column]>) -> Option<Vec<(&str, u32, i32)>> {
    Some(columns?.iter().map(|column| (column.name.as_str(), column.ty.oid(), column.ty.modifier())).collect())
}

fn bind(statement: &Statement, cx: &StatementContext, declared: Vec<Type>) -> Result<Arc<Plan>> {
    with_text(statement.text(), || Plan::bind(&cx.scope, &statement.command, &statement.source, declared)).map(Arc::new)
}

impl Session {
    /// Finds the statement's parameters and columns, and keeps it under `name`.
    pub(super) async fn add_prepared(
        &mut self,
        name: &str,
        mut prepared: Prepared,
        declared: Vec<Type>,
        is_from_sql: bool,
        activity: &Arc<Activity>,
    ) -> Result<Arc<Prepared>> {
        use TransactionCommand::{Commit, Rollback, RollbackTo};
        if self.prepared.contains_key(name) {
            bail!(DUPLICATE_PREPARED_STATEMENT, "prepared statement \"{name}\" already exists");
        }
        // Nothing else bounds what an idle session keeps.
        if !name.is_empty() && !drumlin_heap::has_room(0) {
            bail!(OUT_OF_MEMORY, "out of memory for prepared statement \"{name}\"");
        }
        let without_plan = |columns| {
            let as_text = |ty: &Type| if *ty == Type::Unknown { Type::Text } else { ty.clone() };
            Description { parameter_types: declared.iter().map(as_text).collect(), columns }
        };
        prepared.description =
            Some(match prepared.statement.as_ref().map(|statement| (statement, &statement.command)) {
                None | Some((_, Command::Transaction(Commit { .. } | Rollback { .. } | RollbackTo(_)))) => {
                    without_plan(None)
                }
                _ if self.status() == TransactionStatus::Failed => return Err(aborted()),
                Some((_, Command::Transaction(_))) => without_plan(None),
                Some((_, Command::Session(command))) => match command.as_ref() {
                    SessionCommand::Declare { query, .. } => {
                        let plan = bind(query, &self.context(activity).await?, declared)?;
                        Description { parameter_types: plan.parameter_types.clone(), columns: None }
                    }
                    command => without_plan(self.columns_of(command)?),
                },
                Some((_, Command::Explain(explain))) if matches!(explain.command, Command::Session(_)) => {
                    without_plan(Some(crate::explain::columns(explain)))
                }
                Some((statement, _)) => {
                    let plan = bind(statement, &self.context(activity).await?, declared)?;
                    let description =
                        Description { parameter_types: plan.parameter_types.clone(), columns: plan.columns.clone() };
                    *prepared.kept.get_mut() = Some(Kept { plan, fresh_in: Some(self.transaction_number()) });
                    description
                }
            });
        if !name.is_empty() {
            let parameter_types = prepared.parameter_types().iter().map(Type::oid).collect();
            let result_types = prepared.columns().map(|columns| columns.iter().map(|column| column.ty.oid()).collect());
            let details = Listed::Statement { parameter_types, result_types, is_from_sql };
            prepared.listed = Some(self.handle.monitor.lock().add(name, &activity.text, details));
        }
        let prepared = Arc::new(prepared);
        self.prepared.insert(name.to_owned(), prepared.clone());
        Ok(prepared)
    }
}
