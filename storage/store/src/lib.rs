//! Commits, snapshots and merges.
