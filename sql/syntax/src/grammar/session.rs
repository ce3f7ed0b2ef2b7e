//! Transactions, settings, prepared statements and cursors.

use drumlin_types::Result;
use sqlparser::tokenizer::Token;

use super::reader::Reader;
use crate::{
    Assignment, Command, Discard, FetchDirection, SessionCommand, Statement, TransactionCommand, TransactionModes,
};

/// Settings that the standard spells as several words.
const SPELLED_SETTINGS: &[(&str, &str)] = &[
    ("TIME ZONE", "timezone"),
    ("SESSION AUTHORIZATION", "session_authorization"),
    ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
];

const TRANSACTION_MODES: &[(&str, &str, &str)] = &[
    ("ISOLATION LEVEL SERIALIZABLE", "transaction_isolation", "serializable"),
    ("ISOLATION LEVEL REPEATABLE READ", "transaction_isolation", "repeatable read"),
    ("ISOLATION LEVEL READ COMMITTED", "transaction_isolation", "read committed"),
    ("ISOLATION LEVEL READ UNCOMMITTED", "transaction_isolation", "read uncommitted"),
    ("READ ONLY", "transaction_read_only", "on"),
    ("READ WRITE", "transaction_read_only", "off"),
    ("DEFERRABLE", "transaction_deferrable", "on"),
    ("NOT DEFERRABLE", "transaction_deferrable", "off"),
];

impl Reader {
    pub(super) fn transaction_command(&mut self) -> Result<Option<TransactionCommand>> {
        self.refuse_any(&["COMMIT PREPARED", "ROLLBACK PREPARED", "PREPARE TRANSACTION"])?;
        if self.eat("SAVEPOINT") {
            return Ok(Some(TransactionCommand::Savepoint(self.identifier()?)));
        }
        if self.eat("RELEASE") {
            return Ok(Some(TransactionCommand::Release(self.savepoint()?)));
        }
        let Some(verb) = self.eat_any(&["BEGIN", "START TRANSACTION", "COMMIT", "END", "ROLLBACK", "ABORT"]) else {
            return Ok(None);
        };
        self.eat_any(&["WORK", "TRANSACTION"]);
        Ok(Some(match verb {
            "BEGIN" | "START TRANSACTION" => TransactionCommand::Begin { modes: self.transaction_modes(), tag: verb },
            "COMMIT" | "END" => TransactionCommand::Commit { chain: self.chain() },
            _ if self.eat("TO") => TransactionCommand::RollbackTo(self.savepoint()?),
            _ => TransactionCommand::Rollback { chain: self.chain() },
        }))
    }

    fn savepoint(&mut self) -> Result<String> {
        if *self.token(1) != Token::EOF {
            self.eat("SAVEPOINT");
        }
        self.identifier()
    }

    fn chain(&mut self) -> bool {
        self.eat_any(&["AND CHAIN", "AND NO CHAIN"]) == Some("AND CHAIN")
    }

    fn transaction_modes(&mut self) -> TransactionModes {
        let mut modes = Vec::new();
        while let Some((_, setting, value)) = TRANSACTION_MODES.iter().find(|(phrase, ..)| self.eat(phrase)) {
            modes.push((*setting, *value));
            self.eat_token(&Token::Comma);
        }
        modes
    }

    pub(super) fn session_command(&mut self) -> Result<Option<SessionCommand>> {
        const VERBS: &[&str] = &[
            "SET",
            "RESET",
            "SHOW",
            "USE",
            "PREPARE",
            "EXECUTE",
            "DEALLOCATE",
            "DISCARD",
            "DECLARE",
            "FETCH",
            "MOVE",
            "CLOSE",
            "UNLISTEN",
        ];
        let Some(verb) = self.eat_any(VERBS) else { return Ok(None) };
        Ok(Some(match verb {
            "SET" => self.set()?,
            "RESET" => SessionCommand::Reset(self.setting_or_all()?),
            "SHOW" => SessionCommand::Show(self.setting_or_all()?),
            // ClickHouse's databases are our schemas.
            "USE" => SessionCommand::Set { assignments: vec![assign("search_path", self.identifier()?)], local: false },
            "PREPARE" => self.prepare()?,
            "EXECUTE" => self.execute()?,
            "DEALLOCATE" => {
                if *self.token(1) != Token::EOF {
                    self.eat("PREPARE");
                }
                SessionCommand::Deallocate(self.identifier_or_all()?)
            }
            "DISCARD" => {
                SessionCommand::Discard(match self.expect_any(&["ALL", "PLANS", "SEQUENCES", "TEMP", "TEMPORARY"])? {
                    "ALL" => Discard::All,
                    "PLANS" => Discard::Plans,
                    "SEQUENCES" => Discard::Sequences,
                    _ => Discard::Temporary,
                })
            }
            "DECLARE" => self.declare()?,
            "CLOSE" => SessionCommand::Close(self.identifier_or_all()?),
            "UNLISTEN" => {
                if !self.eat_token(&Token::Mul) {
                    self.identifier()?;
                }
                SessionCommand::Unlisten
            }
            _ => {
                let direction = self.fetch_direction()?;
                self.eat_any(&["FROM", "IN"]);
                SessionCommand::Fetch { cursor: self.identifier()?, direction, only_move: verb == "MOVE" }
            }
        }))
    }

    fn identifier_or_all(&mut self) -> Result<Option<String>> {
        (!self.eat("ALL")).then(|| self.identifier()).transpose()
    }

    pub(super) fn setting_or_all(&mut self) -> Result<Option<String>> {
        match SPELLED_SETTINGS.iter().find(|(phrase, _)| self.eat(phrase)) {
            Some((_, name)) => Ok(Some((*name).to_owned())),
            None => (!self.eat("ALL")).then(|| self.setting_name()).transpose(),
        }
    }

