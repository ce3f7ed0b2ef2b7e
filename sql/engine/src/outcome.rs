//! What a statement gives back.

use std::sync::Arc;

use arrow::array::{RecordBatch, RecordBatchOptions, new_empty_array};
use arrow::compute::cast;
use arrow::datatypes::{Field, Schema, SchemaRef};
use datafusion::common::ScalarValue;
use drumlin_types::Result;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::mpsc;
use tokio_util::task::AbortOnDropHandle;

use crate::activity::{Activity, catch_panic};
use crate::engine::Server;
use crate::{Column, CopyIn, CopyOut};

/// How far a query may run ahead of its client.
const BATCHES_AHEAD: usize = 2;

pub enum Outcome {
    /// The query string held no statement.
    Empty,
    /// The whole tag, such as `INSERT 0 3`.
    Command(String),
    Rows(Rows),
    CopyIn(CopyIn),
    CopyOut(CopyOut),
}

enum Tag {
    Fixed(String),
    /// The number of rows follows it.
    Counting(&'static str),
}

/// A stream of batches, in the Arrow forms of the columns' types. Dropping it stops the query.
pub struct Rows {
    columns: Arc<[Column]>,
    batches: BoxStream<'static, Result<RecordBatch>>,
    tag: Tag,
    activity: Option<Arc<Activity>>,
}

impl Rows {
    pub(crate) fn new(columns: Arc<[Column]>, batches: BoxStream<'static, Result<RecordBatch>>) -> Self {
        Self { columns, batches, tag: Tag::Counting("SELECT"), activity: None }
    }

    pub(crate) fn from_batches(columns: Arc<[Column]>, batches: Vec<RecordBatch>, tag: String) -> Self {
        let mut rows = Self::new(columns, stream::iter(batches).map(Ok).boxed());
        rows.tag = Tag::Fixed(tag);
        rows
    }

    pub(crate) fn from_values(columns: Arc<[Column]>, rows: Vec<Vec<ScalarValue>>, tag: &str) -> Result<Self> {
        let batch = batch_of(&columns, rows)?;
        Ok(Self::from_batches(columns, vec![batch], tag.to_owned()))
    }

    /// Polls `batches` in a task of the engine's runtime.
    pub(crate) fn spawn(
        server: &Server,
        columns: Arc<[Column]>,
        mut batches: BoxStream<'static, Result<RecordBatch>>,
    ) -> Self {
        let (sender, mut receiver) = mpsc::channel(BATCHES_AHEAD);
        let store = server.store.clone();
        let task = AbortOnDropHandle::new(server.runtime.spawn(async move {
            loop {
                let foreground = store.foreground();
                let next = catch_panic(batches.try_next()).await;
                drop(foreground);
                let is_last = !matches!(next, Ok(Some(_)));
                if sender.send(next).await.is_err() || is_last {
                    break;
                }
            }
        }));
        let received = stream::poll_fn(move |waker| {
            let _stopped_on_drop = &task;
            // A result ends only where the task says so, never because the task has vanished.
            receiver
                .poll_recv(waker)
                .map(|next| next.unwrap_or_else(|| Err(crate::session::shutting_down())).transpose())
        });
        Self::new(columns, received.fuse().boxed())
    }

    /// Makes these the result of a statement, which ends with them.
    pub(crate) fn owned_by(mut self, activity: Arc<Activity>) -> Self {
        self.activity = Some(activity);
        self
    }

    pub(crate) fn counted_as(mut self, verb: &'static str) -> Self {
        self.tag = Tag::Counting(verb);
        self
    }

    pub fn columns(&self) -> &Arc<[Column]> {
        &self.columns
    }

    /// Dropping the future loses nothing. A batch may be empty.
    pub async fn next(&mut self) -> Result<Option<RecordBatch>> {
        let next = match &self.activity {
            Some(activity) => activity.guard(self.batches.try_next()).await,
            None => self.batches.try_next().await,
        };
        self.record(next)
    }

    /// For a cursor, which is read under the cancel and the timeout of each FETCH.
    pub(crate) async fn next_unguarded(&mut self) -> Result<Option<RecordBatch>> {
        self.activity.iter().try_for_each(|activity| activity.check())?;
        let next = self.batches.try_next().await;
        self.record(next)
    }

    fn record(&self, next: Result<Option<RecordBatch>>) -> Result<Option<RecordBatch>> {
        match (&self.activity, &next) {
            (None, _) => {}
            (Some(activity), Ok(Some(batch))) => activity.add_result(batch.num_rows()),
            (Some(activity), Ok(None)) => activity.finish(),
            (Some(activity), Err(error)) => activity.fail(error),
        }
        next
    }

    /// The command tag, once `sent` rows have gone to the client.
    pub fn tag(&self, sent: u64) -> String {
        match &self.tag {
            Tag::Fixed(tag) => tag.clone(),
            Tag::Counting(verb) => format!("{verb} {sent}"),
        }
    }

    /// For a suspended portal that is executed again: restarts the timeout, and makes this what a cancel request stops.
    pub fn resume(&mut self) {
        self.activity.iter().for_each(Activity::resume);
    }
}

impl Drop for Rows {
    fn drop(&mut self) {
        if let Some(activity) = self.activity.as_ref().filter(|activity| !activity.is_finished()) {
            activity.abandon();
            activity.finish();
        }
    }
}

pub(crate) fn schema_of(columns: &[Column]) -> SchemaRef {
    Arc::new(Schema::new(
        columns.iter().map(|column| Field::new(&column.name, column.ty.arrow(), true)).collect::<Vec<_>>(),
    ))
}

/// For small results. Each value is converted by Arrow's rules, so a time may be given in microseconds.
pub(crate) fn batch_of(columns: &[Column], rows: Vec<Vec<ScalarValue>>) -> Result<RecordBatch> {
    let array = |(position, column): (usize, &Column)| -> Result<_> {
        if rows.is_empty() {
            return Ok(new_empty_array(&column.ty.arrow()));
        }
        let values = ScalarValue::iter_to_array(rows.iter().filter_map(|row| row.get(position).cloned()))?;
        Ok(cast(&values, &column.ty.arrow())?)
    };
    let arrays = columns.iter().enumerate().map(array).collect::<Result<_>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(rows.len()));
    Ok(RecordBatch::try_new_with_options(schema_of(columns), arrays, &options)?)
}
