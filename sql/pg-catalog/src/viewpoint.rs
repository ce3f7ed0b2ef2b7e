//! The database as one statement sees it.

use std::collections::HashMap;
use std::fmt;
use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};

use async_trait::async_trait;
use drumlin_catalog::{
    Authority, BuiltinSchema, Catalog, FIRST_SUPERUSER, Index, Oid, PUBLIC, PathEntry, Privileges, Relation, Schema,
    SearchPath,
};
use drumlin_functions::QueryContext;
use drumlin_syntax::quote_identifier;
use drumlin_types::{Result, error};

use crate::Rows;
use crate::builtin::BUILTIN_RELATIONS;
use crate::definitions::constraints;
use crate::memo::{Memo, Memos};

/// What only the running server knows.
#[async_trait]
pub trait Live: Send + Sync {
    fn memos(&self) -> &Memos;
    fn fill(&self, table: LiveTable, rows: &mut Rows);
    /// Brings [`Self::other_relations`] up to date. A scan of a catalog that lists relations awaits it first.
    async fn refresh(&self, _statement: &QueryContext) {}
    /// The tables that are not in the catalog: those of `system`, and of attached lakes.
    fn other_relations(&self) -> Vec<Arc<Relation>>;
    fn table_size(&self, table: &Relation) -> TableSize;
    fn index_bytes(&self, table: &Relation, index: &Index) -> u64;
    /// PostgreSQL's `last_value` and `is_called`.
    fn sequence_position(&self, sequence: &Relation) -> (i64, bool);
    /// Cancels the statement of a session, or ends the session. False if there is no such session.
    fn signal(&self, pid: i32, terminate: bool) -> Result<bool>;
    fn client_address(&self) -> Option<SocketAddr>;
    fn server_address(&self) -> Option<SocketAddr>;
    /// In microseconds since 1970.
    fn server_started_at(&self) -> i64;
    /// A number that changes when a definition does.
    fn catalog_version(&self) -> i64;
    fn transaction_number(&self) -> i64;
}

#[derive(Debug, Clone, Copy)]
pub enum LiveTable {
    Settings,
    Activity,
    Databases,
    Locks,
    PreparedStatements,
    Cursors,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct TableSize {
    pub rows: u64,
    pub deleted_rows: u64,
    /// With the indexes, and the rows that are not in a part yet.
    pub bytes: u64,
}

pub struct Viewpoint {
    pub(crate) catalog: Arc<Catalog>,
    pub(crate) database: Oid,
    pub(crate) authority: Authority,
    pub(crate) path: SearchPath,
    pub(crate) live: Box<dyn Live>,
    other_relations: OnceLock<Vec<Arc<Relation>>>,
    memo: OnceLock<Arc<Memo>>,
}

/// What has a row in `pg_class`.
#[derive(Clone, Copy)]
pub(crate) enum Class<'a> {
    Relation(&'a Relation),
    Index(&'a Relation, &'a Index),
}

impl<'a> Class<'a> {
    pub fn oid(self) -> Oid {
        match self {
            Self::Relation(relation) => relation.oid,
            Self::Index(_, index) => index.oid,
        }
    }

    pub fn name(self) -> &'a str {
        match self {
            Self::Relation(relation) => &relation.name,
            Self::Index(_, index) => &index.name,
        }
    }

    /// For an index, its table.
    pub fn relation(self) -> &'a Relation {
        let (Self::Relation(relation) | Self::Index(relation, _)) = self;
        relation
    }
}

impl Viewpoint {
    pub fn new(
        catalog: Arc<Catalog>,
        database: Oid,
        authority: Authority,
        path: SearchPath,
        live: Box<dyn Live>,
    ) -> Self {
        Self { catalog, database, authority, path, live, other_relations: OnceLock::new(), memo: OnceLock::new() }
    }

    pub(crate) fn of(context: &QueryContext) -> Result<&Self> {
        let view = context.hooks.catalog().and_then(|view| view.downcast_ref());
        view.ok_or_else(|| error!(FEATURE_NOT_SUPPORTED, "the catalog cannot be read here"))
    }

    pub(crate) fn memo(&self) -> &Memo {
        self.memo.get_or_init(|| self.live.memos().of(self))
    }

    pub(crate) fn database_name(&self) -> &str {
        self.catalog.database(self.database).map_or("", |database| &database.name)
    }

    pub(crate) fn role_name(&self, oid: Oid) -> Option<&str> {
        self.catalog.role(oid).map(|role| role.name.as_str())
    }

    pub(crate) fn schemas(&self) -> impl Iterator<Item = Arc<Schema>> {
        let builtin = BuiltinSchema::ALL.into_iter().map(|builtin| {
            let mut schema = Schema::new(builtin.oid(), self.database, builtin.name().to_owned(), FIRST_SUPERUSER);
            schema.acl.grant(PUBLIC, FIRST_SUPERUSER, Privileges::USAGE, false);
            Arc::new(schema)
        });
        builtin.chain(self.catalog.schemas(self.database).cloned())
    }

    pub(crate) fn schema_name(&self, oid: Oid) -> Option<&str> {
        let builtin = || BuiltinSchema::ALL.into_iter().find(|schema| schema.oid() == oid).map(BuiltinSchema::name);
        self.catalog.schema(oid).map(|schema| schema.name.as_str()).or_else(builtin)
    }

