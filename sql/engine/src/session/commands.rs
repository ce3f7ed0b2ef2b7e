//! Statements about the session itself: SET, SHOW, PREPARE, EXECUTE and DISCARD.

use std::sync::Arc;

use datafusion::common::ScalarValue;
use drumlin_binder::{Binder, Dialect, bind_type};
use drumlin_catalog::Catalog;
use drumlin_syntax::{Assignment, Command, Discard, SessionCommand, Statement};
use drumlin_types::{Result, Type, bail};
use sqlparser::ast;

use super::{Prepared, Session};
use crate::activity::Activity;
use crate::handle::Severity;
use crate::namespace::Namespace;
use crate::outcome::{Outcome, Rows};
use crate::plan::Parameters;
use crate::settings::{DEFINITIONS, join_values, spelling, unknown_setting};
use crate::{Column, ddl};

fn show_columns(name: Option<&str>) -> Arc<[Column]> {
    let names = name.map_or(vec!["name", "setting", "description"], |name| vec![spelling(name)]);
    names.into_iter().map(|name| Column::new(name, Type::Text)).collect()
}

impl Session {
    pub(super) fn columns_of(&self, command: &SessionCommand) -> Result<Option<Arc<[Column]>>> {
        Ok(match command {
            SessionCommand::Show(name) => Some(show_columns(name.as_deref())),
            SessionCommand::Execute { name, .. } => self.prepared(name)?.columns().cloned(),
            SessionCommand::Fetch { cursor, only_move: false, .. } => self.cursor_columns(cursor),
            _ => None,
        })
    }

    pub(super) async fn session_command(
        &mut self,
        command: &SessionCommand,
        statement: &Statement,
        parameters: Parameters,
        activity: &Arc<Activity>,
    ) -> Result<Outcome> {
        self.warn_outside_block(command, statement);
        let tag = match command {
            SessionCommand::Set { assignments, local } => {
                let catalog = self.catalog_for_settings(activity).await?;
                for Assignment { name, values } in assignments {
                    self.handle.settings.lock().set(&catalog, name, join_values(name, values)?.as_deref(), *local)?;
                }
                "SET"
            }
            SessionCommand::SetTransaction(modes) => {
                self.transactions.set_modes(modes, &self.namespace.catalog).map(|()| "SET")?
            }
            SessionCommand::SetConstraints => "SET CONSTRAINTS",
            SessionCommand::Reset(name) => {
                let catalog = self.catalog_for_settings(activity).await?;
                let mut settings = self.handle.settings.lock();
                match name {
                    Some(name) => settings.set(&catalog, name, None, false)?,
                    None => settings.reset_all(&catalog)?,
                }
                "RESET"
            }
            SessionCommand::Show(name) => return self.show(name.as_deref()).map(Outcome::Rows),
            SessionCommand::Prepare { name, parameter_types, statement } => {
                let declared = parameter_types.iter().map(|declared| Ok(bind_type(declared, Dialect::Postgres)?.ty));
                let declared = declared.collect::<Result<_>>()?;
                self.add_prepared(name, Prepared::new(Some(statement.clone())), declared, true, activity).await?;
                "PREPARE"
            }
            SessionCommand::Execute { name, arguments } => {
                return self.execute_named(name, arguments, &statement.source, None, activity).await;
            }
            SessionCommand::Deallocate(Some(name)) => {
                self.prepared(name)?;
                self.close_prepared(name);
                "DEALLOCATE"
            }
            SessionCommand::Deallocate(None) => {
                self.prepared.retain(|name, _| name.is_empty());
                "DEALLOCATE ALL"
            }
            SessionCommand::Discard(what) => self.discard(*what, activity).await?,
            SessionCommand::Declare { name, scroll, hold, query } => {
                self.declare(name, *scroll, *hold, query, parameters, activity).await.map(|()| "DECLARE CURSOR")?
            }
            SessionCommand::Fetch { cursor, direction, only_move } => {
                return self.fetch(cursor, *direction, *only_move).await;
            }
            SessionCommand::Close(Some(name)) => {
                self.cursor(name)?;
                self.close_cursor(name);
                "CLOSE CURSOR"
            }
            SessionCommand::Close(None) => {
                self.cursors.clear();
                "CLOSE CURSOR ALL"
            }
            SessionCommand::Unlisten => "UNLISTEN",
        };
        Ok(Outcome::Command(tag.to_owned()))
    }

