//! What the recogniser and the aligner have in common: everything but the head.

use std::iter::repeat_n;
use std::num::NonZero;
use std::sync::Arc;

use stenofarm_kernels::Kernels;

use super::clip::{Clip, Prompt};
use super::config::Config;
use super::decoder::Decoder;
use super::encoder::Encoder;
use super::layout::Layout;
use crate::error::require;
use crate::generate::check_tokens;
use crate::layers::Scope;
use crate::mel::{HOP, LogMel, check_samples};
use crate::pool::Pool;
use crate::{Matrix, Result, Token};

/// Shorter chunks are padded with silence, which then counts as audio.
const MIN_SAMPLES: usize = 8000;

pub struct Network {
    pub(super) config: Config,
    pub(super) pool: Arc<Pool>,
    pub(super) decoder: Arc<Decoder>,
    kernels: Kernels,
    mel: LogMel,
    encoder: Encoder,
}

impl Network {
    pub(super) fn load(
        root: &Scope,
        config: Config,
        threads: Option<NonZero<usize>>,
    ) -> Result<Self> {
        let (layout, pool) = (Layout::of(root.checkpoint), Pool::shared(threads)?);
        let decoder = Arc::new(pool.run(|| Decoder::load(&root.within(layout.decoder), &config))?);
        let encoder = pool.run(|| Encoder::load(root, layout, &config.audio))?;
        let mel = LogMel::new(config.audio.num_mel_bins);
        Ok(Self { config, pool, decoder, kernels: root.kernels, mel, encoder })
    }

    pub fn kernels(&self) -> Kernels {
        self.kernels
    }

    pub fn threads(&self) -> usize {
        self.pool.threads()
    }

    /// The encoder's input for a chunk, as `[frame][band]`.
    pub fn log_mel(&self, audio: &[f32]) -> Result<Matrix> {
        self.check_audio(audio)?;
        self.pool.run(|| Ok(self.mel.compute(audio, frames(audio))))
    }

    /// Encodes chunks of 16 kHz mono audio.
    pub fn open(&self, chunks: &[Vec<f32>]) -> Result<Vec<Clip>> {
        chunks.iter().try_for_each(|audio| self.check_audio(audio))?;
        let open = |audio: &[f32]| {
            Clip::new(&self.decoder, self.encoder.encode(&self.mel.compute(audio, frames(audio))))
        };
        chunks.iter().map(|audio| self.pool.run(|| Ok(open(audio)))).collect()
    }

    /// Checks the tokens in a request's `field`, and makes room among them for the clip.
    pub(super) fn prompt(&self, clip: &Clip, field: &str, tokens: &[Token]) -> Result<Prompt> {
        require!(clip.belongs_to(&self.decoder), "the clip was opened by another model");
        check_tokens(field, tokens, self.config.text.vocab_size)?;
        let audio = self.config.audio_token;
        let parts: Vec<_> = tokens.split(|&token| token == audio).collect();
        let count = parts.len() - 1;
        require!(count == 1, "{field} must hold the audio token {audio} once, not {count} times");
        let mut tokens = parts[0].to_vec();
        tokens.extend(repeat_n(audio, clip.rows().height()).chain(parts[1].iter().copied()));
        let (length, context) = (tokens.len(), self.context());
        require!(
            length <= context,
            "{length} tokens in {field}, with the audio's, exceed the context of {context}"
        );
        Ok(Prompt { tokens, audio_start: parts[0].len() })
    }

    pub(super) fn context(&self) -> usize {
        self.config.text.max_position_embeddings
    }

    fn check_audio(&self, audio: &[f32]) -> Result<()> {
        let (samples, context) = (audio.len(), self.context());
        require!(
            self.encoder.row_count(frames(audio)) <= context,
            "a chunk of {samples} samples exceeds the context of {context} tokens"
        );
        check_samples(audio)
    }
}

fn frames(audio: &[f32]) -> usize {
    audio.len().max(MIN_SAMPLES) / HOP
}
