//! Qwen3-ForcedAligner: one forward pass, which classifies each timestamp token into a time bin.

use std::num::NonZero;
use std::path::Path;

use stenofarm_kernels::Kernels;

use super::config::{Config, Layout};
use super::linear::OutputHead;
use super::network::Prompt;
use super::{ClassifyRequest, EncodedAudio, Network};
use crate::checkpoint::{CONFIG, Checkpoint, checkpoint_error};
use crate::generate::{DecoderInput, non_finite_logits};
use crate::weights::WeightLoader;
use crate::{Matrix, Result};

/// A loaded forced aligner, which any number of threads may call at once.
pub struct Aligner {
    network: Network,
    head: OutputHead,
}

impl Aligner {
    pub fn load(folder: &Path, kernels: Kernels, threads: Option<NonZero<usize>>) -> Result<Self> {
        let config = Config::read(folder)?;
        let Some(classes) = config.classes else {
            return Err(checkpoint_error(
                &folder.join(CONFIG),
                "this is a recogniser, not a forced aligner",
            ));
        };
        let checkpoint = Checkpoint::open(folder)?;
        let root = WeightLoader::new(&checkpoint, kernels);
        let name = Layout::detect(&checkpoint).class_head;
        let weights = root.raw_matrix(name, classes, config.text.width)?;
        let bias = if config.class_bias {
            root.within(name).tensor("bias", &[classes])?
        } else {
            vec![0.0; classes]
        };
        let network = Network::load(&root, config, threads)?;
        let head = network.pool.run(|| Ok(OutputHead::new(kernels, &weights, &bias)))?;
        Ok(Self { network, head })
    }

    pub fn network(&self) -> &Network {
        &self.network
    }

    /// Returns each request's logits, as `[timestamp token][class]`.
    pub fn classify(&self, requests: &[ClassifyRequest]) -> Result<Vec<Matrix>> {
        let check =
            |r: &ClassifyRequest| self.network.expand_prompt(&r.encoded, "tokens", &r.tokens);
        let prompts = requests.iter().map(check).collect::<Result<Vec<_>>>()?;
        let run = |(request, prompt): (&ClassifyRequest, &Prompt)| {
            self.network.pool.run(|| self.logits(&request.encoded, prompt))
        };
        requests.iter().zip(&prompts).map(run).collect()
    }

    fn logits(&self, encoded: &EncodedAudio, prompt: &Prompt) -> Result<Matrix> {
        let Network { config, decoder, .. } = &self.network;
        let is_timestamp = |&position: &usize| prompt.tokens[position] == config.timestamp_token;
        let timestamps: Vec<_> = (0..prompt.tokens.len()).filter(is_timestamp).collect();
        // Attention is causal, so what follows the last timestamp cannot matter.
        let tokens = &prompt.tokens[..timestamps.last().map_or(0, |last| last + 1)];
        let input = DecoderInput { state: &mut encoded.new_sequence(decoder, prompt), tokens };
        let logits = self.head.logits(&decoder.forward(&mut [input], &timestamps));
        let logits = Matrix::new(logits.concat(), self.head.outputs());
        let finite = logits.span(0..timestamps.len()).iter().all(|logit| logit.is_finite());
        if finite { Ok(logits) } else { Err(non_finite_logits()) }
    }
}
