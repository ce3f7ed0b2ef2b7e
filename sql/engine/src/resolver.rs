//! Answers the binder's questions about names, and checks the right to read what they name.

use std::cell::RefCell;
use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use async_trait::async_trait;
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::{provider_as_source, source_as_provider};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::ExecutionPlan;
use drumlin_binder::{Constant, Relation as Source, Resolver, Table, View};
use drumlin_catalog::{Authority, BuiltinSchema, Oid, PathEntry, Privileges, Reference, Relation, RelationKind};
use drumlin_functions::Registry;
use drumlin_pg_catalog::builtin_relation;
use drumlin_syntax::QueryText;
use drumlin_types::{Error, Result, error};
use itertools::Itertools;

use crate::lake::{self, AttachedName};
use crate::namespace::permission_denied;
use crate::scope::Scope;
use crate::{pg_catalog, system};

pub(crate) struct Names {
    scope: Arc<Scope>,
    /// The view whose query is being bound as a whole statement.
    outermost: Option<Arc<Relation>>,
    /// The stored relations that the statement itself names.
    references: RefCell<Vec<Reference>>,
}

enum Found {
    Stored(Arc<Relation>),
    Computed(Table),
    Catalog(BuiltinSchema, &'static Arc<Relation>),
}

impl Names {
    pub fn new(scope: Arc<Scope>) -> Self {
        Self { scope, outermost: None, references: RefCell::default() }
    }

    /// For the query of a view or a materialized view, whose names keep the meaning that they had.
    pub fn within(scope: Arc<Scope>, view: Arc<Relation>) -> Self {
        Self { outermost: Some(view), ..Self::new(scope) }
    }

    pub fn into_references(self) -> Vec<Reference> {
        self.references.into_inner()
    }

    fn enclosing(&self, view: Option<&View>) -> Option<&Arc<Relation>> {
        view.map_or(self.outermost.as_ref(), |view| self.scope.catalog.relation(view.id as Oid))
    }

    /// Whose privileges apply to what a view reads.
    fn authority(&self, view: Option<&Arc<Relation>>) -> Authority {
        match view {
            Some(view) if !matches!(&view.kind, RelationKind::View(view) if view.security_invoker) => {
                Authority::new(&self.scope.catalog, self.scope.database, view.owner)
            }
            _ => self.scope.authority.clone(),
        }
    }

    fn find(&self, name: &[String], among_stored: bool) -> Result<Option<Found>> {
        self.scope.search(name, |schema, name| match schema {
            PathEntry::Builtin(schema) => match builtin_relation(*schema, name) {
                Some(relation) => Some(Found::Catalog(*schema, relation)),
                None => system::table(*schema, name).map(Found::Computed),
            },
            PathEntry::Stored(schema) => {
                self.scope.catalog.relation_named(schema.oid, name).filter(|_| among_stored).cloned().map(Found::Stored)
            }
        })
    }

