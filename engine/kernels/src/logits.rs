//! Reductions over a vocabulary.

use std::f32::consts::LOG2_E;

use crate::math::{exp2, greatest};
use crate::simd::{LANES, vectorized};

vectorized! {
    /// What to subtract from `logits` to get log-probabilities.
    pub fn log_sum_exp<V>(logits: &[f32]) -> f32 {
        let greatest = greatest::<V>(logits);
        let mut sum = V::splat(0.0);
        for chunk in logits.chunks(LANES) {
            sum = sum + exp2((V::load_or(chunk, f32::NEG_INFINITY) - greatest) * V::splat(LOG2_E));
        }
        greatest.first() + sum.total().first().ln()
    }
}

vectorized! {
    /// The index of the first greatest logit, if that is finite.
    pub fn argmax<V>(logits: &[f32]) -> Option<usize> {
        let greatest = greatest::<V>(logits).first();
        logits.iter().position(|&logit| logit == greatest).filter(|_| greatest.is_finite())
    }
}
