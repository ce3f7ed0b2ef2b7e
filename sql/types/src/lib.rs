//! SQL types, their codecs and casts.
