//! What a generation may say, and when it ends.

use std::sync::Arc;

use super::{BiasTable, check_tokens};
use crate::error::require;
use crate::{Result, Token};

/// Picks the token that follows the given ones, from logits that are suppressed and biased.
///
/// It runs on the thread that asked for the generation, and may keep the logits.
pub type Chooser = Arc<dyn Fn(&[Token], Vec<f32>) -> Result<Token> + Send + Sync>;

#[derive(Clone, Default)]
pub struct GenerationRules {
    pub max_tokens: usize,
    pub stop_tokens: Vec<Token>,
    pub suppress: Vec<Token>,
    /// Suppressed for the first token only.
    pub suppress_first: Vec<Token>,
    pub biases: Vec<BiasTable>,
    /// How many of the likeliest tokens to report at each step.
    pub alternatives: usize,
    /// Without one, the greatest logit wins.
    pub chooser: Option<Chooser>,
}

impl GenerationRules {
    pub(crate) fn check(&self, vocabulary: usize) -> Result<()> {
        check_tokens("stop_tokens", &self.stop_tokens, vocabulary)?;
        check_tokens("suppress", &self.suppress, vocabulary)?;
        check_tokens("suppress_first", &self.suppress_first, vocabulary)?;
        self.biases.iter().try_for_each(|table| table.check(vocabulary))?;
        let mut allowed = vec![true; vocabulary];
        self.suppressed(0).for_each(|token| allowed[token] = false);
        require!(allowed.contains(&true), "every token is suppressed");
        Ok(())
    }

    /// Biases and suppresses the logits of the token at `position`.
    pub(super) fn apply(&self, position: usize, logits: &mut [f32]) {
        self.biases.iter().for_each(|table| table.apply(logits));
        self.suppressed(position).for_each(|token| logits[token] = f32::NEG_INFINITY);
    }

    fn suppressed(&self, position: usize) -> impl Iterator<Item = usize> {
        let first = if position == 0 { &self.suppress_first[..] } else { &[] };
        self.suppress.iter().chain(first).map(|&token| token as usize)
    }
}
