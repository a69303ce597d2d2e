//! Qwen3-ASR and its forced aligner: an audio encoder whose output is spliced into an LLM's prompt.
//!
//! A prompt holds the config's audio token exactly once, and the audio embeddings replace it. Each
//! call validates all of its requests before it runs any.

mod aligner;
mod config;
mod decoder;
mod encoder;
mod linear;
mod network;
mod recognizer;
mod stem;

pub use aligner::Aligner;
pub use network::{EncodedAudio, Network};
pub use recognizer::Recognizer;

use crate::Token;

pub type ScoreRequest = crate::ScoreRequest<EncodedAudio>;
pub type GenerateRequest = crate::GenerateRequest<EncodedAudio>;

/// Asks the aligner for logits at each timestamp token in `tokens`.
pub struct ClassifyRequest {
    pub encoded: EncodedAudio,
    pub tokens: Vec<Token>,
}
