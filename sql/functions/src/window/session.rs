//! DataFusion hands a window function nothing but its arguments, so the session comes by the thread.

use std::cell::RefCell;
use std::sync::Arc;

use drumlin_types::Result;

use crate::SessionHooks;

thread_local! {
    static SESSION: RefCell<Option<Arc<dyn SessionHooks>>> = const { RefCell::new(None) };
}

/// Runs `work`, whose window functions stop when the statement of `session` is cancelled.
pub fn with_window_session<T>(session: Option<Arc<dyn SessionHooks>>, work: impl FnOnce() -> T) -> T {
    struct Restore(Option<Arc<dyn SessionHooks>>);
    impl Drop for Restore {
        fn drop(&mut self) {
            SESSION.set(self.0.take());
        }
    }
    let _outer = Restore(SESSION.replace(session));
    work()
}

pub(super) fn check_cancelled() -> Result<()> {
    SESSION.with_borrow(|session| session.as_ref().map_or(Ok(()), |session| session.check_cancelled()))
}
