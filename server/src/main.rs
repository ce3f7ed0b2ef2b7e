//! The `drumlin` binary. `flags` describes the command line, `serve` opens a data folder and listens, and `demo` first
//! fills a temporary one with sample logs.

mod demo;
mod flags;
mod serve;

use std::io::IsTerminal;
use std::process::ExitCode;

use clap::Parser;

use flags::Command;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

fn main() -> ExitCode {
    let command = Command::parse();
    tracing_subscriber::fmt()
        .with_writer(std::io::stderr)
        .with_ansi(std::io::stderr().is_terminal())
        .with_target(false)
        .init();
    let outcome = match command {
        Command::Serve(flags) => serve::serve(flags),
        Command::Demo(flags) => demo::demo(flags),
    };
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    eprintln!("drumlin: {error}");
    for more in error.detail.iter().chain(&error.hint) {
        eprintln!("{more}");
    }
    ExitCode::FAILURE
}
