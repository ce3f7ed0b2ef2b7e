//! The extended query protocol: Parse, Bind, Describe, Execute and Close. The session keeps the prepared statements.

use std::collections::HashMap;
use std::mem;
use std::num::NonZeroUsize;
use std::pin::pin;
use std::sync::Arc;

use arrow::array::ArrayRef;
use bytes::Bytes;
use drumlin_engine::{Outcome, Prepared, TransactionStatus, aborted};
use drumlin_types::{ColumnReader, Error, Format, Result, Type, bail, error, utf8};
use pgwire::messages::data::{NoData, ParameterDescription};
use pgwire::messages::extendedquery::{
    Bind, BindComplete, Close, CloseComplete, Describe, Execute, Parse, ParseComplete, PortalSuspended,
    TARGET_TYPE_BYTE_PORTAL, TARGET_TYPE_BYTE_STATEMENT,
};

use crate::connection::Connection;
use crate::limits::PORTALS_MAX;
use crate::rows::{Formats, RowWriter};
use crate::socket::Step;

/// The portals of the current transaction, by name. The unnamed one is "".
#[derive(Default)]
pub(crate) struct Portals {
    open: HashMap<String, Portal>,
    transaction_number: u64,
}

/// A statement with its parameter values, which can be run a few rows at a time.
struct Portal {
    statement: Arc<Prepared>,
    formats: Formats,
    state: PortalState,
}

enum PortalState {
    Bound { parameters: Vec<ArrayRef> },
    Reading(RowWriter),
    Spent,
}

impl Portals {
    /// Drops the portals of an earlier transaction.
    pub fn enter_transaction(&mut self, number: u64) {
        if mem::replace(&mut self.transaction_number, number) != number {
            self.close_all();
        }
    }

    pub fn close(&mut self, name: &str) -> bool {
        self.open.remove(name).is_some()
    }

    pub fn close_all(&mut self) {
        self.open.clear();
    }

    fn insert(&mut self, name: String, portal: Portal) -> Result<()> {
        if !name.is_empty() && self.open.contains_key(&name) {
            bail!(DUPLICATE_CURSOR, "portal \"{name}\" already exists");
        }
        if self.open.len() >= PORTALS_MAX {
            bail!(PROGRAM_LIMIT_EXCEEDED, "a session can have at most {PORTALS_MAX} open portals");
        }
        self.open.insert(name, portal);
        Ok(())
    }
}

impl Connection {
    pub(crate) async fn parse(&mut self, parse: Parse) -> Step {
        let name = parse.name.unwrap_or_default();
        self.client.wait_for(self.session.prepare(&name, &parse.query, &parse.type_oids)).await?;
        self.client.socket.send(&ParseComplete::new())
    }

    pub(crate) fn bind(&mut self, bind: Bind) -> Step {
        let statement_name = bind.statement_name.unwrap_or_default();
        let statement = self.session.prepared(&statement_name)?;
        let (types, supplied) = (statement.parameter_types(), bind.parameters.len());
        if supplied != types.len() {
            let required = types.len();
            return Err(error!(
                PROTOCOL_VIOLATION,
                "bind message supplies {supplied} parameters, but prepared statement \"{statement_name}\" requires \
                 {required}"
            )
            .into());
        }
        let parameter_formats = Formats::new(bind.parameter_format_codes, supplied, "parameter")?;
        let formats = match statement.columns() {
            Some(columns) => Formats::new(bind.result_column_format_codes, columns.len(), "result")?,
            None => Formats::default(),
        };
        let statement = fit_dimensions(statement, &bind.parameters, &parameter_formats);
        let (types, format) = (statement.parameter_types(), self.session.format());
        let parameters = (bind.parameters.iter().zip(types).enumerate())
            .map(|(index, (bytes, ty))| {
                read_parameter(bytes.as_deref(), ty, parameter_formats.is_binary(index), &format)
            })
            .collect::<Result<_>>()?;
        let portal = Portal { statement, formats, state: PortalState::Bound { parameters } };
        self.portals.insert(bind.portal_name.unwrap_or_default(), portal)?;
        self.client.socket.send(&BindComplete::new())
    }

