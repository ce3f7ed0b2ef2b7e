//! The settings that exist.

use std::collections::HashMap;
use std::sync::LazyLock;

use super::values::{KILOBYTES, MILLISECONDS, Units};

pub(crate) struct Definition {
    pub name: &'static str,
    pub default: &'static str,
    pub(super) kind: Kind,
    pub description: &'static str,
    /// Clients are told of each change.
    pub is_reported: bool,
}

#[derive(Clone, Copy)]
pub(super) enum Kind {
    ReadOnly,
    Bool,
    Number {
        min: i64,
        max: i64,
        units: Units,
    },
    /// `unsupported` are the values that only PostgreSQL takes.
    Choice {
        supported: &'static [&'static str],
        unsupported: &'static [&'static str],
    },
    Text,
    Names,
    Role,
    Zone,
    DateStyle,
    IntervalStyle,
    Encoding,
}

const fn number(min: i64, max: i64) -> Kind {
    Kind::Number { min, max, units: &[] }
}

const fn choice(supported: &'static [&'static str]) -> Kind {
    Kind::Choice { supported, unsupported: &[] }
}

const INT_MAX: i64 = i32::MAX as i64;
const COUNT: Kind = number(0, INT_MAX);
const DURATION: Kind = Kind::Number { min: 0, max: INT_MAX, units: MILLISECONDS };
const SIZE: Kind = Kind::Number { min: 64, max: INT_MAX, units: KILOBYTES };
const ONLY_ON: Kind = Kind::Choice { supported: &["on"], unsupported: &["off"] };
const ONLY_OFF: Kind = Kind::Choice { supported: &["off"], unsupported: &["on"] };
const ONLY_ZERO: Kind = Kind::Choice { supported: &["0"], unsupported: &[] };
const LOCALE: Kind = choice(&["C", "POSIX", "C.UTF-8"]);
const ISOLATION: Kind = Kind::Choice {
    supported: &["repeatable read", "read committed", "read uncommitted"],
    unsupported: &["serializable"],
};
const MESSAGE_LEVEL: Kind =
    choice(&["debug5", "debug4", "debug3", "debug2", "debug1", "debug", "log", "info", "notice", "warning", "error"]);

const fn setting(name: &'static str, default: &'static str, kind: Kind, description: &'static str) -> Definition {
    Definition { name, default, kind, description, is_reported: false }
}

const fn reported(name: &'static str, default: &'static str, kind: Kind, description: &'static str) -> Definition {
    Definition { is_reported: true, ..setting(name, default, kind, description) }
}

const fn fact(name: &'static str, value: &'static str) -> Definition {
    setting(name, value, Kind::ReadOnly, "A fact about the server that clients ask for.")
}

/// Tools set these. No value of theirs changes an answer here.
const fn hint(name: &'static str, default: &'static str, kind: Kind) -> Definition {
    setting(name, default, kind, "Accepted for compatibility; it has no effect.")
}

