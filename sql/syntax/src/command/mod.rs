//! What a statement says. Queries and writes keep sqlparser's trees; everything else is ours.

mod access;
mod ddl;

use std::ops::Range;
use std::sync::Arc;

use sqlparser::ast;

pub use access::*;
pub use ddl::*;

/// A name split at its dots, each part folded unless it was quoted. Never empty.
pub type Name = Vec<String>;

/// `name = value` pairs, as in `SETTINGS` and `WITH (...)`. Names are folded.
pub type Options = Vec<(String, String)>;

/// One statement of a query string.
#[derive(Clone, Debug)]
pub struct Statement {
    pub command: Command,
    /// A trailing `SETTINGS` clause, which holds for this statement alone.
    pub settings: Options,
    /// The whole query string, which the spans in `command` point into.
    pub source: Arc<str>,
    /// This statement's bytes in `source`.
    pub range: Range<usize>,
}

impl Statement {
    /// The statement as it was sent. It may hold secrets: see [`mask_secrets`](crate::mask_secrets).
    pub fn text(&self) -> &str {
        self.source.get(self.range.clone()).unwrap_or_default()
    }

    /// Whether its query string holds other statements too, which makes a transaction block of them.
    pub fn has_company(&self) -> bool {
        self.range.len() < self.source.len()
    }
}

#[derive(Clone, Debug)]
pub enum Command {
    /// A query that writes nothing.
    Query(Arc<ast::Query>),
    /// INSERT, UPDATE, DELETE or MERGE, or a query with one of them as its body or among its CTEs.
    Write(Arc<ast::Statement>),
    Copy(Arc<Copy>),
    Explain(Arc<Explain>),
    Inspect(Arc<Inspect>),
    Ddl(Arc<Ddl>),
    Maintenance(Arc<Maintenance>),
    Transaction(TransactionCommand),
    Session(Arc<SessionCommand>),
}

#[derive(Clone, Debug)]
pub struct Copy {
    pub subject: CopySubject,
    /// True for `COPY ... FROM`.
    pub loads: bool,
    /// `None` for STDIN and STDOUT.
    pub file: Option<String>,
    /// The old spellings (`CSV HEADER`, `DELIMITER AS`) arrive as the new ones.
    pub options: Vec<(String, CopyOption)>,
    pub filter: Option<ast::Expr>,
}

#[derive(Clone, Debug)]
pub enum CopySubject {
    Table {
        name: Name,
        /// Empty means all.
        columns: Vec<String>,
    },
    /// A [`Command::Query`], or a [`Command::Write`] with RETURNING.
    Query(Command),
}

#[derive(Clone, Debug, PartialEq)]
pub enum CopyOption {
    /// The option's name stands alone.
    Present,
    /// A string, a number or a folded word.
    Value(String),
    Columns(Vec<String>),
    AllColumns,
}

#[derive(Clone, Debug)]
pub struct Explain {
    pub analyze: bool,
    pub verbose: bool,
    pub json: bool,
    pub command: Command,
}

/// ClickHouse's ways to look at definitions.
#[derive(Clone, Debug)]
pub enum Inspect {
    ShowDatabases,
    ShowTables {
        schema: Option<String>,
        pattern: Option<NamePattern>,
    },
    ShowCreateTable(Name),
    ShowCreateDatabase(String),
    ShowIndexes(Name),
    DescribeTable(Name),
    /// Of a query or a table function.
    DescribeQuery(Arc<ast::Query>),
    Exists(Name),
}

/// `[NOT] LIKE` or `ILIKE`.
#[derive(Clone, Debug)]
pub struct NamePattern {
    pub pattern: String,
    pub negated: bool,
    pub ignore_case: bool,
}

#[derive(Clone, Debug)]
pub enum Maintenance {
    Optimize {
        table: Name,
        fully: bool,
    },
    /// No tables means all of them.
    Vacuum {
        tables: Vec<Name>,
        fully: bool,
    },
    Analyze {
        tables: Vec<Name>,
    },
    /// Builds what is missing of a table's indexes. For `REINDEX INDEX`, the name is an index's.
    Reindex {
        name: Name,
        is_index: bool,
    },
    Lock {
        tables: Vec<Name>,
        blocks_writers: bool,
        no_wait: bool,
    },
    Backup {
        folder: String,
    },
    Checkpoint,
    FlushLogs,
}

#[derive(Clone, Debug, PartialEq)]
pub enum TransactionCommand {
    Begin { modes: TransactionModes, tag: &'static str },
    Commit { chain: bool },
    Rollback { chain: bool },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
}

/// The modes as the settings that hold them, without the `default_` prefix: `("transaction_read_only", "on")`.
pub type TransactionModes = Vec<(&'static str, &'static str)>;

#[derive(Clone, Debug)]
pub enum SessionCommand {
    Set {
        assignments: Vec<Assignment>,
        local: bool,
    },
    SetTransaction(TransactionModes),
    /// Every constraint is checked at once, so `SET CONSTRAINTS` has nothing to defer.
    SetConstraints,
    /// `None` is `RESET ALL`.
    Reset(Option<String>),
    /// `None` is `SHOW ALL`.
    Show(Option<String>),
    Prepare {
        name: String,
        parameter_types: Vec<ast::DataType>,
        statement: Statement,
    },
    Execute {
        name: String,
        arguments: Vec<ast::Expr>,
    },
    /// `None` is `DEALLOCATE ALL`.
    Deallocate(Option<String>),
    Discard(Discard),
    Declare {
        name: String,
        /// `None` if neither `SCROLL` nor `NO SCROLL` was written.
        scroll: Option<bool>,
        hold: bool,
        query: Statement,
    },
    Fetch {
        cursor: String,
        direction: FetchDirection,
        only_move: bool,
    },
    /// `None` is `CLOSE ALL`.
    Close(Option<String>),
    /// No session ever listens, so there is nothing to undo.
    Unlisten,
}

/// `SET name = values`. No values means DEFAULT.
#[derive(Clone, Debug, PartialEq)]
pub struct Assignment {
    pub name: String,
    pub values: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Discard {
    All,
    Plans,
    Sequences,
    Temporary,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum FetchDirection {
    /// Up to this many rows, backward if negative. `i64::MAX` and its negation mean all.
    Count(i64),
    /// The row at this position, counted from the end if negative.
    Absolute(i64),
    Relative(i64),
}
