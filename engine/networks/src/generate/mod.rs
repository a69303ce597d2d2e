//! Greedy decoding of many sequences at once, for any decoder.
//!
//! A step costs a reading of all the weights however many sequences share it. So one thread runs
//! one batch for all callers, and a waiting sequence takes a slot as soon as another finishes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use rayon::prelude::*;
use stenofarm_kernels::{Kernels, argmax, log_sum_exp};

use crate::error::require;
use crate::pool::Pool;
use crate::{Error, Matrix, Result, Token};

/// Past this many sequences a step gets little cheaper for each, and slower for all.
pub(crate) const MAX_BATCH: usize = 16;

/// Tokens for a decoder to read next, after those that `state` has seen.
pub(crate) struct Feed<'a, State> {
    pub state: &'a mut State,
    pub tokens: &'a [Token],
}

pub(crate) trait Decode: Send + Sync + 'static {
    /// What the decoder keeps for one sequence.
    type State: Send;

    /// Gives a row of logits for each feed: those of the token after its last.
    fn next_logits(&self, feeds: &mut [Feed<Self::State>]) -> Matrix;
}

/// What a generation may say, and when it ends.
#[derive(Clone, Debug)]
pub struct GenerationRules {
    pub max_tokens: usize,
    pub stop_tokens: Vec<Token>,
    pub suppress: Vec<Token>,
    /// Suppressed for the first token only.
    pub suppress_first: Vec<Token>,
}

impl GenerationRules {
    pub(crate) fn check(&self, vocabulary: usize) -> Result<()> {
        check_tokens("stop_tokens", &self.stop_tokens, vocabulary)?;
        check_tokens("suppress", &self.suppress, vocabulary)?;
        check_tokens("suppress_first", &self.suppress_first, vocabulary)?;
        let mut allowed = vec![true; vocabulary];
        self.suppressed(0).for_each(|token| allowed[token] = false);
        require!(allowed.contains(&true), "every token is suppressed");
        Ok(())
    }

    fn suppressed(&self, position: usize) -> impl Iterator<Item = usize> {
        let first = if position == 0 { &self.suppress_first[..] } else { &[] };
        self.suppress.iter().chain(first).map(|&token| token as usize)
    }
}

pub(crate) fn check_tokens(field: &str, tokens: &[Token], vocabulary: usize) -> Result<()> {
    for &token in tokens {
        require!(
            (token as usize) < vocabulary,
            "token {token} in {field} is outside the vocabulary of {vocabulary}"
        );
    }
    Ok(())
}

/// What to subtract from `logits` to get log-probabilities.
fn log_normalizer(kernels: Kernels, logits: &[f32]) -> Result<f32> {
    Some(log_sum_exp(kernels, logits)).filter(|sum| sum.is_finite()).ok_or_else(overflow)
}

/// The log-probability of each candidate.
pub(crate) fn pick_scores(
    kernels: Kernels,
    logits: &[f32],
    candidates: &[Token],
) -> Result<Vec<f32>> {
    let normalizer = log_normalizer(kernels, logits)?;
    Ok(candidates.iter().map(|&token| logits[token as usize] - normalizer).collect())
}

