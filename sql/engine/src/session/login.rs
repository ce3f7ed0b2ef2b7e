//! The start and the end of a session.

use std::collections::HashMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use drumlin_catalog::{Authority, Catalog, Database, Oid, Privileges, Relation, Role};
use drumlin_syntax::Options;
use drumlin_types::{Result, bail, error};

use super::Session;
use crate::ddl;
use crate::engine::Server;
use crate::handle::{SessionHandle, Severity};
use crate::namespace::Namespace;
use crate::settings::Settings;
use crate::transaction::Transactions;

pub struct Startup {
    /// All of the startup packet: `user`, `database`, `options`, and settings.
    pub parameters: Vec<(String, String)>,
    pub client_address: Option<SocketAddr>,
    /// The server's limit, to be shown as `max_connections`.
    pub connections_max: usize,
}

impl Session {
    pub(super) fn new(server: &Arc<Server>, handle: Arc<SessionHandle>, namespace: Arc<Namespace>) -> Self {
        Self {
            server: server.clone(),
            transactions: Transactions::new(server.store.clone(), handle.clone()),
            handle,
            namespace,
            prepared: HashMap::new(),
            cursors: HashMap::new(),
            reported: HashMap::new(),
            reported_from: None,
        }
    }

    /// Runs the server's own `sql` on a relation, as its owner and under one setting, in a transaction of its own.
    pub(crate) async fn run_as_owner(
        server: &Arc<Server>,
        catalog: &Catalog,
        relation: &Relation,
        (name, value): (&str, &str),
        sql: &str,
    ) -> Result<()> {
        let Some(schema) = catalog.schema(relation.schema).filter(|schema| !schema.temporary) else { return Ok(()) };
        let settings = Settings::new(relation.owner)?.with(catalog, relation.owner, name, value)?;
        let mut session = Self::start(server, schema.database, settings, None)?;
        for statement in session.parse(sql)? {
            session.run(statement).await?;
        }
        session.sync().await
    }

    fn start(
        server: &Arc<Server>,
        database: Oid,
        settings: Settings,
        client_address: Option<SocketAddr>,
    ) -> Result<Self> {
        let next_id = || (server.last_process_id.fetch_add(1, Relaxed).wrapping_add(1)) & i32::MAX;
        let process_id =
            std::iter::repeat_with(next_id).find(|id| *id > 0 && !server.sessions.contains_key(id)).unwrap_or(1);
        let handle = Arc::new(SessionHandle::new(process_id, database, settings, client_address));
        let namespace = Namespace::of(None, server.latest_catalog()?, &handle, &handle.current_settings());
        server.sessions.insert(process_id, handle.clone());
        Ok(Self::new(server, handle, namespace))
    }

    pub(crate) fn connect(server: &Arc<Server>, startup: Startup) -> Result<Self> {
        let parameter = |name: &str| {
            startup
                .parameters
                .iter()
                .find(|(key, value)| key == name && !value.is_empty())
                .map(|(_, value)| value.as_str())
        };
        let catalog = server.latest_catalog()?;
        let user = parameter("user").unwrap_or_default();
        let role = catalog.role_named(user).filter(|role| role.login);
        let role = role
            .ok_or_else(|| error!(INVALID_AUTHORIZATION_SPECIFICATION, "role \"{user}\" is not permitted to log in"))?;
        let database = catalog.require_database(parameter("database").unwrap_or(user))?;
        if !Authority::new(&catalog, database.oid, role.oid).on_database(database).contains(Privileges::CONNECT) {
            let denied = error!(INSUFFICIENT_PRIVILEGE, "permission denied for database \"{}\"", database.name);
            return Err(denied.with_detail("User does not have CONNECT privilege."));
        }
        if parameter("replication").is_some_and(|value| drumlin_types::parse_bool(value).unwrap_or(true)) {
            bail!(FEATURE_NOT_SUPPORTED, "replication connections are not supported");
        }

        let mut settings = Settings::new(role.oid)?.with_fact("max_connections", startup.connections_max);
        let mut warnings = Vec::new();
        // A stored setting that no longer works must not lock its role out.
        for (name, value) in database.settings.iter().chain(&role.settings) {
            settings = settings
                .with(&catalog, role.oid, name, value)
                .map_err(|error| warnings.push(error))
                .unwrap_or(settings);
        }
        let is_setting =
            |name: &str| !matches!(name, "user" | "database" | "options" | "replication") && !name.starts_with("_pq_.");
        let options = command_line_settings(parameter("options").unwrap_or_default())?;
        for (name, value) in options.iter().chain(startup.parameters.iter().filter(|(name, _)| is_setting(name))) {
            settings = settings.with(&catalog, role.oid, &name.to_ascii_lowercase(), value)?;
        }

        let session = Self::start(server, database.oid, settings, startup.client_address)?;
        warnings.into_iter().for_each(|warning| session.handle.notify(Severity::Warning, warning));
        if !role.superuser {
            session.check_limits(database, role)?;
        }
        Ok(session)
    }

    /// Counts this session too, so two that start at once cannot both take the last place.
    fn check_limits(&self, database: &Database, role: &Role) -> Result<()> {
        let exceeds = |limit: Option<u32>, counts: &dyn Fn(&SessionHandle) -> bool| {
            limit
                .is_some_and(|limit| self.server.sessions.iter().filter(|other| counts(other)).count() > limit as usize)
        };
        if exceeds(role.connection_limit, &|other| other.login_role == role.oid) {
            bail!(TOO_MANY_CONNECTIONS, "too many connections for role \"{}\"", role.name);
        }
        if exceeds(database.connection_limit, &|other| other.database == database.oid) {
            bail!(TOO_MANY_CONNECTIONS, "too many connections for database \"{}\"", database.name);
        }
        Ok(())
    }

    /// Runs after the client has gone. Whatever it leaves, the next start-up drops.
    pub(super) async fn drop_temporary_schema(mut self) {
        self.handle.settings.lock().end_transaction(false);
        let activity = self.start_activity("DISCARD TEMPORARY".into());
        activity.finish_quietly(None);
        let dropped = async {
            ddl::drop_temporary_schema(&mut self.context(&activity).await?).await?;
            self.transactions.commit().await
        };
        if let Err(error) = dropped.await {
            tracing::warn!(%error, "could not drop a session's temporary tables");
        }
    }
}

/// Reads `-c name=value` and `--name=value`. A backslash keeps the next character, a space included.
fn command_line_settings(options: &str) -> Result<Options> {
    let mut words = vec![String::new()];
    let mut characters = options.chars();
    while let Some(character) = characters.next() {
        match (character, words.last_mut()) {
            ('\\', Some(word)) => word.extend(characters.next()),
            (_, Some(word)) if !character.is_whitespace() => word.push(character),
            _ => words.push(String::new()),
        }
    }
    let setting = |word: &String| {
        let assignment = word.strip_prefix("-c").or(word.strip_prefix("--")).unwrap_or(word).split_once('=');
        let (name, value) = assignment
            .ok_or_else(|| error!(SYNTAX_ERROR, "invalid command-line argument for server process: {word}"))?;
        Ok((name.replace('-', "_"), value.to_owned()))
    };
    words.iter().filter(|word| !matches!(word.as_str(), "" | "-c")).map(setting).collect()
}
