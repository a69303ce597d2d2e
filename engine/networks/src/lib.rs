//! Speech networks on the CPU, run straight from their published checkpoints.
//!
//! The models:
//!
//! - [`whisper`]: Whisper's encoder and decoder.
//! - [`qwen3`]: Qwen3-ASR and its forced aligner.
//! - [`parakeet`]: Parakeet TDT's FastConformer encoder and transducer.
//! - [`silero`]: Silero's voice activity detector (VAD).
//! - [`distilbert`]: DistilBERT, which finds names and places in a transcript.
//!
//! What they are built from:
//!
//! - `checkpoint`: reads configs and safetensors files.
//! - `weights`: loads tensors as quantised layers, and caches packed weights on disk.
//! - `layers`: shared layers, and GEMMs split among threads.
//! - `mel`: the log-mel front end.
//! - `generate`: requests, and greedy decoding with continuous batching.
//! - `matrix`, `pool` and `error`: the dense matrix, the thread pool and the error type.
//!
//! A new family is one module. It loads its layers through a `WeightLoader`, encodes audio into a
//! type of its own, and, if it is autoregressive, implements `DecoderModel` to get batched
//! decoding.

mod checkpoint;
pub mod distilbert;
mod error;
mod generate;
mod layers;
mod matrix;
mod mel;
pub mod parakeet;
mod pool;
pub mod qwen3;
pub mod silero;
mod weights;
pub mod whisper;

pub use error::{Error, Result};
pub use generate::{
    BiasTable, DecodingOptions, FinishReason, GenerateRequest, Generation, Sampler, ScoreRequest,
};
pub use matrix::Matrix;

/// An index into a vocabulary.
pub type Token = u32;
