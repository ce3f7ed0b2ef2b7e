//! Indexes, constraints, and what depends on what.

use drumlin_catalog::{BuiltinSchema, Column, FIRST_SUPERUSER, IndexOrigin, Oid};
use itertools::Itertools;

use super::classes::index_columns;
use super::types::collation_of;
use crate::builtin::class_oid;
use crate::builtin::extension::{self, COMMENT, NAME, VERSION};
use crate::definitions::{Rule, column_oid, constraints, term_column};
use crate::{Rows, Viewpoint, row};

pub(super) fn indexes(view: &Viewpoint, rows: &mut Rows) {
    for (table, index) in view.indexes() {
        let terms = || index.terms.iter().map(|term| (term, term_column(table, term)));
        let expressions = terms().filter(|(_, column)| column.is_none()).map(|(term, _)| &term.expression).join(", ");
        let options = match &index.origin {
            IndexOrigin::Postgres { orders, .. } if !orders.is_empty() => {
                orders.iter().map(|order| i16::from(order.descending) | i16::from(order.nulls_first) << 1).collect()
            }
            _ => vec![0; index.terms.len()],
        };
        row!(rows,
            indexrelid: index.oid, indrelid: table.oid, indnatts: index_columns(table, index).count(),
            indnkeyatts: index.terms.len(), indisunique: index.is_unique(),
            indisprimary: index.constraint.as_ref().is_some_and(|constraint| constraint.primary),
            indimmediate: true, indisvalid: true, indisready: true, indislive: true,
            indkey: index_columns(table, index).map(|column| column.map_or(0, |column| column.number)).collect_vec(),
            indcollation: terms().map(|(_, column)| column.map_or(0, |column| collation_of(&column.ty))).collect_vec(),
            indclass: vec![0; index.terms.len()], indoption: options,
            indexprs: (!expressions.is_empty()).then_some(expressions),
            indpred: index.predicate().map(|predicate| predicate.condition.parenthesized()),
        );
    }
}

pub(super) fn table_constraints(view: &Viewpoint, rows: &mut Rows) {
    for table in view.stored_relations() {
        for constraint in constraints(table) {
            row!(rows,
                oid: constraint.oid, conname: &constraint.name, connamespace: table.schema, conrelid: table.oid,
                conenforced: true, convalidated: true, conislocal: true,
                confupdtype: ' ', confdeltype: ' ', confmatchtype: ' ',
                conkey: constraint.columns(table).iter().map(|column| column.number).collect_vec(),
            );
            match constraint.rule {
                Rule::Key { index, is_primary, .. } => {
                    row!(rows, + contype: if is_primary { 'p' } else { 'u' }, conindid: index.oid, connoinherit: true);
                }
                Rule::Check(check) => {
                    row!(rows, + contype: 'c', convalidated: check.validated, conbin: check.condition.parenthesized());
                }
                Rule::NotNull(_) => row!(rows, + contype: 'n'),
            }
        }
    }
}

/// A view's one rule has the view's OID.
pub(super) fn view_rules(view: &Viewpoint, rows: &mut Rows) {
    for relation in view.stored_relations().filter(|relation| relation.query().is_some()) {
        row!(rows,
            oid: relation.oid, rulename: "_RETURN", ev_class: relation.oid, ev_type: '1', ev_enabled: 'O',
            is_instead: true, ev_qual: "<>", ev_action: view.view_definition(relation),
        );
    }
}

pub(super) fn extensions(rows: &mut Rows) {
    row!(rows,
        oid: extension::OID, extname: NAME, extowner: FIRST_SUPERUSER, extnamespace: BuiltinSchema::PgCatalog.oid(),
        extversion: VERSION, name: NAME, default_version: VERSION, installed_version: VERSION, version: VERSION,
        installed: true, comment: COMMENT,
    );
}

pub(super) fn dependencies(view: &Viewpoint, rows: &mut Rows) {
    let [class, namespace, rule, constraint, default, extensions] =
        ["pg_class", "pg_namespace", "pg_rewrite", "pg_constraint", "pg_attrdef", "pg_extension"].map(class_oid);
    let mut add = |(classid, objid): (Oid, Oid), (refclassid, refobjid, column): (Oid, Oid, i16), kind: char| {
        row!(rows, classid: classid, objid: objid, refclassid: refclassid, refobjid: refobjid, refobjsubid: column, deptype: kind);
    };
    for schema in
        view.schemas().filter(|schema| schema.oid == BuiltinSchema::System.oid() || schema.attachment.is_some())
    {
        add((namespace, schema.oid), (extensions, extension::OID, 0), 'e');
    }
    for relation in view.other_relations() {
        add((class, relation.oid), (extensions, extension::OID, 0), 'e');
    }
    for relation in view.stored_relations() {
        let oid = relation.oid;
        add((class, oid), (namespace, relation.schema, 0), 'n');
        if let Some(query) = relation.query() {
            add((rule, oid), (class, oid, 0), 'i');
            query.references.iter().for_each(|read| add((rule, oid), (class, read.relation, 0), 'n'));
        }
        if let Some((table, number)) = relation.as_sequence().and_then(|sequence| sequence.owned_by) {
            let column = view.relation(table).and_then(|table| table.column_numbered(number));
            let is_identity = column.is_some_and(Column::is_identity);
            add((class, oid), (class, table, number), if is_identity { 'i' } else { 'a' });
        }
        for column in relation.columns.iter().filter(|column| view.column_expression(column).is_some()) {
            let own = (default, column_oid(relation, column));
            add(own, (class, oid, column.number), 'a');
            column.sequence().into_iter().for_each(|sequence| add(own, (class, sequence, 0), 'n'));
        }
        for found in constraints(relation) {
            found
                .columns(relation)
                .iter()
                .for_each(|column| add((constraint, found.oid), (class, oid, column.number), 'a'));
        }
        for index in relation.indexes() {
            match &index.constraint {
                Some(key) => add((class, index.oid), (constraint, key.oid, 0), 'i'),
                None => add((class, index.oid), (class, oid, 0), 'a'),
            }
        }
    }
}
