//! A session's settings, which roll back with its transactions.

mod definitions;
mod listing;
mod values;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use drumlin_catalog::{Catalog, Oid};
use drumlin_syntax::{quote_identifier, split_list};
use drumlin_types::{Error, Format, IntervalStyle, Result, Zone, bail, error};
use itertools::Itertools;

pub(crate) use self::definitions::DEFINITIONS;
use self::definitions::{Kind, definition, only_unlocks_a_feature};
use self::values::{MILLISECONDS, read_quantity};
use crate::handle::Severity;

/// A transaction's modes. Until one is set, it follows the setting of the same name with `default_` before it.
const TRANSACTION_MODES: [&str; 3] = ["transaction_isolation", "transaction_read_only", "transaction_deferrable"];

/// One state of the settings. The fields are read from `texts`, so that statements need not parse anything.
#[derive(Clone, Debug)]
pub(crate) struct Settings {
    /// Those that were set, by folded name, as SHOW prints them.
    texts: BTreeMap<String, String>,
    pub session_user: Oid,
    /// The session user, unless `SET ROLE` chose another.
    pub current_user: Oid,
    pub format: Arc<Format>,
    pub search_path: Arc<[String]>,
    pub statement_timeout: Option<Duration>,
    pub lock_timeout: Option<Duration>,
    pub idle_in_transaction_timeout: Option<Duration>,
    pub idle_timeout: Option<Duration>,
    pub repeatable_read: bool,
    pub read_only: bool,
    pub severity_min: Severity,
    /// `None` means all of the server's.
    pub threads: Option<usize>,
    pub memory_bytes_max: Option<usize>,
    pub use_indexes: bool,
    pub use_pushdown: bool,
    pub plan_options: drumlin_planner::PlanOptions,
    pub use_remote_cache: bool,
    pub log_queries: bool,
    /// They include a statement's SETTINGS clause.
    pub is_for_one_statement: bool,
}

pub(crate) fn unknown_setting(name: &str) -> Error {
    error!(UNDEFINED_OBJECT, "unrecognized configuration parameter \"{name}\"")
}

/// The name as SHOW heads its column.
pub(crate) fn spelling(name: &str) -> &str {
    definition(name).map_or(name, |definition| definition.name)
}

/// The one text that the values of `SET name = a, b` make. `None` stands for DEFAULT.
pub(crate) fn join_values(name: &str, values: &[String]) -> Result<Option<String>> {
    Ok(match (name, values) {
        (_, []) => None,
        ("search_path", _) => Some(values.iter().map(|schema| quote_identifier(schema)).join(", ")),
        ("datestyle", _) | (_, [_]) => Some(values.join(", ")),
        _ => bail!(INVALID_PARAMETER_VALUE, "SET {name} takes only one argument"),
    })
}

impl Settings {
    pub fn new(user: Oid) -> Result<Self> {
        Self::read(BTreeMap::new(), user, user)
    }

    fn read(texts: BTreeMap<String, String>, session_user: Oid, current_user: Oid) -> Result<Self> {
        let text = |name: &str| text_of(&texts, name).unwrap_or_default();
        let milliseconds = |name: &str| read_quantity(text(name), MILLISECONDS).filter(|count| *count > 0);
        let duration = |name: &str| milliseconds(name).map(|count| Duration::from_millis(count.unsigned_abs()));
        let count = |name: &str| text(name).parse().ok().filter(|count: &usize| *count > 0);
        let format = Format {
            zone: Zone::parse_setting(text("timezone"))?,
            date_style: drumlin_types::DateStyle::default().apply(text("datestyle"))?,
            interval_style: IntervalStyle::parse(text("intervalstyle"))?,
            extra_float_digits: text("extra_float_digits").parse().unwrap_or_default(),
            escape_bytea: text("bytea_output") == "escape",
            ..Format::default()
        };
        let clickhouse_timeout = count("max_execution_time").map(|seconds| Duration::from_secs(seconds as u64));
        Ok(Self {
            session_user,
            current_user,
            format: Arc::new(format),
            search_path: split_list(text("search_path"), ',').unwrap_or_default().into(),
            statement_timeout: duration("statement_timeout").into_iter().chain(clickhouse_timeout).min(),
            lock_timeout: duration("lock_timeout"),
            idle_in_transaction_timeout: duration("idle_in_transaction_session_timeout"),
            idle_timeout: duration("idle_session_timeout"),
            repeatable_read: text("transaction_isolation") == "repeatable read",
            read_only: text("transaction_read_only") == "on",
            severity_min: match text("client_min_messages") {
                "error" => Severity::Info,
                "warning" => Severity::Warning,
                _ => Severity::Notice,
            },
            threads: count("max_threads"),
            memory_bytes_max: count("max_memory_usage"),
            use_indexes: text("use_indexes") == "on" && text("use_skip_indexes") == "on",
            use_pushdown: text("use_pushdown") == "on",
            plan_options: drumlin_planner::PlanOptions {
                use_optimizer: text("use_optimizer") == "on",
                enable_hashjoin: text("enable_hashjoin") == "on",
            },
            use_remote_cache: text("use_remote_cache") == "on",
            log_queries: text("log_queries") == "on",
            is_for_one_statement: false,
            texts,
        })
    }

