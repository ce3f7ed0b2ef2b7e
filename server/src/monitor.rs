//! The HTTP endpoint for Prometheus and for health checks. It answers one request on each connection.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use drumlin_engine::Engine;
use drumlin_types::{Result, error};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

const REQUEST_BYTES_MAX: usize = 16 << 10;
const HEADERS_MAX: usize = 100;
const REQUEST_TIME_MAX: Duration = Duration::from_secs(5);
const CLIENTS_MAX: usize = 64;
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub async fn bind(address: SocketAddr) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|cause| {
        error!(IO_ERROR, "cannot serve metrics on {address}: {cause}")
            .with_hint("Choose another --metrics-port or --metrics-listen.")
    })
}

pub async fn serve(listener: TcpListener, engine: Engine) {
    let mut clients = JoinSet::new();
    loop {
        if clients.len() == CLIENTS_MAX {
            clients.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => drop(clients.spawn(timeout(REQUEST_TIME_MAX, answer(stream, engine.clone())))),
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn answer(mut stream: TcpStream, engine: Engine) -> io::Result<()> {
    let mut received = Vec::new();
    let reply = loop {
        if stream.read_buf(&mut received).await? == 0 {
            return Ok(());
        }
        let mut headers = [httparse::EMPTY_HEADER; HEADERS_MAX];
        let mut request = httparse::Request::new(&mut headers);
        match request.parse(&received) {
            Ok(httparse::Status::Partial) if received.len() < REQUEST_BYTES_MAX => {}
            Ok(httparse::Status::Complete(_)) => break reply(&request, &engine),
            _ => break head("400 Bad Request", ""),
        }
    };
    stream.write_all(reply.as_bytes()).await?;
    stream.shutdown().await
}

fn reply(request: &httparse::Request, engine: &Engine) -> String {
    let (status, body) = match (request.method, request.path.and_then(|path| path.split('?').next())) {
        (Some("GET" | "HEAD"), Some("/metrics")) => ("200 OK", engine.metrics()),
        (Some("GET" | "HEAD"), Some("/health")) => ("200 OK", "ok\n".to_owned()),
        (Some("GET" | "HEAD"), _) => ("404 Not Found", "Try /metrics or /health.\n".to_owned()),
        _ => ("405 Method Not Allowed", String::new()),
    };
    head(status, &body) + if request.method == Some("HEAD") { "" } else { &body }
}

fn head(status: &str, body: &str) -> String {
    let fixed = "Content-Type: text/plain; version=0.0.4; charset=utf-8\r\nAllow: GET, HEAD\r\nConnection: close";
    format!("HTTP/1.1 {status}\r\n{fixed}\r\nContent-Length: {}\r\n\r\n", body.len())
}
