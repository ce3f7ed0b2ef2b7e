//! Text columns and the text index.
