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

/// After this many ticks without a change, the server is idle.
const IDLE_TICKS: u32 = 250;

/// Runs for as long as the server does, on a thread of its own, since a statement may hold up any pool.
pub(crate) fn watch_memory(server: &Weak<Server>, limit: usize) {
    let (mut idle_ticks, mut last_used, mut keeps_pages) = (0, 0, true);
    drumlin_heap::keep_freed_pages(keeps_pages);
    while server.strong_count() > 0 {
        std::thread::sleep(TICK);
        let used = drumlin_heap::used();
        idle_ticks = if std::mem::replace(&mut last_used, used) == used { idle_ticks.min(IDLE_TICKS) + 1 } else { 0 };
        if idle_ticks == 0 || idle_ticks == IDLE_TICKS {
            let resident = resident_bytes().unwrap_or(used);
            if resident > limit / 2 {
                forgo_huge_pages();
            }
            // The two marks lie apart, so that the choice seldom changes.
            let may_keep = resident < limit / 4 * if keeps_pages { 3 } else { 2 };
            if std::mem::replace(&mut keeps_pages, may_keep) != may_keep {
                drumlin_heap::keep_freed_pages(keeps_pages);
            }
            // An idle server keeps as much as its cache may fill anyway.
            if resident > limit || (idle_ticks == IDLE_TICKS && resident > limit / 4) {
                drumlin_heap::trim();
            }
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
