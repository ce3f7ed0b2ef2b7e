//! COPY FROM STDIN and COPY TO STDOUT. The engine reads and writes the data; this only frames it.

use drumlin_engine::{CopyIn, CopyOut};
use drumlin_types::error;
use pgwire::messages::PgWireFrontendMessage as Frontend;
use pgwire::messages::copy::{CopyDone, CopyInResponse, CopyOutResponse, MESSAGE_TYPE_BYTE_COPY_DATA};

use crate::connection::Client;
use crate::rows::{field_count, write_message};
use crate::socket::{Step, Stop};

impl Client {
    /// Passes the client's data to the engine, and gives the command's tag.
    pub(crate) async fn copy_in(&mut self, mut copy: CopyIn) -> Step<String> {
        let (is_binary, columns) = (copy.is_binary(), copy.column_count());
        self.socket.send(&CopyInResponse::new(
            is_binary.into(),
            field_count(columns)?,
            vec![is_binary.into(); columns],
        ))?;
        loop {
            match self.receive_copy().await?.message {
                Frontend::CopyData(data) => self.wait_for(copy.send(data.data)).await?,
                Frontend::CopyDone(_) => return self.wait_for(copy.finish()).await,
                Frontend::CopyFail(fail) => {
                    return Err(copy.fail(error!(QUERY_CANCELED, "COPY from stdin failed: {}", fail.message)).into());
                }
                // Clients send these with the statement, before they can know that it is a COPY.
                Frontend::Flush(_) | Frontend::Sync(_) => {}
                Frontend::Terminate(_) => return Err(Stop::Disconnected),
                _ => {
                    let error = error!(PROTOCOL_VIOLATION, "unexpected message type during COPY from stdin");
                    return Err(copy.fail(error).into());
                }
            }
        }
    }

    /// Sends the engine's data, one message for each row, and gives the command's tag.
    pub(crate) async fn copy_out(&mut self, mut copy: CopyOut) -> Step<String> {
        let (is_binary, columns) = (copy.is_binary(), copy.column_count());
        self.socket.send(&CopyOutResponse::new(
            is_binary.into(),
            field_count(columns)?,
            vec![is_binary.into(); columns],
        ))?;
        while let Some(chunk) = self.wait_for(copy.next()).await? {
            let mut start = 0;
            for end in chunk.ends {
                write_message(&mut self.socket.output, MESSAGE_TYPE_BYTE_COPY_DATA, |output| {
                    output.extend_from_slice(&chunk.bytes[start..end]);
                })?;
                start = end;
            }
            if self.socket.is_full() {
                self.flush_result().await?;
            }
        }
        self.socket.send(&CopyDone::new())?;
        Ok(copy.tag())
    }
}
