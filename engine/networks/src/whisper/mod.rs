//! Whisper (Radford et al., "Robust Speech Recognition via Large-Scale Weak Supervision", 2022).
//!
//! Each call validates all of its requests before it runs any.

mod config;
mod decoder;
mod encoder;

use std::num::NonZero;
use std::path::Path;
use std::sync::{Arc, Weak};

use rayon::prelude::*;
use stenofarm_kernels::Kernels;

use self::config::Config;
use self::decoder::{CrossAttentionCache, Decoder};
use self::encoder::{Encoder, STRIDE};
use crate::checkpoint::Checkpoint;
use crate::error::require;
use crate::generate::{
    DecoderInput, DecoderModel, MAX_BATCH, PreparedRequest, Scheduler, candidate_logprobs,
    check_tokens,
};
use crate::mel::{HOP, LogMel, SAMPLE_RATE, check_samples};
use crate::pool::Pool;
use crate::weights::WeightLoader;
use crate::{Generation, Matrix, Result, Token};

const SAMPLES_PER_FRAME: usize = HOP * STRIDE;

/// A chunk's encoder output, held as the decoder's cross-attention KV cache. Clones share it.
#[derive(Clone)]
pub struct EncodedAudio {
    decoder: Weak<Decoder>,
    cross_kv: Arc<CrossAttentionCache>,
    /// The number of encoder frames that hold audio rather than padding.
    frames: usize,
}

pub type ScoreRequest = crate::ScoreRequest<EncodedAudio>;
pub type GenerateRequest = crate::GenerateRequest<EncodedAudio>;

/// Asks for the cross-attention weights of `heads`, with `tokens` teacher-forced.
pub struct AlignRequest {
    pub encoded: EncodedAudio,
    pub tokens: Vec<Token>,
    /// As (layer, head).
    pub heads: Vec<(usize, usize)>,
}

pub struct CrossAttention {
    /// The numbers of heads, tokens and frames.
    pub shape: [usize; 3],
    pub values: Vec<f32>,
}

/// A loaded model, which any number of threads may call at once.
pub struct Whisper {
    config: Config,
    kernels: Kernels,
    pool: Arc<Pool>,
    mel: LogMel,
    encoder: Encoder,
    decoder: Arc<Decoder>,
    scheduler: Scheduler<Decoder>,
}

impl Whisper {
    /// Loads the checkpoint in `folder`.
    ///
    /// The encoder's packed weights are cached in the folder `packed`, and mapped from there the
    /// next time. It must be a new folder whenever the checkpoint or this build changes.
    pub fn load(
        folder: &Path,
        kernels: Kernels,
        threads: Option<NonZero<usize>>,
        packed: Option<&Path>,
    ) -> Result<Self> {
        let config = Config::read(folder)?;
        let checkpoint = Checkpoint::open(folder)?;
        let root = WeightLoader::new(&checkpoint, kernels);
        // A network saved without its language-model head has no prefix.
        let bare = checkpoint.contains("encoder.conv1.weight");
        let model = WeightLoader { prefix: if bare { "" } else { "model." }.into(), ..root };
        let pool = Pool::shared(threads)?;
        let (decoder, encoder) = pool.run(|| {
            let (decoder, encoder) = rayon::join(
                || Decoder::load(&model.within("decoder"), &root, &config),
                // Decoder weights are not cached: they are read at every step, so they need huge
                // pages, which mapped files lack.
                || Encoder::load(&WeightLoader { packed, ..model.within("encoder") }, &config),
            );
            Ok((decoder?, encoder?))
        })?;
        let decoder = Arc::new(decoder);
        let scheduler = Scheduler::start(Arc::clone(&decoder), kernels, Arc::clone(&pool))?;
        let mel = LogMel::new(config.num_mel_bins);
        Ok(Self { config, kernels, pool, mel, encoder, decoder, scheduler })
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
        self.pool.run(|| Ok(self.padded_log_mel(audio, usize::MAX)))
    }

    /// Encodes chunks of 16 kHz mono audio, each followed by at most about `padding` samples of
    /// silence.
    ///
    /// `usize::MAX` fills the window. The model was trained on whole windows, so less padding
    /// trades accuracy for speed.
    pub fn encode(&self, chunks: &[Vec<f32>], padding: usize) -> Result<Vec<EncodedAudio>> {
        chunks.iter().try_for_each(|audio| self.check_audio(audio))?;
        let encoder_output =
            |audio: &[f32]| self.encoder.encode(&self.padded_log_mel(audio, padding));
        let encode = |audio: &[f32]| EncodedAudio {
            decoder: Arc::downgrade(&self.decoder),
            cross_kv: Arc::new(self.decoder.cross_attention_cache(&encoder_output(audio))),
            frames: audio.len().div_ceil(SAMPLES_PER_FRAME),
        };
        chunks.iter().map(|audio| self.pool.run(|| Ok(encode(audio)))).collect()
    }

