//! The conversation with a client that has logged in: the message loop and simple queries.

use std::pin::pin;
use std::sync::Arc;

use drumlin_engine::{Outcome, Session, SessionHandle, TransactionStatus};
use drumlin_types::{Result, error};
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::response::{self, CommandComplete, EmptyQueryResponse, ReadyForQuery};
use pgwire::messages::startup::{BackendKeyData, ParameterStatus, SecretKey};

use crate::extended::Portals;
use crate::rows::{Formats, RowWriter};
use crate::socket::{Incoming, Socket, Step, Stop, stalled};

pub(crate) struct Connection {
    pub client: Client,
    /// Declared before the session, so that their queries stop before it rolls back.
    pub portals: Portals,
    pub session: Session,
    /// After an error in the extended protocol, messages are dropped until the next Sync.
    skips_to_sync: bool,
}

impl Connection {
    pub fn new(socket: Socket, session: Session) -> Self {
        let client = Client { socket, handle: session.handle(), awaits_replies: false };
        Self { client, portals: Portals::default(), session, skips_to_sync: false }
    }

    pub async fn run(mut self) {
        let Err(stop) = self.converse().await;
        drop(self.portals);
        drop(self.session);
        self.client.socket.close(stop).await;
    }

    async fn converse(&mut self) -> Step<std::convert::Infallible> {
        let handle = &self.client.handle;
        let key = BackendKeyData::new(handle.process_id(), SecretKey::I32(handle.secret()));
        self.report_settings()?;
        self.client.socket.send(&key)?;
        self.ready()?;
        loop {
            let Incoming { message, bad_text } = self.receive().await?;
            let ends_with_ready = matches!(message, Frontend::Query(_) | Frontend::Sync(_));
            if self.skips_to_sync && !matches!(message, Frontend::Sync(_) | Frontend::Terminate(_)) {
                continue;
            }
            let handled = match bad_text {
                None => self.handle(message).await,
                Some(error) => Err(error.into()),
            };
            match handled {
                Ok(()) => {}
                Err(Stop::Error(error)) => {
                    self.session.fail();
                    self.client.send_notices()?;
                    self.client.socket.send_error("ERROR", &error)?;
                    self.client.awaits_replies = true;
                    self.skips_to_sync = true;
                }
                Err(stop) => return Err(stop),
            }
            if ends_with_ready {
                self.skips_to_sync = false;
                self.ready()?;
            }
            self.client.flush_if_full().await?;
        }
    }

    async fn receive(&mut self) -> Step<Incoming> {
        match self.session.idle_limit() {
            None => self.client.receive().await,
            Some((time, error)) => {
                tokio::time::timeout(time, self.client.receive()).await.or(Err(Stop::Fatal(error)))?
            }
        }
    }

    async fn handle(&mut self, message: Frontend) -> Step {
        self.portals.enter_transaction(self.session.transaction_number());
        match message {
            Frontend::Query(query) => self.simple_query(&query.query).await,
            Frontend::Parse(parse) => self.parse(parse).await,
            Frontend::Bind(bind) => self.bind(bind),
            Frontend::Describe(describe) => self.describe(describe),
            Frontend::Execute(execute) => self.execute(execute).await,
            Frontend::Close(close) => self.close(close),
            Frontend::Sync(_) => self.sync().await,
            Frontend::Flush(_) => {
                self.client.awaits_replies = true;
                Ok(())
            }
            // The rest of a COPY that has failed.
            Frontend::CopyData(_) | Frontend::CopyDone(_) | Frontend::CopyFail(_) => Ok(()),
            Frontend::Terminate(_) => {
                self.client.flush().await?;
                Err(Stop::Disconnected)
            }
            _ => Err(Stop::Fatal(error!(PROTOCOL_VIOLATION, "unexpected message type"))),
        }
    }

    async fn simple_query(&mut self, sql: &str) -> Step {
        self.portals.close("");
        self.session.close_prepared("");
        let mut statements = self.session.parse(sql)?.into_iter().peekable();
        if statements.peek().is_none() {
            self.sync().await?;
            return self.client.complete(None);
        }
        while let Some(statement) = statements.next() {
            let tag = match self.client.wait_for(self.session.run(statement)).await? {
                Outcome::Empty => None,
                Outcome::Command(tag) => Some(tag),
                Outcome::CopyIn(copy) => Some(self.client.copy_in(copy).await?),
                Outcome::CopyOut(copy) => Some(self.client.copy_out(copy).await?),
                Outcome::Rows(rows) => {
                    let formats = Formats::default();
                    self.client.describe_rows(rows.columns(), &formats)?;
                    RowWriter::new(rows, formats, self.session.format()).send(&mut self.client, None).await?
                }
            };
            // A failed commit takes the place of the last tag, so that no client believes in a lost write.
            if statements.peek().is_none() {
                self.sync().await?;
            }
            self.client.complete(tag)?;
        }
        Ok(())
    }