    /// Gives a read-only setting the value that the server was started with.
    pub fn with_fact(mut self, name: &str, value: impl ToString) -> Self {
        self.texts.insert(name.to_owned(), value.to_string());
        self
    }

    /// A setting as SHOW prints it. `name` is folded.
    pub fn show(&self, catalog: &Catalog, name: &str) -> Option<String> {
        match name {
            "session_authorization" => catalog.role(self.session_user).map(|role| role.name.clone()),
            "is_superuser" => Some(values::on_or_off(catalog.role(self.current_user)?.superuser).to_owned()),
            _ => text_of(&self.texts, name).map(str::to_owned),
        }
    }

    /// These settings with one changed. `login_role` limits whom `session_authorization` may name.
    pub fn with(&self, catalog: &Catalog, login_role: Oid, name: &str, value: &str) -> Result<Self> {
        let name = if name == "session_timezone" { "timezone" } else { name };
        let (mut texts, mut session_user, mut current_user) =
            (self.texts.clone(), self.session_user, self.current_user);
        let role = || {
            catalog.role_named(value).ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "role \"{value}\" does not exist"))
        };
        let text = match definition(name) {
            None if name.contains('.') || only_unlocks_a_feature(name) => value.to_owned(),
            None => return Err(unknown_setting(name)),
            Some(definition) if !matches!(definition.kind, Kind::Role) => {
                definition.check(value, text_of(&texts, name).unwrap_or_default())?
            }
            Some(_) if name == "role" => {
                current_user = if value == "none" { session_user } else { role()?.oid };
                if !catalog.may_become(session_user, current_user) {
                    bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set role \"{value}\"");
                }
                value.to_owned()
            }
            Some(_) => {
                (session_user, current_user) = (role()?.oid, role()?.oid);
                if session_user != login_role && !catalog.role(login_role).is_some_and(|role| role.superuser) {
                    bail!(INSUFFICIENT_PRIVILEGE, "permission denied to set session authorization \"{value}\"");
                }
                texts.remove("role");
                value.to_owned()
            }
        };
        texts.insert(name.to_owned(), text);
        Self::read(texts, session_user, current_user)
    }

    /// These settings under a statement's SETTINGS clause.
    pub fn for_statement(self: Arc<Self>, catalog: &Catalog, clause: &[(String, String)]) -> Result<Arc<Self>> {
        clause.iter().try_fold(self, |settings, (name, value)| {
            if name.contains("transaction_") || matches!(name.as_str(), "role" | "session_authorization") {
                bail!(CANT_CHANGE_RUNTIME_PARAM, "parameter \"{name}\" cannot be set for one statement");
            }
            Ok(Arc::new(Self {
                is_for_one_statement: true,
                ..settings.with(catalog, settings.session_user, name, value)?
            }))
        })
    }
}

fn text_of<'a>(texts: &'a BTreeMap<String, String>, name: &str) -> Option<&'a str> {
    match texts.get(name) {
        Some(text) => Some(text),
        None if TRANSACTION_MODES.contains(&name) => text_of(texts, &format!("default_{name}")),
        None => definition(name).map(|definition| definition.default),
    }
}

