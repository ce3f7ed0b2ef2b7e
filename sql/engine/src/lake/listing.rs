//! The tables of attached catalogs, for `pg_catalog`. A listing is kept, and renewed in the background, because a slow
//! or silent catalog must not hold up tools that ask about other tables.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::sync::Arc;
use std::time::{Duration, Instant};

use drumlin_catalog::{Acl, Column, Nulls, Oid, Relation, RelationKind, Schema, Table};
use drumlin_lake::{Catalog, Version};
use drumlin_types::Result;
use futures::future::{BoxFuture, Shared, join_all};
use futures::{FutureExt, StreamExt, stream};
use itertools::Itertools;

use super::Lake;
use super::attached::{Attached, may_read};
use crate::namespace::Namespace;
use crate::scope::Scope;

/// How long a query waits for a new listing before it takes the old one.
const WAIT_MAX: Duration = Duration::from_secs(1);
/// A listing is kept at least this long, and a large one so many times as long as it took to make.
const AGE_MIN: Duration = Duration::from_secs(2);
const AGE_IN_DURATIONS: u32 = 10;
const LOADS_AT_ONCE: usize = 8;

/// Lake tables take their OIDs from a range that stored objects do not reach, and that fits a signed integer.
const FIRST_OID: Oid = 1 << 30;

type Tables = Vec<(String, Vec<drumlin_lake::Column>)>;

#[derive(Default)]
pub(super) struct Listing {
    tables: Arc<Tables>,
    good_until: Option<Instant>,
    /// The last renewal failed or was slow, so the next is not waited for.
    is_slow: bool,
    /// With the time until which it is waited for.
    renewal: Option<(Shared<BoxFuture<'static, ()>>, Instant)>,
}

/// The attached catalogs that the role may read.
fn catalogs<'a>(lake: &Lake, names: &'a Namespace) -> impl Iterator<Item = (&'a Arc<Schema>, Arc<Attached>)> {
    let schemas = names.catalog.schemas(names.database).filter(|schema| schema.attachment.is_some());
    let schemas = schemas.filter(|schema| may_read(&names.authority, schema));
    schemas.filter_map(|schema| Some((schema, lake.attached(schema, schema.attachment.as_ref()?).ok()?)))
}

/// Renews the listings that are old, and waits a little for them.
pub(crate) async fn renew_listings(scope: &Scope) {
    let renewals = catalogs(&scope.server.lake, scope).filter_map(|(_, attached)| renewal(scope, &attached));
    let wait = |(done, deadline): (_, Instant)| tokio::time::timeout_at(deadline.into(), done);
    let waits = renewals.map(wait).collect_vec();
    join_all(waits).await;
}

/// The tables of the last listings, as if they were stored ones.
pub(crate) fn listed_relations(lake: &Lake, names: &Namespace) -> Vec<Arc<Relation>> {
    let (mut taken, mut relations) = (HashSet::new(), Vec::new());
    for (schema, attached) in catalogs(lake, names) {
        let tables = attached.listing.lock().tables.clone();
        for (name, columns) in tables.iter() {
            let oid = (0..).map(|attempt| oid(schema, name, attempt)).find(|oid| taken.insert(*oid));
            relations.extend(oid.map(|oid| Arc::new(relation(oid, schema, name, columns))));
        }
    }
    relations
}

/// Starts a renewal if one is due, and gives the one that is worth waiting for.
fn renewal(scope: &Scope, attached: &Arc<Attached>) -> Option<(Shared<BoxFuture<'static, ()>>, Instant)> {
    let (mut listing, now) = (attached.listing.lock(), Instant::now());
    if listing.renewal.is_none() && listing.good_until.is_none_or(|time| time <= now) {
        let done = scope.server.runtime.spawn(renew(attached.clone())).map(drop).boxed().shared();
        listing.renewal = Some((done, if listing.is_slow { now } else { now + WAIT_MAX }));
    }
    listing.renewal.clone().filter(|(_, deadline)| *deadline > now)
}

async fn renew(attached: Arc<Attached>) {
    let start = Instant::now();
    let tables = read_tables(&attached.catalog).await;
    let (mut listing, duration) = (attached.listing.lock(), start.elapsed());
    (listing.renewal, listing.is_slow) = (None, tables.is_err() || duration > WAIT_MAX);
    listing.good_until = Some(Instant::now() + AGE_MIN);
    match tables {
        Ok(tables) => {
            listing.tables = Arc::new(tables);
            listing.good_until = listing.good_until.max(Some(start + duration * AGE_IN_DURATIONS));
        }
        Err(error) => tracing::warn!(%error, "could not list the tables of an attached catalog"),
    }
}

/// A table that cannot be loaded is listed without columns. A query on it then tells why.
async fn read_tables(catalog: &Arc<Catalog>) -> Result<Tables> {
    let describe = |name: String| {
        let catalog = catalog.clone();
        async move {
            let rows = catalog.table(&name).await.ok().flatten().and_then(|table| table.rows(&Version::Current).ok());
            (name, rows.map(|rows| rows.columns().to_vec()).unwrap_or_default())
        }
    };
    Ok(stream::iter(catalog.table_names().await?).map(describe).buffered(LOADS_AT_ONCE).collect().await)
}

/// It depends on the name alone, so a tool can use it in its next query.
fn oid(schema: &Schema, name: &str, attempt: u32) -> Oid {
    let mut hasher = DefaultHasher::new();
    (schema.oid, name, attempt).hash(&mut hasher);
    FIRST_OID + hasher.finish() as Oid % FIRST_OID
}

fn relation(oid: Oid, schema: &Schema, name: &str, columns: &[drumlin_lake::Column]) -> Relation {
    let column = |(column, number): (&drumlin_lake::Column, i16)| Column {
        nulls: if column.is_nullable { Nulls::Allowed } else { Nulls::Refused },
        ..Column::new(0, number, column.name.clone(), column.ty.clone())
    };
    Relation {
        oid,
        schema: schema.oid,
        name: name.to_owned(),
        owner: schema.owner,
        comment: None,
        acl: Acl::default(),
        columns: columns.iter().zip(1..=i16::MAX).map(column).collect(),
        kind: RelationKind::Table(Box::new(Table::new(false))),
    }
}
