//! Connections and the statements that they run.
