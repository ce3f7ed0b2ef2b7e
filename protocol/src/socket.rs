//! One client's stream of messages, with a buffer in each direction.

use std::io;
use std::time::Duration;

use bytes::{Buf, BytesMut};
use drumlin_types::{Error, error, require_memory, utf8};
use pgwire::error::PgWireError;
use pgwire::messages::extendedquery::MESSAGE_TYPE_BYTE_PARSE;
use pgwire::messages::response::{ErrorResponse, NoticeResponse};
use pgwire::messages::simplequery::MESSAGE_TYPE_BYTE_QUERY;
use pgwire::messages::{DecodeContext, Message, PgWireFrontendMessage};
use pgwire::tokio::server::{MaybeTls, negotiate_tls};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use crate::limits::{FAREWELL_TIME_MAX, MESSAGE_BYTES_MAX, ORPHAN_TIME_MAX};
use crate::server::Options;

/// The room made for one read.
const READ_BYTES: usize = 16 << 10;
/// How much input is taken in while a statement runs, in order to notice that the client has gone.
const READ_AHEAD_BYTES_MAX: usize = 64 << 10;
/// Replies are sent once this much has gathered, even in the middle of a result.
const FLUSH_BYTES: usize = 128 << 10;
/// A buffer that one large message has grown beyond this is given back.
const KEPT_BUFFER_BYTES_MAX: usize = 1 << 20;
/// A message's type and length.
const HEADER_BYTES: usize = 5;

/// Why the handling of a message stopped early.
pub(crate) enum Stop {
    /// The client is told, and the connection goes on.
    Error(Error),
    /// The client is told, and the connection is closed.
    Fatal(Error),
    /// Nobody is left to tell.
    Disconnected,
}

pub(crate) type Step<T = ()> = Result<T, Stop>;

impl From<Error> for Stop {
    fn from(error: Error) -> Self {
        Self::Error(error)
    }
}

impl From<io::Error> for Stop {
    fn from(_: io::Error) -> Self {
        Self::Disconnected
    }
}

impl From<PgWireError> for Stop {
    fn from(cause: PgWireError) -> Self {
        Self::Fatal(error!(PROTOCOL_VIOLATION, "invalid message: {cause}"))
    }
}

pub(crate) struct Socket {
    stream: MaybeTls,
    /// Says which messages may come next.
    pub context: DecodeContext,
    input: BytesMut,
    /// Whole messages that the client has not been sent yet.
    pub output: Vec<u8>,
    /// How much of `output` an interrupted flush has written.
    written_bytes: usize,
    /// pgwire encodes into a `BytesMut`, and the value codecs into a `Vec`.
    scratch: BytesMut,
    pub stall_time_max: Duration,
}

impl Socket {
    /// Answers the client's request for encryption, if it makes one. Also turns Nagle's algorithm off.
    pub async fn negotiate(stream: TcpStream, options: &Options) -> Option<Self> {
        let (acceptor, stall_time_max) =
            (options.encryption.tls.as_ref().map(|tls| tls.acceptor.clone()), options.stall_time_max);
        let parts = negotiate_tls::<()>(stream, acceptor).await.ok()??.into_parts();
        let mut context = DecodeContext::default();
        context.awaiting_frontend_ssl = false;
        let (output, scratch) = Default::default();
        Some(Self {
            stream: parts.io,
            context,
            input: parts.read_buf,
            output,
            written_bytes: 0,
            scratch,
            stall_time_max,
        })
    }

    pub fn is_encrypted(&self) -> bool {
        matches!(self.stream, MaybeTls::Tls(_))
    }

    /// The next message, if the whole of it has arrived.
    pub fn try_receive(&mut self) -> Step<Option<Incoming>> {
        let mut bad_text = None;
        if !self.context.awaiting_frontend_startup
            && let Some((&[kind, a, b, c, d], rest)) = self.input.split_first_chunk::<HEADER_BYTES>()
        {
            let length = u32::from_be_bytes([a, b, c, d]) as usize;
            if length > MESSAGE_BYTES_MAX {
                let limit = MESSAGE_BYTES_MAX >> 20;
                let error =
                    error!(PROGRAM_LIMIT_EXCEEDED, "a message of {length} bytes exceeds the limit of {limit} MiB");
                return Err(Stop::Fatal(error));
            }
            if self.input.len() > KEPT_BUFFER_BYTES_MAX {
                require_memory(self.input.len()).map_err(Stop::Fatal)?;
            }
            if let Some(body) = rest.get(..length.saturating_sub(4)) {
                bad_text = utf8(statement_text(kind, body)).err();
            }
        }
        Ok(PgWireFrontendMessage::decode(&mut self.input, &self.context)?.map(|message| Incoming { message, bad_text }))
    }

