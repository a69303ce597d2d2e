//! Qwen3-ASR and its forced aligner. Each call checks all of its requests before it runs any.
//!
//! A prompt holds the config's audio token exactly once, and the clip's rows take its place.

mod aligner;
mod clip;
mod config;
mod decoder;
mod dense;
mod encoder;
mod head;
mod layout;
mod network;
mod recognizer;
mod rope;
mod stem;

pub use aligner::Aligner;
pub use clip::Clip;
pub use network::Network;
pub use recognizer::Recognizer;

use crate::Token;

pub type ScoreRequest = crate::ScoreRequest<Clip>;
pub type GenerateRequest = crate::GenerateRequest<Clip>;

pub struct ClassifyRequest {
    pub clip: Clip,
    pub tokens: Vec<Token>,
}
