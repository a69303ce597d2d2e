//! The thread pool that runs inference.

use std::num::NonZero;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use crate::{Error, Result};

/// A work-stealing pool. Its threads yield briefly and then sleep, so it costs nothing when idle,
/// and the work of a descheduled thread is stolen by another.
pub(crate) struct Pool {
    threads: rayon::ThreadPool,
    process: u32,
}

impl Pool {
    /// Returns the process's one pool of this size, so that concurrent models do not compete for
    /// cores. By default it has a thread for each core that affinity and any cgroup quota allow.
    pub fn shared(threads: Option<NonZero<usize>>) -> Result<Arc<Self>> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let count = threads.or_else(|| std::thread::available_parallelism().ok());
        let count = count.map_or(1, NonZero::get);
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|pool| pool.strong_count() > 0);
        let fits = |pool: &Arc<Self>| pool.threads() == count && pool.check_process().is_ok();
        if let Some(pool) = pools.iter().filter_map(Weak::upgrade).find(fits) {
            return Ok(pool);
        }
        let pool = Arc::new(Self::new(count)?);
        pools.push(Arc::downgrade(&pool));
        Ok(pool)
    }

    fn new(count: usize) -> Result<Self> {
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(count)
            .thread_name(|index| format!("engine-{index}"))
            .build()
            .map_err(|error| Error::Internal(format!("cannot start threads: {error}")))?;
        Ok(Self { threads, process: std::process::id() })
    }

    pub fn threads(&self) -> usize {
        self.threads.current_num_threads()
    }

    /// Fails in a forked child, which has none of the threads and would wait for them for ever.
    pub fn check_process(&self) -> Result<()> {
        if self.process == std::process::id() {
            return Ok(());
        }
        let message = "a model cannot be used across a fork; load it in the child process";
        Err(Error::Internal(message.to_owned()))
    }

    /// Runs `work`, and any parallel iterators in it, on these threads.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> Result<T> + Send) -> Result<T> {
        self.check_process()?;
        self.threads.install(work)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_pool_is_shared_by_size_and_ends_with_its_last_user() {
        let [a, b, other] = [5, 5, 3].map(|count| Pool::shared(NonZero::new(count)).unwrap());
        assert!(Arc::ptr_eq(&a, &b));
        assert_eq!((a.threads(), other.threads()), (5, 3));
        assert_eq!(Arc::strong_count(&a), 2);
    }
}
