//! The statements' grammar. This file splits a query string and dispatches on each statement's first word.

mod access;
mod alter;
mod copy;
mod ddl;
mod dumped;
mod reader;
mod session;
mod table;
mod unsupported;

use std::sync::Arc;

use drumlin_types::{Result, bail};
use sqlparser::ast::{self, SetExpr};
use sqlparser::tokenizer::Token;

use self::reader::Reader;
use crate::lexer::{Lexeme, position, tokenize};
use crate::respell::NO_ALIAS;
use crate::secrets::secrets_begin;
use crate::{Command, CreateTable, Ddl, Explain, Inspect, Maintenance, NamePattern, Options, Statement, fold};

/// Statements of PostgreSQL or ClickHouse that we lack, by their first word.
const UNSUPPORTED: &[&str] = &[
    "ATTACH",
    "CALL",
    "CHECK TABLE",
    "CLUSTER",
    "DETACH",
    "DO",
    "IMPORT",
    "KILL",
    "LISTEN",
    "LOAD",
    "NOTIFY",
    "RESTORE",
    "SECURITY",
    "SYSTEM",
];

/// The options of VACUUM and ANALYZE that tune work which we do not have.
const VACUUM_HINTS: &[&str] = &[
    "analyse",
    "analyze",
    "buffer_usage_limit",
    "disable_page_skipping",
    "freeze",
    "index_cleanup",
    "only_database_stats",
    "parallel",
    "process_main",
    "process_toast",
    "skip_database_stats",
    "skip_locked",
    "truncate",
    "verbose",
];

/// Parses every statement of a query string, or none. Empty statements are left out.
pub fn parse(sql: &str) -> Result<Vec<Statement>> {
    parse_all(sql).map_err(|mut error| {
        // A syntax error quotes a token, and its message goes to logs.
        let may_quote_secret = secrets_begin(sql).is_some_and(|start| error.position >= Some(position(sql, start)));
        if may_quote_secret && error.message.starts_with("syntax error at or near") {
            error.message = "syntax error".to_owned();
        }
        error
    })
}

fn parse_all(sql: &str) -> Result<Vec<Statement>> {
    let source: Arc<str> = sql.into();
    let mut statements = Vec::new();
    let mut lexemes = tokenize(sql)?.into_iter();
    while !lexemes.as_slice().is_empty() {
        let length = lexemes.as_slice().iter().take_while(|lexeme| lexeme.token != Token::SemiColon).count();
        let (statement, semicolon): (Vec<Lexeme>, _) = if length + 1 < lexemes.len() {
            (lexemes.by_ref().take(length).collect(), lexemes.next())
        } else {
            // The last statement takes over the buffer, which for a large INSERT is ten times the size of the text.
            let semicolon = if length < lexemes.len() { lexemes.next_back() } else { None };
            (std::mem::take(&mut lexemes).collect(), semicolon)
        };
        if !statement.is_empty() {
            let reader = Reader::new(&source, statement, semicolon)?;
            statements.push(reader.read_all(Reader::statement)?);
        }
    }
    // A lone statement keeps its comments and its semicolon, so that logs show what was sent.
    if let [only] = statements.as_mut_slice() {
        only.range = 0..sql.len();
    }
    Ok(statements)
}

pub(crate) fn parse_expression(text: &str) -> Result<ast::Expr> {
    Reader::new(&text.into(), tokenize(text)?, None)?.read_all(Reader::expr)
}

/// Reads the structure of a file, such as `id Int64, Name String`. The names keep their case, as a header's do.
pub fn parse_columns(text: &str) -> Result<Vec<(String, ast::DataType)>> {
    let column = |reader: &mut Reader| {
        let name = reader.sqlparser(|parser| parser.parse_identifier())?;
        Ok((name.value, reader.data_type()?))
    };
    Reader::new(&text.into(), tokenize(text)?, None)?.read_all(|reader| reader.list(column))
}

pub(crate) fn parse_query(text: &str) -> Result<ast::Query> {
    Reader::new(&text.into(), tokenize(text)?, None)?.read_all(Reader::query)
}

impl Reader {
    fn statement(&mut self) -> Result<Statement> {
        let start = self.mark();
        let command = self.command()?;
        let settings = std::mem::take(&mut self.settings);
        Ok(Statement { command, settings, source: self.source.clone(), range: self.bytes_since(start) })
    }

