//! Whisper. Each call checks all of its requests before it runs any.

mod config;
mod decoder;
mod encoder;
mod vocabulary;

use std::num::NonZero;
use std::path::Path;
use std::sync::{Arc, Weak};

use rayon::prelude::*;
use stenofarm_kernels::Kernels;

use self::config::Config;
use self::decoder::{AudioMemory, Decoder};
use self::encoder::{Encoder, STRIDE};
use crate::checkpoint::Checkpoint;
use crate::error::require;
use crate::generate::{Decode, Feed, Generator, Job, MAX_BATCH, check_tokens, pick_scores};
use crate::layers::Scope;
use crate::mel::{HOP, LogMel, SAMPLE_RATE, check_samples};
use crate::pool::Pool;
use crate::{Generation, Matrix, Result, Token};

const SAMPLES_PER_FRAME: usize = HOP * STRIDE;

/// An encoded chunk. Clones share its memory.
#[derive(Clone)]
pub struct Clip {
    decoder: Weak<Decoder>,
    audio: Arc<AudioMemory>,
    /// Those that hold audio rather than padding.
    frames: usize,
}

pub type ScoreRequest = crate::ScoreRequest<Clip>;
pub type GenerateRequest = crate::GenerateRequest<Clip>;

pub struct AlignRequest {
    pub clip: Clip,
    pub tokens: Vec<Token>,
    /// As (layer, head).
    pub heads: Vec<(usize, usize)>,
}

pub struct CrossAttention {
    /// Heads, tokens and frames.
    pub shape: [usize; 3],
    pub values: Vec<f32>,
}

/// A loaded model, for any number of threads to call at once.
pub struct Whisper {
    config: Config,
    kernels: Kernels,
    pool: Arc<Pool>,
    mel: LogMel,
    encoder: Encoder,
    decoder: Arc<Decoder>,
    generator: Generator<Decoder>,
}

impl Whisper {
    /// The encoder's weights are kept in the folder `packed`, and mapped from there the next time.
    /// It must be a new one whenever the checkpoint or this build changes.
    pub fn load(
        folder: &Path,
        kernels: Kernels,
        threads: Option<NonZero<usize>>,
        packed: Option<&Path>,
    ) -> Result<Self> {
        let config = Config::read(folder)?;
        let checkpoint = Checkpoint::open(folder)?;
        let whole = Scope::whole(&checkpoint, kernels);
        // A network saved without its language-model head has no prefix.
        let bare = checkpoint.contains("encoder.conv1.weight");
        let model = Scope { prefix: if bare { "" } else { "model." }.into(), ..whole };
        let pool = Pool::shared(threads)?;
        let (decoder, encoder) = pool.run(|| {
            let (decoder, encoder) = rayon::join(
                || Decoder::load(&model.within("decoder"), &whole, &config),
                // The decoder's are read at every step, and need huge pages, which files lack.
                || Encoder::load(&Scope { packed, ..model.within("encoder") }, &config),
            );
            Ok((decoder?, encoder?))
        })?;
        let decoder = Arc::new(decoder);
        let generator = Generator::start(Arc::clone(&decoder), kernels, Arc::clone(&pool))?;
        let mel = LogMel::new(config.num_mel_bins);
        Ok(Self { config, kernels, pool, mel, encoder, decoder, generator })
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
        self.pool.run(|| Ok(self.window(audio, usize::MAX)))
    }

    /// Encodes chunks of 16 kHz mono audio.
    pub fn open(&self, chunks: &[Vec<f32>]) -> Result<Vec<Clip>> {
        self.open_padded(chunks, usize::MAX)
    }

    /// As `open`, with at most about `padding` samples of silence after each chunk.
    /// The model was trained on whole windows, so this trades accuracy for time.
    pub fn open_padded(&self, chunks: &[Vec<f32>], padding: usize) -> Result<Vec<Clip>> {
        chunks.iter().try_for_each(|audio| self.check_audio(audio))?;
        let encode = |audio: &[f32]| self.encoder.encode(&self.window(audio, padding));
        let open = |audio: &[f32]| Clip {
            decoder: Arc::downgrade(&self.decoder),
            audio: Arc::new(self.decoder.remember(&encode(audio))),
            frames: audio.len().div_ceil(SAMPLES_PER_FRAME),
        };
        chunks.iter().map(|audio| self.pool.run(|| Ok(open(audio)))).collect()
    }