    /// The relation with the columns that `reference` knows of it.
    fn open(&self, relation: &Arc<Relation>, reference: &Reference, authority: &Authority) -> Result<Source> {
        let position = |number: i16| relation.columns.iter().position(|column| column.number == number);
        let columns: Vec<(usize, &str)> =
            reference.columns.iter().filter_map(|(number, name)| Some((position(*number)?, name.as_str()))).collect();
        let is_readable =
            |position: usize| authority.on_column(relation, &relation.columns[position]).contains(Privileges::SELECT);
        let reads_all = authority.on_relation(relation).contains(Privileges::SELECT);
        let denied = || permission_denied(relation.object_kind().noun(), &relation.name);
        let schema = self.scope.catalog.schema(relation.schema).map(|schema| schema.name.clone());
        let mut table = match &relation.kind {
            RelationKind::Table(table)
                if table.materialized.as_ref().is_some_and(|view| view.refreshed_at.is_none()) =>
            {
                let error = error!(
                    OBJECT_NOT_IN_PREREQUISITE_STATE,
                    "materialized view \"{}\" has not been populated", relation.name
                );
                return Err(error.with_hint("Use the REFRESH MATERIALIZED VIEW command."));
            }
            RelationKind::Table(_) if reads_all || (0..relation.columns.len()).any(is_readable) => {
                self.scope.open_table(relation)?.source_of(&columns)?
            }
            RelationKind::Sequence(_) if reads_all => system::sequence_table(relation.clone()),
            RelationKind::View(view) if reads_all => {
                let query = view_query(&view.query.text, columns.len(), relation.columns.len())?;
                let column_names = columns.iter().map(|(_, name)| (*name).to_owned()).collect();
                return Ok(Source::View(View { id: relation.oid.into(), schema, query, column_names }));
            }
            _ => return Err(denied()),
        };
        if !reads_all {
            let readable = columns.iter().map(|(position, _)| is_readable(*position)).collect();
            let inner = source_as_provider(&table.source)?;
            table.source = provider_as_source(Arc::new(SomeColumns { inner, readable, refusal: denied() }));
        }
        let unlisted = reference.columns.iter().rev().take(reference.unlisted);
        let system_columns = unlisted.filter(|(number, _)| position(*number).is_some()).count();
        Ok(Source::Table(Table { schema, system_columns, ..table }))
    }
}

/// A view's query, cut to the columns that it had before CREATE OR REPLACE added more.
fn view_query(text: &QueryText, wanted: usize, count: usize) -> Result<Arc<sqlparser::ast::Query>> {
    if wanted == count {
        return text.tree().cloned();
    }
    let names = (0..wanted).map(|position| format!("c{position}")).join(", ");
    QueryText::new(format!("SELECT {names} FROM ({}) AS v ({names})", text.text())).tree().cloned()
}

impl Resolver for Names {
    fn relation(&self, name: &[String], view: Option<&View>) -> Result<Option<Source>> {
        let enclosing = self.enclosing(view);
        let authority = self.authority(enclosing);
        let mut known = enclosing.and_then(|view| view.query()).into_iter().flat_map(|query| &query.references);
        if let Some(reference) = known.find(|reference| reference.name == name) {
            let relation = self.scope.catalog.relation(reference.relation);
            return relation.map(|relation| self.open(relation, reference, &authority)).transpose();
        }
        // A view's names must not depend on the search path of whoever reads it.
        let attached = if enclosing.is_some() { AttachedName::qualified } else { AttachedName::find };
        if let Some(name) = attached(&self.scope, name) {
            return Ok(Some(Source::Table(name.open(&authority)?)));
        }
        match self.find(name, enclosing.is_none())? {
            Some(Found::Stored(relation)) => {
                let (listed, unlisted): (Vec<_>, Vec<_>) =
                    relation.columns.iter().partition(|column| relation.lists(column));
                let columns =
                    listed.iter().chain(&unlisted).map(|column| (column.number, column.name.clone())).collect();
                let reference =
                    Reference { name: name.to_vec(), relation: relation.oid, columns, unlisted: unlisted.len() };
                let source = self.open(&relation, &reference, &authority)?;
                let mut references = self.references.borrow_mut();
                if references.iter().all(|earlier| earlier.name != name) {
                    references.push(reference);
                }
                Ok(Some(source))
            }
            Some(Found::Computed(table)) => Ok(Some(Source::Table(table))),
            Some(Found::Catalog(schema, relation)) => {
                match authority.on_relation(relation).contains(Privileges::SELECT) {
                    true => Ok(Some(Source::Table(pg_catalog::table(schema, relation)))),
                    false => Err(permission_denied(relation.object_kind().noun(), &relation.name)),
                }
            }
            None => Ok(None),
        }
    }

    fn registry(&self) -> &Registry {
        drumlin_pg_catalog::registry()
    }

    fn is_table_function(&self, name: &str) -> bool {
        lake::is_table_function(name)
    }

    fn table_function(&self, name: &str, arguments: &[Constant], view: Option<&View>) -> Result<Table> {
        lake::table_function(&self.scope, &self.authority(self.enclosing(view)), name, arguments)
    }
}

/// A table of which only some columns were granted. Whatever a query needs of it must pass through `scan`.
#[derive(Debug)]
struct SomeColumns {
    inner: Arc<dyn TableProvider>,
    readable: Vec<bool>,
    refusal: Error,
}

#[async_trait]
impl TableProvider for SomeColumns {
    fn schema(&self) -> SchemaRef {
        self.inner.schema()
    }

    fn table_type(&self) -> TableType {
        self.inner.table_type()
    }

    fn supports_filters_pushdown(
        &self,
        filters: &[&Expr],
    ) -> datafusion::common::Result<Vec<TableProviderFilterPushDown>> {
        self.inner.supports_filters_pushdown(filters)
    }

    async fn scan(
        &self,
        state: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> datafusion::common::Result<Arc<dyn ExecutionPlan>> {
        let schema = self.schema();
        let mut read = projection.cloned().unwrap_or_else(|| (0..schema.fields().len()).collect());
        for column in filters.iter().flat_map(Expr::column_refs) {
            read.push(schema.index_of(&column.name)?);
        }
        if read.iter().any(|position| self.readable.get(*position) != Some(&true)) {
            return Err(self.refusal.clone().into());
        }
        self.inner.scan(state, projection, filters, limit).await
    }
}