    /// Returns the log-probability of each candidate after each prompt.
    pub fn score(&self, requests: &[ScoreRequest]) -> Result<Vec<Vec<f32>>> {
        for request in requests {
            self.check_prompt(&request.encoded, &request.prompt)?;
            check_tokens("candidates", &request.candidates, self.config.vocab_size)?;
        }
        let mut scores = Vec::with_capacity(requests.len());
        for batch in requests.chunks(MAX_BATCH) {
            scores.extend(self.pool.run(|| self.score_batch(batch))?);
        }
        Ok(scores)
    }

    /// Continues each prompt, in one batch with whatever other threads are generating.
    pub fn generate(&self, requests: Vec<GenerateRequest>) -> Result<Vec<Generation>> {
        self.pool.check_process()?;
        let prepare = |GenerateRequest { encoded, prompt, mut options }| {
            self.check_prompt(&encoded, &prompt)?;
            options.check(self.config.vocab_size)?;
            options.max_tokens =
                options.max_tokens.min(self.config.max_target_positions - prompt.len());
            Ok(PreparedRequest {
                state: self.decoder.new_sequence(&encoded.cross_kv),
                prompt,
                options,
            })
        };
        self.scheduler.run(requests.into_iter().map(prepare).collect::<Result<_>>()?)
    }

    /// Returns the cross-attention weights for each request, from which DTW finds word timestamps.
    pub fn align(&self, requests: &[AlignRequest]) -> Result<Vec<CrossAttention>> {
        let (layers, heads) = (self.config.decoder_layers, self.config.decoder_attention_heads);
        for request in requests {
            self.check_sequence(&request.encoded, "tokens", &request.tokens)?;
            for &(layer, head) in &request.heads {
                require!(
                    layer < layers && head < heads,
                    "there is no head ({layer}, {head}) in {layers} layers of {heads} heads"
                );
            }
        }
        let align = |AlignRequest { encoded, tokens, heads }: &AlignRequest| CrossAttention {
            shape: [heads.len(), tokens.len(), encoded.frames],
            values: self.decoder.cross_attention_weights(
                &encoded.cross_kv,
                tokens,
                heads,
                encoded.frames,
            ),
        };
        self.pool.run(|| Ok(requests.par_iter().map(align).collect()))
    }

    fn padded_log_mel(&self, audio: &[f32], padding: usize) -> Matrix {
        let frames = audio.len().saturating_add(padding).div_ceil(SAMPLES_PER_FRAME);
        self.mel.compute(audio, frames.clamp(1, self.config.max_source_positions) * STRIDE)
    }

    fn score_batch(&self, requests: &[ScoreRequest]) -> Result<Vec<Vec<f32>>> {
        let mut states: Vec<_> =
            requests.iter().map(|r| self.decoder.new_sequence(&r.encoded.cross_kv)).collect();
        let inputs = states.iter_mut().zip(requests);
        let mut inputs: Vec<_> =
            inputs.map(|(state, r)| DecoderInput { state, tokens: &r.prompt }).collect();
        let logits = self.decoder.next_logits(&mut inputs);
        let pick = |(request, logits): (&ScoreRequest, &Vec<f32>)| {
            candidate_logprobs(self.kernels, logits, &request.candidates)
        };
        requests.iter().zip(&logits).map(pick).collect()
    }

    fn check_audio(&self, audio: &[f32]) -> Result<()> {
        let (samples, limit) = (audio.len(), self.config.max_source_positions * SAMPLES_PER_FRAME);
        let seconds = limit as f32 / SAMPLE_RATE as f32;
        require!(samples <= limit, "a chunk of {samples} samples is over {seconds} s ({limit})");
        check_samples(audio)
    }

    fn check_prompt(&self, encoded: &EncodedAudio, prompt: &[Token]) -> Result<()> {
        require!(!prompt.is_empty(), "the prompt is empty");
        self.check_sequence(encoded, "prompt", prompt)
    }

    fn check_sequence(&self, encoded: &EncodedAudio, field: &str, tokens: &[Token]) -> Result<()> {
        let own = std::ptr::eq(encoded.decoder.as_ptr(), Arc::as_ptr(&self.decoder));
        require!(own, "the clip was opened by another model");
        let (length, context) = (tokens.len(), self.config.max_target_positions);
        require!(length <= context, "{length} tokens in {field} exceed the context of {context}");
        check_tokens(field, tokens, self.config.vocab_size)
    }
}
