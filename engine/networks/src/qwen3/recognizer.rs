//! Qwen3-ASR: scores and generates tokens.

use std::num::NonZero;
use std::path::Path;
use std::sync::Arc;

use stenofarm_kernels::Kernels;

use super::clip::Prompt;
use super::config::Config;
use super::decoder::{Decoder, Sequence};
use super::head::Head;
use super::layout::Layout;
use super::{Clip, GenerateRequest, Network, ScoreRequest};
use crate::checkpoint::{CONFIG, Checkpoint, fault};
use crate::generate::{Decode, Feed, Generator, Job, MAX_BATCH, check_tokens, pick_scores};
use crate::layers::Scope;
use crate::{Generation, Matrix, Result, Token};

struct LanguageModel {
    decoder: Arc<Decoder>,
    head: Head,
}

impl Decode for LanguageModel {
    type State = Sequence;

    fn read(&self, feeds: &mut [Feed<Sequence>]) -> Matrix {
        let last_row = |end: &mut usize, feed: &Feed<Sequence>| {
            *end += feed.tokens.len();
            Some(*end - 1)
        };
        let last_rows: Vec<_> = feeds.iter().scan(0, last_row).collect();
        self.decoder.read(feeds, &last_rows)
    }

    fn logits(&self, hidden: &Matrix) -> Vec<Vec<f32>> {
        self.head.logits(hidden)
    }

    fn logit(&self, hidden: &[f32], token: Token) -> f32 {
        self.head.logit(hidden, token as usize)
    }
}

/// A loaded model, for any number of threads to call at once.
pub struct Recognizer {
    network: Network,
    model: Arc<LanguageModel>,
    generator: Generator<LanguageModel>,
}

impl Recognizer {
    pub fn load(folder: &Path, kernels: Kernels, threads: Option<NonZero<usize>>) -> Result<Self> {
        let config = Config::read(folder)?;
        if config.classes.is_some() {
            return Err(fault(&folder.join(CONFIG), "this is a forced aligner, not a recogniser"));
        }
        let checkpoint = Checkpoint::open(folder)?;
        let root = Scope::whole(&checkpoint, kernels);
        let network = Network::load(&root, config, threads)?;
        let head = network.pool.run(|| load_head(&root, &network))?;
        let model = Arc::new(LanguageModel { decoder: Arc::clone(&network.decoder), head });
        let generator = Generator::start(Arc::clone(&model), kernels, Arc::clone(&network.pool))?;
        Ok(Self { network, model, generator })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// The log-probability of each candidate after each prompt.
    pub fn score(&self, requests: &[ScoreRequest]) -> Result<Vec<Vec<f32>>> {
        let network = &self.network;
        let check = |request: &ScoreRequest| {
            check_tokens("candidates", &request.candidates, network.config.text.vocab_size)?;
            network.prompt(&request.clip, "prompt", &request.prompt)
        };
        let prompts = requests.iter().map(check).collect::<Result<Vec<_>>>()?;
        let mut scores = Vec::with_capacity(requests.len());
        for (requests, prompts) in requests.chunks(MAX_BATCH).zip(prompts.chunks(MAX_BATCH)) {
            let started = requests.iter().zip(prompts).map(|(r, p)| self.prefill(&r.clip, p));
            let mut started = started.collect::<Result<Vec<_>>>()?;
            let mut feeds: Vec<_> =
                started.iter_mut().map(|(state, tokens)| Feed { state, tokens }).collect();
            let logits = network.pool.run(|| Ok(self.model.next_logits(&mut feeds)))?;
            for (request, logits) in requests.iter().zip(&logits) {
                scores.push(pick_scores(network.kernels(), logits, &request.candidates)?);
            }
        }
        Ok(scores)
    }

    /// Continues each prompt greedily, in one batch with whatever other threads are generating.
    pub fn generate(&self, requests: Vec<GenerateRequest>) -> Result<Vec<Generation>> {
        let network = &self.network;
        network.pool.check_process()?;
        let check = |request: &GenerateRequest| {
            request.rules.check(network.config.text.vocab_size)?;
            network.prompt(&request.clip, "prompt", &request.prompt)
        };
        let prompts = requests.iter().map(check).collect::<Result<Vec<_>>>()?;
        let job = |(GenerateRequest { clip, mut rules, .. }, prompt): (_, Prompt)| {
            rules.max_tokens = rules.max_tokens.min(network.context() - prompt.tokens.len());
            let (state, prompt) = self.prefill(&clip, &prompt)?;
            Ok(Job { state, prompt, rules })
        };
        self.generator.run(requests.into_iter().zip(prompts).map(job).collect::<Result<_>>()?)
    }

    fn prefill(&self, clip: &Clip, prompt: &Prompt) -> Result<(Sequence, Vec<Token>)> {
        self.network.pool.run(|| Ok(clip.prefill(&self.network.decoder, prompt)))
    }
}

/// A stored head is the head, whatever the config says of tying.
fn load_head(root: &Scope, network: &Network) -> Result<Head> {
    let (name, text) = (Layout::of(root.checkpoint).vocabulary_head, &network.config.text);
    let bias = vec![0.0; text.vocab_size];
    if network.config.tied && !root.within(name).contains("weight") {
        return Ok(Head::new(root.kernels, &network.decoder.embeddings, &bias));
    }
    Ok(Head::new(root.kernels, &root.stored(name, text.vocab_size, text.width)?, &bias))
}
