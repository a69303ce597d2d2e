//! An encoded chunk, which remembers the decoder's work on its last long prompt.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use super::decoder::{Decoder, Sequence};
use crate::generate::Feed;
use crate::{Matrix, Token};

/// No more unread tokens than this are left to a batch's step, where they share a reading of the
/// weights with other sequences. More are read apart, and remembered.
const MAX_STEP_TOKENS: usize = 12;

/// A checked prompt, with the audio token repeated for each of the clip's rows.
pub(super) struct Prompt {
    pub tokens: Vec<Token>,
    pub audio_start: usize,
}

struct Memo {
    tokens: Vec<Token>,
    sequence: Sequence,
}

/// An encoded chunk. Clones share its memory.
#[derive(Clone)]
pub struct Clip {
    decoder: Weak<Decoder>,
    rows: Arc<Matrix>,
    memo: Arc<Mutex<Option<Memo>>>,
}

impl Clip {
    pub(super) fn new(decoder: &Arc<Decoder>, rows: Matrix) -> Self {
        Self { decoder: Arc::downgrade(decoder), rows: Arc::new(rows), memo: Arc::default() }
    }

    /// What takes the audio token's place, as `[audio token][width]`.
    pub fn rows(&self) -> &Matrix {
        &self.rows
    }

    /// How many positions of a prompt the clip holds keys and values for.
    pub fn remembered(&self) -> usize {
        self.memo().as_ref().map_or(0, |memo| memo.tokens.len())
    }

    pub(super) fn belongs_to(&self, decoder: &Arc<Decoder>) -> bool {
        std::ptr::eq(self.decoder.as_ptr(), Arc::as_ptr(decoder))
    }

    /// A sequence that has read nothing.
    pub(super) fn begin(&self, decoder: &Decoder, prompt: &Prompt) -> Sequence {
        decoder.begin(&self.rows, prompt.audio_start)
    }

    /// A sequence that has read all of `prompt` but a few tokens, at least one, and those tokens.
    pub(super) fn prefill(&self, decoder: &Decoder, prompt: &Prompt) -> (Sequence, Vec<Token>) {
        let known = &prompt.tokens[..prompt.tokens.len() - 1];
        let mut sequence = self.begin(decoder, prompt);
        if let Some(memo) = &*self.memo() {
            let common = memo.tokens.iter().zip(known).take_while(|(a, b)| a == b).count();
            sequence.resume(&memo.sequence, common);
        }
        if prompt.tokens.len() - sequence.length() > MAX_STEP_TOKENS {
            // Not under the lock: a pool thread that waits here may take up a call on this clip.
            let tokens = &known[sequence.length()..];
            decoder.read(&mut [Feed { state: &mut sequence, tokens }], &[]);
            *self.memo() = Some(Memo { tokens: known.to_vec(), sequence: sequence.clone() });
        }
        let unread = prompt.tokens[sequence.length()..].to_vec();
        (sequence, unread)
    }

    /// A memo is only ever replaced whole, so a panic cannot leave half of one.
    fn memo(&self) -> MutexGuard<'_, Option<Memo>> {
        self.memo.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
