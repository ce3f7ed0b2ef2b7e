//! The way to a table's files: the endpoint and keys that its catalog hands out, renewed as they expire.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use drumlin_types::{Result, error};
use serde::Deserialize;
use tokio::sync::Mutex;
use url::Url;

use super::Catalog;
use crate::iceberg::metadata::or_default;
use crate::storage::{S3Access, S3Keys, S3Settings};

/// Keys are renewed this long before they expire.
const EXPIRY_MARGIN_MILLISECONDS: i64 = 60_000;
/// Keeps keys that live for less than the margin from being renewed for every request.
const RENEWAL_PAUSE: Duration = Duration::from_secs(1);

pub(super) type Properties = HashMap<String, String>;

/// The part of a table's load reply that is about storage.
#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) struct Grant {
    #[serde(default, deserialize_with = "or_default")]
    pub config: Properties,
    #[serde(default, deserialize_with = "or_default")]
    storage_credentials: Vec<PrefixGrant>,
    #[serde(skip, default = "Instant::now")]
    received_at: Instant,
}

#[derive(Deserialize)]
struct PrefixGrant {
    prefix: String,
    config: Properties,
}

pub(super) struct TableAccess {
    pub catalog: Arc<Catalog>,
    /// Loading the table again gives new keys. Its metadata is ignored then, so a query stays on its snapshot.
    pub table_url: Url,
    pub grant: Mutex<Grant>,
}

impl std::fmt::Debug for TableAccess {
    fn fmt(&self, formatter: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        formatter.write_str(self.table_url.as_str())
    }
}

impl TableAccess {
    /// The settings for an object, and whether their keys are about to expire.
    async fn resolve(&self, grant: &Grant, location: &str) -> Result<(S3Settings, bool)> {
        let (own, config) = (&self.catalog.client.settings, self.catalog.config().await?);
        let covers = |prefix: &str| location.starts_with(&prefix.replacen("s3a://", "s3://", 1));
        let closest = grant
            .storage_credentials
            .iter()
            .filter(|grant| covers(&grant.prefix))
            .max_by_key(|grant| grant.prefix.len());
        // From the strongest to the weakest. Our own settings rank above the catalog's defaults.
        let given = closest.map(|grant| &grant.config).into_iter().chain([&grant.config, &config.overrides]);
        let property = |name: &str| given.clone().find_map(|layer| layer.get(name)).cloned();
        let or_default = |value: Option<String>, name: &str| value.or_else(|| config.defaults.get(name).cloned());

        let vended = given.clone().filter(|_| own.asks_for_keys).find(|layer| keys(layer).is_some());
        let keys = vended.and_then(keys).or_else(|| own.static_keys.clone()).or_else(|| keys(&config.defaults));
        if keys.is_none() && property("s3.remote-signing-enabled").is_some_and(|value| value == "true") {
            let error = error!(FEATURE_NOT_SUPPORTED, "the catalog offers only remote signing, which is not supported");
            return Err(error.with_hint("Attach it with aws_access_key_id and aws_secret_access_key."));
        }
        let expires_at = vended.and_then(|layer| layer.get("s3.session-token-expires-at-ms")?.parse::<i64>().ok());
        let is_expiring =
            expires_at.is_some_and(|time| time < chrono::Utc::now().timestamp_millis() + EXPIRY_MARGIN_MILLISECONDS);

        let region = property("client.region").or_else(|| property("s3.region")).or_else(|| own.region.clone());
        let path_style = or_default(property("s3.path-style-access"), "s3.path-style-access");
        let settings = S3Settings {
            // The user knows best how this server reaches the storage, which the catalog may know by an inner name.
            endpoint: or_default(own.storage_endpoint.clone().or_else(|| property("s3.endpoint")), "s3.endpoint"),
            region: or_default(region, "client.region"),
            is_virtual_hosted: own.storage_endpoint.is_none() && path_style.is_some_and(|value| value == "false"),
            keys,
        };
        Ok((settings, is_expiring))
    }

    async fn reload(&self) -> Result<Grant> {
        self.catalog.client.get(self.table_url.clone()).await?.json()
    }
}

fn keys(properties: &Properties) -> Option<S3Keys> {
    Some(S3Keys {
        id: properties.get("s3.access-key-id")?.clone(),
        secret: properties.get("s3.secret-access-key")?.clone(),
        session_token: properties.get("s3.session-token").filter(|token| !token.is_empty()).cloned(),
    })
}

#[async_trait]
impl S3Access for TableAccess {
    async fn settings(&self, location: &str) -> Result<S3Settings> {
        let mut grant = self.grant.lock().await;
        let (settings, is_expiring) = self.resolve(&grant, location).await?;
        if !is_expiring || grant.received_at.elapsed() < RENEWAL_PAUSE {
            return Ok(settings);
        }
        *grant = self.reload().await?;
        Ok(self.resolve(&grant, location).await?.0)
    }

    async fn renew(&self, location: &str, refused: &S3Settings) -> Result<Option<S3Settings>> {
        let mut grant = self.grant.lock().await;
        // Another request may have renewed them already.
        if self.resolve(&grant, location).await?.0 == *refused {
            *grant = self.reload().await?;
        }
        Ok(Some(self.resolve(&grant, location).await?.0).filter(|settings| settings != refused))
    }
}
