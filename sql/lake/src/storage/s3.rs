//! Requests to S3. Keys are always given or declared absent, so the machine's own identity is never looked up.

use std::fmt::{self, Debug};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use bytes::Bytes;
use drumlin_types::{Error, Result, SqlState, bail, error};
use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::client::{HttpClient, HttpConnector};
use object_store::path::Path;
use object_store::{ClientOptions, GetOptions, GetRange, ObjectStore, RetryConfig};

use super::{describe_causes, http_client};

const RETRIES_MAX: usize = 5;
const RETRY_TIME_MAX: Duration = Duration::from_secs(60);

#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct S3Settings {
    /// Amazon's own when absent.
    pub endpoint: Option<String>,
    pub region: Option<String>,
    /// Puts the bucket in the endpoint's host name rather than in the path.
    pub is_virtual_hosted: bool,
    /// Requests are unsigned when absent.
    pub keys: Option<S3Keys>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct S3Keys {
    pub id: String,
    pub secret: String,
    pub session_token: Option<String>,
}

impl Debug for S3Keys {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str(drumlin_syntax::HIDDEN)
    }
}

/// Says how to reach an object, with keys that may change over time.
#[async_trait]
pub(crate) trait S3Access: Debug + Send + Sync {
    async fn settings(&self, location: &str) -> Result<S3Settings>;

    /// Called after a request with `refused` has failed. Gives other settings, if there are any to be had.
    async fn renew(&self, _location: &str, _refused: &S3Settings) -> Result<Option<S3Settings>> {
        Ok(None)
    }
}

#[async_trait]
impl S3Access for S3Settings {
    async fn settings(&self, _location: &str) -> Result<S3Settings> {
        Ok(self.clone())
    }
}

impl S3Settings {
    fn store(&self, bucket: &str) -> Result<AmazonS3> {
        let retry = RetryConfig { max_retries: RETRIES_MAX, retry_timeout: RETRY_TIME_MAX, ..RetryConfig::default() };
        let region = self.region.as_deref().unwrap_or("us-east-1");
        if !is_name(region) {
            bail!(INVALID_PARAMETER_VALUE, "invalid S3 region \"{region}\"");
        }
        let mut builder = AmazonS3Builder::new()
            .with_bucket_name(bucket)
            .with_region(region)
            .with_retry(retry)
            .with_http_connector(SharedClient(http_client()?));
        if let Some(endpoint) = &self.endpoint {
            let url = url::Url::parse(endpoint).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            let mut url =
                url.ok_or_else(|| error!(INVALID_PARAMETER_VALUE, "the S3 endpoint is not an HTTP address"))?;
            // ClickHouse's users are used to ending the endpoint with the bucket.
            if url.path().trim_matches('/') == bucket {
                url.set_path("");
            }
            builder = builder.with_virtual_hosted_style_request(self.is_virtual_hosted);
            builder = builder.with_endpoint(match url.domain() {
                Some(_) if self.is_virtual_hosted => {
                    url.as_str().trim_end_matches('/').replacen("://", &format!("://{bucket}."), 1)
                }
                None if self.is_virtual_hosted => format!("{}/{bucket}", url.as_str().trim_end_matches('/')),
                _ => url.into(),
            });
        }
        builder = match &self.keys {
            None => builder.with_skip_signature(true),
            Some(S3Keys { id, secret, session_token }) => {
                // These two go into headers, which object_store builds without checking them.
                if !id.bytes().chain(session_token.iter().flat_map(|token| token.bytes())).all(|b| b.is_ascii_graphic())
                {
                    bail!(INVALID_PARAMETER_VALUE, "an S3 key id or session token may hold only printable ASCII");
                }
                let builder = builder.with_access_key_id(id).with_secret_access_key(secret);
                session_token.iter().fold(builder, AmazonS3Builder::with_token)
            }
        };
        builder.build().map_err(|cause| error!(INVALID_PARAMETER_VALUE, "invalid S3 settings: {cause}"))
    }

