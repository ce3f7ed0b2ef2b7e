//! The registry of functions and operators.