    /// The next message. Sends the pending replies before it waits. Cancel-safe.
    pub async fn receive(&mut self) -> Step<Incoming> {
        loop {
            if let Some(incoming) = self.try_receive()? {
                return Ok(incoming);
            }
            self.flush().await?;
            let bytes = match self.input.is_empty() {
                true => self.read().await?,
                false => timeout(self.stall_time_max, self.read()).await.map_err(|_| stalled())??,
            };
            if bytes == 0 {
                return Err(Stop::Disconnected);
            }
        }
    }

    async fn read(&mut self) -> io::Result<usize> {
        if self.input.is_empty() && self.input.try_reclaim(KEPT_BUFFER_BYTES_MAX) {
            self.input = BytesMut::new();
        }
        self.input.reserve(READ_BYTES);
        self.stream.read_buf(&mut self.input).await
    }

    /// Resolves if the client goes away. Messages that it has left behind get a moment to be carried out. Cancel-safe.
    pub async fn disconnected(&mut self) {
        while self.input.len() < READ_AHEAD_BYTES_MAX {
            match self.read().await {
                Ok(0) if !self.input.is_empty() => return sleep(ORPHAN_TIME_MAX).await,
                Ok(0) | Err(_) => return,
                Ok(_) => {}
            }
        }
        std::future::pending().await
    }

    pub fn send(&mut self, message: &impl Message) -> Step {
        self.scratch.clear();
        message.encode(&mut self.scratch)?;
        self.output.extend_from_slice(&self.scratch);
        Ok(())
    }

    pub fn send_error(&mut self, severity: &str, error: &Error) -> Step {
        self.send(&ErrorResponse::new(report_fields(severity, error)))
    }

    pub fn send_notice(&mut self, severity: &str, report: &Error) -> Step {
        self.send(&NoticeResponse::new(report_fields(severity, report)))
    }

    pub fn is_full(&self) -> bool {
        self.output.len() >= FLUSH_BYTES
    }

    /// Sends the pending replies. Cancel-safe.
    pub async fn flush(&mut self) -> io::Result<()> {
        if self.output.is_empty() {
            return Ok(());
        }
        while self.written_bytes < self.output.len() {
            match timeout(self.stall_time_max, self.stream.write(&self.output[self.written_bytes..])).await?? {
                0 => return Err(io::ErrorKind::WriteZero.into()),
                bytes => self.written_bytes += bytes,
            }
        }
        timeout(self.stall_time_max, self.stream.flush()).await??;
        self.written_bytes = 0;
        self.output.clear();
        self.output.shrink_to(KEPT_BUFFER_BYTES_MAX);
        Ok(())
    }

    /// Ends the connection, after telling the client why.
    pub async fn close(mut self, stop: Stop) {
        let farewell = async {
            let (Stop::Error(error) | Stop::Fatal(error)) = stop else { return Ok(self.stream.shutdown().await?) };
            self.send_error("FATAL", &error)?;
            self.flush().await?;
            self.stream.shutdown().await?;
            // Closing a socket that has unread input resets it, and the client would lose the error.
            while self.read().await? > 0 {
                self.input.advance(self.input.len());
            }
            Step::Ok(())
        };
        let _ = timeout(FAREWELL_TIME_MAX, farewell).await;
    }
}

pub(crate) fn stalled() -> Stop {
    Stop::Fatal(error!(CONNECTION_FAILURE, "terminating connection because the client has stopped sending"))
}

/// A message from the client.
pub(crate) struct Incoming {
    pub message: PgWireFrontendMessage,
    /// Set if the message holds SQL that is not UTF-8, in which pgwire has replaced the bad bytes.
    pub bad_text: Option<Error>,
}

fn statement_text(kind: u8, body: &[u8]) -> &[u8] {
    let mut strings = body.split(|&byte| byte == 0);
    match kind {
        MESSAGE_TYPE_BYTE_QUERY => body.strip_suffix(&[0]),
        MESSAGE_TYPE_BYTE_PARSE => strings.nth(1),
        _ => None,
    }
    .unwrap_or_default()
}

fn report_fields(severity: &str, report: &Error) -> Vec<(u8, String)> {
    let position = report.position.map(|position| position.to_string());
    let fields = [
        (b'S', Some(severity)),
        (b'V', Some(severity)),
        (b'C', Some(report.state.code())),
        (b'M', Some(report.message.as_str())),
        (b'D', report.detail.as_deref()),
        (b'H', report.hint.as_deref()),
        (b'P', position.as_deref()),
        (b'W', report.context.as_deref()),
    ];
    // A zero byte, quoted from a user's value, would end the field and start another.
    let subjects = report.subjects.iter().map(|(subject, name)| (*subject as u8, Some(name.as_str())));
    fields.into_iter().chain(subjects).filter_map(|(code, text)| Some((code, text?.replace('\0', "\\0")))).collect()
}
