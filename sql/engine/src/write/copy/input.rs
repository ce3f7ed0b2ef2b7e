//! COPY FROM STDIN. Chunks are decoded on several threads, and their rows are written in order.

use std::collections::VecDeque;
use std::sync::Arc;

use bytes::Bytes;
use datafusion::logical_expr::Expr;
use drumlin_scan::store_error;
use drumlin_types::{Error, Result, error};
use tokio::task::JoinHandle;

use super::decode::{Decoded, Decoder};
use super::options::{Header, LogVerbosity, Options, Syntax};
use super::records::{Chunk, Splitter};
use crate::context::StatementContext;
use crate::table::OpenTable;
use crate::write::complete::Completer;
use crate::write::run::Run;
use crate::write::writer::{TableWriter, thread_error};

/// A COPY that waits for its data. Dropping it abandons the COPY.
pub struct CopyIn(Box<State>);

struct State {
    cx: StatementContext,
    splitter: Splitter,
    decoder: Arc<Decoder>,
    decoding: VecDeque<JoinHandle<Result<Decoded>>>,
    decoding_max: usize,
    writer: TableWriter,
    loaded_rows: u64,
    skipped_rows: u64,
}

impl CopyIn {
    pub(super) fn new(
        mut cx: StatementContext,
        table: &Arc<OpenTable>,
        positions: Vec<usize>,
        options: Options,
        filter: Option<&Expr>,
    ) -> Result<Self> {
        // Values of a sequence must follow the order of the lines.
        let is_numbered = |position| !positions.contains(&position) && table.defaults[position].expr.is_volatile();
        let keeps_order = options.default.is_some() || (0..table.columns.len()).any(is_numbered);
        let decoding_max = if keeps_order { 1 } else { cx.scope.threads() + 1 };
        let completer = Arc::new(Completer::new(&Run::new(cx.scope.clone(), &[]), table, positions.clone()));
        Ok(Self(Box::new(State {
            splitter: Splitter::new(&options),
            writer: TableWriter::new(&mut cx.transaction, completer.clone(), None),
            decoder: Arc::new(Decoder::new(completer, &positions, options, filter)?),
            decoding: VecDeque::new(),
            decoding_max,
            loaded_rows: 0,
            skipped_rows: 0,
            cx,
        })))
    }

    pub fn is_binary(&self) -> bool {
        self.0.decoder.options.syntax == Syntax::Binary
    }

    pub fn column_count(&self) -> usize {
        self.0.decoder.column_count()
    }

    /// Waits while the data before is being worked on. An error ends the COPY.
    pub async fn send(&mut self, data: Bytes) -> Result<()> {
        let state = &mut *self.0;
        let pushed = match &state.decoder.options.charset {
            Some(charset) => charset.decode(&data).and_then(|text| state.splitter.push(text.as_bytes())),
            None => state.splitter.push(&data),
        };
        let Some(chunk) = pushed.transpose() else { return Ok(()) };
        let activity = state.cx.scope.activity.clone();
        activity.guard(state.accept(chunk)).await.inspect_err(|error| activity.fail(error))
    }

    /// Returns the command's tag.
    pub async fn finish(self) -> Result<String> {
        let activity = self.0.cx.scope.activity.clone();
        activity.guard(self.0.finish()).await.inspect_err(|error| activity.fail(error))
    }

    /// Ends the COPY for a reason of the client's, which goes to the query log.
    pub fn fail(self, error: Error) -> Error {
        self.0.cx.scope.activity.fail(&error);
        error
    }
}

impl State {
    async fn accept(&mut self, chunk: Result<Chunk>) -> Result<()> {
        // An error in earlier lines comes first.
        self.write_until_decoding(if chunk.is_ok() { self.decoding_max - 1 } else { 0 }).await?;
        let chunk = chunk.map_err(|error| self.decoder.at_line(error, self.splitter.next_line, ""))?;
        let decoder = self.decoder.clone();
        self.decoding.push_back(self.cx.scope.server.runtime.spawn_blocking(move || decoder.decode(&chunk)));
        Ok(())
    }

    async fn write_until_decoding(&mut self, chunks: usize) -> Result<()> {
        while self.decoding.len() > chunks
            && let Some(decoding) = self.decoding.pop_front()
        {
            let Decoded { rows, lines, skipped } = decoding.await.map_err(thread_error)??;
            let options = &self.decoder.options;
            for error in skipped {
                self.skipped_rows += 1;
                if let Some(limit) = options.skipped_rows_max.filter(|limit| self.skipped_rows > *limit) {
                    let refusal = error!(
                        INVALID_TEXT_REPRESENTATION,
                        "skipped more than REJECT_LIMIT ({limit}) rows due to data type incompatibility"
                    );
                    return Err(refusal.with_context(error.context.clone().unwrap_or_default()));
                }
                if options.log_verbosity == LogVerbosity::Verbose {
                    let place = error.context.as_deref().unwrap_or_default();
                    self.cx.scope.notice(error!(SUCCESSFUL_COMPLETION, "skipping row at {place}: {error}"));
                }
            }
            self.loaded_rows += rows.len() as u64;
            let inserted = self.writer.insert(&mut self.cx.transaction, rows).await;
            inserted.map_err(|error| match self.writer.failed_row {
                Some(row) => self.decoder.at_line(error, lines[row], ""),
                None => error,
            })?;
        }
        Ok(())
    }

    async fn finish(mut self: Box<Self>) -> Result<String> {
        let last = self.splitter.cut(true);
        self.accept(last).await?;
        if self.decoder.options.header == Header::Matched && self.splitter.next_line == 1 {
            return Err(self.decoder.at_line(error!(BAD_COPY_FILE_FORMAT, "the header line is missing"), 1, ""));
        }
        self.write_until_decoding(0).await?;
        self.writer.finish(&mut self.cx.transaction).await?;
        self.cx.transaction.spill().await.map_err(store_error)?;
        self.decoder.completer.report();
        if self.skipped_rows > 0 && self.decoder.options.log_verbosity != LogVerbosity::Silent {
            let (count, rows) = (self.skipped_rows, if self.skipped_rows == 1 { "row was" } else { "rows were" });
            self.cx
                .scope
                .notice(error!(SUCCESSFUL_COMPLETION, "{count} {rows} skipped due to data type incompatibility"));
        }
        Ok(format!("COPY {}", self.loaded_rows))
    }
}