    fn command(&mut self) -> Result<Command> {
        if self.begins_query() || self.peek_any(&["INSERT", "UPDATE", "DELETE", "MERGE"]) {
            return self.query_or_write();
        }
        if let Some(transaction) = self.transaction_command()? {
            return Ok(Command::Transaction(transaction));
        }
        if let Some(inspect) = self.inspect()? {
            return Ok(Command::Inspect(inspect.into()));
        }
        if let Some(session) = self.session_command()? {
            return Ok(Command::Session(session.into()));
        }
        if let Some(maintenance) = self.maintenance()? {
            return Ok(Command::Maintenance(maintenance.into()));
        }
        if self.eat("COPY") {
            return Ok(Command::Copy(self.copy()?.into()));
        }
        if self.eat("EXPLAIN") {
            return Ok(Command::Explain(self.explain()?.into()));
        }
        if self.eat("ALTER") {
            return self.alter();
        }
        if self.eat("SYSTEM REFRESH VIEW") {
            return Ok(Command::Ddl(crate::Ddl::Refresh { view: self.name()?, with_data: true }.into()));
        }
        self.refuse_any(UNSUPPORTED)?;
        Ok(Command::Ddl(self.ddl()?.into()))
    }

    fn begins_query(&self) -> bool {
        self.peek_any(&["SELECT", "WITH", "VALUES"]) || *self.token(0) == Token::LParen
    }

    fn query_or_write(&mut self) -> Result<Command> {
        let mut statement = self.sqlparser(|parser| parser.parse_statement())?;
        match &mut statement {
            ast::Statement::Query(query) => self.take_settings(query),
            ast::Statement::Insert(insert) => {
                self.keep_settings(insert.settings.take());
                insert.table_alias.take_if(|alias| alias.alias.value == NO_ALIAS);
                insert.source.iter_mut().for_each(|query| self.take_settings(query));
            }
            _ => {}
        }
        Ok(match statement {
            ast::Statement::Query(query) if !writes(&query) => self.select(*query)?,
            statement => Command::Write(statement.into()),
        })
    }

    fn take_settings(&mut self, query: &mut ast::Query) {
        self.keep_settings(query.settings.take());
    }

    fn keep_settings(&mut self, settings: Option<Vec<ast::Setting>>) {
        for ast::Setting { key, value } in settings.unwrap_or_default() {
            let value = match value {
                ast::Expr::Value(value) => value.clone().into_string().unwrap_or_else(|| value.to_string()),
                other => other.to_string(),
            };
            self.settings.push((fold(&key), value));
        }
    }

    /// A query, or the CREATE TABLE that `SELECT ... INTO` is.
    fn select(&mut self, mut query: ast::Query) -> Result<Command> {
        let mut body = query.body.as_mut();
        while let SetExpr::SetOperation { left, .. } = body {
            body = left;
        }
        let into = if let SetExpr::Select(select) = body { select.into.take() } else { None };
        let Some(into) = into else { return Ok(Command::Query(query.into())) };
        let name = match into.targets.as_slice() {
            [ast::Expr::Identifier(name)] => vec![fold(name)],
            [ast::Expr::CompoundIdentifier(name)] => name.iter().map(fold).collect(),
            _ => return Err(self.unexpected()),
        };
        let query = Some(query.into());
        let table = CreateTable { name, temporary: into.temporary, query, counts_rows: true, ..CreateTable::default() };
        Ok(Command::Ddl(Ddl::CreateTable(table.into()).into()))
    }

