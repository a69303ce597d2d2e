//! Qwen3-ForcedAligner: one pass over audio and words, with a class of time at each timestamp token.

use std::num::NonZero;
use std::path::Path;

use stenofarm_kernels::Kernels;

use super::clip::Prompt;
use super::config::Config;
use super::head::Head;
use super::layout::Layout;
use super::{ClassifyRequest, Clip, Network};
use crate::checkpoint::{CONFIG, Checkpoint, fault};
use crate::generate::{Feed, overflow};
use crate::layers::Scope;
use crate::{Matrix, Result};

/// A loaded model, for any number of threads to call at once.
pub struct Aligner {
    network: Network,
    head: Head,
}

impl Aligner {
    pub fn load(folder: &Path, kernels: Kernels, threads: Option<NonZero<usize>>) -> Result<Self> {
        let config = Config::read(folder)?;
        let Some(classes) = config.classes else {
            return Err(fault(&folder.join(CONFIG), "this is a recogniser, not a forced aligner"));
        };
        let checkpoint = Checkpoint::open(folder)?;
        let root = Scope::whole(&checkpoint, kernels);
        let name = Layout::of(&checkpoint).class_head;
        let weights = root.stored(name, classes, config.text.width)?;
        let bias = if config.class_bias {
            root.within(name).tensor("bias", &[classes])?
        } else {
            vec![0.0; classes]
        };
        let network = Network::load(&root, config, threads)?;
        let head = network.pool.run(|| Ok(Head::new(kernels, &weights, &bias)))?;
        Ok(Self { network, head })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Each request's logits, as `[timestamp token][class]`.
    pub fn classify(&self, requests: &[ClassifyRequest]) -> Result<Vec<Matrix>> {
        let check = |r: &ClassifyRequest| self.network.prompt(&r.clip, "tokens", &r.tokens);
        let prompts = requests.iter().map(check).collect::<Result<Vec<_>>>()?;
        let run = |(request, prompt): (&ClassifyRequest, &Prompt)| {
            self.network.pool.run(|| self.logits(&request.clip, prompt))
        };
        requests.iter().zip(&prompts).map(run).collect()
    }

    fn logits(&self, clip: &Clip, prompt: &Prompt) -> Result<Matrix> {
        let Network { config, decoder, .. } = &self.network;
        let is_timestamp = |&position: &usize| prompt.tokens[position] == config.timestamp_token;
        let wanted: Vec<_> = (0..prompt.tokens.len()).filter(is_timestamp).collect();
        // Attention is causal, so what follows the last timestamp cannot matter.
        let tokens = &prompt.tokens[..wanted.last().map_or(0, |last| last + 1)];
        let feed = Feed { state: &mut clip.begin(decoder, prompt), tokens };
        let logits = self.head.logits(&decoder.read(&mut [feed], &wanted));
        let logits = Matrix::new(logits.concat(), self.head.outputs());
        let finite = logits.span(0..wanted.len()).iter().all(|logit| logit.is_finite());
        if finite { Ok(logits) } else { Err(overflow()) }
    }
}
