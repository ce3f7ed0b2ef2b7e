//! Tables, views and sequences: the things that share one namespace in a schema.

use drumlin_part::{ColumnId, Curve, DEFAULT_GRANULE_ROWS, IndexKind};
use drumlin_syntax::{Expression, Name, ObjectKind, OnCommit, Options, QueryText};
use drumlin_types::{Error, Result, Type, error};
use serde::{Deserialize, Serialize};

use crate::{Acl, Oid};

/// The most columns that a table may have. As in PostgreSQL, dropped ones count.
pub const COLUMNS_MAX: i16 = 1600;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Relation {
    /// For a table, also its id in the store.
    pub oid: Oid,
    pub schema: Oid,
    pub name: String,
    pub owner: Oid,
    pub comment: Option<String>,
    pub acl: Acl,
    /// In the order of `SELECT *`. Dropped columns are gone from the list.
    pub columns: Vec<Column>,
    pub kind: RelationKind,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum RelationKind {
    /// A materialized view is a table with a query.
    Table(Box<Table>),
    View(View),
    Sequence(Sequence),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Column {
    /// Names the column's values in parts. A change of type gives a new one.
    pub id: ColumnId,
    /// PostgreSQL's `attnum`: from 1, never reused.
    pub number: i16,
    pub name: String,
    pub ty: Type,
    pub nulls: Nulls,
    pub value: Option<ColumnValue>,
    /// The value in rows that predate the column, as one row in the commit log's form. `None` means NULL.
    pub missing: Option<Vec<u8>>,
    /// `LowCardinality` and `CODEC` are kept to be shown. Encodings follow the data.
    pub low_cardinality: bool,
    pub codec: Option<String>,
    pub comment: Option<String>,
    pub acl: Acl,
}

/// What becomes of a NULL that is written to a column.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Nulls {
    Allowed,
    Refused,
    /// ClickHouse's rule outside `Nullable`: the default, or else the type's zero, takes its place.
    Replaced,
}

/// Where a column's value comes from when a write gives none.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum ColumnValue {
    /// In a table with an engine, it may refer to other columns.
    Default(Expression),
    /// `serial`, and `DEFAULT nextval(...)`.
    NextValue {
        sequence: Oid,
    },
    Identity {
        sequence: Oid,
        always: bool,
    },
    /// Computed from other columns on every write, and stored.
    Generated(Expression),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Table {
    /// Declared with `ENGINE`, so ClickHouse's type names and PRIMARY KEY apply.
    pub has_engine: bool,
    /// The last id given to a column or a derived column.
    pub last_column_id: ColumnId,
    pub last_column_number: i16,
    pub key: Vec<KeyPart>,
    /// How many parts of `key` ClickHouse's `PRIMARY KEY` named, if it was written.
    pub key_prefix: Option<usize>,
    pub partition: Vec<Term>,
    /// PRIMARY KEY and UNIQUE constraints are among these.
    pub indexes: Vec<Index>,
    pub checks: Vec<Check>,
    /// When each row expires.
    pub ttl: Option<Expression>,
    pub granule_rows: usize,
    /// As written, to be shown.
    pub settings: Options,
    pub on_commit: OnCommit,
    pub materialized: Option<Materialized>,
}

/// A value that rows are sorted, partitioned or indexed by.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Term {
    pub expression: Expression,
    /// One of the table's columns, or else the derived column that holds the expression's canonical key.
    pub column: ColumnId,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum KeyPart {
    Plain(Term),
    Curve(Curve, Vec<Term>),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Index {
    pub oid: Oid,
    pub name: String,
    pub terms: Vec<Term>,
    pub kind: IndexKind,
    pub granularity: usize,
    pub origin: IndexOrigin,
    pub constraint: Option<KeyConstraint>,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum IndexOrigin {
    /// ClickHouse's `INDEX`. Its name belongs to the table, not to the schema.
    Skip { method: Expression },
    /// `CREATE INDEX`, or a constraint.
    Postgres {
        method: String,
        /// One for each term.
        orders: Vec<IndexOrder>,
        /// Column numbers. Every column can be read through any index, so these are only shown.
        include: Vec<i16>,
        predicate: Option<IndexPredicate>,
    },
}

/// How an index element was declared. Indexes only skip granules, so this is kept to be shown.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct IndexOrder {
    pub operator_class: Option<String>,
    pub descending: bool,
    pub nulls_first: bool,
}

/// The `WHERE` of a partial index.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct IndexPredicate {
    pub condition: Expression,
    /// For a unique index, one more key column, which is NULL where the condition does not hold.
    pub guard: Option<Term>,
}

/// The constraint that an index enforces. It has the index's name.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KeyConstraint {
    pub oid: Oid,
    pub primary: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Check {
    pub oid: Oid,
    pub name: String,
    pub condition: Expression,
    /// False after `NOT VALID`: older rows may break it.
    pub validated: bool,
    pub comment: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Materialized {
    pub query: StoredQuery,
    /// For each column, the name of the query's result that fills it.
    pub results: Vec<String>,
    pub refresh_seconds: Option<u32>,
    /// When the refresh that gave the rows began, in microseconds since 1970. `None` until the view is populated.
    pub refreshed_at: Option<i64>,
    pub followed: Option<Followed>,
}

/// The state of an Iceberg table that a materialized view's rows stem from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Followed {
    pub table: String,
    pub snapshot_id: Option<i64>,
    /// In the form that the lake's reader keeps.
    pub position: String,
    /// The time zone and the like, if the query depends on them.
    pub settings: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    pub query: StoredQuery,
    /// The reader's privileges apply to the tables beneath, not the owner's.
    pub security_invoker: bool,
}

/// A query with the meaning that its names had when it was stored, so that renames and new columns leave it alone.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct StoredQuery {
    pub text: QueryText,
    pub references: Vec<Reference>,
    /// The names that the query itself gives its columns.
    pub column_names: Vec<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Reference {
    /// As the query writes it.
    pub name: Name,
    pub relation: Oid,
    /// The numbers and names of the relation's columns at the time.
    pub columns: Vec<(i16, String)>,
    /// How many of the last `columns` a `*` leaves out.
    pub unlisted: usize,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sequence {
    /// The store's counter that holds its position. A restart takes a new one, so that it can be rolled back.
    pub counter: u32,
    pub ty: Type,
    pub start: i64,
    pub increment: i64,
    pub min: i64,
    pub max: i64,
    pub cache: i64,
    pub cycle: bool,
    /// The table and the number of the column that it is dropped with.
    pub owned_by: Option<(Oid, i16)>,
}

fn not_a_table(name: &str) -> Error {
    error!(WRONG_OBJECT_TYPE, "\"{name}\" is not a table")
}

impl Relation {
    pub fn object_kind(&self) -> ObjectKind {
        match &self.kind {
            RelationKind::Table(table) if table.materialized.is_some() => ObjectKind::MaterializedView,
            RelationKind::Table(_) => ObjectKind::Table,
            RelationKind::View(_) => ObjectKind::View,
            RelationKind::Sequence(_) => ObjectKind::Sequence,
        }
    }

    pub fn as_table(&self) -> Option<&Table> {
        match &self.kind {
            RelationKind::Table(table) => Some(table),
            _ => None,
        }
    }

    pub fn as_sequence(&self) -> Option<&Sequence> {
        match &self.kind {
            RelationKind::Sequence(sequence) => Some(sequence),
            _ => None,
        }
    }

    pub fn table(&self) -> Result<&Table> {
        self.as_table().ok_or_else(|| not_a_table(&self.name))
    }

    pub fn table_mut(&mut self) -> Result<&mut Table> {
        match &mut self.kind {
            RelationKind::Table(table) => Ok(table),
            _ => Err(not_a_table(&self.name)),
        }
    }

    pub fn sequence(&self) -> Result<&Sequence> {
        self.as_sequence().ok_or_else(|| error!(WRONG_OBJECT_TYPE, "\"{}\" is not a sequence", self.name))
    }

    pub fn materialized(&self) -> Option<&Materialized> {
        self.as_table()?.materialized.as_ref()
    }

    /// The query of a view or a materialized view.
    pub fn query(&self) -> Option<&StoredQuery> {
        match &self.kind {
            RelationKind::View(view) => Some(&view.query),
            RelationKind::Table(table) => table.materialized.as_ref().map(|materialized| &materialized.query),
            RelationKind::Sequence(_) => None,
        }
    }

    pub fn indexes(&self) -> &[Index] {
        self.as_table().map_or(&[], |table| &table.indexes)
    }

    pub fn column(&self, name: &str) -> Option<&Column> {
        self.columns.iter().find(|column| column.name == name)
    }

    pub fn column_numbered(&self, number: i16) -> Option<&Column> {
        self.columns.iter().find(|column| column.number == number)
    }

    /// Whether `*`, and an INSERT without a list, include the column. ClickHouse's MATERIALIZED ones are left out.
    pub fn lists(&self, column: &Column) -> bool {
        !(matches!(column.value, Some(ColumnValue::Generated(_)))
            && self.as_table().is_some_and(|table| table.has_engine))
    }

    /// The place of a column in `columns`.
    pub fn position(&self, name: &str) -> Result<usize> {
        let position = self.columns.iter().position(|column| column.name == name);
        position
            .ok_or_else(|| error!(UNDEFINED_COLUMN, "column \"{name}\" of relation \"{}\" does not exist", self.name))
    }
}

impl Column {
    /// A nullable column with no default.
    pub fn new(id: ColumnId, number: i16, name: String, ty: Type) -> Self {
        Self {
            id,
            number,
            name,
            ty,
            nulls: Nulls::Allowed,
            value: None,
            missing: None,
            low_cardinality: false,
            codec: None,
            comment: None,
            acl: Acl::default(),
        }
    }

    pub fn is_identity(&self) -> bool {
        matches!(self.value, Some(ColumnValue::Identity { .. }))
    }

    /// The sequence that fills the column.
    pub fn sequence(&self) -> Option<Oid> {
        match self.value {
            Some(ColumnValue::NextValue { sequence } | ColumnValue::Identity { sequence, .. }) => Some(sequence),
            _ => None,
        }
    }
}

impl Table {
    pub fn new(has_engine: bool) -> Self {
        Self {
            has_engine,
            last_column_id: 0,
            last_column_number: 0,
            key: Vec::new(),
            key_prefix: None,
            partition: Vec::new(),
            indexes: Vec::new(),
            checks: Vec::new(),
            ttl: None,
            granule_rows: DEFAULT_GRANULE_ROWS,
            settings: Options::new(),
            on_commit: OnCommit::default(),
            materialized: None,
        }
    }

    pub fn primary_key(&self) -> Option<&Index> {
        self.indexes.iter().find(|index| index.constraint.as_ref().is_some_and(|constraint| constraint.primary))
    }

    /// The terms of the key, the partition and the indexes.
    pub fn terms(&self) -> impl Iterator<Item = &Term> {
        self.terms_with_conditions().map(|(term, _)| term)
    }

    /// A term of a partial index has the index's condition. It is computed only where that holds, since it may fail
    /// elsewhere, and so it shares its derived column with no other term.
    pub fn terms_with_conditions(&self) -> impl Iterator<Item = (&Term, Option<&Expression>)> {
        let of_all_rows = self.key.iter().flat_map(KeyPart::terms).chain(&self.partition).map(|term| (term, None));
        of_all_rows.chain(self.indexes.iter().flat_map(|index| {
            index.stored_terms().map(|term| (term, index.predicate().map(|predicate| &predicate.condition)))
        }))
    }

    pub fn terms_mut(&mut self) -> impl Iterator<Item = &mut Term> {
        let key = self.key.iter_mut().flat_map(|part| match part {
            KeyPart::Plain(term) => std::slice::from_mut(term),
            KeyPart::Curve(_, terms) => terms,
        });
        let indexed = self.indexes.iter_mut().flat_map(|index| {
            let guard = match &mut index.origin {
                IndexOrigin::Postgres { predicate: Some(predicate), .. } => predicate.guard.as_mut(),
                _ => None,
            };
            index.terms.iter_mut().chain(guard)
        });
        key.chain(&mut self.partition).chain(indexed)
    }
}

impl KeyPart {
    pub fn terms(&self) -> &[Term] {
        match self {
            Self::Plain(term) => std::slice::from_ref(term),
            Self::Curve(_, terms) => terms,
        }
    }
}

impl Index {
    pub fn is_unique(&self) -> bool {
        self.kind == IndexKind::Unique
    }

    /// Whether its name is taken in the schema, as a table's is.
    pub fn is_in_schema(&self) -> bool {
        matches!(self.origin, IndexOrigin::Postgres { .. })
    }

    pub fn predicate(&self) -> Option<&IndexPredicate> {
        match &self.origin {
            IndexOrigin::Postgres { predicate, .. } => predicate.as_ref(),
            IndexOrigin::Skip { .. } => None,
        }
    }

    /// The terms that parts index: the declared ones, then the guard of a partial unique index.
    pub fn stored_terms(&self) -> impl Iterator<Item = &Term> {
        self.terms.iter().chain(self.predicate().and_then(|predicate| predicate.guard.as_ref()))
    }
}