    fn explain(&self, location: &str, cause: &object_store::Error) -> Error {
        let (state, mut text) = match cause {
            object_store::Error::NotFound { .. } => (SqlState::UNDEFINED_FILE, "no such object or bucket".to_owned()),
            object_store::Error::Precondition { .. } => (SqlState::IO_ERROR, "it changed while it was read".to_owned()),
            object_store::Error::PermissionDenied { .. } | object_store::Error::Unauthenticated { .. } => {
                (SqlState::INSUFFICIENT_PRIVILEGE, describe_causes(cause))
            }
            _ => (SqlState::IO_ERROR, describe_causes(cause)),
        };
        // S3 quotes the request in some of its refusals.
        if let Some(keys) = &self.keys {
            text = crate::hide(text, [&keys.secret].into_iter().chain(&keys.session_token));
        }
        Error::new(state, format!("could not read \"{location}\": {text}"))
    }
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte))
}

#[derive(Debug)]
struct SharedClient(&'static reqwest::Client);

impl HttpConnector for SharedClient {
    fn connect(&self, _: &ClientOptions) -> object_store::Result<HttpClient> {
        Ok(HttpClient::new(self.0.clone()))
    }
}

/// An object's address, or a folder's.
pub(super) struct Key {
    access: Arc<dyn S3Access>,
    location: String,
    bucket: String,
    path: Path,
}

pub(super) struct Fetched {
    pub bytes: Bytes,
    /// Of the whole object.
    pub size: u64,
    pub e_tag: Option<String>,
    pub endpoint: Option<String>,
}

impl Key {
    /// `address` is a bucket, a slash and a literal key, in which `%2F` means just that.
    pub fn new(access: &Arc<dyn S3Access>, address: &str) -> Result<Self> {
        let location = format!("s3://{address}");
        let (bucket, key) = address.split_once('/').unwrap_or((address, ""));
        if !is_name(bucket) {
            bail!(INVALID_PARAMETER_VALUE, "invalid S3 bucket name");
        }
        let path = Path::parse(key).map_err(|cause| error!(FEATURE_NOT_SUPPORTED, "unsupported S3 key: {cause}"))?;
        Ok(Self { access: Arc::clone(access), location, bucket: bucket.to_owned(), path })
    }

    pub async fn get(&self, range: Option<GetRange>, e_tag: Option<&str>) -> Result<Fetched> {
        let options = GetOptions { range, if_match: e_tag.map(str::to_owned), ..GetOptions::default() };
        let options = &options;
        let endpoint = &self.access.settings(&self.location).await?.endpoint;
        self.request(|store| async move {
            let reply = store.get_opts(&self.path, options.clone()).await?;
            let (size, e_tag) = (reply.meta.size, reply.meta.e_tag.clone());
            Ok(Fetched { bytes: reply.bytes().await?, size, e_tag, endpoint: endpoint.clone() })
        })
        .await
    }

    pub async fn size(&self) -> Result<u64> {
        self.request(|store| async move {
            Ok(store.get_opts(&self.path, GetOptions { head: true, ..GetOptions::default() }).await?.meta.size)
        })
        .await
    }

    /// The location and size of every object under this folder, at any depth.
    pub async fn list(&self) -> Result<Vec<(String, u64)>> {
        self.request(|store| {
            let objects = store.list(Some(&self.path));
            objects.map_ok(|object| (format!("s3://{}/{}", self.bucket, object.location), object.size)).try_collect()
        })
        .await
    }

    async fn request<T, Reply>(&self, send: impl Fn(AmazonS3) -> Reply) -> Result<T>
    where
        Reply: Future<Output = object_store::Result<T>>,
    {
        let mut settings = self.access.settings(&self.location).await?;
        let mut reply = send(settings.store(&self.bucket)?).await;
        // Servers disagree on the status of an expired key, so any refusal earns one try with new keys.
        if reply.as_ref().is_err_and(|cause| !matches!(cause, object_store::Error::NotFound { .. }))
            && let Some(renewed) = self.access.renew(&self.location, &settings).await?
        {
            settings = renewed;
            reply = send(settings.store(&self.bucket)?).await;
        }
        reply.map_err(|cause| settings.explain(&self.location, &cause))
    }
}
