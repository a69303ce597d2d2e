//! Failures, by who can mend them.

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The model's files are missing, damaged or at odds with each other.
    #[error("{0}")]
    Checkpoint(String),
    /// The caller asked for something impossible. Nothing was run.
    #[error("{0}")]
    Request(String),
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
