//! Definitions of databases, schemas, tables and roles.
