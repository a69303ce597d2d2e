//! One sequence on its way through the batch.

use std::sync::mpsc::Sender;

use stenofarm_kernels::{Kernels, argmax};

use super::{Decode, Feed, FinishReason, Generation, Job, check_tokens, log_normalizer, overflow};
use crate::{Error, Result, Token};

/// What the batch sends to a caller.
pub(super) enum Reply<State> {
    /// The answer to the call's job of this index.
    Done(usize, Result<Generation>),
    /// The slot waits for its chooser, and has left the batch until it is sent back.
    Paused(Box<Slot<State>>),
}

/// A step that lacks only its token.
struct Undecided {
    hidden: Vec<f32>,
    logits: Vec<f32>,
    normalizer: f32,
}

pub(super) struct Slot<State> {
    job: Job<State>,
    index: usize,
    said: Generation,
    undecided: Option<Undecided>,
    failure: Option<Error>,
    reply: Sender<Reply<State>>,
}

impl<State> Slot<State> {
    pub fn new(job: Job<State>, index: usize, reply: Sender<Reply<State>>) -> Self {
        let said = Generation {
            tokens: Vec::new(),
            logprobs: Vec::new(),
            finish_reason: FinishReason::Length,
            alternatives: Vec::new(),
        };
        Self { job, index, said, undecided: None, failure: None, reply }
    }

    pub fn feed(&mut self) -> Feed<'_, State> {
        let unread = self.said.tokens.last().map_or(&self.job.prompt[..], std::slice::from_ref);
        Feed { state: &mut self.job.state, tokens: unread }
    }

    /// Takes the next token, unless that is for a chooser to pick.
    pub fn step(
        &mut self,
        decoder: &impl Decode,
        kernels: Kernels,
        hidden: &[f32],
        mut logits: Vec<f32>,
    ) {
        let step = || {
            let (rules, normalizer) = (&self.job.rules, log_normalizer(kernels, &logits)?);
            if rules.alternatives > 0 {
                self.said.alternatives.push(likeliest(&logits, normalizer, rules.alternatives));
            }
            rules.apply(self.said.tokens.len(), &mut logits);
            if rules.chooser.is_some() {
                self.undecided = Some(Undecided { hidden: hidden.to_vec(), logits, normalizer });
                return Ok(());
            }
            let token = argmax(kernels, &logits).ok_or_else(overflow)? as Token;
            let is_biased = !rules.biases.is_empty();
            let own = if is_biased { decoder.logit(hidden, token) } else { logits[token as usize] };
            self.push(token, own - normalizer);
            Ok(())
        };
        self.failure = step().err();
    }

    /// Has the chooser of a paused slot pick the token.
    pub fn decide(&mut self, decoder: &impl Decode) {
        let (Some(chooser), Some(step)) = (&self.job.rules.chooser, self.undecided.take()) else {
            return;
        };
        let vocabulary = step.logits.len();
        let checked = |token| check_tokens("the choice", &[token], vocabulary).map(|()| token);
        match chooser(&self.said.tokens, step.logits).and_then(checked) {
            Ok(token) => self.push(token, decoder.logit(&step.hidden, token) - step.normalizer),
            Err(error) => self.failure = Some(error),
        }
    }

    fn push(&mut self, token: Token, logprob: f32) {
        self.said.tokens.push(token);
        self.said.logprobs.push(logprob);
        self.job.rules.biases.iter_mut().for_each(|table| table.advance(token));
        if self.job.rules.stop_tokens.contains(&token) {
            self.said.finish_reason = FinishReason::Stop;
        }
    }

    pub fn has_started(&self) -> bool {
        !self.said.tokens.is_empty()
    }

    pub fn can_step(&self) -> bool {
        self.undecided.is_none()
            && self.failure.is_none()
            && self.said.finish_reason != FinishReason::Stop
            && self.said.tokens.len() < self.job.rules.max_tokens
    }

    /// Goes to the caller, who has left if another of its jobs failed.
    pub fn leave(self) {
        if self.undecided.is_some() {
            let _ = self.reply.clone().send(Reply::Paused(Box::new(self)));
            return;
        }
        // Freed first, so that a caller who then drops the clip has the memory back at once.
        drop(self.job);
        let _ = self.reply.send(Reply::Done(self.index, self.failure.map_or(Ok(self.said), Err)));
    }
}

/// The `count` likeliest tokens with their log-probabilities, likeliest first.
fn likeliest(logits: &[f32], normalizer: f32, count: usize) -> Vec<(Token, f32)> {
    let (mut best, mut floor) = (Vec::<(Token, f32)>::new(), f32::NEG_INFINITY);
    for (token, &logit) in logits.iter().enumerate() {
        if logit > floor {
            best.insert(best.partition_point(|other| other.1 >= logit), (token as Token, logit));
            best.truncate(count);
            floor = best.get(count - 1).map_or(floor, |last| last.1);
        }
    }
    best.into_iter().map(|(token, logit)| (token, logit - normalizer)).collect()
}
