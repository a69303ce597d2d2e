//! Greedy decoding of many sequences at once, for any decoder.
//!
//! A step costs a reading of all the weights however many sequences share it. So one thread runs
//! one batch for all callers, and a waiting sequence takes a slot as soon as another finishes.
//!
//! A sequence with a chooser goes back to its caller's thread for each token, so that a chooser
//! which is slow, or never returns, holds up no one else.

mod bias;
mod rules;
mod slot;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};

use rayon::prelude::*;
use stenofarm_kernels::{Kernels, log_sum_exp};

pub use self::bias::BiasTable;
pub use self::rules::{Chooser, GenerationRules};
use self::slot::{Reply, Slot};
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

    /// Gives a row for each feed, from which the logits of the token after its last are made.
    fn read(&self, feeds: &mut [Feed<Self::State>]) -> Matrix;

    /// Each row is an allocation of its own, so that it can be given away.
    fn logits(&self, hidden: &Matrix) -> Vec<Vec<f32>>;

    /// One of a row's logits again, to the bit, for when the first has been changed.
    fn logit(&self, hidden: &[f32], token: Token) -> f32;

    fn next_logits(&self, feeds: &mut [Feed<Self::State>]) -> Vec<Vec<f32>> {
        self.logits(&self.read(feeds))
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
    /// The model's own, before any bias or suppression.
    pub logprobs: Vec<f32>,
    pub finish_reason: FinishReason,
    /// If they were asked for, the model's likeliest tokens at each step.
    pub alternatives: Vec<Vec<(Token, f32)>>,
}

/// A checked request, whose budget fits the decoder's context.
pub(crate) struct Job<State> {
    pub state: State,
    pub prompt: Vec<Token>,
    pub rules: GenerationRules,
}

/// The way into the running batch. Dropping it ends the batch's thread.
pub(crate) struct Generator<D: Decode> {
    decoder: Arc<D>,
    arrivals: Sender<Vec<Slot<D::State>>>,
}

impl<D: Decode> Generator<D> {
    pub fn start(decoder: Arc<D>, kernels: Kernels, pool: Arc<Pool>) -> Result<Self> {
        let ((arrivals, queue), served) = (channel(), Arc::clone(&decoder));
        std::thread::Builder::new()
            .name("engine-decode".to_owned())
            .spawn(move || serve(&*served, kernels, &pool, &queue))
            .map_err(|error| Error::Internal(format!("cannot start a thread: {error}")))?;
        Ok(Self { decoder, arrivals })
    }

    /// Blocks until all of `jobs` are done.
    pub fn run(&self, jobs: Vec<Job<D::State>>) -> Result<Vec<Generation>> {
        self.submit(jobs).collect()
    }

    /// Queues `jobs` at once. The iterator waits for each answer in turn, and runs their choosers.
    fn submit(&self, jobs: Vec<Job<D::State>>) -> impl Iterator<Item = Result<Generation>> {
        let ((reply, replies), mut answers) = (channel(), vec![None; jobs.len()]);
        let slot = |(index, job)| Slot::new(job, index, reply.clone());
        self.enqueue(jobs.into_iter().enumerate().map(slot).collect());
        (0..answers.len()).map(move |index| {
            loop {
                if let Some(answer) = answers[index].take() {
                    return answer;
                }
                let lost = |_| Error::Internal("the decoder failed".to_owned());
                let first = replies.recv().map_err(lost)?;
                // Those that paused together go back together, and so still share their steps.
                let mut decided = Vec::new();
                for reply in std::iter::once(first).chain(replies.try_iter()) {
                    match reply {
                        Reply::Done(index, answer) => answers[index] = Some(answer),
                        Reply::Paused(mut slot) => {
                            slot.decide(&*self.decoder);
                            decided.push(*slot);
                        }
                    }
                }
                self.enqueue(decided);
            }
        })
    }

    fn enqueue(&self, slots: Vec<Slot<D::State>>) {
        // Slots that cannot be delivered are dropped, which closes their replies.
        if !slots.is_empty() {
            let _ = self.arrivals.send(slots);
        }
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
            for slot in queue.try_iter().flatten() {
                // One that is back from its chooser does not queue again.
                slots.insert(if slot.has_started() { 0 } else { slots.len() }, slot);
            }
            slots.extract_if(.., |slot| !slot.can_step()).for_each(Slot::leave);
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
    let hidden = decoder.read(&mut batch.iter_mut().map(Slot::feed).collect::<Vec<_>>());
    let rows = hidden.rows().into_par_iter().zip(decoder.logits(&hidden));
    batch.par_iter_mut().zip(rows).for_each(|(slot, (hidden, logits))| {
        slot.step(decoder, kernels, hidden, logits);
    });
    Ok(())
}

#[cfg(test)]
mod tests;
