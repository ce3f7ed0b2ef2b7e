//! CREATE, DROP, and the other statements that change definitions, except for tables' clauses and ALTER.

use drumlin_types::{Result, bail};
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::{
    BYTE_ORDER_COLLATIONS, CommentTarget, CreateIndex, CreateView, Ddl, Expression, IndexDefinition, IndexElement,
    Name, ObjectKind, Options, PERIOD_UNITS, PostgresIndex, QueryText, SequenceOptions, quote_identifier,
};

/// Kinds of objects that PostgreSQL or ClickHouse has and we lack.
const UNSUPPORTED_KINDS: &[&str] = &[
    "ACCESS METHOD",
    "AGGREGATE",
    "CAST",
    "COLLATION",
    "CONSTRAINT TRIGGER",
    "CONVERSION",
    "DICTIONARY",
    "DOMAIN",
    "EVENT TRIGGER",
    "EXTENSION",
    "FOREIGN DATA WRAPPER",
    "FOREIGN TABLE",
    "FUNCTION",
    "LANGUAGE",
    "LARGE OBJECT",
    "OPERATOR",
    "POLICY",
    "PROCEDURE",
    "PUBLICATION",
    "ROUTINE",
    "RULE",
    "SERVER",
    "STATISTICS",
    "SUBSCRIPTION",
    "SYSTEM",
    "TABLESPACE",
    "TEXT SEARCH",
    "TRANSFORM",
    "TRIGGER",
    "TYPE",
    "USER MAPPING",
];

/// A recursive view is a view of a recursive CTE of the same name.
fn recursive(view: CreateView) -> Result<CreateView> {
    let (Some(name), false) = (view.name.last(), view.column_names.is_empty()) else {
        bail!(SYNTAX_ERROR, "a recursive view needs a list of columns")
    };
    let columns: Vec<_> = view.column_names.iter().map(|column| quote_identifier(column)).collect();
    let (name, columns, query) = (quote_identifier(name), columns.join(", "), view.query.text());
    let query = QueryText::new(format!("WITH RECURSIVE {name} ({columns}) AS ({query}) SELECT {columns} FROM {name}"));
    Ok(CreateView { query, ..view })
}

impl Reader {
    pub(super) fn ddl(&mut self) -> Result<Ddl> {
        const VERBS: &[&str] = &[
            "CREATE",
            "REPLACE TABLE",
            "DROP OWNED BY",
            "DROP",
            "TRUNCATE",
            "RENAME TABLE",
            "EXCHANGE TABLES",
            "COMMENT ON",
            "GRANT",
            "REVOKE",
            "REFRESH MATERIALIZED VIEW",
            "REASSIGN OWNED BY",
        ];
        match self.expect_any(VERBS)? {
            "CREATE" => self.create(),
            "REPLACE TABLE" => Ok(Ddl::CreateTable(self.create_table(true, false)?.into())),
            "DROP" => self.drop(),
            "DROP OWNED BY" => Ok(Ddl::DropOwned { roles: self.list(Self::role_name)?, cascade: self.cascade() }),
            "TRUNCATE" => self.truncate(),
            "RENAME TABLE" => self.list(|reader| reader.name_pair("TO")).map(Ddl::RenameTables),
            "EXCHANGE TABLES" => self.name_pair("AND").map(|(first, second)| Ddl::ExchangeTables(first, second)),
            "COMMENT ON" => self.comment(),
            "GRANT" => self.grant(false),
            "REVOKE" => self.grant(true),
            "REASSIGN OWNED BY" => {
                let from = self.list(Self::role_name)?;
                self.expect("TO")?;
                Ok(Ddl::ReassignOwned { from, to: self.role_name()? })
            }
            _ => {
                // A refresh never keeps readers waiting, with or without this word.
                self.eat("CONCURRENTLY");
                Ok(Ddl::Refresh { view: self.name()?, with_data: !self.with_no_data() })
            }
        }
    }

    fn name_pair(&mut self, separator: &str) -> Result<(Name, Name)> {
        let first = self.name()?;
        self.expect(separator)?;
        Ok((first, self.name()?))
    }

    pub(super) fn cascade(&mut self) -> bool {
        self.eat_any(&["CASCADE", "RESTRICT"]) == Some("CASCADE")
    }

    pub(super) fn with_no_data(&mut self) -> bool {
        self.eat_token(&Token::SemiColon);
        self.eat_any(&["WITH NO DATA", "WITH DATA"]) == Some("WITH NO DATA")
    }

