//! ALTER, in both dialects.

use drumlin_types::Result;
use sqlparser::ast;
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::{
    AlterRole, Assignment, ColumnChange, ColumnDefinition, ColumnPlace, ColumnValue, Command, Ddl, Name, ObjectAction,
    ObjectKind, SequenceOptions, TableAction,
};

impl Reader {
    pub(super) fn alter(&mut self) -> Result<Command> {
        if self.eat("DEFAULT PRIVILEGES") {
            return Ok(Command::Ddl(Ddl::Grant(self.default_privileges()?).into()));
        }
        let kind = self.object_kind("ALTER")?;
        let if_exists = self.eat("IF EXISTS");
        if kind == ObjectKind::Role {
            return Ok(Command::Ddl(self.alter_role()?.into()));
        }
        self.eat("ONLY");
        let name_start = self.mark();
        let name = self.table_name()?;
        if kind == ObjectKind::Table && self.peek_any(&["UPDATE", "DELETE"]) {
            let table = self.text_since(name_start).to_owned();
            return self.mutation(&table);
        }
        let ddl = match kind {
            ObjectKind::Table | ObjectKind::View | ObjectKind::MaterializedView => {
                let actions = self.list(Self::table_actions)?.into_iter().flatten().collect();
                self.trailing_settings()?;
                Ddl::AlterTable { kind, name, if_exists, actions }
            }
            _ => self.alter_object(kind, name, if_exists)?,
        };
        Ok(Command::Ddl(ddl.into()))
    }

    /// ClickHouse's `SETTINGS mutations_sync = 2` and the like.
    pub(super) fn trailing_settings(&mut self) -> Result<()> {
        self.settings = self.after("SETTINGS", Self::options)?.unwrap_or_default();
        Ok(())
    }

    /// Passes over the partition that some work is limited to. Done to the whole table, the work changes no answer.
    pub(super) fn any_partition(&mut self, clause: &str) -> Result<()> {
        if self.eat(clause) {
            self.eat("ID");
            self.tuple(Self::expression)?;
        }
        Ok(())
    }

    fn alter_object(&mut self, kind: ObjectKind, name: Name, if_exists: bool) -> Result<Ddl> {
        if let Some(action) = self.object_action(kind)? {
            return Ok(Ddl::Alter { kind, name, if_exists, action });
        }
        match kind {
            _ if self.is_at_end() => Err(self.unexpected()),
            ObjectKind::Sequence => Ok(Ddl::AlterSequence { name, if_exists, options: self.sequence_options()? }),
            _ => Err(self.unsupported(&format!("this form of ALTER {}", kind.noun().to_ascii_uppercase()))),
        }
    }

    fn alter_role(&mut self) -> Result<Ddl> {
        let start = self.mark();
        let role = self.role_name()?;
        self.refuse_any(&["IN DATABASE"])?;
        if !self.peek_any(&["RENAME", "SET", "RESET"]) {
            self.eat("WITH");
            return Ok(Ddl::AlterRole(AlterRole { role, options: self.role_options()? }));
        }
        self.go_back_to(start);
        let name = vec![self.identifier()?];
        self.alter_object(ObjectKind::Role, name, false)
    }

    fn object_action(&mut self, kind: ObjectKind) -> Result<Option<ObjectAction>> {
        let has_settings = matches!(kind, ObjectKind::Database | ObjectKind::Role);
        Ok(Some(if self.eat("RENAME TO") {
            ObjectAction::Rename(self.identifier()?)
        } else if self.eat("OWNER TO") {
            ObjectAction::SetOwner(self.role_name()?)
        } else if has_settings && self.eat("SET") {
            ObjectAction::Set(self.assignment()?)
        } else if has_settings && self.eat("RESET") {
            let reset = |name| ObjectAction::Set(Assignment { name, values: Vec::new() });
            self.setting_or_all()?.map_or(ObjectAction::ResetAll, reset)
        } else if self.eat("SET SCHEMA") {
            ObjectAction::SetSchema(self.identifier()?)
        } else {
            return Ok(None);
        }))
    }

