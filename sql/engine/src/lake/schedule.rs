//! Refreshes the materialized views that have an interval.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use drumlin_catalog::{Catalog, Materialized, Object, Oid, Relation};
use tokio::task::JoinHandle;

use crate::Session;
use crate::activity::now_micros;
use crate::engine::Server;

/// How often views are looked at to see whether a refresh is due.
const TICK: Duration = Duration::from_millis(200);
/// A refresh that failed is tried again this soon, unless the view's interval is shorter.
const RETRY_SECONDS: u32 = 30;

/// What has become of a view's refreshes since the server started. Times are in microseconds since 1970.
#[derive(Clone, Default)]
pub(crate) struct RefreshStatus {
    /// When the last refresh that found nothing new began. Any other stores its time with the rows.
    pub unchanged_at: Option<i64>,
    /// When and why the last refresh failed, if it did.
    pub failure: Option<(i64, String)>,
}

impl RefreshStatus {
    /// The last time at which the view is known to have been equal to its query.
    pub fn current_at(&self, view: &Materialized) -> Option<i64> {
        view.refreshed_at.map(|stored| stored.max(self.unchanged_at.unwrap_or(stored)))
    }

    fn is_due(&self, view: &Materialized) -> bool {
        let has_passed = |start: i64, seconds: u32| now_micros() - start >= i64::from(seconds) * 1_000_000;
        view.refresh_seconds.is_some_and(|interval| match &self.failure {
            Some((time, _)) => has_passed(*time, interval.min(RETRY_SECONDS)),
            None => self.current_at(view).is_none_or(|time| has_passed(time, interval)),
        })
    }
}

/// Runs for as long as the server does. Each refresh has a task of its own, so a silent catalog delays no other view.
pub(crate) async fn refresh_views(server: Weak<Server>) {
    let mut running: HashMap<Oid, JoinHandle<()>> = HashMap::new();
    loop {
        tokio::time::sleep(TICK).await;
        let Some(server) = server.upgrade() else { return };
        running.retain(|_, task| !task.is_finished());
        let Ok(catalog) = server.latest_catalog() else { continue };
        server.lake.catalogs.retain(|schema, _| catalog.schema(*schema).is_some());
        server.lake.refreshes.retain(|view, _| catalog.relation(*view).is_some());
        for object in catalog.objects() {
            if let Object::Relation(view) = object
                && let Some(definition) = view.materialized().filter(|view| view.refresh_seconds.is_some())
                && !running.contains_key(&view.oid)
                && server.lake.refreshes.entry(view.oid).or_default().is_due(definition)
            {
                running.insert(view.oid, tokio::spawn(refresh(server.clone(), catalog.clone(), view.clone())));
            }
        }
    }
}

async fn refresh(server: Arc<Server>, catalog: Arc<Catalog>, view: Arc<Relation>) {
    let sql = format!("REFRESH MATERIALIZED VIEW {}", catalog.qualified_name(view.schema, &view.name));
    if let Err(error) = Session::run_as_owner(&server, &catalog, &view, ("log_queries", "off"), &sql).await {
        tracing::warn!(view = view.name, %error, "could not refresh the materialized view");
        server.lake.refreshes.entry(view.oid).or_default().failure = Some((now_micros(), error.message.clone()));
    }
}
