//! CREATE TABLE: columns, constraints, skip indexes and storage clauses.

use drumlin_types::{Error, Result, bail};
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::{
    ColumnDefinition, ColumnValue, Constraint, ConstraintKind, CreateTable, Expression, Including, KeyPart, OnCommit,
    SkipIndex, Storage, TableElement,
};

impl Reader {
    pub(super) fn create_table(&mut self, or_replace: bool, temporary: bool) -> Result<CreateTable> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let mut table =
            CreateTable { name: self.name()?, if_not_exists, or_replace, temporary, ..CreateTable::default() };
        self.refuse_any(&["ON CLUSTER", "PARTITION OF", "OF"])?;
        let has_list = *self.token(0) == Token::LParen;
        if has_list && matches!(self.token(2), Token::Comma | Token::RParen) {
            table.column_names = self.parenthesized_list(Self::identifier)?;
        } else if has_list {
            table.elements = self.optional_list(Self::table_element)?.into_iter().flatten().collect();
        } else if self.peek("AS")
            && !["SELECT", "WITH", "VALUES", "EXECUTE"].iter().any(|word| self.peek_at(1, word))
            && *self.token(1) != Token::LParen
        {
            table.copy_of = self.after("AS", Self::name)?;
        }
        self.refuse_any(&["INHERITS"])?;
        table.storage = self.storage()?;
        super::dumped::apply_column_types(&mut table)?;
        table.on_commit = match self.eat_any(&["ON COMMIT DROP", "ON COMMIT DELETE ROWS", "ON COMMIT PRESERVE ROWS"]) {
            Some(_) if !temporary => bail!(INVALID_TABLE_DEFINITION, "ON COMMIT can only be used on temporary tables"),
            Some("ON COMMIT DROP") => OnCommit::Drop,
            Some("ON COMMIT DELETE ROWS") => OnCommit::DeleteRows,
            _ => OnCommit::PreserveRows,
        };
        self.eat("TABLESPACE pg_default");
        table.comment = self.after("COMMENT", Self::string)?;
        self.trailing_settings()?;
        let is_empty = self.eat("EMPTY");
        if self.eat("AS") {
            self.refuse_any(&["EXECUTE"])?;
            let mut query = self.query()?;
            self.take_settings(&mut query);
            table.query = Some(query.into());
            table.with_no_data = self.with_no_data() || is_empty;
            table.counts_rows = !table.with_no_data;
        } else if !table.column_names.is_empty() || (!has_list && table.copy_of.is_none()) {
            return Err(self.unexpected());
        }
        Ok(table)
    }

    /// `None` after the trailing comma that ClickHouse allows.
    pub(super) fn table_element(&mut self) -> Result<Option<TableElement>> {
        if *self.token(0) == Token::RParen {
            return Ok(None);
        }
        if self.peek("PROJECTION") && self.peek_at(3, "SELECT") {
            return Err(self.unsupported("PROJECTION"));
        }
        Ok(Some(if self.begins_constraint() {
            TableElement::Constraint(self.table_constraint()?)
        } else if self.eat("LIKE") {
            TableElement::Like { table: self.name()?, including: self.including()? }
        } else if let Some(index) = self.optional_skip_index()? {
            TableElement::Index(index)
        } else {
            TableElement::Column(self.column()?.into())
        }))
    }

    fn including(&mut self) -> Result<Including> {
        const PARTS: &[&str] = &[
            "ALL",
            "COMMENTS",
            "CONSTRAINTS",
            "DEFAULTS",
            "GENERATED",
            "IDENTITY",
            "INDEXES",
            "COMPRESSION",
            "STATISTICS",
            "STORAGE",
        ];
        let mut including = Including::default();
        while let Some(word) = self.eat_any(&["INCLUDING", "EXCLUDING"]) {
            let is_on = word == "INCLUDING";
            match self.expect_any(PARTS)? {
                "ALL" => including = if is_on { Including::ALL } else { Including::default() },
                "COMMENTS" => including.comments = is_on,
                "CONSTRAINTS" => including.constraints = is_on,
                "DEFAULTS" => including.defaults = is_on,
                "GENERATED" => including.generated = is_on,
                "IDENTITY" => including.identity = is_on,
                "INDEXES" => including.indexes = is_on,
                _ => {}
            }
        }
        Ok(including)
    }

    pub(super) fn column(&mut self) -> Result<ColumnDefinition> {
        let name = self.identifier()?;
        let data_type =
            (!self.peek_any(&["DEFAULT", "MATERIALIZED", "ALIAS"])).then(|| self.data_type()).transpose()?;
        let mut column = ColumnDefinition { name, data_type, ..ColumnDefinition::default() };
        while self.column_clause(&mut column)? {}
        Ok(column)
    }

    /// Reads one clause, and says whether there was one.
    pub(super) fn column_clause(&mut self, column: &mut ColumnDefinition) -> Result<bool> {
        let constraint_name = self.after("CONSTRAINT", Self::identifier)?;
        self.refuse_any(&["TTL", "EPHEMERAL"])?;
        if let Some(clause) = self.eat_any(&["NOT NULL", "NULL"]) {
            if column.nullable.replace(clause == "NULL") == Some(clause != "NULL") {
                bail!(SYNTAX_ERROR, "conflicting NULL/NOT NULL declarations for column \"{}\"", column.name);
            }
        } else if let Some(value) = self.column_value()? {
            if column.value.replace(value).is_some() {
                bail!(SYNTAX_ERROR, "multiple default values specified for column \"{}\"", column.name);
            }
        } else if let Some(kind) = self.column_constraint(&column.name)? {
            column.constraints.push(Constraint { name: constraint_name, kind });
        } else if self.peek("COLLATE") {
            self.collation()?;
        } else if self.eat("CODEC") {
            column.codec = Some(self.codec()?);
        } else if self.eat("COMMENT") {
            column.comment = Some(self.string()?);
        } else if self.eat_any(&["STORAGE", "COMPRESSION"]).is_some() {
            self.label()?;
        } else {
            return if constraint_name.is_some() { Err(self.unexpected()) } else { Ok(false) };
        }
        Ok(true)
    }

    fn codec(&mut self) -> Result<String> {
        const CODECS: &[&str] =
            &["NONE", "Default", "LZ4", "LZ4HC", "ZSTD", "Delta", "DoubleDelta", "Gorilla", "FPC", "T64", "GCD", "ALP"];
        let codec = |reader: &mut Self| {
            let start = reader.mark();
            // Encryption, in particular, is no hint that we could pass over.
            if reader.eat_any(CODECS).is_none() {
                return Err(reader.unsupported(&format!("codec {}", reader.token(0))));
            }
            reader.optional_list(Self::value)?;
            Ok(reader.text_since(start).to_owned())
        };
        Ok(self.parenthesized_list(codec)?.join(", "))
    }

    pub(super) fn column_value(&mut self) -> Result<Option<ColumnValue>> {
        let clause =
            self.eat_any(&["DEFAULT", "MATERIALIZED", "ALIAS", "GENERATED ALWAYS AS", "GENERATED BY DEFAULT AS"]);
        Ok(Some(match clause {
            None => return Ok(None),
            Some("DEFAULT") => ColumnValue::Default(self.expression()?),
            Some("MATERIALIZED") => ColumnValue::Generated(self.expression()?),
            Some("ALIAS") => ColumnValue::Alias(self.expression()?),
            Some("GENERATED ALWAYS AS") if !self.peek("IDENTITY") => {
                let expression = self.parenthesized(Self::expression)?;
                // A virtual column gives the same values when it is stored.
                self.eat_any(&["STORED", "VIRTUAL"]);
                ColumnValue::Generated(expression)
            }
            Some(clause) => {
                self.expect("IDENTITY")?;
                let options = (*self.token(0) == Token::LParen).then(|| self.parenthesized(Self::sequence_options));
                ColumnValue::Identity {
                    always: clause == "GENERATED ALWAYS AS",
                    options: options.transpose()?.unwrap_or_default(),
                }
            }
        }))
    }

    fn foreign_key_refusal(&self) -> Error {
        self.unsupported("FOREIGN KEY").with_hint("Leave the constraint out. Joins do not need it.")
    }

    fn column_constraint(&mut self, column: &str) -> Result<Option<ConstraintKind>> {
        let kind = match self.eat_any(&["PRIMARY KEY", "UNIQUE", "CHECK"]) {
            Some("PRIMARY KEY") => ConstraintKind::PrimaryKey(vec![KeyPart::Plain(Expression::column(column))]),
            Some("UNIQUE") => ConstraintKind::Unique(vec![column.to_owned()]),
            Some(_) => ConstraintKind::Check { condition: self.parenthesized(Self::expression)?, not_valid: false },
            None if self.peek("REFERENCES") => return Err(self.foreign_key_refusal()),
            None => return Ok(None),
        };
        self.constraint_attributes()?;
        Ok(Some(kind))
    }

    pub(super) fn begins_constraint(&self) -> bool {
        self.peek_any(&["CONSTRAINT", "PRIMARY KEY", "UNIQUE", "CHECK", "FOREIGN KEY", "NOT NULL", "EXCLUDE USING"])
            || self.peek("EXCLUDE") && *self.token(1) == Token::LParen
    }

    pub(super) fn table_constraint(&mut self) -> Result<Constraint> {
        let name = self.after("CONSTRAINT", Self::identifier)?;
        if self.peek("FOREIGN KEY") {
            return Err(self.foreign_key_refusal());
        }
        self.refuse_any(&["EXCLUDE", "UNIQUE NULLS NOT DISTINCT"])?;
        if let Some(clause) = self.eat_any(&["PRIMARY KEY USING INDEX", "UNIQUE USING INDEX"]) {
            let kind = ConstraintKind::OfIndex { index: self.identifier()?, primary: clause.starts_with("PRIMARY") };
            return self.constraint_attributes().map(|()| Constraint { name, kind });
        }
        let mut kind =
            match self.expect_any(&["PRIMARY KEY", "UNIQUE NULLS DISTINCT", "UNIQUE", "CHECK", "NOT NULL"])? {
                "PRIMARY KEY" => ConstraintKind::PrimaryKey(self.key()?),
                "CHECK" => ConstraintKind::Check { condition: self.condition()?, not_valid: false },
                "NOT NULL" => ConstraintKind::NotNull(self.identifier()?),
                _ => ConstraintKind::Unique(self.parenthesized_list(Self::identifier)?),
            };
        self.after("INCLUDE", |reader| reader.parenthesized_list(Self::identifier))?;
        self.constraint_attributes()?;
        if let ConstraintKind::Check { not_valid, .. } = &mut kind {
            *not_valid = self.eat("NOT VALID");
        }
        Ok(Constraint { name, kind })
    }

    /// An expression without the parentheses around all of it, which only PostgreSQL requires.
    fn condition(&mut self) -> Result<Expression> {
        let mut expressions = self.tuple(Self::expression)?;
        expressions.pop().filter(|_| expressions.is_empty()).ok_or_else(|| self.unexpected())
    }

    fn constraint_attributes(&mut self) -> Result<()> {
        self.index_parameters()?;
        while self.eat_any(&["NOT DEFERRABLE", "INITIALLY IMMEDIATE", "NO INHERIT", "ENFORCED"]).is_some() {}
        self.refuse_any(&["DEFERRABLE", "INITIALLY DEFERRED", "NOT ENFORCED"])
    }

    /// `index` is also a fine name for a column, so this looks ahead for `TYPE`.
    fn optional_skip_index(&mut self) -> Result<Option<SkipIndex>> {
        let start = self.mark();
        let is_index =
            self.eat("INDEX") && self.label().is_ok() && self.tuple(Self::expression).is_ok() && self.peek("TYPE");
        self.go_back_to(start);
        if is_index { self.after("INDEX", Self::skip_index) } else { Ok(None) }
    }

    pub(super) fn skip_index(&mut self) -> Result<SkipIndex> {
        let name = self.label()?;
        let expressions = self.tuple(Self::expression)?;
        self.skip_index_method(name, expressions)
    }

    pub(super) fn skip_index_method(&mut self, name: String, expressions: Vec<Expression>) -> Result<SkipIndex> {
        self.expect("TYPE")?;
        let start = self.mark();
        self.label()?;
        self.optional_list(Self::expr)?;
        let method = Expression::new(self.text_since(start));
        let granularity = self.after("GRANULARITY", |reader| reader.sqlparser(|parser| parser.parse_literal_uint()))?;
        Ok(SkipIndex { name, expressions, method, granularity })
    }

    /// `(a, b)`, `tuple(a, b)` or a lone `a`.
    pub(super) fn tuple<T>(&mut self, item: fn(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let start = self.mark();
        if *self.token(1) == Token::LParen {
            self.eat("tuple");
        }
        if *self.token(0) == Token::LParen {
            let items = self.optional_list(item)?;
            // In `(a + b) * 2` the parentheses only began the one item.
            if items.len() != 1 || self.sqlparser(|parser| parser.get_next_precedence())? == 0 {
                return Ok(items);
            }
        }
        self.go_back_to(start);
        Ok(vec![item(self)?])
    }

    pub(super) fn key(&mut self) -> Result<Vec<KeyPart>> {
        self.tuple(Self::key_part)
    }

    fn key_part(&mut self) -> Result<KeyPart> {
        let curve = if *self.token(1) == Token::LParen { self.eat_any(&["zorder", "hilbert"]) } else { None };
        let part = match curve {
            Some("zorder") => KeyPart::ZOrder(self.parenthesized_list(Self::expression)?),
            Some(_) => KeyPart::Hilbert(self.parenthesized_list(Self::expression)?),
            None => KeyPart::Plain(self.expression()?),
        };
        self.eat("ASC");
        if self.peek("DESC") { Err(self.unsupported("a descending key")) } else { Ok(part) }
    }

    /// When a row expires under the first of the rules that comes due.
    pub(super) fn ttl(&mut self) -> Result<Expression> {
        let mut rules = vec![self.ttl_rule()?];
        while !self.begins_next_action() && self.eat_token(&Token::Comma) {
            rules.push(self.ttl_rule()?);
        }
        Ok(Expression::new(if rules.len() == 1 { rules.concat() } else { format!("least({})", rules.join(", ")) }))
    }

    fn ttl_rule(&mut self) -> Result<String> {
        let expiry = self.expression()?;
        self.eat("DELETE");
        let condition = self.after("WHERE", Self::expression)?;
        if self.peek_any(&["TO", "RECOMPRESS", "GROUP BY"]) {
            return Err(self.unsupported("a TTL that does anything but delete rows"));
        }
        Ok(expiry.only_where(condition.as_ref()).to_string())
    }

    /// Whether a comma here would lead to the next action of ALTER TABLE.
    fn begins_next_action(&self) -> bool {
        const VERBS: &[&str] =
            &["ADD", "ALTER", "COMMENT", "DROP", "MATERIALIZE", "MODIFY", "REMOVE", "RENAME", "RESET"];
        VERBS.iter().any(|verb| self.peek_at(1, verb)) && matches!(self.token(2), Token::Word(_))
    }

    pub(super) fn storage(&mut self) -> Result<Storage> {
        const CLAUSES: &[&str] = &[
            "ENGINE",
            "ORDER BY",
            "PRIMARY KEY",
            "PARTITION BY",
            "TTL",
            "SETTINGS",
            "USING heap",
            "WITHOUT OIDS",
            "WITH",
        ];
        let mut storage = Storage::default();
        let mut seen = Vec::new();
        loop {
            self.refuse_any(&["SAMPLE BY", "PARTITION BY RANGE", "PARTITION BY LIST", "PARTITION BY HASH"])?;
            if self.peek_any(&seen) {
                return Err(self.unexpected());
            }
            if self.peek("USING") && !self.peek("USING heap") {
                return Err(self.unsupported("an access method other than heap"));
            }
            let Some(clause) = self.eat_any(CLAUSES) else { return Ok(storage) };
            seen.push(clause);
            match clause {
                "ENGINE" => {
                    self.engine()?;
                    storage.has_engine = true;
                }
                "ORDER BY" => storage.order_by = Some(self.key()?),
                "PRIMARY KEY" => storage.primary_key = Some(self.key()?),
                "PARTITION BY" => storage.partition_by = self.tuple(Self::expression)?,
                "TTL" => storage.ttl = Some(self.ttl()?),
                "SETTINGS" => storage.settings.extend(self.options()?),
                "WITH" => self.storage_options(&mut storage)?,
                _ => {}
            }
        }
    }

    pub(super) fn engine(&mut self) -> Result<()> {
        self.eat_token(&Token::Eq);
        if !self.eat("MergeTree") {
            let refusal = self.unsupported(&format!("table engine {}", self.token(0)));
            return Err(refusal.with_hint("The one engine is MergeTree."));
        }
        if *self.token(0) == Token::LParen {
            self.parenthesized(|_| Ok(()))?;
        }
        Ok(())
    }
}
