//! From the start-up message to an open session.

use std::net::SocketAddr;
use std::sync::Arc;

use drumlin_engine::{Session, Startup};
use drumlin_types::error;
use pgwire::api::auth::sasl::scram::{ScramSecret, ScramServerAuth};
use pgwire::error::PgWireError;
use pgwire::messages::PgWireFrontendMessage;
use pgwire::messages::startup::{self, Authentication, NegotiateProtocolVersion, PasswordMessageFamily};
use tokio::sync::OwnedSemaphorePermit;
use tracing::warn;

use crate::server::Server;
use crate::socket::{Socket, Step, Stop};

const MAJOR_VERSION: u16 = 3;
const MINOR_VERSION_MAX: u16 = 2;
/// Start-up parameters with this prefix ask for protocol extensions, of which we know none.
const EXTENSION_PREFIX: &str = "_pq_.";
const SCRAM: &str = "SCRAM-SHA-256";
const SCRAM_WITH_CHANNEL_BINDING: &str = "SCRAM-SHA-256-PLUS";

pub(crate) struct Login {
    pub session: Session,
    /// Counts the session toward the limit on connections.
    pub permit: OwnedSemaphorePermit,
}

/// Gives `None` for a client that only came to cancel another's statement.
pub(crate) async fn log_in(
    server: &Server,
    socket: &mut Socket,
    address: SocketAddr,
    local: SocketAddr,
) -> Step<Option<Login>> {
    let mut startup = match socket.receive().await?.message {
        PgWireFrontendMessage::Startup(startup) => startup,
        PgWireFrontendMessage::CancelRequest(request) => {
            if let Some(secret) = request.secret_key.as_i32() {
                server.engine.cancel(request.pid, secret);
            }
            return Ok(None);
        }
        _ => return Err(error!(PROTOCOL_VIOLATION, "expected a start-up message").into()),
    };
    socket.context.awaiting_frontend_startup = false;
    negotiate_version(socket, &mut startup)?;
    if server.options.encryption.is_required && !socket.is_encrypted() {
        let error = error!(INVALID_AUTHORIZATION_SPECIFICATION, "this server accepts only encrypted connections");
        return Err(error
            .with_hint("Connect with sslmode=require, or start the server with --allow-plaintext.")
            .into());
    }
    let Some(user) = startup.parameters.get("user").filter(|user| !user.is_empty()) else {
        return Err(error!(INVALID_AUTHORIZATION_SPECIFICATION, "no user name specified in startup packet").into());
    };
    if !authenticate(server, socket, user).await? {
        warn!(%address, ?user, "password authentication failed");
        return Err(error!(INVALID_PASSWORD, "password authentication failed for user \"{user}\"").into());
    }
    let permit = Arc::clone(&server.free_sessions).try_acquire_owned().map_err(|_| {
        let limit = server.options.connections_max;
        error!(TOO_MANY_CONNECTIONS, "sorry, too many clients already")
            .with_hint(format!("The server was started with --max-connections {limit}."))
    })?;
    socket.send(&Authentication::Ok)?;
    let parameters = startup.parameters.into_iter().collect();
    let session = server.engine.connect(Startup {
        parameters,
        client_address: Some(address),
        connections_max: server.options.connections_max.get(),
    })?;
    session.note_connection(local, socket.is_encrypted());
    Ok(Some(Login { session, permit }))
}

fn negotiate_version(socket: &mut Socket, startup: &mut startup::Startup) -> Step {
    let (major, minor) = (startup.protocol_number_major, startup.protocol_number_minor);
    if major != MAJOR_VERSION {
        return Err(error!(FEATURE_NOT_SUPPORTED, "unsupported frontend protocol {major}.{minor}").into());
    }
    let extensions = startup.parameters.extract_if(.., |name, _| name.starts_with(EXTENSION_PREFIX));
    let extensions: Vec<String> = extensions.map(|(name, _)| name).collect();
    if minor > MINOR_VERSION_MAX || !extensions.is_empty() {
        let version = i32::from(major) << 16 | i32::from(minor.min(MINOR_VERSION_MAX));
        socket.send(&NegotiateProtocolVersion::new(version, extensions))?;
    }
    Ok(())
}

/// Runs SCRAM. An unknown user goes through the same steps against a mock verifier, and so looks like a wrong password.
async fn authenticate(server: &Server, socket: &mut Socket, user: &str) -> Step<bool> {
    let (scram, mechanisms) = match &server.options.encryption.tls {
        Some(tls) if socket.is_encrypted() => (tls.scram.clone(), &[SCRAM_WITH_CHANNEL_BINDING, SCRAM][..]),
        _ => (ScramServerAuth::new(), &[SCRAM][..]),
    };
    socket.context.authentication_in_progress = true;
    socket.send(&Authentication::SASL(mechanisms.iter().map(|&name| name.to_owned()).collect()))?;

    let first = receive_password(socket).await?.into_sasl_initial_response()?;
    if !mechanisms.contains(&first.auth_method.as_str()) {
        return Err(error!(PROTOCOL_VIOLATION, "client selected an invalid SASL authentication mechanism").into());
    }
    let verifier = server.engine.credentials(user);
    let secret = ScramSecret::Verifier {
        salt: verifier.salt,
        iterations: verifier.iterations as usize,
        stored_key: verifier.stored_key.to_vec(),
        server_key: verifier.server_key.to_vec(),
    };
    let (challenge, exchange) = scram.on_client_first_message_with_secret(&first.data.unwrap_or_default(), secret)?;
    socket.send(&Authentication::SASLContinue(challenge.into()))?;

    let proof = receive_password(socket).await?.into_sasl_response()?;
    socket.context.authentication_in_progress = false;
    match exchange.on_client_final_message(&proof.data) {
        Ok(signature) => socket.send(&Authentication::SASLFinal(signature.into())).map(|()| true),
        Err(PgWireError::InvalidPassword(_)) => Ok(false),
        Err(cause) => Err(cause.into()),
    }
}

async fn receive_password(socket: &mut Socket) -> Step<PasswordMessageFamily> {
    match socket.receive().await?.message {
        PgWireFrontendMessage::PasswordMessageFamily(message) => Ok(message),
        PgWireFrontendMessage::Terminate(_) => Err(Stop::Disconnected),
        _ => Err(error!(PROTOCOL_VIOLATION, "expected a SASL response").into()),
    }
}