    fn explain(&mut self) -> Result<Explain> {
        let mut options = Options::new();
        if *self.token(0) == Token::LParen && !["SELECT", "WITH", "VALUES"].iter().any(|word| self.peek_at(1, word)) {
            options = self.parenthesized_list(Self::utility_option)?;
        }
        while let Some(word) = self.eat_any(&["ANALYZE", "ANALYSE", "VERBOSE", "PLAN", "PIPELINE"]) {
            options.push((word.to_ascii_lowercase(), "on".to_owned()));
        }
        self.refuse_any(&["AST", "SYNTAX", "QUERY TREE", "ESTIMATE"])?;
        if *self.token(1) == Token::Eq {
            options.extend(self.options()?);
        }
        let (mut analyze, mut verbose, mut json) = (false, false, false);
        for (name, value) in options {
            let is_on = || option_is_on(&name, &value);
            match name.as_str() {
                "analyze" | "analyse" => analyze = is_on()?,
                "verbose" | "actions" | "header" => verbose |= is_on()?,
                "json" => json = is_on()?,
                "format" if matches!(value.as_str(), "text" | "json") => json = value == "json",
                "format" if matches!(value.as_str(), "xml" | "yaml") => {
                    return Err(self.unsupported(&format!("EXPLAIN format {value}")));
                }
                "format" => bail!(INVALID_PARAMETER_VALUE, "unrecognized EXPLAIN format \"{value}\""),
                "generic_plan" | "serialize" => return Err(self.unsupported(&format!("EXPLAIN option {name}"))),
                // Plans always show their indexes, and never costs or buffers.
                "indexes" | "plan" | "pipeline" | "description" | "costs" | "buffers" | "timing" | "summary"
                | "settings" | "wal" | "memory" => {}
                _ => bail!(SYNTAX_ERROR, "unrecognized EXPLAIN option \"{name}\""),
            }
        }
        let command = match self.eat("EXECUTE") {
            true => Command::Session(self.execute()?.into()),
            false if self.eat("CREATE") => return Err(self.unsupported("EXPLAIN CREATE")),
            false => self.plannable()?,
        };
        Ok(Explain { analyze, verbose, json, command })
    }

    /// A query or a write, where no other statement may stand.
    fn plannable(&mut self) -> Result<Command> {
        let start = self.mark();
        if !self.begins_query() && !self.peek_any(&["INSERT", "UPDATE", "DELETE", "MERGE"]) {
            return Err(self.unexpected());
        }
        match self.query_or_write()? {
            Command::Ddl(_) => Err(self.syntax_error(start)),
            command => Ok(command),
        }
    }

    /// `name [value]`, as in the parentheses of EXPLAIN and VACUUM.
    fn utility_option(&mut self) -> Result<(String, String)> {
        let name = self.label()?;
        let has_value = !matches!(self.token(0), Token::Comma | Token::RParen);
        Ok((name, if has_value { self.value()?.to_ascii_lowercase() } else { "on".to_owned() }))
    }

    fn inspect(&mut self) -> Result<Option<Inspect>> {
        Ok(Some(if self.eat("SHOW DATABASES") {
            Inspect::ShowDatabases
        } else if self.eat("SHOW TABLES") {
            let schema = self.eat_any(&["FROM", "IN"]).map(|_| self.identifier()).transpose()?;
            let negated = self.eat("NOT");
            let pattern = match self.eat_any(&["LIKE", "ILIKE"]) {
                Some(word) => Some(NamePattern { pattern: self.string()?, negated, ignore_case: word == "ILIKE" }),
                None if negated => return Err(self.unexpected()),
                None => None,
            };
            Inspect::ShowTables { schema, pattern }
        } else if self.eat_any(&["SHOW INDEX FROM", "SHOW INDEXES FROM", "SHOW KEYS FROM"]).is_some() {
            Inspect::ShowIndexes(self.name()?)
        } else if self.eat("SHOW COLUMNS FROM") {
            Inspect::DescribeTable(self.name()?)
        } else if self.eat("SHOW CREATE DATABASE") {
            Inspect::ShowCreateDatabase(self.identifier()?)
        } else if self.eat("SHOW CREATE") {
            self.eat_any(&["TABLE", "TEMPORARY TABLE", "VIEW", "MATERIALIZED VIEW"]);
            Inspect::ShowCreateTable(self.name()?)
        } else if self.eat("EXISTS") {
            self.eat_any(&["TABLE", "VIEW"]);
            Inspect::Exists(self.name()?)
        } else if self.eat_any(&["DESCRIBE TABLE", "DESCRIBE", "DESC TABLE", "DESC"]).is_some() {
            self.describe()?
        } else {
            return Ok(None);
        }))
    }

