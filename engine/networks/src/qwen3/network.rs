//! The network that the recogniser and the aligner share, its encoded audio, and prefix caching.

use std::iter::repeat_n;
use std::num::NonZero;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use stenofarm_kernels::Kernels;

use super::config::{Config, Layout};
use super::decoder::{Decoder, Sequence};
use super::encoder::Encoder;
use crate::error::require;
use crate::generate::{DecoderInput, check_tokens};
use crate::mel::{HOP, LogMel, check_samples};
use crate::pool::Pool;
use crate::weights::WeightLoader;
use crate::{Matrix, Result, Token};

/// Shorter chunks are padded with silence, which then counts as audio.
const MIN_SAMPLES: usize = 8000;

/// The audio encoder and the language model, without an output head.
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
        root: &WeightLoader,
        config: Config,
        threads: Option<NonZero<usize>>,
    ) -> Result<Self> {
        let (layout, pool) = (Layout::detect(root.checkpoint), Pool::shared(threads)?);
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

    /// Returns the encoder's input for a chunk, as `[frame][band]`.
    pub fn log_mel(&self, audio: &[f32]) -> Result<Matrix> {
        self.check_audio(audio)?;
        self.pool.run(|| Ok(self.mel.compute(audio, frames(audio))))
    }

    /// Encodes chunks of 16 kHz mono audio.
    pub fn encode(&self, chunks: &[Vec<f32>]) -> Result<Vec<EncodedAudio>> {
        chunks.iter().try_for_each(|audio| self.check_audio(audio))?;
        let encode = |audio: &[f32]| {
            EncodedAudio::new(
                &self.decoder,
                self.encoder.encode(&self.mel.compute(audio, frames(audio))),
            )
        };
        chunks.iter().map(|audio| self.pool.run(|| Ok(encode(audio)))).collect()
    }

    /// Validates the tokens in a request's `field`, and repeats the audio token for each embedding.
    pub(super) fn expand_prompt(
        &self,
        encoded: &EncodedAudio,
        field: &str,
        tokens: &[Token],
    ) -> Result<Prompt> {
        require!(encoded.belongs_to(&self.decoder), "the clip was opened by another model");
        check_tokens(field, tokens, self.config.text.vocab_size)?;
        let audio_token = self.config.audio_token;
        let parts: Vec<_> = tokens.split(|&token| token == audio_token).collect();
        let count = parts.len() - 1;
        require!(
            count == 1,
            "{field} must hold the audio token {audio_token} once, not {count} times"
        );
        let mut tokens = parts[0].to_vec();
        tokens.extend(
            repeat_n(audio_token, encoded.embeddings().height()).chain(parts[1].iter().copied()),
        );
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
            self.encoder.output_length(frames(audio)) <= context,
            "a chunk of {samples} samples exceeds the context of {context} tokens"
        );
        check_samples(audio)
    }
}

fn frames(audio: &[f32]) -> usize {
    audio.len().max(MIN_SAMPLES) / HOP
}

/// Up to this many uncached prompt tokens go into a batch step, where they share the read of the
/// weights with other sequences. More are prefilled separately, and cached.
const MAX_STEP_TOKENS: usize = 12;

/// A validated prompt, with the audio token repeated for each audio embedding.
pub(super) struct Prompt {
    pub tokens: Vec<Token>,
    pub audio_start: usize,
}

/// The tokens of the last long prompt, and their KV cache.
struct PrefixCache {
    tokens: Vec<Token>,
    sequence: Sequence,
}

/// A chunk's encoder output, and the prefix cache of its last long prompt. Clones share both.
#[derive(Clone)]
pub struct EncodedAudio {
    decoder: Weak<Decoder>,
    embeddings: Arc<Matrix>,
    prefix_cache: Arc<Mutex<Option<PrefixCache>>>,
}

impl EncodedAudio {
    fn new(decoder: &Arc<Decoder>, embeddings: Matrix) -> Self {
        Self {
            decoder: Arc::downgrade(decoder),
            embeddings: Arc::new(embeddings),
            prefix_cache: Arc::default(),
        }
    }

    /// Returns the embeddings that replace the audio token, as `[audio token][width]`.
    pub fn embeddings(&self) -> &Matrix {
        &self.embeddings
    }

    /// Returns the number of tokens in the prefix cache.
    pub fn cached_tokens(&self) -> usize {
        self.prefix_cache().as_ref().map_or(0, |prefix_cache| prefix_cache.tokens.len())
    }

    fn belongs_to(&self, decoder: &Arc<Decoder>) -> bool {
        std::ptr::eq(self.decoder.as_ptr(), Arc::as_ptr(decoder))
    }

    /// Returns a sequence with an empty KV cache.
    pub(super) fn new_sequence(&self, decoder: &Decoder, prompt: &Prompt) -> Sequence {
        decoder.new_sequence(&self.embeddings, prompt.audio_start)
    }

    /// Prefills all but the last few tokens of `prompt`, reusing any cached prefix. Returns the
    /// sequence and the remaining tokens, of which there is at least one.
    pub(super) fn prefill(&self, decoder: &Decoder, prompt: &Prompt) -> (Sequence, Vec<Token>) {
        let prefix = &prompt.tokens[..prompt.tokens.len() - 1];
        let mut sequence = self.new_sequence(decoder, prompt);
        if let Some(prefix_cache) = &*self.prefix_cache() {
            let common = prefix_cache.tokens.iter().zip(prefix).take_while(|(a, b)| a == b).count();
            sequence.reuse_prefix(&prefix_cache.sequence, common);
        }
        if prompt.tokens.len() - sequence.length() > MAX_STEP_TOKENS {
            // Not under the lock: a pool thread that waits here may steal a call on this audio.
            let tokens = &prefix[sequence.length()..];
            decoder.forward(&mut [DecoderInput { state: &mut sequence, tokens }], &[]);
            *self.prefix_cache() =
                Some(PrefixCache { tokens: prefix.to_vec(), sequence: sequence.clone() });
        }
        let remaining = prompt.tokens[sequence.length()..].to_vec();
        (sequence, remaining)
    }

    /// Locks the prefix cache. Poisoning is ignored, because the cache is only ever replaced whole.
    fn prefix_cache(&self) -> MutexGuard<'_, Option<PrefixCache>> {
        self.prefix_cache.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