    /// What lasts only for the transaction has no effect in a statement that is a transaction of its own.
    fn warn_outside_block(&self, command: &SessionCommand, statement: &Statement) {
        let name = match command {
            SessionCommand::Set { local: true, .. } => "SET LOCAL",
            SessionCommand::SetTransaction(_) => "SET TRANSACTION",
            SessionCommand::SetConstraints => "SET CONSTRAINTS",
            _ => return,
        };
        if !statement.has_company()
            && let Err(warning) = self.transactions.require_block(name)
        {
            self.handle.notify(Severity::Warning, warning);
        }
    }

    /// The catalog in which SET looks roles up. SET takes no snapshot, so that isolation can still be chosen after it.
    async fn catalog_for_settings(&mut self, activity: &Arc<Activity>) -> Result<Arc<Catalog>> {
        if self.transactions.is_open() {
            self.context(activity).await?;
        } else {
            self.namespace =
                Namespace::of(Some(&self.namespace), self.server.latest_catalog()?, &self.handle, &activity.settings);
        }
        Ok(self.namespace.catalog.clone())
    }

    fn show(&self, name: Option<&str>) -> Result<Rows> {
        let settings = self.handle.current_settings();
        let value = |name: &str| settings.show(&self.namespace.catalog, &name.to_ascii_lowercase());
        let rows = match name {
            Some(name) => vec![vec![value(name).ok_or_else(|| unknown_setting(name))?.into()]],
            None => {
                let mut definitions: Vec<_> = DEFINITIONS.iter().collect();
                definitions.sort_by_key(|definition| definition.name.to_ascii_lowercase());
                let row = |name: &str, description: &str| {
                    vec![name.into(), value(name).unwrap_or_default().into(), description.into()]
                };
                definitions.into_iter().map(|definition| row(definition.name, definition.description)).collect()
            }
        };
        Rows::from_values(show_columns(name), rows, "SHOW")
    }

    /// EXECUTE, on its own or under `explain`.
    pub(super) async fn execute_named(
        &mut self,
        name: &str,
        arguments: &[ast::Expr],
        source: &str,
        explain: Option<&Command>,
        activity: &Arc<Activity>,
    ) -> Result<Outcome> {
        let prepared = self.prepared(name)?;
        let types = prepared.parameter_types().to_vec();
        if arguments.len() != types.len() {
            bail!(SYNTAX_ERROR, "wrong number of parameters for prepared statement \"{name}\"");
        }
        let scope = self.context(activity).await?.scope;
        let evaluate = |(argument, ty): (&ast::Expr, &Type)| -> Result<ScalarValue> {
            let resolver = scope.resolver();
            let mut binder = Binder::new(&resolver, Vec::new()).with_source(source);
            let value = binder.scalar(argument, None, &[], "EXECUTE parameters")?;
            let value = binder.assign(value, &Column::new("parameter", ty.clone()))?;
            scope.planner().evaluate(&value.expr, &[])
        };
        let values = arguments.iter().zip(&types).map(evaluate).collect::<Result<_>>()?;
        let Some(statement) = prepared
            .statement
            .as_ref()
            .filter(|statement| matches!(statement.command, Command::Query(_) | Command::Write(_)))
        else {
            bail!(FEATURE_NOT_SUPPORTED, "EXECUTE runs only queries and writes");
        };
        let command = explain.unwrap_or(&statement.command);
        self.run_planned(&prepared, statement, command, Parameters { types, values }, activity).await
    }

    async fn discard(&mut self, what: Discard, activity: &Arc<Activity>) -> Result<&'static str> {
        if what == Discard::All {
            self.cursors.clear();
            self.prepared.retain(|name, _| name.is_empty());
            self.handle.settings.lock().discard();
            self.handle.advisory_locks.lock().release_lasting();
        }
        if matches!(what, Discard::All | Discard::Sequences) {
            let mut drawn = self.handle.sequences.lock();
            (drawn.current, drawn.last_sequence) = Default::default();
        }
        if matches!(what, Discard::All | Discard::Temporary) {
            ddl::drop_temporary_schema(&mut self.context(activity).await?).await?;
        }
        Ok(match what {
            Discard::All => "DISCARD ALL",
            // A kept plan is never used once binding again would give another.
            Discard::Plans => "DISCARD PLANS",
            Discard::Sequences => "DISCARD SEQUENCES",
            Discard::Temporary => "DISCARD TEMP",
        })
    }
}
