//! PostgreSQL's wire protocol, in front of the engine's sessions.
//!
//! pgwire supplies the message codecs, the TLS negotiation and SCRAM. The conversation is ours:
//!
//! 1. `server` accepts a client and gives it a task.
//! 2. `login` negotiates TLS, checks the password and opens a session.
//! 3. `connection` reads messages and runs simple queries; `extended` adds prepared statements and portals.
//! 4. `rows` writes result batches as DataRow messages, and `copy` speaks the two COPY sub-protocols.
//!
//! All of them talk through `socket`, which gathers replies until the client has to see them. The next batch of a
//! result is fetched only once the socket has taken the last, so a slow client slows its query and fills no memory.

mod connection;
mod copy;
mod encryption;
mod extended;
mod limits;
mod login;
mod rows;
mod server;
mod socket;
mod tls;

pub use encryption::Encryption;
pub use limits::{DEFAULT_CONNECTIONS_MAX, DEFAULT_STALL_TIME_MAX};
pub use server::{Options, serve};
pub use tls::Tls;