    /// The kind of object that `verb` acts on.
    pub(super) fn object_kind(&mut self, verb: &str) -> Result<ObjectKind> {
        if let Some(kind) = UNSUPPORTED_KINDS.iter().find(|kind| self.peek(kind)) {
            return Err(self.unsupported(&format!("{verb} {kind}")));
        }
        if self.eat_any(&["USER", "GROUP"]).is_some() {
            return Ok(ObjectKind::Role);
        }
        ObjectKind::ALL.into_iter().find(|kind| self.eat(kind.noun())).ok_or_else(|| self.unexpected())
    }

    fn create(&mut self) -> Result<Ddl> {
        let or_replace = self.eat("OR REPLACE");
        self.eat_any(&["GLOBAL", "LOCAL"]);
        // Every table is logged, which keeps more than UNLOGGED promises.
        let temporary = self.eat_any(&["TEMP", "TEMPORARY", "UNLOGGED"]).is_some_and(|word| word != "UNLOGGED");
        if self.eat("UNIQUE INDEX") {
            return self.create_index(true).map(Ddl::CreateIndex);
        }
        if self.eat("RECURSIVE VIEW") {
            return self.create_view(or_replace, temporary, false).and_then(recursive).map(Ddl::CreateView);
        }
        let can_log_in = self.peek("USER");
        let kind_start = self.mark();
        match self.object_kind("CREATE")? {
            ObjectKind::Table => Ok(Ddl::CreateTable(self.create_table(or_replace, temporary)?.into())),
            ObjectKind::View => self.create_view(or_replace, temporary, false).map(Ddl::CreateView),
            _ if or_replace => Err(self.syntax_error(kind_start)),
            ObjectKind::Sequence => {
                let if_not_exists = self.eat("IF NOT EXISTS");
                let name = self.name()?;
                Ok(Ddl::CreateSequence { name, if_not_exists, temporary, options: self.sequence_options()? })
            }
            _ if temporary => Err(self.syntax_error(kind_start)),
            ObjectKind::MaterializedView => self.create_view(false, false, true).map(Ddl::CreateView),
            ObjectKind::Index => self.create_index(false).map(Ddl::CreateIndex),
            ObjectKind::Database => self.create_database(),
            ObjectKind::Role => self.create_role(can_log_in).map(Ddl::CreateRole),
            ObjectKind::Schema => {
                let if_not_exists = self.eat("IF NOT EXISTS");
                let name = (!self.peek("AUTHORIZATION")).then(|| self.identifier()).transpose()?;
                let owner = self.after("AUTHORIZATION", Self::role_name)?;
                if self.peek_any(&["CREATE", "GRANT"]) {
                    return Err(self.unsupported("CREATE SCHEMA with statements inside"));
                }
                Ok(Ddl::CreateSchema { name, if_not_exists, owner })
            }
        }
    }

