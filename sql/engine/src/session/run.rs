//! Takes one statement to the code that runs it, on the right thread.

use std::pin::pin;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use drumlin_scan::store_error;
use drumlin_syntax::{Command, Ddl, Discard, Maintenance, SessionCommand, Statement, TransactionCommand};
use drumlin_types::{Result, bail};
use tokio_util::task::AbortOnDropHandle;

use super::{Prepared, Session, shutting_down};
use crate::activity::{Activity, catch_panic};
use crate::context::StatementContext;
use crate::namespace::Namespace;
use crate::plan::{Body, Parameters, Plan};
use crate::scope::Scope;
use crate::transaction::{Snapshot, TransactionStatus, aborted};
use crate::{Outcome, ddl, explain, inspect, lake, maintenance, write};

impl Session {
    pub(super) async fn dispatch(
        &mut self,
        prepared: &Prepared,
        statement: &Statement,
        values: Vec<ScalarValue>,
        activity: &Arc<Activity>,
    ) -> Result<Outcome> {
        let parameters = Parameters { types: prepared.parameter_types().to_vec(), values };
        match &statement.command {
            // A commit cannot be cancelled: the client must learn whether it happened.
            Command::Transaction(command) => catch_panic(self.control_transaction(command)).await,
            _ if self.status() == TransactionStatus::Failed => Err(aborted()),
            _ if let Err(misplaced) = self.check_block(statement) => Err(misplaced),
            Command::Session(command) => {
                activity.guard(Box::pin(self.session_command(command, statement, parameters, activity))).await
            }
            Command::Explain(explain) if let Command::Session(execute) = &explain.command => {
                let SessionCommand::Execute { name, arguments } = execute.as_ref() else {
                    bail!(SYNTAX_ERROR, "cannot explain this")
                };
                let run = self.execute_named(name, arguments, &statement.source, Some(&statement.command), activity);
                activity.guard(Box::pin(run)).await
            }
            command => activity.guard(pin!(self.run_planned(prepared, statement, command, parameters, activity))).await,
        }
    }

    /// Some statements make sense only in a transaction block, and PostgreSQL refuses others there.
    fn check_block(&self, statement: &Statement) -> Result<()> {
        let (name, needs_block) = match &statement.command {
            Command::Session(command) => match command.as_ref() {
                SessionCommand::Declare { hold: false, .. } => ("DECLARE CURSOR", true),
                SessionCommand::Discard(Discard::All) => ("DISCARD ALL", false),
                _ => return Ok(()),
            },
            Command::Maintenance(command) => match command.as_ref() {
                Maintenance::Lock { .. } => ("LOCK TABLE", true),
                Maintenance::Vacuum { .. } => ("VACUUM", false),
                _ => return Ok(()),
            },
            Command::Ddl(ddl) if matches!(ddl.as_ref(), Ddl::CreateDatabase { .. }) => ("CREATE DATABASE", false),
            _ => return Ok(()),
        };
        if !needs_block && self.status() != TransactionStatus::Idle {
            bail!(ACTIVE_SQL_TRANSACTION, "{name} cannot run inside a transaction block");
        }
        if needs_block && !statement.has_company() { self.transactions.require_block(name) } else { Ok(()) }
    }

    async fn control_transaction(&mut self, command: &TransactionCommand) -> Result<Outcome> {
        let commits =
            matches!(command, TransactionCommand::Commit { .. }) && self.status() != TransactionStatus::Failed;
        if commits {
            self.before_commit().await?;
        }
        let number = self.transaction_number();
        let result = self.transactions.control(command, &self.namespace.catalog).await;
        if number != self.transaction_number() {
            self.close_cursors_of_transaction(commits && result.is_ok());
        } else if result.is_ok() {
            self.follow_savepoints(matches!(command, TransactionCommand::RollbackTo(_)));
        }
        result.map(|tag| Outcome::Command(tag.to_owned()))
    }

    /// Takes the statement's snapshot.
    pub(super) async fn context(&mut self, activity: &Arc<Activity>) -> Result<StatementContext> {
        let Snapshot { mut transaction, pinned, started_at } = self.transactions.snapshot(activity.started_at).await?;
        transaction.set_lock_timeout(activity.settings.lock_timeout);
        let version = transaction.view().map_err(store_error)?;
        let catalog = self.server.catalog(version.metadata(), Some(&self.namespace.catalog))?;
        self.namespace = Namespace::of(Some(&self.namespace), catalog, &self.handle, &activity.settings);
        let scope = Arc::new(Scope {
            server: self.server.clone(),
            session: self.handle.clone(),
            version,
            namespace: self.namespace.clone(),
            settings: activity.settings.clone(),
            activity: activity.clone(),
            transaction_time: started_at,
            viewpoint: Default::default(),
        });
        Ok(StatementContext { transaction, scope, pinned })
    }

    /// Runs `command`, which is the statement's own or an EXPLAIN of it.
    pub(super) async fn run_planned(
        &mut self,
        prepared: &Prepared,
        statement: &Statement,
        command: &Command,
        parameters: Parameters,
        activity: &Arc<Activity>,
    ) -> Result<Outcome> {
        let mut cx = self.context(activity).await?;
        let plan = prepared.plan(statement, &mut cx, self.transaction_number()).await?;
        match (command, &plan.body) {
            (Command::Query(_), Body::Query(query)) => Ok(Outcome::Rows(query.run(&cx.scope, parameters.values))),
            (Command::Write(_), Body::Write(write)) if write.is_light(&cx.scope.settings) => {
                Box::pin(write::execute(&mut cx, write, &parameters.values)).await
            }
            _ => {
                let work = run_apart(cx, plan, command.clone(), statement.source.clone(), parameters);
                let task = AbortOnDropHandle::new(self.server.runtime.spawn(catch_panic(Box::pin(work))));
                task.await.map_err(|_| shutting_down())?
            }
        }
    }
}

/// The statements that run on the engine's runtime, and are done when their outcome arrives.
async fn run_apart(
    mut cx: StatementContext,
    plan: Arc<Plan>,
    command: Command,
    source: Arc<str>,
    parameters: Parameters,
) -> Result<Outcome> {
    match (&command, &plan.body) {
        (Command::Explain(explain), body) => explain::run(&mut cx, explain, body, &parameters.values).await,
        (_, Body::Write(write)) => {
            let _foreground = cx.scope.server.store.foreground();
            write::execute(&mut cx, write, &parameters.values).await
        }
        (Command::Copy(copy), _) if let Some(path) = &copy.file => {
            lake::copy_with_file(cx, copy, path, &source).await.map(Outcome::Command)
        }
        (Command::Copy(copy), _) => write::copy(cx, copy, &source).await,
        (Command::Inspect(inspect), _) => inspect::run(&cx.scope, inspect, &source).await,
        (Command::Maintenance(command), _) => {
            maintenance::run(&mut cx, command).await.map(|tag| Outcome::Command(tag.to_owned()))
        }
        (Command::Ddl(statement), _) => ddl::run(&mut cx, statement, &source, &parameters).await.map(Outcome::Command),
        _ => bail!(INTERNAL_ERROR, "the statement has no plan"),
    }
}
