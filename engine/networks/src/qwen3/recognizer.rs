//! Qwen3-ASR: scores and generates tokens.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use stenofarm_kernels::Kernels;

use super::config::{Config, Layout};
use super::decoder::{Decoder, Sequence};
use super::linear::OutputHead;
use super::network::Prompt;
use super::{EncodedAudio, GenerateRequest, Network, ScoreRequest};
use crate::checkpoint::{CONFIG, Checkpoint, checkpoint_error};
use crate::generate::{
    DecoderInput, DecoderModel, MAX_BATCH, PreparedRequest, Scheduler, candidate_logprobs,
    check_tokens,
};
use crate::weights::WeightLoader;
use crate::{Generation, Matrix, Result, Token};

struct LanguageModel {
    decoder: Arc<Decoder>,
    head: OutputHead,
}

impl DecoderModel for LanguageModel {
    type State = Sequence;

    fn forward(&self, inputs: &mut [DecoderInput<Sequence>]) -> Matrix {
        let last_row = |end: &mut usize, input: &DecoderInput<Sequence>| {
            *end += input.tokens.len();
            Some(*end - 1)
        };
        let last_rows: Vec<_> = inputs.iter().scan(0, last_row).collect();
        self.decoder.forward(inputs, &last_rows)
    }

    fn logits(&self, hidden: &Matrix) -> Vec<Vec<f32>> {
        self.head.logits(hidden)
    }

    fn logit(&self, hidden: &[f32], token: Token) -> f32 {
        self.head.logit(hidden, token as usize)
    }
}

/// A loaded recogniser, which any number of threads may call at once.
pub struct Recognizer {
    network: Network,
    model: Arc<LanguageModel>,
    scheduler: Scheduler<LanguageModel>,
}

impl Recognizer {
    pub fn load(folder: &Path, kernels: Kernels, threads: Option<NonZero<usize>>) -> Result<Self> {
        let config = Config::read(folder)?;
        if config.classes.is_some() {
            return Err(checkpoint_error(
                &folder.join(CONFIG),
                "this is a forced aligner, not a recogniser",
            ));
        }
        let checkpoint = Checkpoint::open(folder)?;
        let root = WeightLoader::new(&checkpoint, kernels);
        let network = Network::load(&root, config, threads)?;
        let head = network.pool.run(|| load_head(&root, &network))?;
        let model = Arc::new(LanguageModel { decoder: Arc::clone(&network.decoder), head });
        let scheduler = Scheduler::start(Arc::clone(&model), kernels, Arc::clone(&network.pool))?;
        Ok(Self { network, model, scheduler })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Returns the log-probability of each candidate after each prompt.
    pub fn score(&self, requests: &[ScoreRequest]) -> Result<Vec<Vec<f32>>> {
        let network = &self.network;
        let check = |request: &ScoreRequest| {
            check_tokens("candidates", &request.candidates, network.config.text.vocab_size)?;
            network.expand_prompt(&request.encoded, "prompt", &request.prompt)
        };
        let prompts = requests.iter().map(check).collect::<Result<Vec<_>>>()?;
        let mut scores = Vec::with_capacity(requests.len());
        for (requests, prompts) in requests.chunks(MAX_BATCH).zip(prompts.chunks(MAX_BATCH)) {
            let prefilled = requests.iter().zip(prompts).map(|(r, p)| self.prefill(&r.encoded, p));
            let mut prefilled = prefilled.collect::<Result<Vec<_>>>()?;
            let mut inputs: Vec<_> = prefilled
                .iter_mut()
                .map(|(state, tokens)| DecoderInput { state, tokens })
                .collect();
            let logits = network.pool.run(|| Ok(self.model.next_logits(&mut inputs)))?;
            for (request, logits) in requests.iter().zip(&logits) {
                scores.push(candidate_logprobs(network.kernels(), logits, &request.candidates)?);
            }
        }
        Ok(scores)
    }

    /// Continues each prompt, in one batch with whatever other threads are generating.
    pub fn generate(&self, requests: Vec<GenerateRequest>) -> Result<Vec<Generation>> {
        let network = &self.network;
        network.pool.check_process()?;
        let check = |request: &GenerateRequest| {
            request.options.check(network.config.text.vocab_size)?;
            network.expand_prompt(&request.encoded, "prompt", &request.prompt)
        };
        let prompts = requests.iter().map(check).collect::<Result<Vec<_>>>()?;
        let prepare = |(GenerateRequest { encoded, mut options, .. }, prompt): (_, Prompt)| {
            options.max_tokens = options.max_tokens.min(network.context() - prompt.tokens.len());
            let (state, prompt) = self.prefill(&encoded, &prompt)?;
            Ok(PreparedRequest { state, prompt, options })
        };
        self.scheduler.run(requests.into_iter().zip(prompts).map(prepare).collect::<Result<_>>()?)
    }

    fn prefill(&self, encoded: &EncodedAudio, prompt: &Prompt) -> Result<(Sequence, Vec<Token>)> {
        self.network.pool.run(|| Ok(encoded.prefill(&self.network.decoder, prompt)))
    }
}

/// Loads the LM head. One in the checkpoint is used even if the config ties it to the embeddings.
fn load_head(root: &WeightLoader, network: &Network) -> Result<OutputHead> {
    let (name, text) = (Layout::detect(root.checkpoint).lm_head, &network.config.text);
    let bias = vec![0.0; text.vocab_size];
    if network.config.tied && !root.within(name).contains("weight") {
        return Ok(OutputHead::new(root.kernels, &network.decoder.embeddings, &bias));
    }
    Ok(OutputHead::new(root.kernels, &root.raw_matrix(name, text.vocab_size, text.width)?, &bias))
}
