//! The `drumlin` binary. `flags` describes the command line, `serve` opens a data folder and listens, and `demo` first
//! fills a temporary one with sample logs. `logs` and `monitor` tell the operator how the server does, and `folder`
//! checks a stopped server's data or resets a password in it.

mod demo;
mod flags;
mod folder;
mod logs;
mod monitor;
mod serve;

use std::process::ExitCode;

use clap::Parser;

use flags::{Command, Flags};

#[global_allocator]
static ALLOCATOR: drumlin_heap::CountingAllocator = drumlin_heap::CountingAllocator;

fn main() -> ExitCode {
    let Flags { command, log } = Flags::parse();
    logs::start(&log);
    // Every part and every client holds a file, and the usual soft limit is 1,024.
    if let Err(error) = rlimit::increase_nofile_limit(u64::MAX) {
        tracing::warn!(%error, "cannot raise the limit on open files");
    }
    let outcome = match command {
        Command::Serve(flags) => serve::serve(flags),
        Command::Demo(flags) => demo::demo(flags),
        Command::Check(folder) => folder::check(&folder.data),
        Command::ResetPassword { folder, user } => folder::reset_password(&folder.data, &user),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("drumlin: {error}");
    for more in error.detail.iter().chain(&error.hint) {
        eprintln!("{more}");
    }
    ExitCode::FAILURE
}