    fn create_database(&mut self) -> Result<Ddl> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.identifier()?;
        if self.eat("ENGINE") {
            self.eat_token(&Token::Eq);
            if !self.eat("DataLakeCatalog") {
                return Err(self.unsupported(&format!("database engine {}", self.token(0))));
            }
            let arguments = self.optional_list(Self::string)?;
            let settings = self.after("SETTINGS", Self::options)?.unwrap_or_default();
            return Ok(Ddl::AttachCatalog { name, if_not_exists, arguments, settings });
        }
        self.eat("WITH");
        let (mut owner, mut options) = (None, Options::new());
        while !self.is_at_end() {
            let option = if self.eat("CONNECTION LIMIT") { "connection_limit".to_owned() } else { self.label()? };
            self.eat_token(&Token::Eq);
            match option.as_str() {
                _ if self.eat("DEFAULT") => {}
                "owner" => owner = Some(self.role_name()?),
                _ => options.push((option, self.value()?)),
            }
        }
        Ok(Ddl::CreateDatabase { name, if_not_exists, owner, options })
    }

    fn create_view(&mut self, or_replace: bool, temporary: bool, materialized: bool) -> Result<CreateView> {
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = self.name()?;
        let is_periodic = materialized && self.eat_any(&["REFRESH EVERY", "REFRESH AFTER"]).is_some();
        let refresh_seconds = is_periodic.then(|| self.period()).transpose()?;
        let (column_names, elements) = match materialized && !matches!(self.token(2), Token::Comma | Token::RParen) {
            true => (Vec::new(), self.optional_list(Self::table_element)?.into_iter().flatten().collect()),
            false => (self.optional_list(Self::identifier)?, Vec::new()),
        };
        let storage = materialized.then(|| self.storage()).transpose()?;
        let options = self.after("WITH", |reader| reader.parenthesized(Self::options))?.unwrap_or_default();
        if materialized && self.peek_any(&["TO", "POPULATE"]) {
            let refusal = self.unsupported("a materialized view that follows inserts");
            return Err(
                refusal.with_hint("Create it without this clause, and use REFRESH EVERY or REFRESH MATERIALIZED VIEW.")
            );
        }
        self.expect("AS")?;
        let query = self.query_text()?;
        let with_no_data = materialized && self.with_no_data();
        self.refuse_any(&["WITH CHECK OPTION", "WITH LOCAL CHECK OPTION", "WITH CASCADED CHECK OPTION"])?;
        let mut view = CreateView {
            name,
            or_replace,
            if_not_exists,
            temporary,
            column_names,
            options,
            query,
            storage,
            elements,
            refresh_seconds,
            with_no_data,
        };
        super::dumped::apply_view_options(&mut view).map(|()| view)
    }

    /// The seconds of `1 HOUR 30 MINUTES`.
    pub(super) fn period(&mut self) -> Result<u32> {
        let mut seconds = 0_i64;
        while seconds == 0 || self.is_at_number() {
            let count = self.integer()?;
            let unit = PERIOD_UNITS.into_iter().find(|(unit, _)| self.eat(unit) || self.eat(&format!("{unit}S")));
            let (_, length) = unit.ok_or_else(|| self.unexpected())?;
            seconds = seconds.saturating_add(count.saturating_mul(length.into()));
            if count <= 0 || seconds > u32::MAX.into() {
                bail!(INVALID_PARAMETER_VALUE, "the interval of a refresh is out of range");
            }
        }
        self.refuse_any(&["OFFSET", "RANDOMIZE", "DEPENDS ON", "APPEND"])?;
        Ok(seconds as u32)
    }

    fn create_index(&mut self, unique: bool) -> Result<CreateIndex> {
        self.eat("CONCURRENTLY");
        let if_not_exists = self.eat("IF NOT EXISTS");
        let name = (!self.peek("ON")).then(|| self.identifier()).transpose()?;
        self.expect("ON")?;
        let table = self.table_name()?;
        let method = self.after("USING", Self::identifier)?.unwrap_or_else(|| "btree".to_owned());
        let elements = self.parenthesized_list(Self::index_element)?;
        if let Some(name) = name.clone().filter(|_| !unique && self.peek("TYPE")) {
            let index =
                self.skip_index_method(name, elements.into_iter().map(|element| element.expression).collect())?;
            return Ok(CreateIndex { table, if_not_exists, index: IndexDefinition::Skip(index) });
        }
        let include = self.after("INCLUDE", |reader| reader.parenthesized_list(Self::identifier))?.unwrap_or_default();
        self.index_parameters()?;
        let predicate = self.after("WHERE", Self::expression)?;
        let index = PostgresIndex { name, unique, method, elements, include, predicate };
        Ok(CreateIndex { table, if_not_exists, index: IndexDefinition::Postgres(index) })
    }

    /// Clauses that tune the pages of PostgreSQL's indexes, and mean nothing for ours.
    pub(super) fn index_parameters(&mut self) -> Result<()> {
        self.refuse_any(&["NULLS NOT DISTINCT"])?;
        self.eat("NULLS DISTINCT");
        self.after("WITH", |reader| reader.parenthesized(Self::options))?;
        self.eat_any(&["TABLESPACE pg_default", "USING INDEX TABLESPACE pg_default"]);
        Ok(())
    }

    fn index_element(&mut self) -> Result<IndexElement> {
        let expression = match self.token(0) {
            Token::LParen => self.parenthesized(Self::expression)?,
            _ if self.peek_at(1, "COLLATE") => Expression::column(&self.identifier()?),
            _ => self.expression()?,
        };
        self.collation()?;
        let has_class = matches!(self.token(0), Token::Word(_)) && !self.peek_any(&["ASC", "DESC", "NULLS"]);
        let operator_class = has_class.then(|| self.name()).transpose()?.and_then(|mut name| name.pop());
        if has_class && *self.token(0) == Token::LParen {
            return Err(self.unsupported("an operator class with parameters"));
        }
        let descending = self.eat_any(&["ASC", "DESC"]) == Some("DESC");
        let nulls_first =
            self.eat_any(&["NULLS FIRST", "NULLS LAST"]).map_or(descending, |nulls| nulls == "NULLS FIRST");
        Ok(IndexElement { expression, operator_class, descending, nulls_first })
    }

    pub(super) fn collation(&mut self) -> Result<()> {
        match self.after("COLLATE", Self::name)?.and_then(|mut name| name.pop()) {
            Some(name) if !BYTE_ORDER_COLLATIONS.contains(&name.as_str()) => {
                Err(self.unsupported(&format!("collation \"{name}\"")))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn sequence_options(&mut self) -> Result<SequenceOptions> {
        let mut options = SequenceOptions::default();
        while self.sequence_option(&mut options)? {}
        Ok(options)
    }

    /// Reads one option, and says whether there was one.
    pub(super) fn sequence_option(&mut self, options: &mut SequenceOptions) -> Result<bool> {
        const CLAUSES: &[&str] = &[
            "AS",
            "INCREMENT",
            "MINVALUE",
            "NO MINVALUE",
            "MAXVALUE",
            "NO MAXVALUE",
            "START",
            "RESTART",
            "CACHE",
            "CYCLE",
            "NO CYCLE",
            "OWNED BY NONE",
            "OWNED BY",
            "SEQUENCE NAME",
        ];
        let Some(clause) = self.eat_any(CLAUSES) else { return Ok(false) };
        self.eat_any(&["BY", "WITH"]);
        match clause {
            "AS" => options.data_type = Some(self.data_type()?),
            "INCREMENT" => options.increment = Some(self.integer()?),
            "MINVALUE" => options.min = Some(Some(self.integer()?)),
            "NO MINVALUE" => options.min = Some(None),
            "MAXVALUE" => options.max = Some(Some(self.integer()?)),
            "NO MAXVALUE" => options.max = Some(None),
            "START" => options.start = Some(self.integer()?),
            "RESTART" => options.restart = Some(self.is_at_number().then(|| self.integer()).transpose()?),
            "CACHE" => options.cache = Some(self.integer()?),
            "OWNED BY NONE" => options.owned_by = Some(None),
            "OWNED BY" => options.owned_by = Some(Some(self.name()?)),
            "SEQUENCE NAME" => options.name = Some(self.name()?),
            _ => options.cycle = Some(clause == "CYCLE"),
        }
        Ok(true)
    }

    fn drop(&mut self) -> Result<Ddl> {
        self.eat("TEMPORARY");
        let kind = self.object_kind("DROP")?;
        if kind == ObjectKind::Index {
            self.eat("CONCURRENTLY");
        }
        let if_exists = self.eat("IF EXISTS");
        let names = self.list(Self::name)?;
        if let ([name], ObjectKind::Index) = (names.as_slice(), kind)
            && self.eat("ON")
        {
            let actions = vec![crate::TableAction::DropIndex { name: name.join("."), if_exists }];
            return Ok(Ddl::AlterTable { kind: ObjectKind::Table, name: self.name()?, if_exists: false, actions });
        }
        let mut cascade = self.cascade();
        if kind == ObjectKind::Database && (self.eat("WITH") || *self.token(0) == Token::LParen) {
            self.parenthesized(|reader| reader.expect("FORCE"))?;
            cascade = true;
        }
        self.eat_any(&["SYNC", "NO DELAY"]);
        Ok(Ddl::Drop { kind, names, if_exists, cascade })
    }

    fn truncate(&mut self) -> Result<Ddl> {
        self.eat("TABLE");
        let if_exists = self.eat("IF EXISTS");
        let tables = self.list(Self::table_name)?;
        let restart_identity = self.eat_any(&["RESTART IDENTITY", "CONTINUE IDENTITY"]) == Some("RESTART IDENTITY");
        // Without foreign keys there is nothing to cascade to.
        self.cascade();
        Ok(Ddl::Truncate { tables, if_exists, restart_identity })
    }

    fn comment(&mut self) -> Result<Ddl> {
        let target = if self.eat("COLUMN") {
            let mut table = self.name()?;
            let column = table.pop().filter(|_| !table.is_empty());
            let Some(column) = column else { bail!(SYNTAX_ERROR, "column name must be qualified") };
            CommentTarget::Column { table, column }
        } else if self.eat("CONSTRAINT") {
            let name = self.identifier()?;
            self.expect("ON")?;
            CommentTarget::Constraint { table: self.name()?, name }
        } else {
            CommentTarget::Object(self.object_kind("COMMENT ON")?, self.name()?)
        };
        self.expect("IS")?;
        let text = (!self.eat("NULL")).then(|| self.string()).transpose()?;
        Ok(Ddl::Comment { target, text: text.filter(|text| !text.is_empty()) })
    }
}
