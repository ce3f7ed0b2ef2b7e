//! The settings of `ENGINE = DataLakeCatalog`, under ClickHouse's names.

use drumlin_syntax::PUBLIC_CATALOG_SETTINGS;
use drumlin_types::{Result, bail, error};
use reqwest::header::{AUTHORIZATION, HeaderName, HeaderValue};
use url::Url;

use crate::storage::S3Keys;

/// What ClickHouse asks for by default, and Polaris expects.
const DEFAULT_SCOPE: &str = "PRINCIPAL_ROLE:ALL";

/// Checked settings. It has no `Debug`, and none of its errors quotes a value, since values may be secrets.
#[derive(Clone, PartialEq)]
pub struct CatalogSettings {
    pub(super) url: Url,
    pub(super) warehouse: Option<String>,
    pub(super) login: Login,
    pub(super) storage_endpoint: Option<String>,
    pub(super) region: Option<String>,
    pub(super) static_keys: Option<S3Keys>,
    pub(super) asks_for_keys: bool,
    pub(super) allows_local_files: bool,
}

#[derive(Clone, PartialEq)]
pub(super) enum Login {
    Anonymous,
    Header(HeaderName, HeaderValue),
    OAuth(OAuthClient),
}

#[derive(Clone, PartialEq)]
pub(super) struct OAuthClient {
    /// The catalog's own endpoint when absent.
    pub server: Option<Url>,
    pub id: Option<String>,
    pub secret: String,
    pub scope: String,
}

impl CatalogSettings {
    /// Whether a setting's value may be shown.
    pub fn is_public(name: &str) -> bool {
        PUBLIC_CATALOG_SETTINGS.contains(&name.to_ascii_lowercase().as_str())
    }

    pub fn allows_local_files(&self) -> bool {
        self.allows_local_files
    }

    pub fn new(url: &str, settings: &[(String, String)]) -> Result<Self> {
        let mut settings: Vec<_> =
            settings.iter().map(|(name, value)| (name.to_ascii_lowercase(), value.clone())).collect();
        let mut take = |name: &str| settings.extract_if(.., |(known, _)| known == name).last().map(|(_, value)| value);

        if let Some(kind) = take("catalog_type").filter(|kind| !kind.eq_ignore_ascii_case("rest")) {
            let error = error!(FEATURE_NOT_SUPPORTED, "catalog_type '{kind}' is not supported");
            return Err(error.with_hint("Use catalog_type = 'rest' with the catalog's Iceberg REST address."));
        }
        let mut flag = |name, default| match take(name).map(|value| value.to_ascii_lowercase()).as_deref() {
            None => Ok(default),
            Some("1" | "true") => Ok(true),
            Some("0" | "false") => Ok(false),
            Some(_) => Err(error!(INVALID_PARAMETER_VALUE, "{name} must be 0 or 1")),
        };
        let (asks_for_keys, allows_local_files) =
            (flag("vended_credentials", true)?, flag("allow_local_files", false)?);
        if !flag("oauth_server_use_request_body", true)? {
            bail!(
                FEATURE_NOT_SUPPORTED,
                "sending the client secret in the address of a token request is not supported"
            );
        }
        let server = take("oauth_server_uri").map(|url| parse_url("oauth_server_uri", &url)).transpose()?;
        let scope = take("auth_scope").unwrap_or_else(|| DEFAULT_SCOPE.to_owned());
        let login = match (take("catalog_credential"), take("catalog_token"), take("auth_header")) {
            (None, None, None) => Login::Anonymous,
            (Some(credential), None, None) => {
                let (id, secret) =
                    credential.split_once(':').map_or((None, &*credential), |(id, secret)| (Some(id), secret));
                Login::OAuth(OAuthClient { server, id: id.map(str::to_owned), secret: secret.to_owned(), scope })
            }
            (None, Some(token), None) => Login::Header(AUTHORIZATION, secret_header(&format!("Bearer {token}"))?),
            (None, None, Some(header)) => {
                let parsed = header.split_once(':').and_then(|(name, value)| Some((name.trim().parse().ok()?, value)));
                let (name, value) =
                    parsed.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "auth_header must be 'Name: value'"))?;
                Login::Header(name, secret_header(value.trim())?)
            }
            _ => bail!(INVALID_PARAMETER_VALUE, "give only one of catalog_credential, catalog_token and auth_header"),
        };
        let static_keys = match (take("aws_access_key_id"), take("aws_secret_access_key"), take("aws_session_token")) {
            (Some(id), Some(secret), session_token) => Some(S3Keys { id, secret, session_token }),
            (None, None, None) => None,
            _ => bail!(INVALID_PARAMETER_VALUE, "aws_access_key_id and aws_secret_access_key must be given together"),
        };
        let storage_endpoint = take("storage_endpoint").map(|url| parse_url("storage_endpoint", &url)).transpose()?;
        let (warehouse, region) = (take("warehouse"), take("region"));
        if let Some((unknown, _)) = settings.first() {
            bail!(INVALID_PARAMETER_VALUE, "unknown DataLakeCatalog setting \"{unknown}\"");
        }
        let (url, storage_endpoint) = (parse_url("the catalog's address", url)?, storage_endpoint.map(String::from));
        Ok(Self { url, warehouse, login, storage_endpoint, region, static_keys, asks_for_keys, allows_local_files })
    }
}

/// Addresses are shown in errors, so one may hold no password and no query.
fn parse_url(what: &str, text: &str) -> Result<Url> {
    let url = Url::parse(text).map_err(|cause| error!(INVALID_PARAMETER_VALUE, "{what} is not a URL: {cause}"))?;
    if !matches!(url.scheme(), "http" | "https")
        || url.password().is_some()
        || !url.username().is_empty()
        || url.query().is_some()
    {
        bail!(INVALID_PARAMETER_VALUE, "{what} must be an http:// or https:// URL without a user, password or query");
    }
    Ok(url)
}

pub(super) fn secret_header(text: &str) -> Result<HeaderValue> {
    let invalid = |_| error!(INVALID_PARAMETER_VALUE, "a token or header may hold only printable characters");
    let mut value = HeaderValue::from_str(text).map_err(invalid)?;
    value.set_sensitive(true);
    Ok(value)
}
