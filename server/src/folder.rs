//! The commands for a data folder whose server is stopped.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use drumlin_types::{Error, Result, SqlState, error};

use crate::serve::given_password;

pub fn check(folder: &Path) -> Result<()> {
    let report = drumlin_engine::check_folder(folder).map_err(with_advice)?;
    println!("Read {} tables: {} parts, {} rows, {} bytes.", report.tables, report.parts, report.rows, report.bytes);
    for path in &report.stray_files {
        println!("Left by a crash, and removed at the next start: {}", path.display());
    }
    if report.problems.is_empty() {
        println!("No damage found.");
        return Ok(());
    }
    let problems: Vec<_> = report.problems.iter().map(ToString::to_string).collect();
    Err(error!(DATA_CORRUPTED, "the folder is damaged")
        .with_detail(problems.join("\n"))
        .with_hint("Restore a backup, or drop the tables whose parts are named."))
}

pub fn reset_password(folder: &Path, user: &str) -> Result<()> {
    // SAFETY: it takes nothing and cannot fail.
    let caller = unsafe { libc::geteuid() };
    // Root would leave files that the server cannot read.
    if let Some(owner) = folder.metadata().ok().map(|folder| folder.uid()).filter(|owner| *owner != caller) {
        return Err(error!(INSUFFICIENT_PRIVILEGE, "\"{}\" belongs to another user", folder.display())
            .with_hint(format!("Run this command as its owner, with: sudo -u '#{owner}'")));
    }
    match drumlin_engine::reset_password(folder, user, given_password()).map_err(with_advice)? {
        Some(password) => println!("The new password of {user} is: {password}"),
        None => println!("The password of {user} is now that of DRUMLIN_PASSWORD."),
    }
    Ok(())
}

/// Adds what to do about a folder that would not open.
pub fn with_advice(error: Error) -> Error {
    match error.state {
        SqlState::IO_ERROR => error.with_hint("Give --data a folder that this user owns and can write to."),
        SqlState::DISK_FULL => error.with_hint("Make room on the disk, and start again."),
        SqlState::DATA_CORRUPTED => error.with_hint("Nothing was changed. Restore the folder from a backup."),
        _ => error,
    }
}
