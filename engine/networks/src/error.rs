//! The crate's error type, with a variant for each source of failure.

use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The model's files are missing, damaged or inconsistent.
    #[error("{0}")]
    Checkpoint(String),
    /// The request is invalid. Nothing was run.
    #[error("{0}")]
    Request(String),
    /// A request's sampler failed, with an error of its own.
    #[error("{0}")]
    Sampler(Arc<dyn std::error::Error + Send + Sync>),
    /// The engine or the system failed.
    #[error("{0}")]
    Internal(String),
}

pub type Result<T> = std::result::Result<T, Error>;

/// Returns an [`Error::Request`] with the given message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Request(format!($($message)+)));
        }
    };
}
pub(crate) use require;
