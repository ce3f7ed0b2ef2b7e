//! One statement's fixed view of the world, and the way from there to a running plan.

use std::ops::Deref;
use std::sync::Arc;

use datafusion::common::ScalarValue;
use datafusion::logical_expr::LogicalPlan;
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionConfig;
use drumlin_catalog::{Oid, Privileges, Relation};
use drumlin_functions::QueryContext;
use drumlin_planner::QueryPlanner;
use drumlin_scan::ScanContext;
use drumlin_store::Version;
use drumlin_syntax::ObjectKind;
use drumlin_types::{Error, Format, Result, bail};
use futures::{FutureExt, StreamExt, TryFutureExt, TryStreamExt};

use crate::Column;
use crate::activity::Activity;
use crate::engine::Server;
use crate::handle::{SessionHandle, Severity};
use crate::namespace::{Namespace, permission_denied};
use crate::outcome::Rows;
use crate::pg_catalog::LazyViewpoint;
use crate::resolver::Names;
use crate::settings::Settings;
use crate::table::OpenTable;

/// It dereferences to its [`Namespace`], for the catalog, the role and the lookup of names.
#[derive(Clone)]
pub(crate) struct Scope {
    pub server: Arc<Server>,
    pub session: Arc<SessionHandle>,
    pub version: Arc<Version>,
    pub namespace: Arc<Namespace>,
    pub settings: Arc<Settings>,
    pub activity: Arc<Activity>,
    pub transaction_time: i64,
    pub viewpoint: LazyViewpoint,
}

impl Deref for Scope {
    type Target = Namespace;

    fn deref(&self) -> &Namespace {
        &self.namespace
    }
}

impl Scope {
    pub fn resolver(self: &Arc<Self>) -> Names {
        Names::new(self.clone())
    }

    pub fn notice(&self, report: Error) {
        self.session.notify(Severity::Notice, report);
    }

    pub fn format(&self) -> Format {
        Format {
            now: Some(self.transaction_time),
            names: Some(self.viewpoint().clone()),
            ..Format::clone(&self.settings.format)
        }
    }

    pub fn open_table(&self, relation: &Arc<Relation>) -> Result<Arc<OpenTable>> {
        self.server.open_table(relation)
    }

    /// Like [`Self::open_table`], for a statement that changes rows.
    pub fn writable_table(&self, relation: &Arc<Relation>) -> Result<Arc<OpenTable>> {
        match relation.object_kind() {
            ObjectKind::Table => self.open_table(relation),
            ObjectKind::View => {
                bail!(FEATURE_NOT_SUPPORTED, "cannot change view \"{}\": views are read-only", relation.name)
            }
            kind => bail!(WRONG_OBJECT_TYPE, "cannot change {} \"{}\"", kind.noun(), relation.name),
        }
    }

    pub fn require(&self, relation: &Relation, privilege: Privileges) -> Result<()> {
        match self.authority.on_relation(relation).contains(privilege) {
            true => Ok(()),
            false => Err(permission_denied(relation.object_kind().noun(), &relation.name)),
        }
    }

    /// Requires the privilege on the table, or else on each of these columns. With no columns, on any one.
    pub fn require_columns(&self, relation: &Relation, privilege: Privileges, positions: &[usize]) -> Result<()> {
        let is_granted = |column| self.authority.on_column(relation, column).contains(privilege);
        let has_columns = match positions {
            [] => relation.columns.iter().any(is_granted),
            _ => positions.iter().all(|position| relation.columns.get(*position).is_some_and(is_granted)),
        };
        if has_columns { Ok(()) } else { self.require(relation, privilege) }
    }

    pub fn require_owner(&self, kind: ObjectKind, name: &str, owner: Oid) -> Result<()> {
        if !self.authority.acts_as(owner) {
            bail!(INSUFFICIENT_PRIVILEGE, "must be owner of {} {name}", kind.noun());
        }
        Ok(())
    }

    pub fn require_superuser(&self, action: &str) -> Result<()> {
        if !self.authority.is_superuser {
            bail!(INSUFFICIENT_PRIVILEGE, "must be superuser to {action}");
        }
        Ok(())
    }

    pub fn require_writable(&self, verb: &str) -> Result<()> {
        if self.settings.read_only {
            bail!(READ_ONLY_SQL_TRANSACTION, "cannot execute {verb} in a read-only transaction");
        }
        Ok(())
    }

    /// A read-only transaction may still change its session's temporary tables.
    pub fn require_writable_relation(&self, verb: &str, relation: Oid) -> Result<()> {
        let schema = self.catalog.relation(relation).and_then(|relation| self.catalog.schema(relation.schema));
        if schema.is_some_and(|schema| schema.temporary) { Ok(()) } else { self.require_writable(verb) }
    }

    pub fn threads(&self) -> usize {
        self.settings.threads.unwrap_or(self.server.threads)
    }

    /// Its scans read [`Self::version`].
    pub fn planner(self: &Arc<Self>) -> QueryPlanner {
        self.planner_with(|config| config)
    }

    pub fn planner_with(self: &Arc<Self>, configure: impl FnOnce(SessionConfig) -> SessionConfig) -> QueryPlanner {
        let scans =
            Arc::new(ScanContext::new(self.version.clone(), self.settings.use_indexes, self.settings.use_pushdown));
        self.activity.watch(scans.clone());
        let mut config = self.server.planner.config().with_extension(scans).with_target_partitions(self.threads());
        config.set_extension(self.activity.outside.scans.clone());
        config.set_extension(Arc::new(self.settings.plan_options));
        config.options_mut().extensions.insert(QueryContext {
            format: self.format(),
            transaction_time: self.transaction_time,
            statement_time: self.activity.started_at,
            session_user: self.role_name(self.settings.session_user).to_owned(),
            current_user: self.role_name(self.settings.current_user).to_owned(),
            database: self.database_name().to_owned(),
            backend_pid: self.session.process_id(),
            hooks: self.clone(),
        });
        self.server.planner.query(configure(config), Some(self.activity.memory.clone()))
    }

    /// Plans and runs a query on the engine's runtime or, if it `is_light`, wherever its rows are awaited.
    pub fn run(
        self: &Arc<Self>,
        plan: Arc<LogicalPlan>,
        parameters: Vec<ScalarValue>,
        columns: Arc<[Column]>,
        is_light: bool,
    ) -> Rows {
        let scope = self.clone();
        let batches = async move {
            let planner = scope.planner();
            let plan = planner.plan(&plan, &parameters).await?;
            Ok(planner.execute(plan)?.map_err(Error::from))
        };
        let batches = batches.boxed().try_flatten_stream().boxed();
        if is_light { Rows::new(columns, batches) } else { Rows::spawn(&self.server, columns, batches) }
    }

    /// Runs a physical plan on the engine's runtime, under the statement's cancel and timeout.
    pub fn stream(self: &Arc<Self>, plan: Arc<dyn ExecutionPlan>, columns: Arc<[Column]>) -> Result<Rows> {
        let batches = self.planner().execute(plan)?.map_err(Error::from).boxed();
        Ok(Rows::spawn(&self.server, columns, batches).owned_by(self.activity.clone()))
    }
}
