//! The threads that do a model's arithmetic.

use std::num::NonZero;

use crate::{Error, Result};

/// A work-stealing pool. Its threads yield briefly and then sleep, so it costs nothing when idle,
/// and work that one thread cannot get a core for is taken by another.
pub(crate) struct Pool {
    threads: rayon::ThreadPool,
    process: u32,
}

impl Pool {
    /// By default, has a thread for each core that affinity and any cgroup quota allow.
    pub fn new(threads: Option<NonZero<usize>>) -> Result<Self> {
        let count = threads.or_else(|| std::thread::available_parallelism().ok());
        let threads = rayon::ThreadPoolBuilder::new()
            .num_threads(count.map_or(1, NonZero::get))
            .thread_name(|index| format!("engine-{index}"))
            .build()
            .map_err(|error| Error::Internal(format!("cannot start threads: {error}")))?;
        Ok(Self { threads, process: std::process::id() })
    }

    pub fn threads(&self) -> usize {
        self.threads.current_num_threads()
    }

    /// A forked child has none of the threads, and would wait for them for ever.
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