    fn set(&mut self) -> Result<SessionCommand> {
        let local = self.eat("LOCAL");
        if !self.peek_any(&["SESSION AUTHORIZATION", "SESSION CHARACTERISTICS"]) {
            self.eat("SESSION");
        }
        if self.eat("TRANSACTION") {
            self.refuse_any(&["SNAPSHOT"])?;
            return Ok(SessionCommand::SetTransaction(self.transaction_modes()));
        }
        if self.eat("CONSTRAINTS") {
            if !self.eat("ALL") {
                self.list(Self::name)?;
            }
            self.expect_any(&["DEFERRED", "IMMEDIATE"])?;
            return Ok(SessionCommand::SetConstraints);
        }
        let assignments = if self.eat("SESSION CHARACTERISTICS AS TRANSACTION") {
            let modes = self.transaction_modes().into_iter();
            modes.map(|(name, value)| assign(&format!("default_{name}"), value.to_owned())).collect()
        } else {
            self.list(Self::assignment)?
        };
        Ok(SessionCommand::Set { assignments, local })
    }

    pub(super) fn assignment(&mut self) -> Result<Assignment> {
        const BARE: &[(&str, &str)] = &[("ROLE", "role"), ("NAMES", "client_encoding"), ("SCHEMA", "search_path")];
        let has_operator = *self.token(1) == Token::Eq || self.peek_at(1, "TO");
        let spelled = SPELLED_SETTINGS.iter().chain(BARE).find(|(phrase, _)| !has_operator && self.eat(phrase));
        let name = match spelled {
            Some((_, name)) => (*name).to_owned(),
            None => self.setting_name()?,
        };
        if spelled.is_none() && !self.eat("TO") {
            self.expect_token(&Token::Eq)?;
        }
        if self.eat("DEFAULT") || (name == "timezone" && self.eat("LOCAL")) {
            return Ok(Assignment { name, values: Vec::new() });
        }
        if name == "timezone" && self.eat("INTERVAL") {
            let offset = self.string()?;
            self.eat_any(&["HOUR TO MINUTE", "HOUR"]);
            return Ok(assign(&name, posix_zone(offset.trim())));
        }
        // A comma goes on with this setting's list, unless ClickHouse's next `name = value` follows.
        let mut values = vec![self.value()?];
        while *self.token(2) != Token::Eq && self.eat_token(&Token::Comma) {
            values.push(self.value()?);
        }
        Ok(Assignment { name, values })
    }

    fn prepare(&mut self) -> Result<SessionCommand> {
        let name = self.identifier()?;
        let parameter_types = self.optional_list(Self::data_type)?;
        self.expect("AS")?;
        Ok(SessionCommand::Prepare { name, parameter_types, statement: self.inner_statement()? })
    }

    pub(super) fn execute(&mut self) -> Result<SessionCommand> {
        Ok(SessionCommand::Execute { name: self.identifier()?, arguments: self.optional_list(Self::expr)? })
    }

    fn inner_statement(&mut self) -> Result<Statement> {
        let command = self.plannable()?;
        let settings = std::mem::take(&mut self.settings);
        Ok(Statement { command, settings, source: self.source.clone(), range: self.bytes_since(0) })
    }

    fn declare(&mut self) -> Result<SessionCommand> {
        let name = self.identifier()?;
        let mut scroll = None;

        while let Some(word) = self.eat_any(&["ASENSITIVE", "INSENSITIVE", "NO SCROLL", "SCROLL"]) {
            scroll = word.ends_with("SCROLL").then_some(word == "SCROLL").or(scroll);
        }
        self.expect("CURSOR")?;
        let hold = self.eat_any(&["WITH HOLD", "WITHOUT HOLD"]) == Some("WITH HOLD");
        self.expect("FOR")?;
        let query = self.inner_statement()?;
        if !matches!(query.command, Command::Query(_)) {
            return Err(self.unsupported("a cursor over a statement that writes"));
        }
        Ok(SessionCommand::Declare { name, scroll, hold, query })
    }

    fn fetch_direction(&mut self) -> Result<FetchDirection> {
        // A lone word is the cursor's name.
        if *self.token(1) == Token::EOF {
            return Ok(FetchDirection::Count(1));
        }
        let word = self.eat_any(&["NEXT", "PRIOR", "FIRST", "LAST", "ABSOLUTE", "RELATIVE", "FORWARD", "BACKWARD"]);
        Ok(match word {
            Some("NEXT") => FetchDirection::Count(1),
            Some("PRIOR") => FetchDirection::Count(-1),
            Some("FIRST") => FetchDirection::Absolute(1),
            Some("LAST") => FetchDirection::Absolute(-1),
            Some("ABSOLUTE") => FetchDirection::Absolute(self.integer()?),
            Some("RELATIVE") => FetchDirection::Relative(self.integer()?),
            _ => {
                let count = match self.eat("ALL") {
                    true => i64::MAX,
                    false if self.is_at_number() => self.integer()?,
                    false => 1,
                };
                FetchDirection::Count(if word == Some("BACKWARD") { count.saturating_neg() } else { count })
            }
        })
    }
}

/// POSIX counts an offset westward.
fn posix_zone(offset: &str) -> String {
    let (east, west) = if offset.starts_with('-') { ('-', '+') } else { ('+', '-') };
    let distance = offset.trim_start_matches(['+', '-']);
    format!("<{east}{distance}>{west}{distance}")
}

fn assign(name: &str, value: String) -> Assignment {
    Assignment { name: name.to_owned(), values: vec![value] }
}
