//! Advisory locks, whose meaning is the application's own, and who waits for whom.

use drumlin_types::Result;

use crate::{Call, Registry};

/// One 64-bit number and two 32-bit numbers never name the same lock.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct AdvisoryLock {
    pub key: i64,
    pub is_pair: bool,
    pub is_shared: bool,
    /// It ends with the transaction, and not with the session.
    pub is_transactional: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum AdvisoryRequest {
    Wait(AdvisoryLock),
    Try(AdvisoryLock),
    Release(AdvisoryLock),
    ReleaseAll,
}

pub(crate) fn register(r: &mut Registry) {
    for is_shared in [false, true] {
        let suffix = if is_shared { "_shared" } else { "" };
        for (is_pair, parameters) in [(false, "int8"), (true, "int4, int4")] {
            let mut add = |name: &str, is_transactional, request: fn(AdvisoryLock) -> AdvisoryRequest| {
                let lock = AdvisoryLock { key: 0, is_pair, is_shared, is_transactional };
                let is_void = matches!(request(lock), AdvisoryRequest::Wait(_));
                let signature = format!("{name}{suffix}({parameters}) -> {}", if is_void { "void" } else { "bool" });
                let ask = move |c: &Call, key| -> Result<bool> {
                    c.context().hooks.advisory_lock(request(AdvisoryLock { key, ..lock }))
                };
                let joined = |high: i32, low: i32| i64::from(high) << 32 | i64::from(low as u32);
                r.function(&signature, move |c| match (is_pair, is_void) {
                    (false, false) => c.map1(|key: i64| ask(c, key)),
                    (false, true) => c.map1(|key: i64| ask(c, key).map(|_| "")),
                    (true, false) => c.map2(|high: i32, low: i32| ask(c, joined(high, low))),
                    (true, true) => c.map2(|high: i32, low: i32| ask(c, joined(high, low)).map(|_| "")),
                })
                .volatile();
            };
            add("pg_advisory_lock", false, AdvisoryRequest::Wait);
            add("pg_advisory_xact_lock", true, AdvisoryRequest::Wait);
            add("pg_try_advisory_lock", false, AdvisoryRequest::Try);
            add("pg_try_advisory_xact_lock", true, AdvisoryRequest::Try);
            add("pg_advisory_unlock", false, AdvisoryRequest::Release);
        }
    }
    r.function("pg_advisory_unlock_all() -> void", |c| {
        c.map_rows(|_| c.context().hooks.advisory_lock(AdvisoryRequest::ReleaseAll).map(|_| ""))
    })
    .volatile();
    r.function("pg_blocking_pids(int4) -> int4[]", |c| c.map1(|pid: i32| c.context().hooks.blocking_pids(pid)))
        .volatile();
}
