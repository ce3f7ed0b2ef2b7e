//! Accepts clients.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use drumlin_engine::Engine;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use crate::connection::Connection;
use crate::limits::{FAREWELL_TIME_MAX, LOGIN_TIME_MAX, LOGINS_MAX};
use crate::login::{Login, log_in};
use crate::socket::Socket;
use crate::tls::Tls;

/// The pause after a failed `accept`, which usually means that no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How clients may connect.
pub struct Options {
    pub tls: Option<Tls>,
    /// Refuses logins that are not encrypted.
    pub require_tls: bool,
    pub connections_max: NonZeroUsize,
}

/// What all connections share.
pub(crate) struct Server {
    pub engine: Engine,
    pub options: Options,
    /// One permit for each session that may still be opened.
    pub free_sessions: Arc<Semaphore>,
}

/// Serves the clients of `listener` until `stop` resolves. Then shuts the engine down and tells the clients so.
pub async fn serve(
    listener: TcpListener,
    engine: Engine,
    options: Options,
    stop: impl Future<Output = ()>,
) -> drumlin_types::Result<()> {
    let sessions_max = u32::try_from(options.connections_max.get()).unwrap_or(u32::MAX);
    let free_sessions = Arc::new(Semaphore::new(sessions_max as usize));
    let server = Arc::new(Server { engine, options, free_sessions });
    let free_logins = Arc::new(Semaphore::new(LOGINS_MAX));
    let accept_clients = async {
        while let Ok(login_permit) = Arc::clone(&free_logins).acquire_owned().await {
            match listener.accept().await {
                Ok((stream, address)) => {
                    tokio::spawn(serve_client(Arc::clone(&server), stream, address, login_permit));
                }
                Err(cause) => {
                    warn!("cannot accept a connection: {cause}");
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    };
    tokio::select! {
        () = accept_clients => {}
        () = stop => {}
    }
    drop(listener);
    let closed = tokio::task::block_in_place(|| server.engine.shutdown());
    let _ = timeout(FAREWELL_TIME_MAX, server.free_sessions.acquire_many(sessions_max)).await;
    closed
}

async fn serve_client(server: Arc<Server>, stream: TcpStream, address: SocketAddr, login_permit: OwnedSemaphorePermit) {
    let greet = async {
        let mut socket = Socket::negotiate(stream, server.options.tls.as_ref()).await?;
        match log_in(&server, &mut socket, address).await {
            Ok(login) => Some((socket, login?)),
            Err(stop) => {
                socket.close(stop).await;
                None
            }
        }
    };
    let greeted = timeout(LOGIN_TIME_MAX, greet).await;
    drop(login_permit);
    match greeted {
        Ok(Some((socket, Login { session, permit }))) => {
            Connection::new(socket, session).run().await;
            drop(permit);
        }
        Ok(None) => {}
        Err(_) => debug!(%address, "the client took too long to log in"),
    }
}
