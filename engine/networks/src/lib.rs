//! Speech networks on the CPU, run straight from their published checkpoints.
//!
//! [`whisper`] and [`qwen3`] are the families. The checkpoint reader, the mel front end, the
//! layers and the batched decode loop beside them belong to no family. [`silero`] finds speech.

mod checkpoint;
mod error;
mod generate;
mod layers;
mod matrix;
mod mel;
mod packed;
mod pool;
pub mod qwen3;
mod requests;
pub mod silero;
pub mod whisper;

pub use error::{Error, Result};
pub use generate::{BiasTable, Chooser, FinishReason, Generation, GenerationRules};
pub use matrix::Matrix;
pub use requests::{GenerateRequest, ScoreRequest};

/// An index into a vocabulary.
pub type Token = u32;