    /// ClickHouse's `ALTER TABLE t UPDATE ... WHERE` and `DELETE WHERE`, as the UPDATE and DELETE that they are.
    fn mutation(&mut self, table: &str) -> Result<Command> {
        let is_update = self.expect_any(&["UPDATE", "DELETE"])? == "UPDATE";
        let assignments = match is_update {
            true => self.list(|reader| reader.sqlparser(|parser| parser.parse_assignment()))?,
            false => Vec::new(),
        };
        self.refuse_any(&["IN PARTITION"])?;
        self.expect("WHERE")?;
        let selection = Some(self.expr()?);
        if *self.token(0) == Token::Comma {
            return Err(self.unsupported("more than one change in an ALTER TABLE that updates or deletes"));
        }
        self.trailing_settings()?;
        let outline = if is_update { format!("UPDATE {table} SET a = 1") } else { format!("DELETE FROM {table}") };
        let outline = Self::new(&outline.as_str().into(), crate::lexer::tokenize(&outline)?, None)?;
        let mut statement = outline.read_all(|reader| reader.sqlparser(|parser| parser.parse_statement()))?;
        match &mut statement {
            ast::Statement::Update(update) => (update.assignments, update.selection) = (assignments, selection),
            ast::Statement::Delete(delete) => delete.selection = selection,
            _ => return Err(self.unexpected()),
        }
        Ok(Command::Write(statement.into()))
    }

    /// One clause of ALTER TABLE, which may ask for several changes.
    fn table_actions(&mut self) -> Result<Vec<TableAction>> {
        const UNSUPPORTED: &[&str] = &[
            "ADD PROJECTION",
            "ATTACH",
            "CLEAR",
            "CLUSTER ON",
            "DETACH",
            "DISABLE",
            "DROP PART",
            "DROP PARTITION ID",
            "DROP PROJECTION",
            "ENABLE",
            "FETCH",
            "FORCE",
            "FREEZE",
            "INHERIT",
            "MODIFY SAMPLE",
            "MOVE",
            "REPLACE",
            "ON CLUSTER",
            "SET TABLESPACE",
        ];
        // Every table is logged, and none has triggers, policies or subscribers.
        const WITHOUT_EFFECT: &[&str] = &[
            "DISABLE ROW LEVEL SECURITY",
            "DISABLE TRIGGER ALL",
            "DISABLE TRIGGER USER",
            "ENABLE TRIGGER ALL",
            "ENABLE TRIGGER USER",
            "NO FORCE ROW LEVEL SECURITY",
            "REPLICA IDENTITY DEFAULT",
            "REPLICA IDENTITY FULL",
            "REPLICA IDENTITY NOTHING",
            "SET LOGGED",
            "SET TABLESPACE pg_default",
            "SET UNLOGGED",
            "SET WITHOUT CLUSTER",
            "SET WITHOUT OIDS",
        ];
        if *self.token(0) == Token::LParen && *self.token(1) != Token::LParen {
            return self.parenthesized(Self::table_actions);
        }
        if self.eat_any(WITHOUT_EFFECT).is_some() {
            return Ok(Vec::new());
        }
        self.refuse_any(UNSUPPORTED)?;
        if let Some(action) = self.object_action(ObjectKind::Table)? {
            return Ok(vec![TableAction::Object(action)]);
        }
        if self.eat_any(&["ALTER COLUMN", "MODIFY COLUMN", "ALTER"]).is_some() {
            let if_exists = self.eat("IF EXISTS");
            let name = self.identifier()?;
            let changes = self.column_changes()?.into_iter();
            return Ok(changes
                .map(|change| TableAction::AlterColumn { name: name.clone(), if_exists, change })
                .collect());
        }
        self.table_action().map(|action| vec![action])
    }

