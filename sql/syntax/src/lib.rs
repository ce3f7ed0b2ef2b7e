//! Statement parsing.
