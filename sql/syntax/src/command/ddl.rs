//! Statements that change definitions, in both dialects.

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use sqlparser::ast;

use super::{AlterRole, Assignment, CreateRole, Grant, GrantRoles, Name, Options, RoleName};
use crate::{Expression, QueryText};

#[derive(Clone, Debug)]
pub enum Ddl {
    CreateDatabase {
        name: String,
        if_not_exists: bool,
        owner: Option<RoleName>,
        options: Options,
    },
    /// `CREATE DATABASE ... ENGINE = DataLakeCatalog(...)`.
    AttachCatalog {
        name: String,
        if_not_exists: bool,
        arguments: Vec<String>,
        settings: Options,
    },
    /// The name defaults to the owner's.
    CreateSchema {
        name: Option<String>,
        if_not_exists: bool,
        owner: Option<RoleName>,
    },
    CreateTable(Box<CreateTable>),
    CreateView(CreateView),
    CreateIndex(CreateIndex),
    CreateSequence {
        name: Name,
        if_not_exists: bool,
        temporary: bool,
        options: SequenceOptions,
    },
    AlterTable {
        kind: ObjectKind,
        name: Name,
        if_exists: bool,
        actions: Vec<TableAction>,
    },
    AlterSequence {
        name: Name,
        if_exists: bool,
        options: SequenceOptions,
    },
    /// What can be done to objects of several kinds.
    Alter {
        kind: ObjectKind,
        name: Name,
        if_exists: bool,
        action: ObjectAction,
    },
    /// ClickHouse's `RENAME TABLE a TO b, ...`.
    RenameTables(Vec<(Name, Name)>),
    ExchangeTables(Name, Name),
    Drop {
        kind: ObjectKind,
        names: Vec<Name>,
        if_exists: bool,
        cascade: bool,
    },
    Truncate {
        tables: Vec<Name>,
        if_exists: bool,
        restart_identity: bool,
    },
    Refresh {
        view: Name,
        with_data: bool,
    },
    Comment {
        target: CommentTarget,
        text: Option<String>,
    },
    CreateRole(CreateRole),
    AlterRole(AlterRole),
    Grant(Grant),
    GrantRoles(GrantRoles),
    ReassignOwned {
        from: Vec<RoleName>,
        to: RoleName,
    },
    DropOwned {
        roles: Vec<RoleName>,
        cascade: bool,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ObjectKind {
    Database,
    Schema,
    Table,
    View,
    MaterializedView,
    Index,
    Sequence,
    Role,
}

impl ObjectKind {
    pub(crate) const ALL: [Self; 8] = [
        Self::Database,
        Self::Schema,
        Self::Table,
        Self::View,
        Self::MaterializedView,
        Self::Index,
        Self::Sequence,
        Self::Role,
    ];

    /// The kind's name in statements and messages.
    pub fn noun(self) -> &'static str {
        match self {
            Self::Database => "database",
            Self::Schema => "schema",
            Self::Table => "table",
            Self::View => "view",
            Self::MaterializedView => "materialized view",
            Self::Index => "index",
            Self::Sequence => "sequence",
            Self::Role => "role",
        }
    }
}

#[derive(Clone, Debug)]
pub enum ObjectAction {
    Rename(String),
    SetOwner(RoleName),
    SetSchema(String),
    /// A setting that sessions of a database or a role start with.
    Set(Assignment),
    ResetAll,
}

#[derive(Clone, Debug)]
pub enum CommentTarget {
    Object(ObjectKind, Name),
    Column { table: Name, column: String },
    Constraint { table: Name, name: String },
}

#[derive(Clone, Debug, Default)]
pub struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    pub or_replace: bool,
    pub temporary: bool,
    pub on_commit: OnCommit,
    pub elements: Vec<TableElement>,
    pub storage: Storage,
    pub comment: Option<String>,
    /// ClickHouse's `CREATE TABLE a AS b`.
    pub copy_of: Option<Name>,
    /// Names for the leading columns of `query`.
    pub column_names: Vec<String>,
    pub query: Option<Arc<ast::Query>>,
    pub with_no_data: bool,
    /// Written as `SELECT ... INTO`, or `AS` a query in PostgreSQL's dialect: the tag then counts rows.
    pub counts_rows: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum OnCommit {
    #[default]
    PreserveRows,
    DeleteRows,
    Drop,
}

/// The clauses that follow a table's columns.
#[derive(Clone, Debug, Default)]
pub struct Storage {
    /// `ENGINE = MergeTree` was written. Other engines fail to parse.
    pub has_engine: bool,
    pub order_by: Option<Vec<KeyPart>>,
    pub primary_key: Option<Vec<KeyPart>>,
    pub partition_by: Vec<Expression>,
    pub ttl: Option<Expression>,
    pub settings: Options,
}

#[derive(Clone, Debug, PartialEq)]
pub enum KeyPart {
    Plain(Expression),
    ZOrder(Vec<Expression>),
    Hilbert(Vec<Expression>),
}

#[derive(Clone, Debug)]
pub enum TableElement {
    Column(Box<ColumnDefinition>),
    Constraint(Constraint),
    Index(SkipIndex),
    Like { table: Name, including: Including },
}

/// What `LIKE` copies beside names, types and NOT NULL.
#[derive(Clone, Copy, Debug, Default)]
pub struct Including {
    pub comments: bool,
    pub constraints: bool,
    pub defaults: bool,
    pub generated: bool,
    pub identity: bool,
    pub indexes: bool,
}

impl Including {
    pub const ALL: Self =
        Self { comments: true, constraints: true, defaults: true, generated: true, identity: true, indexes: true };
}

#[derive(Clone, Debug, Default)]
pub struct ColumnDefinition {
    pub name: String,
    /// ClickHouse lets a default give the type.
    pub data_type: Option<ast::DataType>,
    /// `Some(true)` for `NULL`, `Some(false)` for `NOT NULL`.
    pub nullable: Option<bool>,
    pub value: Option<ColumnValue>,
    /// PRIMARY KEY, UNIQUE and CHECK, as if written for the table.
    pub constraints: Vec<Constraint>,
    pub codec: Option<String>,
    pub comment: Option<String>,
}

/// Where a column's value comes from when a write gives none.
#[derive(Clone, Debug)]
pub enum ColumnValue {
    Default(Expression),
    /// `GENERATED ALWAYS AS (...)`, and ClickHouse's `MATERIALIZED`.
    Generated(Expression),
    /// ClickHouse's `ALIAS`, which is computed when it is read.
    Alias(Expression),
    Identity {
        always: bool,
        options: SequenceOptions,
    },
}

#[derive(Clone, Debug)]
pub struct Constraint {
    pub name: Option<String>,
    pub kind: ConstraintKind,
}

#[derive(Clone, Debug)]
pub enum ConstraintKind {
    PrimaryKey(Vec<KeyPart>),
    Unique(Vec<String>),
    /// `PRIMARY KEY` or `UNIQUE`, `USING INDEX`.
    OfIndex {
        index: String,
        primary: bool,
    },
    Check {
        condition: Expression,
        not_valid: bool,
    },
    NotNull(String),
}

/// ClickHouse's `INDEX name expression TYPE method(arguments) GRANULARITY n`.
#[derive(Clone, Debug)]
pub struct SkipIndex {
    pub name: String,
    pub expressions: Vec<Expression>,
    /// A bare name, or a call.
    pub method: Expression,
    pub granularity: Option<u64>,
}

#[derive(Clone, Debug)]
pub struct CreateIndex {
    pub table: Name,
    pub if_not_exists: bool,
    pub index: IndexDefinition,
}

#[derive(Clone, Debug)]
pub enum IndexDefinition {
    Skip(SkipIndex),
    Postgres(PostgresIndex),
}

#[derive(Clone, Debug)]
pub struct PostgresIndex {
    pub name: Option<String>,
    pub unique: bool,
    pub method: String,
    pub elements: Vec<IndexElement>,
    pub include: Vec<String>,
    pub predicate: Option<Expression>,
}

#[derive(Clone, Debug)]
pub struct IndexElement {
    pub expression: Expression,
    pub operator_class: Option<String>,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: Name,
    pub or_replace: bool,
    pub if_not_exists: bool,
    pub temporary: bool,
    pub column_names: Vec<String>,
    pub options: Options,
    pub query: QueryText,
    /// Set for a materialized view.
    pub storage: Option<Storage>,
    /// The columns and indexes that a materialized view declares in place of `column_names`.
    pub elements: Vec<TableElement>,
    /// From `REFRESH EVERY`.
    pub refresh_seconds: Option<u32>,
    pub with_no_data: bool,
}

/// The units of `REFRESH EVERY`, with their seconds.
pub const PERIOD_UNITS: [(&str, u32); 5] =
    [("SECOND", 1), ("MINUTE", 60), ("HOUR", 3600), ("DAY", 86_400), ("WEEK", 604_800)];

/// In the nested options, the inner `None` is the `NO ...` or `NONE` form.
#[derive(Clone, Debug, Default)]
pub struct SequenceOptions {
    pub data_type: Option<ast::DataType>,
    pub increment: Option<i64>,
    pub min: Option<Option<i64>>,
    pub max: Option<Option<i64>>,
    pub start: Option<i64>,
    pub restart: Option<Option<i64>>,
    pub cache: Option<i64>,
    pub cycle: Option<bool>,
    pub owned_by: Option<Option<Name>>,
    /// `SEQUENCE NAME`, for an identity column.
    pub name: Option<Name>,
}

#[derive(Clone, Debug)]
pub enum TableAction {
    AddColumn {
        column: ColumnDefinition,
        if_not_exists: bool,
        place: Option<ColumnPlace>,
    },
    DropColumn {
        name: String,
        if_exists: bool,
        cascade: bool,
    },
    RenameColumn {
        name: String,
        to: String,
        if_exists: bool,
    },
    AlterColumn {
        name: String,
        if_exists: bool,
        change: ColumnChange,
    },
    AddConstraint(Constraint),
    DropConstraint {
        name: String,
        if_exists: bool,
    },
    RenameConstraint {
        name: String,
        to: String,
    },
    ValidateConstraint(String),
    AddIndex {
        index: SkipIndex,
        if_not_exists: bool,
    },
    DropIndex {
        name: String,
        if_exists: bool,
    },
    MaterializeIndex {
        name: String,
        if_exists: bool,
    },
    ModifyOrderBy(Vec<KeyPart>),
    /// `None` removes it.
    ModifyTtl(Option<Expression>),
    MaterializeTtl,
    /// The seconds between a materialized view's refreshes.
    ModifyRefresh(Option<u32>),
    ModifySettings(Options),
    ResetSettings(Vec<String>),
    ModifyComment(String),
    /// One value for each element of `PARTITION BY`. `None` stands for `ALL`.
    DropPartition(Option<Vec<Expression>>),
    Object(ObjectAction),
}

#[derive(Clone, Debug)]
pub enum ColumnPlace {
    First,
    After(String),
}

#[derive(Clone, Debug)]
pub enum ColumnChange {
    SetType {
        data_type: ast::DataType,
        using: Option<Expression>,
    },
    SetNotNull(bool),
    /// A default, or an identity.
    SetValue(ColumnValue),
    DropDefault,
    DropIdentity {
        if_exists: bool,
    },
    DropExpression {
        if_exists: bool,
    },
    AlterIdentity {
        always: Option<bool>,
        options: SequenceOptions,
    },
    SetComment(Option<String>),
    SetCodec(Option<String>),
    Move(ColumnPlace),
    /// Old rows always have their values, so there is nothing to fill in.
    Materialize,
}
