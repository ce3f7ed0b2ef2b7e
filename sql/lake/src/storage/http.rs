//! The one HTTP client of catalogs and S3. Sharing it keeps connections open, and reads the trusted roots once.

use std::sync::LazyLock;
use std::time::Duration;

use drumlin_types::{Result, error};
use itertools::Itertools;
use reqwest::Client;
use reqwest::redirect::Policy;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(5);
/// How long a server may send nothing in the middle of a request.
const SILENCE_TIME_MAX: Duration = Duration::from_secs(30);

pub(crate) fn http_client() -> Result<&'static Client> {
    static CLIENT: LazyLock<reqwest::Result<Client>> = LazyLock::new(|| {
        Client::builder()
            .user_agent(concat!("drumlin/", env!("CARGO_PKG_VERSION")))
            // A redirect would carry a secret to a server that the user did not name.
            .redirect(Policy::none())
            .connect_timeout(CONNECT_TIME_MAX)
            .read_timeout(SILENCE_TIME_MAX)
            .http1_only()
            .build()
    });
    CLIENT.as_ref().map_err(|cause| error!(SYSTEM_ERROR, "cannot make an HTTP client: {}", describe_causes(cause)))
}

/// An error with the causes that it does not mention itself, where "invalid peer certificate" and the like are found.
pub(crate) fn describe_causes(error: &dyn std::error::Error) -> String {
    let causes = std::iter::successors(Some(error), |error| error.source()).map(ToString::to_string);
    causes.coalesce(|told, cause| if told.contains(&cause) { Ok(told) } else { Err((told, cause)) }).join(": ")
}
