//! Iceberg catalogs, each shown as a read-only schema. A table's name in it is its namespace and name, joined by dots.

use std::sync::Arc;

use drumlin_binder::Table;
use drumlin_catalog::{
    Attachment, Authority, PUBLIC, PathEntry, Privileges, READ_ALL_DATA, READ_NETWORK, READ_SERVER_FILES, Schema,
};
use drumlin_lake::{Catalog, CatalogSettings, IcebergTable};
use drumlin_syntax::{HIDDEN, Options, quote_identifier, quote_literal};
use drumlin_types::{Result, SqlState, bail};
use itertools::Itertools;
use parking_lot::Mutex;

use super::Lake;
use super::listing::Listing;
use crate::namespace::{permission_denied, undefined_table};
use crate::scope::Scope;

/// It keeps the catalog's token and configuration between statements.
pub(super) struct Attached {
    pub catalog: Arc<Catalog>,
    pub listing: Mutex<Listing>,
}

impl Lake {
    /// Sends nothing.
    pub(super) fn attached(&self, schema: &Schema, attachment: &Attachment) -> Result<Arc<Attached>> {
        let new = || {
            let catalog = Catalog::new(CatalogSettings::new(&attachment.url, &attachment.settings)?);
            Ok(Arc::new(Attached { catalog, listing: Mutex::default() }))
        };
        self.catalogs.entry(schema.oid).or_try_insert_with(new).map(|attached| attached.clone())
    }
}

/// The tables have no grants of their own, so USAGE opens them all. The USAGE that `pg_write_all_data` has does not.
pub(super) fn may_read(authority: &Authority, schema: &Schema) -> bool {
    let grants = schema.acl.items().iter().filter(|item| item.privileges.contains(Privileges::USAGE));
    let mut readers = grants.map(|item| item.grantee).chain([schema.owner, READ_ALL_DATA]);
    readers.any(|role| role == PUBLIC || authority.acts_as(role))
}

fn readable_catalog(scope: &Scope, authority: &Authority, schema: &Schema) -> Result<Arc<Catalog>> {
    match &schema.attachment {
        Some(attachment) if may_read(authority, schema) => {
            Ok(scope.server.lake.attached(schema, attachment)?.catalog.clone())
        }
        _ => Err(permission_denied("schema", &schema.name)),
    }
}

/// Checks the arguments of `ENGINE = DataLakeCatalog` and, if `connects`, that the catalog accepts them.
pub(crate) async fn check_attachment(
    scope: &Scope,
    arguments: &[String],
    settings: &Options,
    connects: bool,
) -> Result<Attachment> {
    scope.require_role(&scope.authority, READ_NETWORK, "attach a catalog")?;
    let [url] = arguments else {
        bail!(INVALID_PARAMETER_VALUE, "DataLakeCatalog takes one argument, the catalog's address");
    };
    let checked = CatalogSettings::new(url, settings)?;
    if checked.allows_local_files() {
        scope.require_role(&scope.authority, READ_SERVER_FILES, "let a catalog read the server's files")?;
    }
    if connects {
        Catalog::new(checked).connect().await?;
    }
    Ok(Attachment { url: url.clone(), settings: settings.clone() })
}

/// What SHOW CREATE DATABASE prints.
pub(crate) fn attach_statement(name: &str, attachment: &Attachment) -> String {
    let setting = |(name, value): &(String, String)| {
        format!("{name} = {}", quote_literal(if CatalogSettings::is_public(name) { value } else { HIDDEN }))
    };
    let (name, url) = (quote_identifier(name), quote_literal(&attachment.url));
    let keyword = if attachment.settings.is_empty() { "" } else { "\nSETTINGS " };
    let settings = attachment.settings.iter().map(setting).join(", ");
    format!("CREATE DATABASE {name}\nENGINE = DataLakeCatalog({url}){keyword}{settings}")
}

/// Asks the catalog.
pub(crate) fn lake_table_names(scope: &Scope, schema: &Schema) -> Result<Vec<String>> {
    scope.wait(readable_catalog(scope, &scope.authority, schema)?.table_names())
}

/// A name that points into an attached catalog. The table need not exist.
pub(crate) struct AttachedName<'a> {
    scope: &'a Scope,
    schema: &'a Schema,
    table: String,
}

impl<'a> AttachedName<'a> {
    /// Takes ``catalog.`ns.table` `` and `catalog.ns.table`, with or without the database before them.
    pub fn qualified(scope: &'a Scope, name: &[String]) -> Option<Self> {
        let within = |name: &[String]| {
            let (schema, table) = name.split_first().filter(|(_, table)| !table.is_empty())?;
            let schema = scope.find_schema(schema).filter(|schema| schema.attachment.is_some())?;
            Some(Self { scope, schema, table: table.join(".") })
        };
        within(name).or_else(|| within(name.split_first().filter(|(first, _)| *first == scope.database_name())?.1))
    }

    /// Also takes a bare `` `ns.table` `` that names no stored relation, in the first catalog on the search path.
    pub fn find(scope: &'a Scope, name: &[String]) -> Option<Self> {
        let [table] = name else { return Self::qualified(scope, name) };
        let schema = scope.path.entries().iter().find_map(|entry| match entry {
            PathEntry::Stored(schema) if schema.attachment.is_some() => Some(schema),
            _ => None,
        })?;
        let is_stored = || matches!(scope.find_relation(name), Ok(Some(_)));
        (table.contains('.') && !is_stored()).then(|| Self { scope, schema, table: table.clone() })
    }

    /// The table's present metadata.
    pub fn load(&self, authority: &Authority) -> Result<Arc<IcebergTable>> {
        self.scope.activity.note_outside_read();
        let table = self.scope.wait(readable_catalog(self.scope, authority, self.schema)?.table(&self.table))?;
        table.ok_or_else(|| undefined_table(&[self.schema.name.clone(), self.table.clone()]))
    }

    pub fn exists(&self) -> Result<bool> {
        match self.load(&self.scope.authority) {
            Err(error) if error.state == SqlState::UNDEFINED_TABLE => Ok(false),
            loaded => loaded.map(|_| true),
        }
    }

    pub fn create_statement(&self) -> Result<String> {
        self.load(&self.scope.authority)?.create_statement(&quote_identifier(&self.schema.name))
    }

    /// The table, for a query.
    pub fn open(&self, authority: &Authority) -> Result<Table> {
        // Checked apart from the load, which a view of another owner may have done already.
        readable_catalog(self.scope, authority, self.schema)?;
        let address = (self.schema.oid.to_string(), vec![(None, self.table.clone())]);
        let table = self.scope.outside_table(address, || self.load(authority)?.rows(&self.scope.iceberg_version()?))?;
        Ok(Table { schema: Some(self.schema.name.clone()), ..table })
    }
}