    fn describe(&mut self) -> Result<Inspect> {
        if self.begins_query() {
            return Ok(Inspect::DescribeQuery(self.query()?.into()));
        }
        if *self.token(1) != Token::LParen {
            return Ok(Inspect::DescribeTable(self.name()?));
        }
        let mut query = parse_query("SELECT *")?;
        if let SetExpr::Select(select) = query.body.as_mut() {
            select.from.push(self.sqlparser(|parser| parser.parse_table_and_joins())?);
        }
        Ok(Inspect::DescribeQuery(query.into()))
    }

    fn maintenance(&mut self) -> Result<Option<Maintenance>> {
        Ok(Some(if self.eat("OPTIMIZE") {
            self.expect("TABLE")?;
            let table = self.name()?;
            self.refuse_any(&["ON CLUSTER"])?;
            self.any_partition("PARTITION")?;
            let fully = self.eat("FINAL");
            self.refuse_any(&["DEDUPLICATE"])?;
            self.trailing_settings()?;
            Maintenance::Optimize { table, fully }
        } else if let Some(verb) = self.eat_any(&["VACUUM", "ANALYZE", "ANALYSE"]) {
            let mut fully = false;
            for (name, value) in self.optional_list(Self::utility_option)? {
                if name == "full" {
                    fully = option_is_on(&name, &value)?;
                } else if !VACUUM_HINTS.contains(&name.as_str()) {
                    bail!(SYNTAX_ERROR, "unrecognized {verb} option \"{name}\"");
                }
            }
            while let Some(word) = self.eat_any(&["FULL", "FREEZE", "VERBOSE", "ANALYZE", "ANALYSE"]) {
                fully |= word == "FULL";
            }
            let table =
                |reader: &mut Self| reader.name().and_then(|name| reader.optional_list(Self::identifier).map(|_| name));
            let tables = if self.is_at_end() { Vec::new() } else { self.list(table)? };
            if verb == "VACUUM" { Maintenance::Vacuum { tables, fully } } else { Maintenance::Analyze { tables } }
        } else if self.eat("REINDEX") {
            self.optional_list(Self::utility_option)?;
            self.refuse_any(&["SCHEMA", "DATABASE", "SYSTEM"])?;
            let is_index = self.expect_any(&["INDEX", "TABLE"])? == "INDEX";
            self.eat("CONCURRENTLY");
            Maintenance::Reindex { name: self.name()?, is_index }
        } else if self.eat("LOCK") {
            self.lock()?
        } else if self.eat("BACKUP") {
            self.eat("ALL");
            self.expect("TO")?;
            Maintenance::Backup { folder: self.string()? }
        } else if self.eat("CHECKPOINT") {
            Maintenance::Checkpoint
        } else if self.eat("SYSTEM FLUSH LOGS") {
            Maintenance::FlushLogs
        } else {
            return Ok(None);
        }))
    }

    fn lock(&mut self) -> Result<Maintenance> {
        const LET_WRITERS_PASS: &[&str] = &["ACCESS SHARE", "ROW SHARE", "ROW EXCLUSIVE", "SHARE UPDATE EXCLUSIVE"];
        self.eat("TABLE");
        let tables = self.list(Self::table_name)?;
        let mut blocks_writers = true;
        if self.eat("IN") {
            blocks_writers = self.eat_any(LET_WRITERS_PASS).is_none();
            if blocks_writers {
                self.expect_any(&["SHARE ROW EXCLUSIVE", "SHARE", "EXCLUSIVE", "ACCESS EXCLUSIVE"])?;
            }
            self.expect("MODE")?;
        }
        Ok(Maintenance::Lock { tables, blocks_writers, no_wait: self.eat("NOWAIT") })
    }
}

fn option_is_on(name: &str, value: &str) -> Result<bool> {
    match value {
        "on" | "true" | "1" => Ok(true),
        "off" | "false" | "0" => Ok(false),
        _ => bail!(SYNTAX_ERROR, "{name} requires a Boolean value"),
    }
}

/// Locking rows counts as a write. PostgreSQL allows writes only in the outermost WITH.
fn writes(query: &ast::Query) -> bool {
    let is_write = |query: &ast::Query| {
        matches!(*query.body, SetExpr::Insert(_) | SetExpr::Update(_) | SetExpr::Delete(_) | SetExpr::Merge(_))
    };
    is_write(query)
        || query.with.iter().flat_map(|with| &with.cte_tables).any(|cte| is_write(&cte.query))
        || crate::query_locks_rows(query)
}