pub(crate) fn overflow() -> Error {
    Error::Internal("the logits are not finite; the model's weights may be damaged".to_owned())
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FinishReason {
    Stop,
    Length,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Generation {
    /// Ends with the stop token, if there was one.
    pub tokens: Vec<Token>,
    /// The model's own, before any suppression.
    pub logprobs: Vec<f32>,
    pub finish_reason: FinishReason,
}

/// A checked request, whose budget fits the decoder's context.
pub(crate) struct Job<State> {
    pub state: State,
    pub prompt: Vec<Token>,
    pub rules: GenerationRules,
}

struct Slot<State> {
    job: Job<State>,
    tokens: Vec<Token>,
    logprobs: Vec<f32>,
    failure: Option<Error>,
    reply: Sender<Result<Generation>>,
}

impl<State> Slot<State> {
    fn feed(&mut self) -> Feed<'_, State> {
        let unread = self.tokens.last().map_or(&self.job.prompt[..], std::slice::from_ref);
        Feed { state: &mut self.job.state, tokens: unread }
    }

    fn choose(&mut self, kernels: Kernels, logits: &mut [f32]) -> Result<()> {
        let normalizer = log_normalizer(kernels, logits)?;
        for token in self.job.rules.suppressed(self.tokens.len()) {
            logits[token] = f32::NEG_INFINITY;
        }
        let token = argmax(kernels, logits).ok_or_else(overflow)?;
        self.tokens.push(token as Token);
        self.logprobs.push(logits[token] - normalizer);
        Ok(())
    }

    fn stopped(&self) -> bool {
        self.tokens.last().is_some_and(|token| self.job.rules.stop_tokens.contains(token))
    }

    fn finished(&self) -> bool {
        self.failure.is_some() || self.stopped() || self.tokens.len() >= self.job.rules.max_tokens
    }

    fn answer(self) {
        let finish_reason = if self.stopped() { FinishReason::Stop } else { FinishReason::Length };
        // Freed first, so that a caller who then drops the clip has the memory back at once.
        drop(self.job);
        let generation = Generation { tokens: self.tokens, logprobs: self.logprobs, finish_reason };
        // The caller has left if another of its jobs failed.
        let _ = self.reply.send(self.failure.map_or(Ok(generation), Err));
    }
}

/// The way into the running batch. Dropping it ends the batch's thread.
pub(crate) struct Generator<D: Decode> {
    arrivals: Sender<Vec<Slot<D::State>>>,
}

impl<D: Decode> Generator<D> {
    pub fn start(decoder: Arc<D>, kernels: Kernels, pool: Arc<Pool>) -> Result<Self> {
        let (arrivals, queue) = channel();
        std::thread::Builder::new()
            .name("engine-decode".to_owned())
            .spawn(move || serve(&*decoder, kernels, &pool, &queue))
            .map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))?;
        Ok(Self { arrivals })
    }

    /// Blocks until all of `jobs` are done.
    pub fn run(&self, jobs: Vec<Job<D::State>>) -> Result<Vec<Generation>> {
        self.submit(jobs).collect()
    }

    /// Queues `jobs` at once. The iterator waits for each answer in turn.
    fn submit(&self, jobs: Vec<Job<D::State>>) -> impl Iterator<Item = Result<Generation>> {
        let slot = |job| {
            let (reply, answer) = channel();
            (Slot { job, tokens: Vec::new(), logprobs: Vec::new(), failure: None, reply }, answer)
        };
        let (slots, answers): (Vec<_>, Vec<_>) = jobs.into_iter().map(slot).unzip();
        // Slots that cannot be delivered are dropped, which closes their replies.
        let _ = self.arrivals.send(slots);
        let lost = |_| Error::Internal("the decoder failed".to_owned());
        answers.into_iter().map(move |answer| answer.recv().map_err(lost)?)
    }
}

fn serve<D: Decode>(
    decoder: &D,
    kernels: Kernels,
    pool: &Pool,
    queue: &Receiver<Vec<Slot<D::State>>>,
) {
    // In order of arrival: the first `MAX_BATCH` run, and the rest wait.
    while let Ok(mut slots) = queue.recv() {
        loop {
            slots.extend(queue.try_iter().flatten());
            slots.extract_if(.., |slot| slot.finished()).for_each(Slot::answer);
            let running = slots.len().min(MAX_BATCH);
            if running == 0 {
                break;
            }
            let batch = &mut slots[..running];
            let step = || pool.run(|| step(decoder, kernels, batch));
            if !matches!(catch_unwind(AssertUnwindSafe(step)), Ok(Ok(()))) {
                // Their callers see the replies close. Those that waited can still run.
                slots.drain(..running);
            }
        }
    }
}

fn step<D: Decode>(decoder: &D, kernels: Kernels, batch: &mut [Slot<D::State>]) -> Result<()> {
    let mut logits = decoder.next_logits(&mut batch.iter_mut().map(Slot::feed).collect::<Vec<_>>());
    batch.par_iter_mut().zip(logits.rows_mut()).for_each(|(slot, row)| {
        slot.failure = slot.choose(kernels, row).err();
    });
    Ok(())
}

#[cfg(test)]
mod tests;
