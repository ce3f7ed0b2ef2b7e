//! The threads that run statements.
//!
//! There are two pools of one thread for each core. A statement starts in the quick pool. Once it has had its share of
//! processor time, its tasks move to the long pool, which runs at a lower priority, as loads do from the start. So a
//! dashboard's query does not queue behind a scan, and a scan on an idle server still gets every core.
//!
//! Every task carries its statement's [`Meter`], and hands it on to the tasks that it or DataFusion spawns.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::future::poll_fn;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use datafusion::common::runtime::{JoinSetTracer, set_join_set_tracer};
use drumlin_heap::Account;
use drumlin_types::Result;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Handle, Runtime};
use tokio::task::{JoinHandle, coop};
use tokio_util::task::AbortOnDropHandle;

/// The stack that a thread needs to handle the deepest statement that we accept. It is address space, not memory.
pub const STACK_BYTES: usize = 64 << 20;

/// How long a statement may keep all threads of the quick pool busy.
const QUICK_TIME: Duration = Duration::from_millis(5);

/// A statement that is alone may stay this many times as long, since moving costs it time.
const LONE_TIMES: u64 = 20;

/// How long a task should hold its thread before others, and a cancel, get their turn.
const TIME_SLICE: Duration = Duration::from_millis(1);

/// Tokio lets a task take this many steps, such as batches, before it must yield.
const STEPS_MAX: u32 = 128;
const FIRST_STEPS: u32 = 8;

/// Linux gives such a thread a third of the time of an ordinary one, when both want it.
#[cfg(target_os = "linux")]
const LONG_NICENESS: i32 = 5;

/// From Linux 6.12 on, a thread that wakes need not wait for one that has asked for longer turns than its own.
#[cfg(target_os = "linux")]
const LONG_TURN: Duration = Duration::from_millis(5);

thread_local! {
    static METER: RefCell<Option<Arc<Meter>>> = const { RefCell::new(None) };
    static IS_IN_LONG_POOL: Cell<bool> = const { Cell::new(false) };
}

/// Owns the threads. It stops them without waiting when dropped, which a bare runtime refuses to do inside another.
pub(crate) struct Pools(Mutex<Vec<Runtime>>);

impl Pools {
    pub fn start(threads: usize) -> Result<(Self, Scheduler)> {
        let pools = Self(Mutex::default());
        let start = |name: &str, on_start: fn()| -> Result<Handle> {
            let mut builder = Builder::new_multi_thread();
            builder.worker_threads(threads).thread_name(name).thread_stack_size(STACK_BYTES).enable_all();
            let runtime = builder.on_thread_start(on_start).build()?;
            Ok(pools.0.lock().push_mut(runtime).handle().clone())
        };
        let (quick, long) = (start("query", || {})?, start("long-query", join_long_pool)?);
        // Both are set once for the process, so only a second engine finds them taken.
        let _ = set_join_set_tracer(&InheritMeter);
        let encoders = rayon::ThreadPoolBuilder::new().num_threads(threads).thread_name(|_| "encode".to_owned());
        let _ = encoders.start_handler(|_| join_long_pool()).build_global();
        let quick_nanos = (QUICK_TIME.as_nanos() * threads as u128) as u64;
        Ok((pools, Scheduler { quick, long, quick_nanos, statements: Arc::default() }))
    }

    /// Waits up to `time` for each pool's tasks to reach a point where they can be dropped.
    pub fn shut_down(&self, time: Duration) {
        std::mem::take(&mut *self.0.lock()).into_iter().for_each(|runtime| runtime.shutdown_timeout(time));
    }
}

impl Drop for Pools {
    fn drop(&mut self) {
        self.0.get_mut().drain(..).for_each(Runtime::shutdown_background);
    }
}

fn join_long_pool() {
    IS_IN_LONG_POOL.set(true);
    // Elsewhere a priority belongs to the whole process. A thread inherits its maker's, so this sets and does not add.
    #[cfg(target_os = "linux")]
    // SAFETY: the one pointer is to a live `sched_attr` that states its size. After a failure nothing has changed.
    unsafe {
        let attributes = libc::sched_attr {
            size: size_of::<libc::sched_attr>() as u32,
            sched_nice: libc::getpriority(libc::PRIO_PROCESS, std::process::id()) + LONG_NICENESS,
            sched_runtime: LONG_TURN.as_nanos() as u64,
            ..std::mem::zeroed()
        };
        libc::syscall(libc::SYS_sched_setattr, 0, &raw const attributes, 0);
    }
}

#[derive(Clone)]
pub(crate) struct Scheduler {
    quick: Handle,
    long: Handle,
    quick_nanos: u64,
    /// How many meters there are.
    statements: Arc<AtomicU64>,
}

impl Scheduler {
    pub fn meter(&self) -> Arc<Meter> {
        self.statements.fetch_add(1, Relaxed);
        Arc::new(Meter { scheduler: self.clone(), heap: Account::new(), busy_nanos: AtomicU64::new(0) })
    }

    /// Runs `work` as a part of the calling statement.
    pub fn spawn<T: Send + 'static>(&self, work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
        let meter = Meter::current().unwrap_or_else(|| self.meter());
        let pool = if meter.is_long() { &self.long } else { &self.quick };
        pool.spawn(meter.schedule(work.boxed()))
    }

    /// Runs `work` on the calling thread, which must be free to block.
    pub fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        self.quick.block_on(work)
    }

    /// Runs `work` as a part of the calling statement, on a thread of its own with the long pool's priority.
    pub fn spawn_blocking<T: Send + 'static>(&self, work: impl FnOnce() -> T + Send + 'static) -> JoinHandle<T> {
        let meter = Meter::current().unwrap_or_else(|| self.meter());
        self.long.spawn_blocking(move || meter.measure(work))
    }
}

