//! A relation while a statement builds or changes it.

use std::sync::Arc;

use drumlin_catalog::{Acl, Oid, Relation, RelationKind, Table};
use drumlin_syntax::{NAME_BYTES_MAX, ObjectKind, truncate_name};
use drumlin_types::Result;

use super::{duplicate_relation, is_taken};
use crate::context::StatementContext;
use crate::scope::Scope;

pub(super) struct Draft {
    pub scope: Arc<Scope>,
    pub relation: Relation,
    /// The sequences of new serial and identity columns.
    pub sequences: Vec<Relation>,
}

/// A relation of the current role, with the grants that ALTER DEFAULT PRIVILEGES has promised.
pub(super) fn new_relation(scope: &Scope, schema: Oid, name: &str, kind: RelationKind) -> Relation {
    let grants_as = if matches!(kind, RelationKind::Sequence(_)) { ObjectKind::Sequence } else { ObjectKind::Table };
    Relation {
        oid: scope.server.store.allocate_id(),
        schema,
        name: name.to_owned(),
        owner: scope.authority.role,
        comment: None,
        acl: default_acl(scope, scope.authority.role, Some(schema), grants_as),
        columns: Vec::new(),
        kind,
    }
}

pub(super) fn default_acl(scope: &Scope, owner: Oid, schema: Option<Oid>, kind: ObjectKind) -> Acl {
    let mut acl = Acl::default();
    for default in scope.catalog.database(scope.database).into_iter().flat_map(|database| &database.default_privileges)
    {
        if (default.creator, default.kind) == (owner, kind) && (default.schema.is_none() || default.schema == schema) {
            acl.extend(&default.acl, owner);
        }
    }
    acl
}

/// The names that a relation takes in its schema: its own, and its indexes'.
fn names_in_schema(relation: &Relation) -> impl Iterator<Item = &str> {
    let indexes = relation.indexes().iter().filter(|index| index.is_in_schema());
    indexes.map(|index| index.name.as_str()).chain([relation.name.as_str()])
}

impl Draft {
    pub fn new(scope: &Arc<Scope>, relation: Relation) -> Self {
        Self { scope: scope.clone(), relation, sequences: Vec::new() }
    }

    pub fn new_table(scope: &Arc<Scope>, schema: Oid, name: &str, has_engine: bool) -> Self {
        Self::new(scope, new_relation(scope, schema, name, RelationKind::Table(Box::new(Table::new(has_engine)))))
    }

    pub fn table(&mut self) -> Result<&mut Table> {
        self.relation.table_mut()
    }

    pub fn has_engine(&self) -> bool {
        self.relation.as_table().is_some_and(|table| table.has_engine)
    }

    pub fn new_oid(&self) -> Oid {
        self.scope.server.store.allocate_id()
    }

    pub fn has_constraint(&self, name: &str) -> bool {
        self.relation.as_table().is_some_and(|table| {
            table.checks.iter().any(|check| check.name == name)
                || table.indexes.iter().any(|index| index.constraint.is_some() && index.name == name)
        })
    }

    /// A free name by PostgreSQL's pattern: the table, any columns, a label and, if need be, a number.
    pub fn choose_name(&self, columns: &[String], label: &str) -> String {
        let stem = [std::slice::from_ref(&self.relation.name), columns].concat().join("_");
        let candidate = |number: usize| {
            let suffix = if number == 0 { format!("_{label}") } else { format!("_{label}{number}") };
            format!("{}{suffix}", truncate_name(&stem, NAME_BYTES_MAX - suffix.len()))
        };
        let is_free = |name: &String| {
            !is_taken(&self.scope, self.relation.schema, name)
                && !self.has_constraint(name)
                && !self.relation.indexes().iter().any(|index| index.name == *name)
                && !self.sequences.iter().any(|sequence| sequence.name == *name)
        };
        (0..).map(candidate).find(is_free).unwrap_or_default()
    }

    /// Checks that the whole definition holds together, takes its new names, and stores it.
    pub async fn save(self, cx: &mut StatementContext) -> Result<Arc<Relation>> {
        if self.relation.as_table().is_some() {
            self.check_column_values()?;
        }
        let Self { scope, relation, sequences } = self;
        let before = scope.catalog.relation(relation.oid).filter(|before| before.schema == relation.schema);
        let mut names: Vec<&str> =
            names_in_schema(&relation).chain(sequences.iter().flat_map(names_in_schema)).collect();
        names.sort_unstable();
        if let Some([name, _]) = names.array_windows().find(|[first, second]| first == second) {
            return Err(duplicate_relation(name));
        }
        for name in names {
            if !before.is_some_and(|before| names_in_schema(before).any(|held| held == name)) {
                cx.claim_name(relation.schema, name).await?;
            }
        }
        if relation.as_table().is_some() && scope.catalog.relation(relation.oid).is_none() {
            cx.transaction.create_table(relation.oid);
        }
        sequences.into_iter().try_for_each(|sequence| drumlin_catalog::save(&mut cx.transaction, sequence))?;
        let oid = relation.oid;
        cx.save(relation)?;
        let saved = cx.relation(oid)?;
        if saved.as_table().is_some() {
            cx.scope.open_table(&saved)?;
        }
        Ok(saved)
    }
}

impl StatementContext {
    /// The present definition of a relation that this transaction has locked.
    pub(super) fn relation(&self, oid: Oid) -> Result<Arc<Relation>> {
        self.scope.catalog.relation(oid).cloned().ok_or_else(|| crate::namespace::undefined_table(&[oid.to_string()]))
    }

    pub(super) fn draft(&self, oid: Oid) -> Result<Draft> {
        Ok(Draft::new(&self.scope, Relation::clone(&*self.relation(oid)?)))
    }
}
