//! Start-up and shutdown.

use std::io::{self, Write};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::num::NonZeroUsize;
use std::thread;
use std::time::Duration;

use drumlin_engine::{Config, Engine, STACK_BYTES};
use drumlin_protocol::{Encryption, Options, Tls};
use drumlin_types::{Result, error};
use tokio::net::{TcpListener, TcpSocket};
use tokio::runtime::{self, Runtime};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::info;

use crate::flags::{NetworkFlags, ServeFlags};
use crate::{folder, monitor};

/// A variable and not a flag, since every user of a machine can see a command line.
const PASSWORD_VARIABLE: &str = "DRUMLIN_PASSWORD";
/// Connections that the kernel holds until they are accepted.
const LISTEN_QUEUE_MAX: u32 = 1024;
/// Statements without a table run on socket threads, and a few of them may be slow.
const SPARE_SOCKET_THREADS: usize = 2;
const NUDGE_INTERVAL: Duration = Duration::from_millis(20);

pub fn serve(flags: ServeFlags) -> Result<()> {
    // The port comes first: a new folder's password is printed only once, so nothing may fail after it is made.
    let runtime = socket_runtime()?;
    let server = runtime.block_on(async { Server::bind(&flags.network) })?;
    let monitor_address = flags.metrics_port.map(|port| SocketAddr::new(flags.metrics_listen, port));
    let monitor = monitor_address.map(|address| runtime.block_on(monitor::bind(address))).transpose()?;
    let engine = open_engine(Config {
        memory_bytes_max: flags.memory_limit,
        threads: flags.threads.map(NonZeroUsize::get),
        slow_query_time: Some(Duration::from_millis(flags.slow_query_ms)),
        ..Config::new(&flags.folder.data)
    })?;
    info!(version = env!("CARGO_PKG_VERSION"), data = ?flags.folder.data, "opened the data folder");
    if let Some(listener) = monitor {
        info!(port = listener.local_addr()?.port(), "serving /metrics and /health");
        runtime.spawn(monitor::serve(listener, engine.clone()));
    }
    let served = runtime.block_on(server.run(engine));
    runtime.shutdown_background();
    served.inspect(|()| info!("stopped"))
}

/// Socket work has threads of its own, so that logins and cancels stay prompt while queries fill the engine's.
pub fn socket_runtime() -> io::Result<Runtime> {
    let mut builder = runtime::Builder::new_multi_thread();
    builder.worker_threads(thread::available_parallelism().map_or(1, usize::from) + SPARE_SOCKET_THREADS);
    builder.thread_name("socket").thread_stack_size(STACK_BYTES);
    let runtime = builder.enable_all().build()?;
    // While the thread that polls the sockets computes, such as a constant, tokio wakes no other to take its place.
    let handle = runtime.handle().clone();
    thread::Builder::new().name("nudge".to_owned()).spawn(move || {
        loop {
            thread::sleep(NUDGE_INTERVAL);
            handle.spawn(async {});
        }
    })?;
    Ok(runtime)
}

pub fn given_password() -> Option<String> {
    std::env::var(PASSWORD_VARIABLE).ok().filter(|password| !password.is_empty())
}

pub fn open_engine(config: Config) -> Result<Engine> {
    Engine::open(Config { password: given_password(), ..config }).map_err(folder::with_advice)
}

/// A bound port that does not accept clients yet.
pub struct Server {
    socket: TcpSocket,
    options: Options,
    pub stop_signals: StopSignals,
}

pub struct StopSignals([Signal; 2]);

impl StopSignals {
    pub async fn received(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    }
}

impl Server {
    /// Must be called inside the runtime.
    pub fn bind(flags: &NetworkFlags) -> Result<Self> {
        let files = flags.tls_cert.as_ref().zip(flags.tls_key.as_ref());
        let given = files.map(|(certificate, key)| Tls::from_files(certificate, key)).transpose()?;
        let encryption = Encryption::for_address(flags.listen, given, flags.allow_plaintext)?;
        let address = SocketAddr::new(flags.listen, flags.port);
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address).map_err(|cause| cannot_listen(address, &cause))?;
        // With a handler, a write past the limit on a file's size fails its statement and does not end the process.
        drop(signal(SignalKind::from_raw(libc::SIGXFSZ))?);
        let stop_signals = StopSignals([signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?]);
        let stall_time_max = Duration::from_secs(flags.stall_seconds);
        let options = Options { encryption, connections_max: flags.max_connections, stall_time_max };
        Ok(Self { socket, options, stop_signals })
    }

    pub async fn run(mut self, engine: Engine) -> Result<()> {
        let address = self.socket.local_addr()?;
        let listener = self.socket.listen(LISTEN_QUEUE_MAX).map_err(|cause| cannot_listen(address, &cause))?;
        announce(&listener, engine.generated_password())?;
        drumlin_protocol::serve(listener, engine, self.options, self.stop_signals.received()).await
    }
}

fn cannot_listen(address: SocketAddr, cause: &io::Error) -> drumlin_types::Error {
    error!(IO_ERROR, "cannot listen on {address}: {cause}").with_hint(match cause.kind() {
        io::ErrorKind::AddrNotAvailable => "Give --listen an address of this machine.",
        _ => "Choose another port with --port, or stop the program that has this one.",
    })
}

fn announce(listener: &TcpListener, new_password: Option<&str>) -> io::Result<()> {
    let mut address = listener.local_addr()?;
    let mut text = format!("Drumlin is listening on {address}\n");
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    text += &match new_password {
        Some(password) => format!(
            "Connect with this command. Its password is not shown again.\n\n  psql postgresql://postgres:{password}@{address}/postgres\n\n"
        ),
        None => format!("Connect with: psql postgresql://postgres@{address}/postgres\n"),
    };
    // A server whose output is closed still serves.
    let _ = io::stdout().write_all(text.as_bytes());
    Ok(())
}
