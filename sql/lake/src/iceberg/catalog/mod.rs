//! An Iceberg REST catalog. A table's name is its namespace's levels and its own name, joined by dots.

mod client;
mod keys;
mod settings;

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use drumlin_types::{Result, bail};
use futures::future::try_join_all;
use itertools::Itertools;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::OnceCell;
use url::Url;

pub use settings::CatalogSettings;

use super::IcebergTable;
use super::metadata::{Metadata, or_default};
use crate::storage::Storage;
use client::Client;
use keys::{Grant, Properties, TableAccess};

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
const DEFAULT_NAMESPACE_SEPARATOR: &str = "%1F";
/// Namespaces listed at once.
const LISTINGS_MAX: usize = 8;
/// These end a listing that a faulty server would keep going for ever.
const NAMESPACES_MAX: usize = 100_000;
const PAGES_MAX: usize = 100_000;

/// Making one sends nothing: the server is first asked when a table is.
pub struct Catalog {
    client: Client,
    config: OnceCell<Config>,
}

#[derive(Deserialize)]
struct Config {
    #[serde(default, deserialize_with = "or_default")]
    defaults: Properties,
    #[serde(default, deserialize_with = "or_default")]
    overrides: Properties,
}

impl Config {
    fn get(&self, name: &str) -> Option<&str> {
        self.overrides.get(name).or_else(|| self.defaults.get(name)).map(String::as_str)
    }

    fn separator(&self) -> String {
        let escaped = self.get("namespace-separator").unwrap_or(DEFAULT_NAMESPACE_SEPARATOR);
        percent_decode_str(escaped).decode_utf8_lossy().into_owned()
    }
}

type Namespace = Vec<String>;

#[derive(Deserialize, PartialEq, Eq, PartialOrd, Ord)]
struct Identifier {
    namespace: Namespace,
    name: String,
}

impl Identifier {
    fn dotted(&self) -> String {
        self.namespace.iter().chain([&self.name]).join(".")
    }
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Page {
    #[serde(default, deserialize_with = "or_default")]
    namespaces: Vec<Namespace>,
    #[serde(default, deserialize_with = "or_default")]
    identifiers: Vec<Identifier>,
    next_page_token: Option<String>,
}

impl Catalog {
    pub fn new(settings: CatalogSettings) -> Arc<Self> {
        Arc::new(Self { client: Client::new(settings), config: OnceCell::new() })
    }

    pub fn settings(&self) -> &CatalogSettings {
        &self.client.settings
    }

    /// Logs in and reads the catalog's configuration, unless that has been done.
    pub async fn connect(&self) -> Result<()> {
        self.config().await.map(drop)
    }

    async fn config(&self) -> Result<&Config> {
        let fetch = || async {
            let mut url = self.client.url("config");
            if let Some(warehouse) = &self.client.settings.warehouse {
                url.query_pairs_mut().append_pair("warehouse", warehouse);
            }
            self.client.get(url).await?.json()
        };
        self.config.get_or_try_init(fetch).await
    }

    /// The address of `namespaces`, followed by escaped segments.
    async fn url(&self, segments: &[&str]) -> Result<Url> {
        let prefix = self
            .config()
            .await?
            .get("prefix")
            .map(|prefix| prefix.trim_matches('/'))
            .filter(|prefix| !prefix.is_empty());
        let segments = segments.iter().map(|segment| utf8_percent_encode(segment, ESCAPED).to_string());
        Ok(self.client.url(&prefix.into_iter().chain(["namespaces"]).map(str::to_owned).chain(segments).join("/")))
    }

    /// The names of all tables, in order.
    pub async fn table_names(&self) -> Result<Vec<String>> {
        Ok(self.identifiers().await?.iter().map(Identifier::dotted).sorted().collect())
    }

    async fn identifiers(&self) -> Result<BTreeSet<Identifier>> {
        let mut unvisited = self.list(self.url(&[]).await?, &[]).await?.namespaces;
        // A server that ignores `parent` names the same namespaces again.
        let mut seen: HashSet<Namespace> = unvisited.iter().cloned().collect();
        let mut tables = BTreeSet::new();
        while !unvisited.is_empty() {
            let next = unvisited.split_off(unvisited.len().saturating_sub(LISTINGS_MAX));
            for contents in try_join_all(next.iter().map(|namespace| self.contents(namespace))).await? {
                tables.extend(contents.identifiers);
                unvisited.extend(contents.namespaces.into_iter().filter(|child| seen.insert(child.clone())));
            }
            if seen.len() > NAMESPACES_MAX {
                bail!(PROGRAM_LIMIT_EXCEEDED, "the catalog has more than {NAMESPACES_MAX} namespaces");
            }
        }
        Ok(tables)
    }