#[rustfmt::skip]
pub(crate) static DEFINITIONS: &[Definition] = &[
    // Drumlin's and ClickHouse's.
    setting("iceberg_snapshot_id", "0", number(i64::MIN, i64::MAX), "Reads Iceberg tables at this snapshot; 0 is the current one."),
    setting("iceberg_timestamp_ms", "0", number(0, i64::MAX), "Reads Iceberg tables as they were at this Unix time; 0 is now."),
    setting("log_queries", "on", Kind::Bool, "Records statements in system.query_log."),
    setting("max_execution_time", "0", COUNT, "Seconds that a statement may take; 0 is no limit."),
    setting("max_memory_usage", "0", number(0, i64::MAX), "Bytes that a statement may hold; 0 is the server's budget."),
    setting("max_threads", "0", number(0, 1024), "Threads that a statement may use; 0 is all."),
    setting("use_indexes", "on", Kind::Bool, "Skips granules by keys, partitions, bounds and indexes."),
    setting("use_skip_indexes", "on", Kind::Bool, "ClickHouse's switch. Off, it turns use_indexes off."),
    setting("use_optimizer", "on", Kind::Bool, "Moves conditions, orders joins and makes joins of subqueries."),
    setting("use_pushdown", "on", Kind::Bool, "Filters, groups and picks top rows inside the scan."),
    setting("use_remote_cache", "on", Kind::Bool, "Keeps the bytes that queries fetch from Parquet files in S3."),
    hint("alter_sync", "1", COUNT),
    hint("async_insert", "off", Kind::Bool),
    hint("enable_filesystem_cache", "on", Kind::Bool),
    hint("insert_deduplicate", "off", ONLY_OFF),
    hint("join_algorithm", "default", Kind::Text),
    hint("lightweight_deletes_sync", "1", COUNT),
    hint("log_comment", "", Kind::Text),
    hint("max_block_size", "8192", COUNT),
    hint("max_bytes_before_external_group_by", "0", number(0, i64::MAX)),
    hint("max_bytes_before_external_sort", "0", number(0, i64::MAX)),
    hint("max_insert_threads", "0", COUNT),
    hint("max_partitions_per_insert_block", "0", COUNT),
    hint("min_insert_block_size_rows", "0", number(0, i64::MAX)),
    hint("mutations_sync", "1", COUNT),
    hint("optimize_move_to_prewhere", "on", Kind::Bool),
    hint("optimize_read_in_order", "on", Kind::Bool),
    hint("use_query_cache", "off", Kind::Bool),
    hint("use_query_condition_cache", "off", Kind::Bool),
    hint("wait_for_async_insert", "on", Kind::Bool),

    // PostgreSQL's.
    reported("application_name", "", Kind::Text, "Names the client in system tables."),
    setting("bytea_output", "hex", choice(&["hex", "escape"]), "The text form of bytea."),
    reported("client_encoding", "UTF8", Kind::Encoding, "The client's character set."),
    setting("client_min_messages", "notice", MESSAGE_LEVEL, "The least severe messages that the client gets."),
    reported("DateStyle", "ISO, MDY", Kind::DateStyle, "The text form of dates and times."),
    setting("default_transaction_deferrable", "off", Kind::Bool, "Whether new transactions are deferrable."),
    setting("default_transaction_isolation", "read committed", ISOLATION, "The isolation of new transactions."),
    reported("default_transaction_read_only", "off", Kind::Bool, "Whether new transactions are read-only."),
    setting("extra_float_digits", "1", number(-15, 3), "Above 0, floats print exactly; otherwise they are rounded."),
    setting("idle_in_transaction_session_timeout", "0", DURATION, "How long a client may idle in a transaction."),
    setting("idle_session_timeout", "0", DURATION, "How long a client may idle outside a transaction."),
    reported("IntervalStyle", "postgres", Kind::IntervalStyle, "The text form of intervals."),
    setting("lock_timeout", "0", DURATION, "How long a statement may wait for a lock."),
    setting("role", "none", Kind::Role, "The role whose privileges apply."),
    reported("search_path", "\"$user\", public", Kind::Names, "The schemas in which names are looked up."),
    reported("session_authorization", "", Kind::Role, "The session's user."),
    setting("statement_timeout", "0", DURATION, "How long a statement may take."),
    reported("TimeZone", "UTC", Kind::Zone, "The zone in which times are read and shown."),
    setting("transaction_deferrable", "off", Kind::Bool, "Whether this transaction is deferrable."),
    setting("transaction_isolation", "read committed", ISOLATION, "The isolation of this transaction."),
    setting("transaction_read_only", "off", Kind::Bool, "Whether this transaction is read-only."),

    // PostgreSQL's, with only the values that describe how we behave.
    setting("array_nulls", "on", ONLY_ON, "NULL in the text of an array is a null."),
    setting("default_table_access_method", "heap", choice(&["heap"]), "Every table is a MergeTree, under this name."),
    setting("default_tablespace", "", choice(&["", "pg_default"]), "There is one data folder."),
    setting("default_with_oids", "off", ONLY_OFF, "Rows have no OIDs."),
    setting("lc_messages", "C", LOCALE, "The language of messages."),
    setting("lc_monetary", "C", LOCALE, "The locale of money."),
    setting("lc_numeric", "C", LOCALE, "The locale of numbers."),
    setting("lc_time", "C", LOCALE, "The locale of dates."),
    setting("password_encryption", "scram-sha-256", choice(&["scram-sha-256"]), "How passwords are stored."),
    setting("quote_all_identifiers", "off", ONLY_OFF, "Names are quoted only where they must be."),
    reported("standard_conforming_strings", "on", ONLY_ON, "A backslash in a plain string is itself."),
    setting("timezone_abbreviations", "Default", choice(&["Default"]), "The abbreviations of time zones."),
    setting("transaction_timeout", "0", ONLY_ZERO, "Transactions have no time limit."),
    setting("transform_null_equals", "off", ONLY_OFF, "A comparison with NULL is null."),

    reported("in_hot_standby", "off", Kind::ReadOnly, "The server is never a standby."),
    reported("integer_datetimes", "on", Kind::ReadOnly, "Times are counted in microseconds."),
    reported("is_superuser", "", Kind::ReadOnly, "Whether the current role is a superuser."),
    reported("scram_iterations", "4096", Kind::ReadOnly, "The rounds of hashing for new passwords."),
    reported("server_encoding", "UTF8", Kind::ReadOnly, "The character set of all text."),
    reported("server_version", "18.0", Kind::ReadOnly, "The version of PostgreSQL that clients should expect."),
    fact("autovacuum", "off"),
    fact("block_size", "8192"),
    fact("data_checksums", "on"),
    fact("fsync", "on"),
    fact("lc_collate", "C"),
    fact("lc_ctype", "C.UTF-8"),
    fact("max_connections", ""),
    fact("max_function_args", "100"),
    fact("max_identifier_length", "63"),
    fact("max_index_keys", "32"),
    fact("max_prepared_transactions", "0"),
    fact("server_version_num", "180000"),
    fact("wal_level", "minimal"),

    hint("backslash_quote", "safe_encoding", choice(&["safe_encoding", "on", "off"])),
    hint("check_function_bodies", "on", Kind::Bool),
    hint("client_connection_check_interval", "0", DURATION),
    hint("constraint_exclusion", "partition", choice(&["partition", "on", "off"])),
    hint("cpu_tuple_cost", "0.01", Kind::Text),
    hint("cursor_tuple_fraction", "0.1", Kind::Text),
    hint("deadlock_timeout", "1s", DURATION),
    hint("default_statistics_target", "100", COUNT),
    hint("default_text_search_config", "pg_catalog.simple", Kind::Text),
    hint("default_toast_compression", "pglz", choice(&["pglz", "lz4"])),
    hint("effective_cache_size", "4GB", SIZE),
    hint("effective_io_concurrency", "16", COUNT),
    hint("enable_bitmapscan", "on", Kind::Bool),
    hint("enable_gathermerge", "on", Kind::Bool),
    hint("enable_hashagg", "on", Kind::Bool),
    hint("enable_incremental_sort", "on", Kind::Bool),
    setting("enable_hashjoin", "on", Kind::Bool, "Joins by hashing where the table fits in memory."),
    hint("enable_indexonlyscan", "on", Kind::Bool),
    hint("enable_indexscan", "on", Kind::Bool),
    hint("enable_material", "on", Kind::Bool),
    hint("enable_memoize", "on", Kind::Bool),
    hint("enable_mergejoin", "on", Kind::Bool),
    hint("enable_nestloop", "on", Kind::Bool),
    hint("enable_parallel_hash", "on", Kind::Bool),
    hint("enable_partition_pruning", "on", Kind::Bool),
    hint("enable_partitionwise_aggregate", "off", Kind::Bool),
    hint("enable_partitionwise_join", "off", Kind::Bool),
    hint("enable_seqscan", "on", Kind::Bool),
    hint("enable_sort", "on", Kind::Bool),
    hint("enable_tidscan", "on", Kind::Bool),
    hint("escape_string_warning", "on", Kind::Bool),
    hint("from_collapse_limit", "8", COUNT),
    hint("geqo", "on", Kind::Bool),
    hint("hash_mem_multiplier", "2", Kind::Text),
    hint("jit", "off", Kind::Bool),
    hint("join_collapse_limit", "8", COUNT),
    hint("log_duration", "off", Kind::Bool),
    hint("log_min_duration_statement", "-1", Kind::Text),
    hint("log_statement", "none", choice(&["none", "ddl", "mod", "all"])),
    hint("maintenance_work_mem", "64MB", SIZE),
    hint("max_parallel_maintenance_workers", "2", COUNT),
    hint("max_parallel_workers", "8", COUNT),
    hint("max_parallel_workers_per_gather", "2", COUNT),
    hint("parallel_setup_cost", "1000", Kind::Text),
    hint("parallel_tuple_cost", "0.1", Kind::Text),
    hint("plan_cache_mode", "auto", choice(&["auto", "force_generic_plan", "force_custom_plan"])),
    hint("random_page_cost", "4", Kind::Text),
    setting("restrict_nonsystem_relation_kind", "", Kind::Text, "With foreign-table, pg_catalog lists no lake tables."),
    hint("row_security", "on", Kind::Bool),
    hint("seq_page_cost", "1", Kind::Text),
    hint("session_replication_role", "origin", choice(&["origin", "replica", "local"])),
    hint("synchronize_seqscans", "on", Kind::Bool),
    hint("synchronous_commit", "on", choice(&["on", "off", "local", "remote_write", "remote_apply"])),
    hint("tcp_keepalives_count", "0", COUNT),
    hint("tcp_keepalives_idle", "0", COUNT),
    hint("tcp_keepalives_interval", "0", COUNT),
    hint("tcp_user_timeout", "0", DURATION),
    hint("temp_buffers", "8MB", SIZE),
    hint("temp_file_limit", "-1", Kind::Text),
    hint("track_io_timing", "off", Kind::Bool),
    hint("work_mem", "4MB", SIZE),
    hint("xmlbinary", "base64", choice(&["base64", "hex"])),
    hint("xmloption", "content", choice(&["content", "document"])),
];

/// `name` is folded.
pub(super) fn definition(name: &str) -> Option<&'static Definition> {
    static BY_NAME: LazyLock<HashMap<String, &Definition>> = LazyLock::new(|| {
        DEFINITIONS.iter().map(|definition| (definition.name.to_ascii_lowercase(), definition)).collect()
    });
    BY_NAME.get(name).copied()
}

/// ClickHouse hides new features behind such settings. What we have is always on.
pub(super) fn only_unlocks_a_feature(name: &str) -> bool {
    ["allow_experimental_", "allow_database_", "allow_suspicious_"].iter().any(|prefix| name.starts_with(prefix))
        || ["enable_full_text_index", "enable_json_type", "allow_nullable_key", "enable_analyzer"].contains(&name)
}
