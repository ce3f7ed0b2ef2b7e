//! Tests through a real server and a real client. They share one binary, since each link is slow.

// A failed expectation is how a test reports.
#![allow(clippy::unwrap_used)]

mod access;
mod cases;
mod format;
mod grouping_property;
mod harness;
mod indexes;
mod limits;
mod partitioning;
mod protocol;
mod query_property;
mod scan_property;
mod server;
mod spilling;
mod tables;
mod writes;