    async fn contents(&self, namespace: &Namespace) -> Result<Page> {
        let name = namespace.join(&self.config().await?.separator());
        // A namespace may have been dropped since it was listed.
        let tables = self.list(self.url(&[&name, "tables"]).await?, &[StatusCode::NOT_FOUND]);
        let mut children_url = self.url(&[]).await?;
        add_parameter(&mut children_url, "parent", &name);
        // Catalogs with one level of namespaces refuse the question in these ways.
        let refusals =
            [StatusCode::BAD_REQUEST, StatusCode::NOT_FOUND, StatusCode::NOT_ACCEPTABLE, StatusCode::NOT_IMPLEMENTED];
        let (tables, children) = futures::try_join!(tables, self.list(children_url, &refusals))?;
        Ok(Page { identifiers: tables.identifiers, ..children })
    }

    /// All the pages of a listing. A first reply with one of the `empty` statuses stands for an empty one.
    async fn list(&self, url: Url, empty: &[StatusCode]) -> Result<Page> {
        let (mut all, mut page_url, mut tokens) = (Page::default(), url.clone(), HashSet::new());
        loop {
            let reply = self.client.get(page_url).await?;
            if tokens.is_empty() && empty.contains(&reply.status) {
                return Ok(all);
            }
            let page: Page = reply.json()?;
            all.namespaces.extend(page.namespaces);
            all.identifiers.extend(page.identifiers);
            let Some(token) = page.next_page_token.filter(|token| !token.is_empty()) else { return Ok(all) };
            page_url = url.clone();
            add_parameter(&mut page_url, "pageToken", &token);
            if !tokens.insert(token) || tokens.len() > PAGES_MAX {
                bail!(IO_ERROR, "the pages of {url} do not end");
            }
        }
    }

    /// Loads a table's current metadata. `None` if the catalog has no such table.
    pub async fn table(self: &Arc<Self>, name: &str) -> Result<Option<Arc<IcebergTable>>> {
        let Some((namespace, table)) = name.rsplit_once('.').filter(|_| !name.split('.').any(str::is_empty)) else {
            return Ok(None);
        };
        let likely =
            Identifier { namespace: namespace.split('.').map(str::to_owned).collect(), name: table.to_owned() };
        if let Some(table) = self.load(&likely).await? {
            return Ok(Some(table));
        }
        // With more than one dot, some may belong to a level or to the table's own name.
        if likely.namespace.len() > 1
            && let Some(listed) = self.identifiers().await?.iter().find(|listed| listed.dotted() == name)
        {
            return self.load(listed).await;
        }
        Ok(None)
    }

    async fn load(self: &Arc<Self>, identifier: &Identifier) -> Result<Option<Arc<IcebergTable>>> {
        #[derive(Deserialize)]
        struct Loaded {
            metadata: Box<RawValue>,
        }
        let config = self.config().await?;
        let table_url =
            self.url(&[&identifier.namespace.join(&config.separator()), "tables", &identifier.name]).await?;
        let reply = self.client.get(table_url.clone()).await?;
        if reply.status == StatusCode::NOT_FOUND {
            return Ok(None);
        }
        let (name, grant): (_, Grant) = (identifier.dotted(), reply.json()?);
        let planning = grant.config.get("scan-planning-mode").map(String::as_str).or(config.get("scan-planning-mode"));
        if planning.is_some_and(|mode| mode.eq_ignore_ascii_case("server")) {
            bail!(FEATURE_NOT_SUPPORTED, "\"{name}\" needs scan-planning-mode=server, which is not supported");
        }
        let metadata = Metadata::parse(&name, reply.json::<Loaded>()?.metadata.get().as_bytes())?;
        let access = TableAccess { catalog: Arc::clone(self), table_url, grant: grant.into() };
        let storage = Storage { allows_local_files: self.client.settings.allows_local_files, ..Storage::s3(access) };
        Ok(Some(Arc::new(IcebergTable { name, metadata, storage, moved_to: None })))
    }
}

/// Writes a space as `%20`, which every server reads as one, unlike `+`.
fn add_parameter(url: &mut Url, name: &str, value: &str) {
    let parameter = format!("{name}={}", utf8_percent_encode(value, ESCAPED));
    let query = url.query().into_iter().chain([parameter.as_str()]).join("&");
    url.set_query(Some(&query));
}