    pub(crate) fn is_temporary(&self, relation: &Relation) -> bool {
        self.catalog.schema(relation.schema).is_some_and(|schema| schema.temporary)
    }

    pub(crate) fn own_temporary_schema(&self) -> Option<Oid> {
        self.path.entries().iter().find_map(|entry| match entry {
            PathEntry::Stored(schema) if schema.temporary => Some(schema.oid),
            _ => None,
        })
    }

    /// The last value that a sequence gave, if it has given one and the role may know.
    pub(crate) fn last_value(&self, sequence: &Relation) -> Option<i64> {
        let held = self.authority.on_relation(sequence) & (Privileges::SELECT | Privileges::USAGE);
        let (value, is_called) = self.live.sequence_position(sequence);
        (is_called && !held.is_empty()).then_some(value)
    }

    pub(crate) fn stored_relations(&self) -> impl Iterator<Item = &Arc<Relation>> {
        self.catalog.relations_in_database(self.database)
    }

    pub(crate) fn is_stored(&self, relation: &Relation) -> bool {
        self.catalog.relation(relation.oid).is_some()
    }

    pub(crate) fn other_relations(&self) -> &[Arc<Relation>] {
        self.other_relations.get_or_init(|| self.live.other_relations())
    }

    /// Lazily, so that a search that ends early does not ask for the lakes' tables.
    fn computed_relations(&self) -> impl Iterator<Item = &Arc<Relation>> {
        let others = std::iter::once_with(|| self.other_relations());
        BUILTIN_RELATIONS.iter().chain(others.flatten())
    }

    pub(crate) fn relations(&self) -> impl Iterator<Item = &Relation> {
        self.stored_relations().chain(self.computed_relations()).map(AsRef::as_ref)
    }

    pub(crate) fn indexes(&self) -> impl Iterator<Item = (&Relation, &Index)> {
        self.stored_relations().flat_map(|table| table.indexes().iter().map(move |index| (&**table, index)))
    }

    /// The table that an index or a constraint belongs to.
    pub(crate) fn owner_of(&self, oid: Oid) -> Option<&Relation> {
        let owners = self.memo().owners.get_or_init(|| {
            let mut owners = HashMap::new();
            for table in self.stored_relations() {
                let indexes = table.indexes().iter().map(|index| index.oid);
                owners.extend(indexes.chain(constraints(table).map(|found| found.oid)).map(|oid| (oid, table.clone())));
            }
            owners
        });
        owners.get(&oid).map(AsRef::as_ref)
    }

    pub(crate) fn relation(&self, oid: Oid) -> Option<&Relation> {
        let is_here = |relation: &&Arc<Relation>| {
            self.catalog.schema(relation.schema).is_some_and(|schema| schema.database == self.database)
        };
        let computed = || self.computed_relations().find(|relation| relation.oid == oid);
        self.catalog.relation(oid).filter(is_here).or_else(computed).map(AsRef::as_ref)
    }

    pub(crate) fn index(&self, oid: Oid) -> Option<(&Relation, &Index)> {
        let table = self.owner_of(oid)?;
        Some((table, table.indexes().iter().find(|index| index.oid == oid)?))
    }

    pub(crate) fn class(&self, oid: Oid) -> Option<Class<'_>> {
        let index = self.catalog.relation(oid).is_none().then(|| self.index(oid)).flatten();
        index.map(|(table, index)| Class::Index(table, index)).or_else(|| self.relation(oid).map(Class::Relation))
    }

    pub(crate) fn class_named(&self, schema: Oid, name: &str) -> Option<Class<'_>> {
        if self.catalog.schema(schema).is_some_and(|schema| schema.attachment.is_none()) {
            let index = || self.catalog.index_named(schema, name).map(|(table, index)| Class::Index(table, index));
            return self.catalog.relation_named(schema, name).map(|relation| Class::Relation(relation)).or_else(index);
        }
        let is_it = |relation: &&Arc<Relation>| relation.schema == schema && relation.name == name;
        let found = match schema == BuiltinSchema::PgCatalog.oid() {
            true => BUILTIN_RELATIONS.iter().find(is_it),
            false => self.computed_relations().find(is_it),
        };
        found.map(|relation| Class::Relation(relation))
    }

    pub(crate) fn path_schemas(&self) -> impl Iterator<Item = Oid> {
        self.path.entries().iter().map(|entry| match entry {
            PathEntry::Builtin(schema) => schema.oid(),
            PathEntry::Stored(schema) => schema.oid,
        })
    }

    /// Whether its bare name leads to it.
    pub(crate) fn is_visible(&self, class: Class) -> bool {
        let (schema, name) = (class.relation().schema, class.name());
        let mut path = self.path_schemas();
        path.find(|&earlier| earlier == schema || self.class_named(earlier, name).is_some()) == Some(schema)
    }

    pub(crate) fn qualified_name(&self, class: Class) -> String {
        let schema = self.schema_name(class.relation().schema).unwrap_or_default();
        format!("{}.{}", quote_identifier(schema), quote_identifier(class.name()))
    }

    /// Qualified only if it must be.
    pub(crate) fn shortest_name(&self, class: Class) -> String {
        if self.is_visible(class) { quote_identifier(class.name()).into_owned() } else { self.qualified_name(class) }
    }
}

impl fmt::Debug for Viewpoint {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.debug_struct("Viewpoint").field("database", &self.database).finish_non_exhaustive()
    }
}