    pub(crate) fn describe(&mut self, describe: Describe) -> Step {
        let name = describe.name.unwrap_or_default();
        let text = Formats::default();
        let (columns, formats) = match describe.target_type {
            TARGET_TYPE_BYTE_STATEMENT => {
                let statement = self.session.prepared(&name)?;
                let oids = statement.parameter_types().iter().map(Type::oid).collect();
                self.client.socket.send(&ParameterDescription::new(oids))?;
                (statement.columns().cloned(), &text)
            }
            TARGET_TYPE_BYTE_PORTAL => match self.portals.open.get(&name) {
                Some(portal) => (portal.statement.columns().cloned(), &portal.formats),
                None => (Some(self.session.cursor_columns(&name).ok_or_else(|| no_portal(&name))?), &text),
            },
            other => return Err(error!(PROTOCOL_VIOLATION, "invalid DESCRIBE message subtype {other}").into()),
        };
        match columns {
            Some(columns) => self.client.describe_rows(&columns, formats),
            None => self.client.socket.send(&NoData::new()),
        }
    }

    pub(crate) async fn execute(&mut self, execute: Execute) -> Step {
        let Self { client, session, portals, .. } = self;
        let name = execute.name.unwrap_or_default();
        let portal = portals.open.get_mut(&name).ok_or_else(|| no_portal(&name))?;
        let mut writer = match mem::replace(&mut portal.state, PortalState::Spent) {
            PortalState::Bound { parameters } => {
                // Pinned where it is made: the future is large, and each layer around it would copy it.
                let outcome = client.wait_for(pin!(session.execute(&portal.statement, parameters))).await?;
                match outcome {
                    Outcome::Rows(rows) => RowWriter::new(rows, portal.formats.clone(), session.format()),
                    Outcome::Empty => return client.complete(None),
                    Outcome::Command(tag) => return client.complete(Some(tag)),
                    Outcome::CopyIn(copy) => {
                        return client.copy_in(copy).await.and_then(|tag| client.complete(Some(tag)));
                    }
                    Outcome::CopyOut(copy) => {
                        return client.copy_out(copy).await.and_then(|tag| client.complete(Some(tag)));
                    }
                }
            }
            _ if session.status() == TransactionStatus::Failed => return Err(aborted().into()),
            PortalState::Reading(mut writer) => {
                writer.resume();
                writer
            }
            PortalState::Spent => {
                return Err(error!(OBJECT_NOT_IN_PREREQUISITE_STATE, "portal \"{name}\" cannot be run").into());
            }
        };
        let rows_max = usize::try_from(execute.max_rows).ok().and_then(NonZeroUsize::new);
        let tag = writer.send(client, rows_max).await?;
        portal.state = PortalState::Reading(writer);
        match tag {
            Some(_) => client.complete(tag),
            None => client.socket.send(&PortalSuspended::new()),
        }
    }

    pub(crate) fn close(&mut self, close: Close) -> Step {
        let name = close.name.unwrap_or_default();
        match close.target_type {
            TARGET_TYPE_BYTE_STATEMENT => self.session.close_prepared(&name),
            TARGET_TYPE_BYTE_PORTAL if self.portals.close(&name) => {}
            TARGET_TYPE_BYTE_PORTAL => self.session.close_cursor(&name),
            other => return Err(error!(PROTOCOL_VIOLATION, "invalid CLOSE message subtype {other}").into()),
        }
        self.client.socket.send(&CloseComplete::new())
    }
}

fn no_portal(name: &str) -> Error {
    error!(INVALID_CURSOR_NAME, "portal \"{name}\" does not exist")
}

/// An array's dimensions are part of its type here, but of its value in PostgreSQL, so only Bind tells them.
fn fit_dimensions(statement: Arc<Prepared>, values: &[Option<Bytes>], formats: &Formats) -> Arc<Prepared> {
    let declared = statement.parameter_types();
    if declared.iter().all(|ty| ty.dimensions() == 0) {
        return statement;
    }
    let fit = |(index, (ty, value)): (usize, (&Type, &Option<Bytes>))| match value.as_deref() {
        Some(&[0, 0, 0, dimensions @ 1..=6, ..]) if formats.is_binary(index) => ty.with_dimensions(dimensions.into()),
        Some(text @ [b'{', b'{', ..]) if !formats.is_binary(index) => ty.for_literal(&String::from_utf8_lossy(text)),
        _ => ty.clone(),
    };
    let types: Vec<Type> = declared.iter().zip(values).enumerate().map(fit).collect();
    if types == declared { statement } else { Arc::new(statement.with_parameter_types(types)) }
}

fn read_parameter(bytes: Option<&[u8]>, ty: &Type, is_binary: bool, format: &Format) -> Result<ArrayRef> {
    let mut reader = ColumnReader::new(ty, format);
    match bytes {
        None => reader.push_null(),
        Some(bytes) if is_binary => reader.push_binary(bytes)?,
        Some(bytes) => reader.push_text(utf8(bytes)?)?,
    }
    reader.finish()
}