/// A state that a transaction can return to.
#[derive(Clone)]
pub(crate) struct SettingsMark {
    /// In force now.
    current: Arc<Settings>,
    /// In force once the transaction commits: `current` without what was set locally.
    lasting: Arc<Settings>,
}

pub(crate) struct SessionSettings {
    now: SettingsMark,
    /// In force if the transaction rolls back.
    committed: Arc<Settings>,
    /// What RESET returns to.
    initial: Arc<Settings>,
    /// The transaction has read something, so its isolation is settled.
    pub has_snapshot: bool,
}

impl SessionSettings {
    pub fn new(initial: Settings) -> Self {
        let initial = Arc::new(initial);
        let now = SettingsMark { current: initial.clone(), lasting: initial.clone() };
        Self { now, committed: initial.clone(), initial, has_snapshot: false }
    }

    pub fn current(&self) -> &Arc<Settings> {
        &self.now.current
    }

    /// `name` is folded, and no value means the session's first.
    pub fn set(&mut self, catalog: &Catalog, name: &str, value: Option<&str>, local: bool) -> Result<()> {
        let first_value = self.initial.show(catalog, name);
        let value = value.or(first_value.as_deref()).unwrap_or_default();
        let change = |settings: &Settings| settings.with(catalog, self.initial.session_user, name, value).map(Arc::new);
        let (before, mut after) = (&self.now.current, change(&self.now.current)?);
        let is_mode = TRANSACTION_MODES.contains(&name);
        if is_mode && self.has_snapshot && after.repeatable_read != before.repeatable_read {
            bail!(ACTIVE_SQL_TRANSACTION, "SET TRANSACTION ISOLATION LEVEL must be called before any query");
        }
        if is_mode && self.has_snapshot && before.read_only && !after.read_only {
            bail!(ACTIVE_SQL_TRANSACTION, "transaction read-write mode must be set before any query");
        }
        if !local && !is_mode {
            self.now.lasting =
                if Arc::ptr_eq(before, &self.now.lasting) { after.clone() } else { change(&self.now.lasting)? };
        }
        if name.starts_with("default_transaction_") {
            after = keep_modes(catalog, before, after)?;
        }
        self.now.current = after;
        Ok(())
    }

    /// As in PostgreSQL, this leaves the role and the running transaction's modes alone.
    pub fn reset_all(&mut self, catalog: &Catalog) -> Result<()> {
        let reset = |settings: &Settings| {
            let mut texts = self.initial.texts.clone();
            texts.remove("role");
            texts.extend(settings.texts.get_key_value("role").map(|(name, role)| (name.clone(), role.clone())));
            Settings::read(texts, settings.session_user, settings.current_user).map(Arc::new)
        };
        let current = keep_modes(catalog, &self.now.current, reset(&self.now.current)?)?;
        self.now = SettingsMark { current, lasting: reset(&self.now.lasting)? };
        Ok(())
    }

    /// Returns to the session's first settings and role.
    pub fn discard(&mut self) {
        self.now = SettingsMark { current: self.initial.clone(), lasting: self.initial.clone() };
    }

    pub fn mark(&self) -> SettingsMark {
        self.now.clone()
    }

    pub fn roll_back_to(&mut self, mark: &SettingsMark) {
        self.now = mark.clone();
    }

    pub fn end_transaction(&mut self, committed: bool) {
        if committed {
            self.committed = self.now.lasting.clone();
        }
        self.now = SettingsMark { current: self.committed.clone(), lasting: self.committed.clone() };
        self.has_snapshot = false;
    }
}

/// `after`, with the modes that the running transaction had under `before`.
fn keep_modes(catalog: &Catalog, before: &Settings, after: Arc<Settings>) -> Result<Arc<Settings>> {
    let mut texts = after.texts.clone();
    texts.extend(TRANSACTION_MODES.map(|mode| (mode.to_owned(), before.show(catalog, mode).unwrap_or_default())));
    Settings::read(texts, after.session_user, after.current_user).map(Arc::new)
}
