//! Speech networks on the CPU, run straight from their published checkpoints.
//!
//! [`whisper`] is one family. The checkpoint reader, the mel front end, the layers and the batched
//! decode loop beside it belong to no family.

mod checkpoint;
mod error;
mod generate;
mod layers;
mod matrix;
mod mel;
mod pool;
pub mod whisper;

pub use error::{Error, Result};
pub use generate::{FinishReason, Generation, GenerationRules};
pub use matrix::Matrix;

/// An index into a vocabulary.
pub type Token = u32;