    /// The log-probability of each candidate after each prompt.
    pub fn score(&self, requests: &[ScoreRequest]) -> Result<Vec<Vec<f32>>> {
        for request in requests {
            self.check_prompt(&request.clip, &request.prompt)?;
            check_tokens("candidates", &request.candidates, self.config.vocab_size)?;
        }
        let mut scores = Vec::with_capacity(requests.len());
        for batch in requests.chunks(MAX_BATCH) {
            scores.extend(self.pool.run(|| self.score_batch(batch))?);
        }
        Ok(scores)
    }

    /// Continues each prompt greedily, in one batch with whatever other threads are generating.
    pub fn generate(&self, requests: Vec<GenerateRequest>) -> Result<Vec<Generation>> {
        self.pool.check_process()?;
        let job = |GenerateRequest { clip, prompt, mut rules }| {
            self.check_prompt(&clip, &prompt)?;
            rules.check(self.config.vocab_size)?;
            rules.max_tokens =
                rules.max_tokens.min(self.config.max_target_positions - prompt.len());
            Ok(Job { state: self.decoder.begin(&clip.audio), prompt, rules })
        };
        self.generator.run(requests.into_iter().map(job).collect::<Result<_>>()?)
    }

    /// Where the given heads look while the given tokens are forced.
    pub fn align(&self, requests: &[AlignRequest]) -> Result<Vec<CrossAttention>> {
        let (layers, heads) = (self.config.decoder_layers, self.config.decoder_attention_heads);
        for request in requests {
            self.check_sequence(&request.clip, "tokens", &request.tokens)?;
            for &(layer, head) in &request.heads {
                require!(
                    layer < layers && head < heads,
                    "there is no head ({layer}, {head}) in {layers} layers of {heads} heads"
                );
            }
        }
        let align = |AlignRequest { clip, tokens, heads }: &AlignRequest| CrossAttention {
            shape: [heads.len(), tokens.len(), clip.frames],
            values: self.decoder.watch(&clip.audio, tokens, heads, clip.frames),
        };
        self.pool.run(|| Ok(requests.par_iter().map(align).collect()))
    }

    fn window(&self, audio: &[f32], padding: usize) -> Matrix {
        let frames = audio.len().saturating_add(padding).div_ceil(SAMPLES_PER_FRAME);
        self.mel.compute(audio, frames.clamp(1, self.config.max_source_positions) * STRIDE)
    }

    fn score_batch(&self, requests: &[ScoreRequest]) -> Result<Vec<Vec<f32>>> {
        let mut states: Vec<_> =
            requests.iter().map(|r| self.decoder.begin(&r.clip.audio)).collect();
        let feeds = states.iter_mut().zip(requests);
        let mut feeds: Vec<_> = feeds.map(|(state, r)| Feed { state, tokens: &r.prompt }).collect();
        let logits = self.decoder.next_logits(&mut feeds);
        let pick = |(request, logits): (&ScoreRequest, &Vec<f32>)| {
            pick_scores(self.kernels, logits, &request.candidates)
        };
        requests.iter().zip(&logits).map(pick).collect()
    }

    fn check_audio(&self, audio: &[f32]) -> Result<()> {
        let (samples, limit) = (audio.len(), self.config.max_source_positions * SAMPLES_PER_FRAME);
        let seconds = limit as f32 / SAMPLE_RATE as f32;
        require!(samples <= limit, "a chunk of {samples} samples is over {seconds} s ({limit})");
        check_samples(audio)
    }

    fn check_prompt(&self, clip: &Clip, prompt: &[Token]) -> Result<()> {
        require!(!prompt.is_empty(), "the prompt is empty");
        self.check_sequence(clip, "prompt", prompt)
    }

    fn check_sequence(&self, clip: &Clip, field: &str, tokens: &[Token]) -> Result<()> {
        let own = std::ptr::eq(clip.decoder.as_ptr(), Arc::as_ptr(&self.decoder));
        require!(own, "the clip was opened by another model");
        let (length, context) = (tokens.len(), self.config.max_target_positions);
        require!(length <= context, "{length} tokens in {field} exceed the context of {context}");
        check_tokens(field, tokens, self.config.vocab_size)
    }
}
