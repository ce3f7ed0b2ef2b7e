//! Sizes, encodings, sessions and the state of the server.

use std::net::SocketAddr;

use drumlin_catalog::{Oid, Relation};
use drumlin_functions::{Call, Registry};
use drumlin_types::{Result, Type};

use super::{of_nothing, of_oid, viewpoint};
use crate::rows::to_array;
use crate::tables::UTF8;
use crate::viewpoint::Class;
use crate::{Cell, Viewpoint};

pub(super) fn register(r: &mut Registry) {
    sizes(r);
    r.function("pg_encoding_to_char(int4) -> name", |call| {
        call.map1(|code: i32| if code == UTF8 { "UTF8" } else { "" })
    });
    r.function("pg_char_to_encoding(name) -> int4", |call| {
        call.map1(|name: &str| if name.replace('-', "").eq_ignore_ascii_case("UTF8") { UTF8 } else { -1 })
    });
    of_nothing(r, "getdatabaseencoding pg_client_encoding() -> name", |_| "UTF8");
    of_oid(r, "pg_tablespace_location(oid) -> text", |_, _| Some(String::new()));
    // Scans are not counted, as in PostgreSQL with `track_counts` off.
    of_oid(r, "pg_stat_get_numscans(oid) -> int8", |_, _| Some(0_i64));
    of_oid(r, "pg_stat_get_live_tuples(oid) -> int8", |view, oid| {
        Some(stored_table(view, oid).map_or(0, |table| view.live.table_size(table).rows as i64))
    });
    of_oid(r, "pg_sequence_last_value(regclass) -> int8", |view, oid| view.last_value(view.relation(oid)?));
    endpoint(r, "client", |view| view.live.client_address());
    endpoint(r, "server", |view| view.live.server_address());
    of_nothing(r, "pg_jit_available() -> bool", |_| false);
    r.function("pg_encoding_max_length(int4) -> int4", |call| call.map1(|code: i32| (code == UTF8).then_some(4_i32)));
    of_nothing(r, "pg_is_in_recovery() -> bool", |_| false);
    of_nothing(r, "pg_postmaster_start_time pg_conf_load_time() -> timestamptz", |view| view.live.server_started_at());
    of_nothing(r, "txid_current pg_current_xact_id() -> int8", |view| view.live.transaction_number());
    r.function("age(xid) -> int4", |call| {
        let now = viewpoint(call)?.live.transaction_number();
        call.map1(|then: i64| (now - then).clamp(0, i32::MAX.into()) as i32)
    })
    .stable();
    for (signature, terminate) in
        [("pg_cancel_backend(int4)", false), ("pg_terminate_backend(int4, timeout int8 = 0)", true)]
    {
        let signal = move |call: &Call| {
            let view = viewpoint(call)?;
            call.map1(|pid: i32| view.live.signal(pid, terminate))
        };
        r.function(&format!("{signature} -> bool"), signal).volatile();
    }
}

/// Declares the functions that give one end of the connection.
fn endpoint(r: &mut Registry, side: &str, find: fn(&Viewpoint) -> Option<SocketAddr>) {
    r.function(&format!("inet_{side}_addr() -> inet"), move |call| {
        let address = find(viewpoint(call)?).map(|address| address.ip().to_string());
        to_array(vec![Cell::from(address); call.rows()], &Type::Inet)
    })
    .stable();
    r.function(&format!("inet_{side}_port() -> int4"), move |call| {
        let port = find(viewpoint(call)?).map(|address| i32::from(address.port()));
        call.map_rows(|_| port)
    })
    .stable();
}

fn stored_table(view: &Viewpoint, oid: Oid) -> Option<&Relation> {
    view.catalog.relation(oid).filter(|relation| relation.as_table().is_some()).map(AsRef::as_ref)
}

/// The bytes of a relation in all, and of its indexes.
fn bytes(view: &Viewpoint, oid: Oid) -> Option<(i64, i64)> {
    Some(match (view.class(oid)?, stored_table(view, oid)) {
        (Class::Index(table, index), _) => (view.live.index_bytes(table, index) as i64, 0),
        (_, Some(table)) => {
            let indexes: u64 = table.indexes().iter().map(|index| view.live.index_bytes(table, index)).sum();
            (view.live.table_size(table).bytes as i64, indexes as i64)
        }
        _ => (0, 0),
    })
}

fn database_bytes(view: &Viewpoint, database: Oid) -> Option<i64> {
    let tables = view.catalog.relations_in_database(view.catalog.database(database)?.oid);
    Some(tables.filter(|table| table.as_table().is_some()).map(|table| view.live.table_size(table).bytes as i64).sum())
}

fn sizes(r: &mut Registry) {
    let without_indexes = |view: &Viewpoint, oid: Oid| bytes(view, oid).map(|(all, indexes)| all - indexes);
    of_oid(r, "pg_relation_size pg_table_size(regclass) -> int8", without_indexes);
    of_oid(r, "pg_indexes_size(regclass) -> int8", |view, oid| Some(bytes(view, oid)?.1));
    of_oid(r, "pg_total_relation_size(regclass) -> int8", |view, oid| Some(bytes(view, oid)?.0));
    for argument in ["oid", "name"] {
        of_nothing(r, &format!("pg_tablespace_size({argument}) -> int8"), |view| {
            view.catalog.databases().filter_map(|database| database_bytes(view, database.oid)).sum::<i64>()
        });
    }
    r.function("pg_relation_size(regclass, fork text) -> int8", move |call| {
        let view = viewpoint(call)?;
        call.map2(|oid: i64, fork: &str| {
            without_indexes(view, oid as Oid).map(|bytes| if fork == "main" { bytes } else { 0 })
        })
    })
    .stable();
    of_oid(r, "pg_database_size(oid) -> int8", database_bytes);
    r.function("pg_database_size(name) -> int8", |call| {
        let view = viewpoint(call)?;
        call.map1(|name: &str| Result::Ok(database_bytes(view, view.catalog.require_database(name)?.oid)))
    })
    .stable();
}
