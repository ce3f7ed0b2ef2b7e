//! Files, object storage and Iceberg.
