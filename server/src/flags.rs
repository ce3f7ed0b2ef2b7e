//! The command line. Its doc comments are the text of `--help`.

use std::net::{IpAddr, Ipv4Addr};
use std::num::NonZeroUsize;
use std::path::PathBuf;

use clap::builder::BoolishValueParser;
use clap::{Args, Parser, Subcommand, ValueEnum};
use drumlin_protocol::{DEFAULT_CONNECTIONS_MAX, DEFAULT_STALL_TIME_MAX};
use tracing::Level;

const DEFAULT_PORT: u16 = 5433;
const MEMORY_BYTES_MIN: f64 = (16 << 20) as f64;

/// An analytics database that PostgreSQL's clients use as if it were PostgreSQL.
#[derive(Parser)]
#[command(name = "drumlin", version)]
pub struct Flags {
    #[command(subcommand)]
    pub command: Command,
    #[command(flatten)]
    pub log: LogFlags,
}

#[derive(Subcommand)]
pub enum Command {
    /// Serve a data folder, made if it does not exist, until SIGTERM or Ctrl-C.
    ///
    /// The user and the database are both named postgres. A new folder takes its password from DRUMLIN_PASSWORD.
    /// Without that variable, a password is made and printed once.
    Serve(ServeFlags),
    /// Make sample logs, time one query on Parquet and on MergeTree, and stay up for psql.
    Demo(DemoFlags),
    /// Verify every file of a data folder. Stop its server first.
    Check(FolderFlags),
    /// Give a user a new password. Stop the server first, and run this as the folder's owner.
    ///
    /// The password is taken from DRUMLIN_PASSWORD. Without that variable, one is made and printed.
    ResetPassword {
        #[command(flatten)]
        folder: FolderFlags,
        /// Whose password to set
        #[arg(long, env = "DRUMLIN_USER", value_name = "NAME", default_value = "postgres")]
        user: String,
    },
}

#[derive(Args)]
#[command(next_help_heading = "Logging")]
pub struct LogFlags {
    /// The form of the log, which goes to standard error
    #[arg(long, env = "DRUMLIN_LOG_FORMAT", value_name = "FORM", default_value = "text", global = true)]
    pub log_format: LogFormat,
    /// error, warn, info, or debug, which adds every session and statement
    #[arg(long, env = "DRUMLIN_LOG_LEVEL", value_name = "LEVEL", default_value = "info", global = true)]
    pub log_level: Level,
}

#[derive(Clone, Copy, ValueEnum)]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Args)]
pub struct FolderFlags {
    /// The data folder
    #[arg(long, env = "DRUMLIN_DATA", value_name = "DIR", default_value = "./drumlin-data")]
    pub data: PathBuf,
}

#[derive(Args)]
pub struct ServeFlags {
    #[command(flatten)]
    pub folder: FolderFlags,
    #[command(flatten)]
    pub network: NetworkFlags,
    /// Memory for queries, loads, merges and caches, such as 4GiB [default: 70% of the machine's or the cgroup's]
    #[arg(long, env = "DRUMLIN_MEMORY_LIMIT", value_name = "SIZE", value_parser = parse_size)]
    pub memory_limit: Option<usize>,
    /// Threads for query work [default: one for each core]
    #[arg(long, env = "DRUMLIN_THREADS", value_name = "N")]
    pub threads: Option<NonZeroUsize>,
    /// Log the statements that take at least this many milliseconds
    #[arg(long, env = "DRUMLIN_SLOW_QUERY_MS", value_name = "MS", default_value_t = 10_000)]
    pub slow_query_ms: u64,
    /// Answer GET /metrics (for Prometheus) and GET /health on this port, without a login [default: off]
    #[arg(long, env = "DRUMLIN_METRICS_PORT", value_name = "N")]
    pub metrics_port: Option<u16>,
    /// The address of that port
    #[arg(long, env = "DRUMLIN_METRICS_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = parse_address)]
    pub metrics_listen: IpAddr,
}

#[derive(Args)]
pub struct DemoFlags {
    /// How many log lines to make
    #[arg(long, env = "DRUMLIN_ROWS", value_name = "N", default_value_t = 5_000_000)]
    pub rows: u32,
    #[command(flatten)]
    pub network: NetworkFlags,
}

#[derive(Args)]
pub struct NetworkFlags {
    /// The port; 0 takes a free one
    #[arg(long, env = "DRUMLIN_PORT", value_name = "N", default_value_t = DEFAULT_PORT)]
    pub port: u16,
    /// The address; any but a loopback one requires TLS
    #[arg(long, env = "DRUMLIN_LISTEN", value_name = "ADDRESS", default_value = "127.0.0.1", value_parser = parse_address)]
    pub listen: IpAddr,
    /// A PEM certificate chain [default: a self-signed one, where TLS is required]
    #[arg(long, env = "DRUMLIN_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's PEM private key
    #[arg(long, env = "DRUMLIN_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Accept connections without TLS on an address that is not a loopback one
    #[arg(long, env = "DRUMLIN_ALLOW_PLAINTEXT", value_parser = BoolishValueParser::new())]
    pub allow_plaintext: bool,
    /// How many clients may be logged in at once
    #[arg(long, env = "DRUMLIN_MAX_CONNECTIONS", value_name = "N", default_value_t = DEFAULT_CONNECTIONS_MAX)]
    pub max_connections: NonZeroUsize,
    /// Disconnect a client that holds up a result, a message or a COPY for this many seconds
    #[arg(long, env = "DRUMLIN_STALL_SECONDS", value_name = "N", default_value_t = DEFAULT_STALL_TIME_MAX.as_secs(), value_parser = clap::value_parser!(u64).range(1..=u32::MAX.into()))]
    pub stall_seconds: u64,
}

fn parse_address(text: &str) -> Result<IpAddr, &'static str> {
    match text {
        "localhost" => Ok(Ipv4Addr::LOCALHOST.into()),
        _ => text.parse().or(Err("expected an IP address, such as 0.0.0.0 for all interfaces")),
    }
}

fn parse_size(text: &str) -> Result<usize, &'static str> {
    let (number, unit) = text.split_at(text.find(char::is_alphabetic).unwrap_or(text.len()));
    let unit_bytes = match unit.to_ascii_lowercase().as_str() {
        "" | "b" => Some(1_u64),
        "k" | "kb" | "kib" => Some(1 << 10),
        "m" | "mb" | "mib" => Some(1 << 20),
        "g" | "gb" | "gib" => Some(1 << 30),
        "t" | "tb" | "tib" => Some(1 << 40),
        _ => None,
    };
    let bytes = number.trim().parse::<f64>().ok().zip(unit_bytes).map(|(number, unit)| number * unit as f64);
    let bytes = bytes.filter(|bytes| *bytes >= MEMORY_BYTES_MIN);
    bytes.map(|bytes| bytes as usize).ok_or("expected a size of at least 16MiB, such as 512MiB or 4GiB")
}