    fn table_action(&mut self) -> Result<TableAction> {
        const CLAUSES: &[&str] = &[
            "ADD",
            "DROP",
            "RENAME CONSTRAINT",
            "RENAME",
            "COMMENT COLUMN",
            "VALIDATE CONSTRAINT",
            "MATERIALIZE COLUMN",
            "MATERIALIZE INDEX",
            "MATERIALIZE TTL",
            "MODIFY ORDER BY",
            "MODIFY TTL",
            "MODIFY REFRESH EVERY",
            "REMOVE REFRESH",
            "REMOVE TTL",
            "MODIFY COMMENT",
            "MODIFY SETTING",
            "RESET SETTING",
            "SET",
            "RESET",
        ];
        Ok(match self.expect_any(CLAUSES)? {
            "ADD" => self.add()?,
            "DROP" => self.drop_from_table()?,
            "RENAME CONSTRAINT" => self.renaming().map(|(name, to)| TableAction::RenameConstraint { name, to })?,
            "RENAME" => {
                self.eat("COLUMN");
                let if_exists = self.eat("IF EXISTS");
                self.renaming().map(|(name, to)| TableAction::RenameColumn { name, to, if_exists })?
            }
            "COMMENT COLUMN" => {
                let (if_exists, name) = (self.eat("IF EXISTS"), self.identifier()?);
                TableAction::AlterColumn { name, if_exists, change: ColumnChange::SetComment(Some(self.string()?)) }
            }
            "VALIDATE CONSTRAINT" => TableAction::ValidateConstraint(self.identifier()?),
            "MATERIALIZE INDEX" => {
                let (if_exists, name) = (self.eat("IF EXISTS"), self.label()?);
                self.any_partition("IN PARTITION")?;
                TableAction::MaterializeIndex { if_exists, name }
            }
            "MATERIALIZE COLUMN" => TableAction::AlterColumn {
                name: self.identifier()?,
                if_exists: false,
                change: ColumnChange::Materialize,
            },
            "MATERIALIZE TTL" => TableAction::MaterializeTtl,
            "MODIFY ORDER BY" => TableAction::ModifyOrderBy(self.key()?),
            "MODIFY TTL" => TableAction::ModifyTtl(Some(self.ttl()?)),
            "MODIFY REFRESH EVERY" => TableAction::ModifyRefresh(Some(self.period()?)),
            "REMOVE REFRESH" => TableAction::ModifyRefresh(None),
            "REMOVE TTL" => TableAction::ModifyTtl(None),
            "MODIFY COMMENT" => TableAction::ModifyComment(self.string()?),
            "MODIFY SETTING" => TableAction::ModifySettings(self.options()?),
            "RESET SETTING" => TableAction::ResetSettings(self.list(Self::setting_name)?),
            "SET" => TableAction::ModifySettings(self.parenthesized(Self::options)?),
            _ => TableAction::ResetSettings(self.parenthesized_list(Self::setting_name)?),
        })
    }

    fn renaming(&mut self) -> Result<(String, String)> {
        let name = self.identifier()?;
        self.expect("TO")?;
        Ok((name, self.identifier()?))
    }

    fn add(&mut self) -> Result<TableAction> {
        if self.begins_constraint() {
            return self.table_constraint().map(TableAction::AddConstraint);
        }
        if self.eat("INDEX") {
            let (if_not_exists, index) = (self.eat("IF NOT EXISTS"), self.skip_index()?);
            // The order of indexes changes no answer.
            self.place()?;
            return Ok(TableAction::AddIndex { if_not_exists, index });
        }
        self.eat("COLUMN");
        Ok(TableAction::AddColumn {
            if_not_exists: self.eat("IF NOT EXISTS"),
            column: self.column()?,
            place: self.place()?,
        })
    }

    fn place(&mut self) -> Result<Option<ColumnPlace>> {
        if self.eat("FIRST") {
            Ok(Some(ColumnPlace::First))
        } else {
            Ok(self.after("AFTER", Self::identifier)?.map(ColumnPlace::After))
        }
    }

    fn drop_from_table(&mut self) -> Result<TableAction> {
        let what = self.eat_any(&["PARTITION", "INDEX", "CONSTRAINT", "COLUMN"]);
        if what == Some("PARTITION") {
            let values = (!self.eat("ALL")).then(|| self.tuple(Self::expression));
            return values.transpose().map(TableAction::DropPartition);
        }
        let (if_exists, name, cascade) = (self.eat("IF EXISTS"), self.label()?, self.cascade());
        Ok(match what {
            Some("INDEX") => TableAction::DropIndex { name, if_exists },
            Some("CONSTRAINT") => TableAction::DropConstraint { name, if_exists },
            _ => TableAction::DropColumn { name, if_exists, cascade },
        })
    }