/// The time and the memory that one statement's tasks have taken.
pub(crate) struct Meter {
    scheduler: Scheduler,
    pub heap: Account,
    busy_nanos: AtomicU64,
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.scheduler.statements.fetch_sub(1, Relaxed);
    }
}

impl Meter {
    fn current() -> Option<Arc<Self>> {
        METER.with_borrow(Clone::clone)
    }

    fn is_long(&self) -> bool {
        let (busy, quick) = (self.busy_nanos.load(Relaxed), self.scheduler.quick_nanos);
        busy > quick && (busy > LONE_TIMES * quick || self.scheduler.statements.load(Relaxed) > 1)
    }

    fn measure<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        struct Restore(Option<Arc<Meter>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                METER.set(self.0.take());
            }
        }
        let outer = Restore(METER.replace(Some(self.clone())));
        if outer.0.as_ref().is_some_and(|outer| Arc::ptr_eq(outer, self)) {
            return work();
        }
        let started = Instant::now();
        let result = self.heap.charge(work);
        self.busy_nanos.fetch_add(started.elapsed().as_nanos() as u64, Relaxed);
        result
    }

    /// Measures `work` wherever it is awaited.
    pub async fn track<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        poll_fn(|waker| self.measure(|| work.as_mut().poll(waker))).await
    }

    /// Measures a task, and moves it to the long pool when its time has come.
    async fn schedule<T: Send + 'static>(self: Arc<Self>, work: BoxFuture<'static, T>) -> T {
        let mut task = Sliced { work, steps: FIRST_STEPS };
        let until_long = poll_fn(|waker| match self.is_long() && !IS_IN_LONG_POOL.get() {
            true => Poll::Ready(None),
            false => self.measure(|| task.poll_unpin(waker)).map(Some),
        });
        if let Some(result) = until_long.await {
            return result;
        }
        let long = self.scheduler.long.clone();
        match AbortOnDropHandle::new(long.spawn(async move { self.track(task).await })).await {
            Ok(result) => result,
            Err(failure) => {
                std::panic::resume_unwind(failure.try_into_panic().unwrap_or(Box::new("the server stopped")))
            }
        }
    }
}

/// A task that yields about once in a time slice, however slow its operators are. Tokio counts steps and not time, so
/// this uses up the steps that would not fit, going by how long the last ones took.
struct Sliced<T> {
    work: BoxFuture<'static, T>,
    steps: u32,
}

impl<T> Future for Sliced<T> {
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, waker: &mut Context) -> Poll<T> {
        // Dropping it gives all steps back, for the tasks that this one wakes and that share its count.
        let _first_step = std::task::ready!(coop::poll_proceed(waker));
        for _ in self.steps + 1..STEPS_MAX {
            std::task::ready!(coop::poll_proceed(waker)).made_progress();
        }
        let started = Instant::now();
        let polled = self.work.poll_unpin(waker);
        let slices = started.elapsed().div_duration_f32(TIME_SLICE);
        let steps = match slices {
            ..0.5 if !coop::has_budget_remaining() => self.steps * 2,
            // It may be waiting, or its nested operators may need more steps to get one batch through.
            ..0.5 => self.steps + 1,
            ..2.0 => self.steps,
            _ => (self.steps as f32 / slices) as u32,
        };
        self.steps = steps.clamp(1, STEPS_MAX);
        polled
    }
}

struct InheritMeter;

type Anything = Box<dyn Any + Send>;

impl JoinSetTracer for InheritMeter {
    fn trace_future(&self, work: BoxFuture<'static, Anything>) -> BoxFuture<'static, Anything> {
        match Meter::current() {
            Some(meter) => meter.schedule(work).boxed(),
            None => work,
        }
    }

    fn trace_block(&self, work: Box<dyn FnOnce() -> Anything + Send>) -> Box<dyn FnOnce() -> Anything + Send> {
        match Meter::current() {
            Some(meter) => Box::new(move || meter.measure(work)),
            None => work,
        }
    }
}

#[cfg(test)]
mod tests {
    use datafusion::common::runtime::SpawnedTask;
    use drumlin_types::SqlState;
    use futures::executor::block_on;

    use super::*;
    use crate::activity::catch_panic;

    async fn until_moved() {
        while !IS_IN_LONG_POOL.get() {
            tokio::task::yield_now().await;
        }
    }

    #[test]
    fn the_tasks_of_a_busy_statement_move_and_the_next_starts_afresh() -> Result<()> {
        let (_pools, scheduler) = Pools::start(1)?;
        let statement = scheduler.spawn(async {
            let child = SpawnedTask::spawn(until_moved());
            until_moved().await;
            child.await.is_ok()
        });
        assert!(block_on(statement).is_ok_and(|child_moved| child_moved));
        assert!(block_on(scheduler.spawn(async { IS_IN_LONG_POOL.get() })).is_ok_and(|is_long| !is_long));
        Ok(())
    }

    #[test]
    fn a_panic_in_any_task_fails_only_its_statement() -> Result<()> {
        let (_pools, scheduler) = Pools::start(1)?;
        let child = async {
            until_moved().await;
            panic!("a bug")
        };
        let statement = async { Ok(SpawnedTask::spawn(child).join_unwind().await.is_ok()) };
        let error = block_on(scheduler.spawn(catch_panic(statement))).ok().and_then(Result::err);
        assert!(error.is_some_and(|error| error.state == SqlState::INTERNAL_ERROR && error.message.contains("a bug")));
        assert!(block_on(scheduler.spawn(until_moved())).is_ok());
        Ok(())
    }
}
