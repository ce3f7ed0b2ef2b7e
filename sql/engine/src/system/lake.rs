//! Running loads, and the materialized views that keep up with a source.

use drumlin_catalog::{Privileges, READ_ALL_STATS};
use drumlin_types::Type;

use super::SystemTable;
use crate::activity::now_micros;

pub(super) const LOADS: SystemTable = SystemTable {
    name: "loads",
    columns: &[
        ("pid", Type::Integer),
        ("table", Type::Text),
        ("elapsed", Type::Double),
        ("read_rows", Type::BigInt),
        ("read_bytes", Type::BigInt),
        ("written_rows", Type::BigInt),
        ("written_bytes", Type::BigInt),
        ("percent", Type::Double),
        ("query", Type::Text),
    ],
    rows: |scope| {
        let sees = |role| scope.authority.acts_as(role) || scope.authority.acts_as(READ_ALL_STATS);
        let loads = scope.server.sessions.iter().filter(|session| sees(session.login_role)).filter_map(|session| {
            let activity = session.running()?;
            let (table, usage) = (activity.outside.loaded_table.get()?, activity.usage());
            let mut row = vec![session.process_id().into(), table.as_str().into(), usage.elapsed.as_secs_f64().into()];
            row.extend([usage.read_rows, usage.read_bytes, usage.written_rows, usage.written_bytes].map(Into::into));
            row.extend([activity.outside.scans.percent().into(), activity.text.as_ref().into()]);
            Some(row)
        });
        Ok(loads.collect())
    },
};

pub(super) const FOLLOWERS: SystemTable = SystemTable {
    name: "followers",
    columns: &[
        ("database", Type::Text),
        ("name", Type::Text),
        ("source", Type::Text),
        ("snapshot_id", Type::BigInt),
        ("refresh_seconds", Type::BigInt),
        ("current_at", Type::TIMESTAMPTZ),
        ("lag_seconds", Type::Double),
        ("last_error_time", Type::TIMESTAMPTZ),
        ("last_error", Type::Text),
    ],
    rows: |scope| {
        let followers = scope.catalog.relations_in_database(scope.database).filter_map(|view| {
            let definition =
                view.materialized().filter(|view| view.followed.is_some() || view.refresh_seconds.is_some())?;
            scope.require(view, Privileges::SELECT).ok()?;
            let status = scope.server.lake.refreshes.get(&view.oid).map(|status| status.clone()).unwrap_or_default();
            let (current_at, followed) = (status.current_at(definition), definition.followed.as_ref());
            let (error_time, error) = status.failure.unzip();
            Some(vec![
                scope.catalog.schema(view.schema)?.name.as_str().into(),
                view.name.as_str().into(),
                followed.map(|followed| followed.table.as_str()).into(),
                followed.and_then(|followed| followed.snapshot_id).into(),
                definition.refresh_seconds.into(),
                current_at.into(),
                current_at.map(|time| (now_micros() - time) as f64 / 1e6).into(),
                error_time.into(),
                error.as_deref().into(),
            ])
        });
        Ok(followers.collect())
    },
};