    fn column_changes(&mut self) -> Result<Vec<ColumnChange>> {
        const CLAUSES: &[&str] = &[
            "TYPE",
            "SET DATA TYPE",
            "SET DEFAULT",
            "SET NOT NULL",
            "DROP NOT NULL",
            "DROP DEFAULT",
            "REMOVE DEFAULT",
            "DROP IDENTITY",
            "DROP EXPRESSION",
            "REMOVE MATERIALIZED",
            "REMOVE COMMENT",
            "REMOVE CODEC",
            "SET EXPRESSION AS",
            "SET STATISTICS",
            "SET STORAGE",
            "SET COMPRESSION",
            "ADD",
        ];
        // Hints for PostgreSQL's planner, such as `n_distinct`.
        if *self.token(1) == Token::LParen && self.eat_any(&["SET", "RESET"]).is_some() {
            return self.parenthesized(Self::options).map(|_| Vec::new());
        }
        let Some(clause) = self.eat_any(CLAUSES) else {
            return if self.peek_any(&["SET", "RESTART"]) { self.identity_change() } else { self.redefinition() };
        };
        Ok(vec![match clause {
            "TYPE" | "SET DATA TYPE" => {
                let data_type = self.data_type()?;
                self.collation()?;
                ColumnChange::SetType { data_type, using: self.after("USING", Self::expression)? }
            }
            "SET DEFAULT" => ColumnChange::SetValue(ColumnValue::Default(self.expression()?)),
            "SET EXPRESSION AS" => {
                ColumnChange::SetValue(ColumnValue::Generated(self.parenthesized(Self::expression)?))
            }
            "ADD" => ColumnChange::SetValue(self.column_value()?.ok_or_else(|| self.unexpected())?),
            "SET NOT NULL" | "DROP NOT NULL" => ColumnChange::SetNotNull(clause == "SET NOT NULL"),
            "DROP DEFAULT" | "REMOVE DEFAULT" => ColumnChange::DropDefault,
            "DROP IDENTITY" => ColumnChange::DropIdentity { if_exists: self.eat("IF EXISTS") },
            "DROP EXPRESSION" | "REMOVE MATERIALIZED" => {
                ColumnChange::DropExpression { if_exists: self.eat("IF EXISTS") }
            }
            "REMOVE COMMENT" => ColumnChange::SetComment(None),
            "REMOVE CODEC" => ColumnChange::SetCodec(None),
            // Hints for PostgreSQL's planner and its heap.
            _ => return self.value().map(|_| Vec::new()),
        }])
    }

    fn identity_change(&mut self) -> Result<Vec<ColumnChange>> {
        let (mut always, mut options) = (None, SequenceOptions::default());
        while self.eat("SET") || self.peek("RESTART") {
            if let Some(clause) = self.eat_any(&["GENERATED ALWAYS", "GENERATED BY DEFAULT"]) {
                always = Some(clause == "GENERATED ALWAYS");
            } else if !self.sequence_option(&mut options)? {
                return Err(self.unexpected());
            }
        }
        Ok(vec![ColumnChange::AlterIdentity { always, options }])
    }

    /// ClickHouse's `MODIFY COLUMN name [type] [clauses] [place]`.
    fn redefinition(&mut self) -> Result<Vec<ColumnChange>> {
        let has_type =
            !self.peek_any(&["DEFAULT", "MATERIALIZED", "ALIAS", "COMMENT", "CODEC", "FIRST", "AFTER", "TTL"]);
        let data_type = has_type.then(|| self.data_type()).transpose()?;
        let mut column = ColumnDefinition::default();
        while self.column_clause(&mut column)? {}
        let place = self.place()?;
        if !column.constraints.is_empty()
            || !(self.is_at_end() || matches!(self.token(0), Token::Comma | Token::RParen) || self.peek("SETTINGS"))
        {
            return Err(self.unexpected());
        }
        let changes = [
            column.value.is_some().then_some(ColumnChange::DropDefault).filter(|_| has_type),
            data_type.map(|data_type| ColumnChange::SetType { data_type, using: None }),
            column.nullable.map(|nullable| ColumnChange::SetNotNull(!nullable)),
            column.value.map(ColumnChange::SetValue),
            column.comment.map(|comment| ColumnChange::SetComment(Some(comment))),
            column.codec.map(|codec| ColumnChange::SetCodec(Some(codec))),
            place.map(ColumnChange::Move),
        ];
        Ok(changes.into_iter().flatten().collect())
    }
}
