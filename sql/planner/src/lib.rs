//! Turns logical plans into physical ones.