    /// Commits the implicit transaction, if there is one.
    async fn sync(&mut self) -> Step {
        if self.session.status() == TransactionStatus::Idle {
            self.portals.close_all();
        }
        Ok(self.session.sync().await?)
    }

    fn report_settings(&mut self) -> Step {
        for (name, value) in self.session.take_changed_settings() {
            self.client.socket.send(&ParameterStatus::new(name.to_owned(), value))?;
        }
        Ok(())
    }

    fn ready(&mut self) -> Step {
        self.portals.enter_transaction(self.session.transaction_number());
        self.client.send_notices()?;
        self.report_settings()?;
        self.session.note_waiting();
        self.client.awaits_replies = true;
        self.client.socket.send(&ReadyForQuery::new(match self.session.status() {
            TransactionStatus::Idle => response::TransactionStatus::Idle,
            TransactionStatus::InBlock => response::TransactionStatus::Transaction,
            TransactionStatus::Failed => response::TransactionStatus::Error,
        }))
    }
}

/// The socket of an open session. Every wait on it ends when the session is terminated.
pub(crate) struct Client {
    pub socket: Socket,
    handle: Arc<SessionHandle>,
    /// The client has asked for the pending replies, so they must not sit out a later statement of its pipeline.
    awaits_replies: bool,
}

impl Client {
    pub async fn receive(&mut self) -> Step<Incoming> {
        // A client whose next message is always there would otherwise never be ended.
        if self.handle.is_terminated() {
            return Err(terminated());
        }
        if let Some(incoming) = self.socket.try_receive()? {
            return Ok(incoming);
        }
        self.awaits_replies = false;
        tokio::select! {
            biased;
            () = self.handle.terminated() => Err(terminated()),
            incoming = self.socket.receive() => incoming,
        }
    }

    pub async fn flush(&mut self) -> Step {
        self.awaits_replies = false;
        tokio::select! {
            biased;
            flushed = self.socket.flush() => Ok(flushed?),
            () = self.handle.terminated() => Err(terminated()),
        }
    }

    pub async fn flush_if_full(&mut self) -> Step {
        if self.socket.is_full() { self.flush().await } else { Ok(()) }
    }

    /// Sends a part of a result. A cancel or a timeout ends the statement even if the client does not read.
    pub async fn flush_result(&mut self) -> Step {
        let handle = self.handle.clone();
        unless_interrupted(&handle, self.flush()).await?;
        // A client that keeps up would otherwise hold this thread for megabytes at a time.
        tokio::task::yield_now().await;
        Ok(())
    }

    /// The next message of a COPY, which holds its locks while it waits.
    pub async fn receive_copy(&mut self) -> Step<Incoming> {
        let (handle, time) = (self.handle.clone(), self.socket.stall_time_max);
        tokio::time::timeout(time, unless_interrupted(&handle, self.receive())).await.map_err(|_| stalled())?
    }

    /// Waits for the engine, and meanwhile passes its notices on. If the connection ends first, the work is cancelled
    /// but still awaited: dropping it could interrupt a commit.
    pub async fn wait_for<T>(&mut self, work: impl Future<Output = Result<T>>) -> Step<T> {
        let mut work = pin!(work);
        let result = tokio::select! {
            biased;
            result = &mut work => result,
            Err(stop) = self.attend() => {
                self.handle.cancel();
                let _ = work.await;
                return Err(stop);
            }
        };
        if result.is_err() && self.handle.is_terminated() {
            return Err(terminated());
        }
        Ok(result?)
    }

    /// Looks after the client while a statement runs, until the connection ends. Cancel-safe.
    async fn attend(&mut self) -> Step<std::convert::Infallible> {
        loop {
            if self.awaits_replies {
                self.flush().await?;
            }
            tokio::select! {
                () = self.handle.notified() => {}
                () = self.handle.terminated() => return Err(terminated()),
                () = self.socket.disconnected() => return Err(Stop::Disconnected),
            }
            self.send_notices()?;
            self.awaits_replies = true;
        }
    }

    fn send_notices(&mut self) -> Step {
        let notices = self.handle.take_notices();
        notices.iter().try_for_each(|notice| self.socket.send_notice(notice.severity.as_str(), &notice.report))
    }

    /// Ends a statement with its tag. An empty statement has none.
    pub fn complete(&mut self, tag: Option<String>) -> Step {
        self.send_notices()?;
        match tag {
            Some(tag) => self.socket.send(&CommandComplete::new(tag)),
            None => self.socket.send(&EmptyQueryResponse::new()),
        }
    }
}

async fn unless_interrupted<T>(handle: &SessionHandle, wait: impl Future<Output = Step<T>>) -> Step<T> {
    tokio::select! {
        biased;
        result = wait => result,
        reason = handle.interrupted() => Err(reason.into()),
    }
}

fn terminated() -> Stop {
    Stop::Fatal(drumlin_engine::terminated())
}
