//! Accepts clients.

use std::net::SocketAddr;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use drumlin_engine::Engine;
use socket2::{SockRef, TcpKeepalive};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::{sleep, timeout};
use tracing::{debug, warn};

use crate::connection::Connection;
use crate::encryption::Encryption;
use crate::limits::{
    CROWDED_LOGIN_TIME_MAX, FAREWELL_TIME_MAX, KEEPALIVE_INTERVAL, KEEPALIVE_TIME, LOGIN_TIME_MAX, LOGINS_MAX,
};
use crate::login::{Login, log_in};
use crate::socket::Socket;

/// The pause after a failed `accept`, which usually means that no file descriptor is left.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// How clients may connect.
pub struct Options {
    pub encryption: Encryption,
    pub connections_max: NonZeroUsize,
    /// How long a client may hold up a reply, a message or a COPY.
    pub stall_time_max: Duration,
}

/// What all connections share.
pub(crate) struct Server {
    pub engine: Engine,
    pub options: Options,
    /// One permit for each session that may still be opened.
    pub free_sessions: Arc<Semaphore>,
    /// Signalled while no further client can start to log in.
    crowded: Notify,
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
    let server = Arc::new(Server { engine, options, free_sessions, crowded: Notify::new() });
    let free_logins = Arc::new(Semaphore::new(LOGINS_MAX));
    let accept_clients = async {
        loop {
            let Ok(Ok(login_permit)) = timeout(ACCEPT_PAUSE, Arc::clone(&free_logins).acquire_owned()).await else {
                server.crowded.notify_waiters();
                continue;
            };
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
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE_TIME).with_interval(KEEPALIVE_INTERVAL);
    if let Err(cause) = SockRef::from(&stream).set_tcp_keepalive(&keepalive) {
        debug!(%address, "cannot set keepalive: {cause}");
    }
    let greet = async {
        let local = stream.local_addr().ok()?;
        let mut socket = Socket::negotiate(stream, &server.options).await?;
        match log_in(&server, &mut socket, address, local).await {
            Ok(login) => Some((socket, login?)),
            Err(stop) => {
                socket.close(stop).await;
                None
            }
        }
    };
    let out_of_time = async {
        sleep(CROWDED_LOGIN_TIME_MAX).await;
        let _ = timeout(LOGIN_TIME_MAX - CROWDED_LOGIN_TIME_MAX, server.crowded.notified()).await;
    };
    let greeted = tokio::select! {
        biased;
        greeted = greet => greeted,
        () = out_of_time => return debug!(%address, "the client took too long to log in"),
    };
    drop(login_permit);
    if let Some((socket, Login { session, permit })) = greeted {
        let pid = session.handle().process_id();
        debug!(pid, %address, "session opened");
        Connection::new(socket, session).run().await;
        debug!(pid, "session closed");
        drop(permit);
    }
}
