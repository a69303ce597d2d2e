//! Biases that depend on what has been said, as a finite automaton over tokens.

use std::ops::Range;

use super::check_tokens;
use crate::error::require;
use crate::{Result, Token};

/// State `s` has the edges `starts[s]..starts[s + 1]`, in ascending order of token.
///
/// In any state, the biases of its own edges and of state 0's are added to their tokens' logits. A
/// token then follows the state's own edge, or else state 0's, or else leads to state 0.
#[derive(Clone, Debug)]
pub struct BiasTable {
    pub starts: Vec<u32>,
    pub tokens: Vec<Token>,
    pub biases: Vec<f32>,
    pub targets: Vec<u32>,
    /// Where the automaton is.
    pub state: u32,
}

impl BiasTable {
    pub(super) fn check(&self, vocabulary: usize) -> Result<()> {
        let (states, edges) = (self.starts.len().saturating_sub(1) as u32, self.tokens.len());
        let is_whole = self.state < states
            && self.starts.is_sorted()
            && self.starts.last() == Some(&(edges as u32))
            && [self.biases.len(), self.targets.len()] == [edges; 2]
            && self.targets.iter().all(|&target| target < states)
            && (0..states).all(|state| self.tokens[self.edges(state)].is_sorted_by(|a, b| a < b));
        require!(is_whole, "a table in biases is malformed");
        let is_usable = |bias: &f32| *bias < f32::INFINITY;
        require!(self.biases.iter().all(is_usable), "a value in biases is NaN or +inf");
        check_tokens("biases", &self.tokens, vocabulary)
    }

    pub(super) fn apply(&self, logits: &mut [f32]) {
        let own = if self.state == 0 { 0..0 } else { self.edges(self.state) };
        for edge in self.edges(0).chain(own) {
            logits[self.tokens[edge] as usize] += self.biases[edge];
        }
    }

    pub(super) fn advance(&mut self, token: Token) {
        let follow = |state| {
            let edges = self.edges(state);
            let found = self.tokens[edges.clone()].binary_search(&token).ok()?;
            Some(self.targets[edges.start + found])
        };
        self.state = follow(self.state).or_else(|| follow(0)).unwrap_or(0);
    }

    fn edges(&self, state: u32) -> Range<usize> {
        self.starts[state as usize] as usize..self.starts[state as usize + 1] as usize
    }
}
