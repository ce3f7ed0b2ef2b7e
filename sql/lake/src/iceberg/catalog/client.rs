//! Requests to a REST catalog: tokens, retries, and errors that keep secrets. Apart from token requests, all are GETs.

use std::time::{Duration, Instant};

use bytes::Bytes;
use drumlin_types::{Error, Result, SqlState, error};
use reqwest::header::{AUTHORIZATION, RETRY_AFTER};
use reqwest::{RequestBuilder, StatusCode};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::sync::Mutex;
use url::Url;

use super::settings::{CatalogSettings, Login, OAuthClient, secret_header};
use crate::storage::{describe_causes, http_client};

const RETRIES_MAX: u32 = 5;
/// Doubles with each retry, unless the server names a time.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const PAUSE_MAX: Duration = Duration::from_secs(10);
/// A server that cannot be reached is given up on sooner than a busy one.
const CONNECT_RETRIES_MAX: u32 = 2;
/// A token is renewed when this much of its life has passed.
const TOKEN_LIFE_USED: f64 = 0.8;
/// Iceberg's own status for an expired token.
const AUTHENTICATION_TIMEOUT: u16 = 419;
/// How much of a server's message is passed on.
const MESSAGE_CHARACTERS_MAX: usize = 1000;

pub(super) struct Client {
    pub settings: CatalogSettings,
    token: Mutex<Option<Token>>,
}

struct Token {
    text: String,
    renew_at: Option<Instant>,
}

/// An answer of any status.
pub(super) struct Reply {
    url: Url,
    pub status: StatusCode,
    body: Bytes,
    /// What the request carried that the server might quote.
    secrets: Vec<String>,
}

impl Client {
    pub fn new(settings: CatalogSettings) -> Self {
        Self { settings, token: Mutex::new(None) }
    }

    /// The address of a path under `v1/`, which must be escaped already.
    pub fn url(&self, path: &str) -> Url {
        let mut url = self.settings.url.clone();
        // ClickHouse's users are used to writing the version into the address.
        let root = url.path().trim_end_matches('/');
        url.set_path(&format!("{}/v1/{path}", root.strip_suffix("/v1").unwrap_or(root)));
        url
    }

    pub async fn get(&self, url: Url) -> Result<Reply> {
        let http = http_client()?;
        let request = || match self.settings.asks_for_keys {
            true => http.get(url.clone()).header("X-Iceberg-Access-Delegation", "vended-credentials"),
            false => http.get(url.clone()),
        };
        match &self.settings.login {
            Login::Anonymous => send(&url, request, Vec::new()).await,
            Login::Header(name, value) => {
                let secret = value.to_str().unwrap_or_default().rsplit(' ').take(1).map(str::to_owned).collect();
                send(&url, || request().header(name, value), secret).await
            }
            Login::OAuth(client) => {
                let send_with = |token: String| async {
                    let header = secret_header(&format!("Bearer {token}"))?;
                    send(&url, || request().header(AUTHORIZATION, &header), vec![token]).await
                };
                let token = self.token(client, None).await?;
                let reply = send_with(token.clone()).await?;
                if reply.status != StatusCode::UNAUTHORIZED && reply.status != AUTHENTICATION_TIMEOUT {
                    return Ok(reply);
                }
                send_with(self.token(client, Some(&token)).await?).await
            }
        }
    }

    async fn token(&self, client: &OAuthClient, refused: Option<&str>) -> Result<String> {
        #[derive(Deserialize)]
        struct Grant {
            access_token: String,
            /// Some servers write the number as a string.
            expires_in: Option<serde_json::Value>,
        }
        let mut current = self.token.lock().await;
        if let Some(token) = current.as_ref()
            && token.renew_at.is_none_or(|time| Instant::now() < time)
            && refused != Some(&token.text)
        {
            return Ok(token.text.clone());
        }
        let url = client.server.clone().unwrap_or_else(|| self.url("oauth/tokens"));
        let mut form =
            vec![("grant_type", "client_credentials"), ("client_secret", &client.secret), ("scope", &client.scope)];
        form.extend(client.id.as_deref().map(|id| ("client_id", id)));
        let (http, asked_at) = (http_client()?, Instant::now());
        let secrets =
            vec![client.secret.clone(), url::form_urlencoded::byte_serialize(client.secret.as_bytes()).collect()];
        let grant: Grant = send(&url, || http.post(url.clone()).form(&form), secrets).await?.json()?;
        let seconds = grant.expires_in.and_then(|value| value.as_f64().or_else(|| value.as_str()?.parse().ok()));
        let life = seconds.and_then(|seconds| Duration::try_from_secs_f64(seconds * TOKEN_LIFE_USED).ok());
        *current = Some(Token {
            text: grant.access_token.clone(),
            renew_at: life.and_then(|life| asked_at.checked_add(life)),
        });
        Ok(grant.access_token)
    }
}

async fn send(url: &Url, request: impl Fn() -> RequestBuilder, secrets: Vec<String>) -> Result<Reply> {
    let mut retries = 0;
    loop {
        let attempt = async {
            let response = request().send().await?;
            let wait = response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok());
            reqwest::Result::Ok((response.status(), wait.map(Duration::from_secs), response.bytes().await?))
        };
        let asked_pause = match attempt.await {
            Ok((status, wait, _)) if matches!(status.as_u16(), 429 | 502..=504) && retries < RETRIES_MAX => wait,
            Ok((status, _, body)) => return Ok(Reply { url: url.clone(), status, body, secrets }),
            Err(cause) if !cause.is_timeout() && retries < CONNECT_RETRIES_MAX => None,
            Err(cause) => {
                let cause = describe_causes(&cause.without_url());
                return Err(error!(SQLCLIENT_UNABLE_TO_ESTABLISH_SQLCONNECTION, "could not reach {url}: {cause}"));
            }
        };
        tokio::time::sleep(asked_pause.unwrap_or(FIRST_PAUSE * (1 << retries)).min(PAUSE_MAX)).await;
        retries += 1;
    }
}

impl Reply {
    /// The body of a successful reply.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        if self.status != StatusCode::OK {
            return Err(self.refusal());
        }
        // serde's own message is left out, since it may quote a token or a key.
        serde_json::from_slice(&self.body).map_err(|cause| {
            let (url, line, column) = (&self.url, cause.line(), cause.column());
            error!(IO_ERROR, "{url} did not answer as an Iceberg REST catalog does (line {line}, column {column})")
        })
    }

    fn refusal(&self) -> Error {
        let state = match self.status.as_u16() {
            401 | 403 | AUTHENTICATION_TIMEOUT => SqlState::INSUFFICIENT_PRIVILEGE,
            _ => SqlState::IO_ERROR,
        };
        let body: serde_json::Value = serde_json::from_slice(&self.body).unwrap_or_default();
        let places = ["/error/message", "/error_description", "/message", "/error"];
        let said = places.iter().find_map(|place| body.pointer(place)?.as_str()).map(|said| {
            let said = crate::hide(said.to_owned(), &self.secrets);
            format!(": {}", said.chars().take(MESSAGE_CHARACTERS_MAX).collect::<String>())
        });
        let error = Error::new(state, format!("{} answered {}{}", self.url, self.status, said.unwrap_or_default()));
        match self.status.is_redirection() {
            true => {
                error.with_hint("Redirects are not followed. One to a login page means that the address is incomplete.")
            }
            false => error,
        }
    }
}
