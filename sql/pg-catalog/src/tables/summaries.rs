//! The views that list objects by name.

use chrono::{Offset, Utc};
use chrono_tz::{OffsetComponents, TZ_VARIANTS};
use drumlin_catalog::Relation;
use drumlin_syntax::ObjectKind;

use crate::{Rows, Viewpoint, row};

fn of_kind(view: &Viewpoint, kind: ObjectKind) -> impl Iterator<Item = &Relation> {
    view.relations().filter(move |relation| relation.object_kind() == kind)
}

pub(super) fn tables(view: &Viewpoint, rows: &mut Rows) {
    for table in of_kind(view, ObjectKind::Table) {
        row!(rows,
            schemaname: view.schema_name(table.schema), tablename: &table.name, tableowner: view.role_name(table.owner),
            hasindexes: !table.indexes().is_empty(), hasrules: false, hastriggers: false, rowsecurity: false,
        );
    }
}

pub(super) fn views(view: &Viewpoint, rows: &mut Rows) {
    for found in of_kind(view, ObjectKind::View) {
        row!(rows,
            schemaname: view.schema_name(found.schema), viewname: &found.name, viewowner: view.role_name(found.owner),
            definition: view.view_definition(found),
        );
    }
}

pub(super) fn materialized_views(view: &Viewpoint, rows: &mut Rows) {
    for found in view.stored_relations() {
        let Some(materialized) = found.materialized() else { continue };
        row!(rows,
            schemaname: view.schema_name(found.schema), matviewname: &found.name, matviewowner: view.role_name(found.owner),
            hasindexes: !found.indexes().is_empty(), ispopulated: materialized.refreshed_at.is_some(),
            definition: view.view_definition(found),
        );
    }
}

/// Scans are not counted, as in PostgreSQL with `track_counts` off.
pub(super) fn indexes(view: &Viewpoint, rows: &mut Rows) {
    for (table, index) in view.indexes() {
        row!(rows,
            schemaname: view.schema_name(table.schema), tablename: &table.name, indexname: &index.name,
            indexdef: view.index_definition(table, index, false),
            relid: table.oid, indexrelid: index.oid, relname: &table.name, indexrelname: &index.name,
            idx_scan: 0, idx_tup_read: 0, idx_tup_fetch: 0,
        );
    }
}

pub(super) fn table_statistics(view: &Viewpoint, rows: &mut Rows) {
    for table in view.stored_relations().filter(|relation| relation.as_table().is_some()) {
        let size = view.live.table_size(table);
        row!(rows,
            relid: table.oid, schemaname: view.schema_name(table.schema), relname: &table.name,
            n_live_tup: size.rows, n_dead_tup: size.deleted_rows,
        );
    }
}

pub(super) fn sequences(view: &Viewpoint, rows: &mut Rows) {
    for relation in view.stored_relations() {
        let Some(sequence) = relation.as_sequence() else { continue };
        row!(rows,
            seqrelid: relation.oid, seqtypid: sequence.ty.oid(), seqstart: sequence.start, seqincrement: sequence.increment,
            seqmax: sequence.max, seqmin: sequence.min, seqcache: sequence.cache, seqcycle: sequence.cycle,
            schemaname: view.schema_name(relation.schema), sequencename: &relation.name,
            sequenceowner: view.role_name(relation.owner), data_type: sequence.ty.oid(), start_value: sequence.start,
            min_value: sequence.min, max_value: sequence.max, increment_by: sequence.increment, cycle: sequence.cycle,
            cache_size: sequence.cache, last_value: view.last_value(relation),
        );
    }
}

pub(super) fn time_zones(rows: &mut Rows) {
    let now = Utc::now();
    for zone in TZ_VARIANTS {
        let offset = *now.with_timezone(&zone).offset();
        row!(rows,
            name: zone.name(), abbrev: offset.to_string(), utc_offset: format!("{} seconds", offset.fix().local_minus_utc()),
            is_dst: !offset.dst_offset().is_zero(),
        );
    }
}
