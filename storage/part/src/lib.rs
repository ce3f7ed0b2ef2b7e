//! Immutable sorted parts.
