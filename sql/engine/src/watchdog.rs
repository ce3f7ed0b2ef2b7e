//! The last line of the memory limit: it looks at what is really allocated, whatever has been reserved.

use std::sync::Weak;
use std::time::Duration;

use drumlin_types::error;

use crate::engine::Server;

const TICK: Duration = Duration::from_millis(20);

/// How long a stopped statement has to free its memory, before another is chosen.
const RELEASE_TIME: Duration = Duration::from_millis(250);

/// A statement that holds less than this fraction of the limit is not the one to blame.
const BLAMED_SHARE_MIN: usize = 64;

/// Freed memory is kept for reuse until the server has been idle for this many ticks.
const IDLE_TICKS: u32 = 250;

/// Even then it is kept while the process takes less than this fraction of the limit, which the cache may fill anyway.
const KEPT_SHARE: usize = 4;

/// Runs for as long as the server does, on a thread of its own, since a statement may hold up any pool.
pub(crate) fn watch_memory(server: &Weak<Server>, limit: usize) {
    drumlin_heap::keep_freed_pages();
    let (mut idle_ticks, mut last_used) = (0, 0);
    loop {
        std::thread::sleep(TICK);
        let used = drumlin_heap::used();
        idle_ticks = if std::mem::replace(&mut last_used, used) == used { idle_ticks + 1 } else { 0 };
        let resident = if idle_ticks == 0 { resident_bytes().unwrap_or(0) } else { 0 };
        if resident > limit / 2 {
            forgo_huge_pages();
        }
        let is_wasteful = || resident_bytes().is_none_or(|resident| resident > limit / KEPT_SHARE);
        if resident > limit || idle_ticks == IDLE_TICKS && is_wasteful() {
            drumlin_heap::trim();
        }
        idle_ticks = idle_ticks.min(IDLE_TICKS + 1);
        if server.strong_count() == 0 {
            return;
        }
        if !drumlin_heap::has_room(0) && server.upgrade().is_some_and(|server| stop_largest_statement(&server, limit)) {
            std::thread::sleep(RELEASE_TIME);
        }
    }
}

fn stop_largest_statement(server: &Server, limit: usize) -> bool {
    let running = server.sessions.iter().filter_map(|session| session.running());
    let largest = running.map(|activity| (activity.held_bytes(), activity)).max_by_key(|(bytes, _)| *bytes);
    let Some((bytes, activity)) = largest.filter(|(bytes, _)| *bytes >= limit / BLAMED_SHARE_MIN) else { return false };
    let detail = format!("The server is over its limit of {limit} bytes, and this statement holds the most: {bytes}.");
    activity.stop(error!(OUT_OF_MEMORY, "out of memory").with_detail(detail));
    true
}

/// Huge pages are faster, but each is resident as a whole, which can double what the process takes.
fn forgo_huge_pages() {
    #[cfg(target_os = "linux")]
    // SAFETY: this request takes only integers.
    unsafe {
        libc::prctl(libc::PR_SET_THP_DISABLE, 1_usize, 0_usize, 0_usize, 0_usize);
    }
}

/// Only Linux tells.
pub(crate) fn resident_bytes() -> Option<usize> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kilobytes = status.split_once("VmRSS:")?.1.split_whitespace().next()?;
    kilobytes.parse().ok().map(|kilobytes: usize| kilobytes << 10)
}
