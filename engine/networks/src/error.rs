//! Failures, by who can mend them.

use std::sync::Arc;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The model's files are missing, damaged or at odds with each other.
    #[error("{0}")]
    Checkpoint(String),
    /// The caller asked for something impossible. Nothing was run.
    #[error("{0}")]
    Request(String),
    /// A request's chooser failed, with an error of its own.
    #[error("{0}")]
    Chooser(Arc<dyn std::error::Error + Send + Sync>),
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
