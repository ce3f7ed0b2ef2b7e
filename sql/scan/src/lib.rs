//! The MergeTree scan.
