//! The server's log.

use std::backtrace::{Backtrace, BacktraceStatus};
use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use crate::flags::{LogFlags, LogFormat};

pub fn start(flags: &LogFlags) {
    // A server whose log has been closed still serves.
    let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false).log_internal_errors(false);
    let lines = match flags.log_format {
        LogFormat::Text => lines.with_ansi(stderr().is_terminal()).boxed(),
        LogFormat::Json => lines.json().flatten_event(true).boxed(),
    };
    // Libraries put headers and the bytes of messages in their detailed logs, secrets included.
    let levels = Targets::new().with_target("drumlin", flags.log_level).with_default(flags.log_level.min(Level::WARN));
    tracing_subscriber::registry().with(levels).with(lines).init();

    std::panic::set_hook(Box::new(|panic| {
        let trace = Some(Backtrace::capture()).filter(|trace| trace.status() == BacktraceStatus::Captured);
        tracing::error!(
            cause = panic.payload_as_str(),
            location = panic.location().map(tracing::field::display),
            backtrace = trace.map(tracing::field::display),
            "panicked; this is a bug"
        );
    }));
}
