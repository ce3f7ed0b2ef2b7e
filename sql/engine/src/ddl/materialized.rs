//! Materialized views: tables that hold the rows of a query.

use std::sync::Arc;

use datafusion::logical_expr::LogicalPlan;
use drumlin_binder::Binder;
use drumlin_catalog::{Materialized, Oid, Privileges, Relation, StoredQuery};
use drumlin_store::LockMode;
use drumlin_syntax::{CreateTable, CreateView, Name, ObjectKind, QueryText, Storage};
use drumlin_types::{Result, bail, error};
use itertools::Itertools;

use super::draft::Draft;
use super::{create_table, views, wrong_kind};
use crate::Column;
use crate::activity::now_micros;
use crate::context::{StatementContext, concurrent_change};
use crate::lake::{Update, plan_update};
use crate::plan::{Parameters, without_position};
use crate::resolver::Names;
use crate::scope::Scope;
use crate::table::visible_columns;

/// `results` are the columns of `query`. Gives the number of rows that the view starts with.
pub(super) async fn create(
    cx: &mut StatementContext,
    (schema, name): (Oid, &str),
    (view, storage): (&CreateView, &Storage),
    (query, results): (StoredQuery, &[Column]),
) -> Result<Option<u64>> {
    if storage.ttl.is_some() {
        bail!(FEATURE_NOT_SUPPORTED, "a materialized view cannot have a TTL: filter its query instead");
    }
    let mut draft = Draft::new_table(&cx.scope, schema, name, storage.has_engine);
    draft.declare(&view.elements)?;
    let declared = draft.relation.columns.iter().map(|column| column.name.clone()).collect_vec();
    let mut results_by_column = results.iter().map(|column| column.name.clone()).collect_vec();
    if declared.is_empty() {
        draft.add_result_columns(results, &view.column_names)?;
    } else if declared.iter().all(|name| results_by_column.contains(name)) {
        results_by_column = declared;
    } else if declared.len() != results.len() {
        bail!(SYNTAX_ERROR, "the query must give each declared column, by name or by position");
    }
    draft.complete(&CreateTable { elements: view.elements.clone(), storage: storage.clone(), ..Default::default() })?;
    draft.table()?.materialized = Some(Materialized {
        query,
        results: results_by_column,
        refresh_seconds: view.refresh_seconds,
        refreshed_at: None,
        followed: None,
    });
    let relation = draft.save(cx).await?;
    if view.with_no_data { Ok(None) } else { fill(cx, &relation).await.map(Some) }
}

/// Readers keep the old rows until the transaction commits.
pub(super) async fn refresh(cx: &mut StatementContext, name: &Name, with_data: bool) -> Result<()> {
    let find = |scope: &Scope| {
        let view = scope.relation(name)?;
        if view.object_kind() != ObjectKind::MaterializedView {
            return Err(wrong_kind(&view.name, ObjectKind::MaterializedView));
        }
        scope.require(&view, Privileges::MAINTAIN).map(|()| Some(view))
    };
    let view = cx.lock_found(LockMode::Exclusive, find).await?.ok_or_else(concurrent_change)?;
    if !with_data {
        cx.transaction.truncate_table(view.oid);
        return change(cx, &view, |view| (view.refreshed_at, view.followed) = (None, None)).map(drop);
    }
    let filled = fill(cx, &view).await;
    let failure = filled.as_ref().err().map(|error| (now_micros(), error.message.clone()));
    cx.scope.server.lake.refreshes.entry(view.oid).or_default().failure = failure;
    filled.map(drop)
}

fn change(cx: &mut StatementContext, view: &Relation, edit: impl FnOnce(&mut Materialized)) -> Result<Arc<Relation>> {
    let mut changed = view.clone();
    if let Some(definition) = &mut changed.table_mut()?.materialized {
        edit(definition);
    }
    cx.save(changed)?;
    cx.relation(view.oid)
}

/// Makes the view's rows those of its query, and gives the number that it loaded. The source's snapshot is part of the
/// view's definition, so it commits together with the rows.
async fn fill(cx: &mut StatementContext, view: &Arc<Relation>) -> Result<u64> {
    let Some(definition) = view.materialized() else { return Ok(0) };
    let (scope, started_at) = (cx.scope.clone(), now_micros());
    let plan = bind_rows(&scope, view, definition).map_err(without_position)?;
    // A view beneath this one may have been replaced since the last refresh.
    let before = definition.followed.as_ref().filter(|_| definition.query.references.is_empty());
    let (update, followed) = plan_update(&scope, plan, before)?;
    if matches!(update, Update::Keep) && followed == definition.followed {
        scope.server.lake.refreshes.entry(view.oid).or_default().unchanged_at = Some(started_at);
        return Ok(0);
    }
    if matches!(update, Update::Replace(_)) {
        cx.transaction.truncate_table(view.oid);
    }
    let view = change(cx, view, |view| (view.refreshed_at, view.followed) = (Some(started_at), followed))?;
    match update {
        Update::Keep => Ok(0),
        Update::Append(plan) | Update::Replace(plan) => {
            create_table::load(cx, &scope, &view, &plan, &Parameters::default()).await
        }
    }
}

/// A plan that gives the view's columns. A file or lake table may have gained, reordered or widened columns since the
/// view was made, so the query's results are picked by name and cast.
fn bind_rows(scope: &Arc<Scope>, view: &Arc<Relation>, definition: &Materialized) -> Result<LogicalPlan> {
    let (names, mut query) = (Names::within(scope.clone(), view.clone()), definition.query.text.clone());
    let results = views::bind(&names, &query)?.columns;
    if !results.iter().map(|column| &column.name).eq(&definition.results) {
        let pick = |name: &String| match results.iter().position(|column| column.name == *name) {
            Some(position) => Ok(format!("c{position}")),
            None => Err(error!(UNDEFINED_COLUMN, "the query of \"{}\" no longer gives \"{name}\"", view.name)),
        };
        let picked = definition.results.iter().map(pick).collect::<Result<Vec<_>>>()?.join(", ");
        let all = (0..results.len()).map(|position| format!("c{position}")).join(", ");
        query = QueryText::new(format!("SELECT {picked} FROM ({}\n) AS results ({all})", query.text()));
    }
    let no_default = |_| Err(error!(SYNTAX_ERROR, "DEFAULT is not allowed in this context"));
    Ok(Binder::new(&names, Vec::new()).insert_source(query.tree()?, &visible_columns(view), &no_default)?.plan)
}
