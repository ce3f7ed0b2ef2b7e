//! What the store holds in memory. Every structure is cheap to clone, and a clone shares what it does not change.

pub(crate) mod buffer;
pub(crate) mod change;
pub(crate) mod row_set;
pub(crate) mod table;
pub(crate) mod version;
