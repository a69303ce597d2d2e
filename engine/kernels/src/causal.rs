//! Causal attention of one head over the tokens so far. There are few of them, so it is in `f32`.

use std::f32::consts::LOG2_E;

use crate::Kernels;
use crate::math::exponentiate;
use crate::simd::{LANES, vectorized};

/// Sums that run side by side, to hide the latency of each.
const CHAINS: usize = 4;

/// One head's keys and values, which grow by a token at a time.
pub struct CausalCache {
    kernels: Kernels,
    width: usize,
    /// `[token / 16][channel]`, with a token in each lane.
    keys: Vec<[f32; LANES]>,
    /// `[token][channel]`.
    values: Vec<f32>,
    scores: Vec<f32>,
}

impl CausalCache {
    pub fn new(kernels: Kernels, width: usize) -> Self {
        Self { kernels, width, keys: Vec::new(), values: Vec::new(), scores: Vec::new() }
    }

    pub fn push(&mut self, key: &[f32], value: &[f32]) {
        assert!(key.len() == self.width && value.len() == self.width);
        let token = self.scores.len();
        let start = token / LANES * self.width;
        self.keys.resize(start + self.width, [0.0; LANES]);
        for (lanes, &channel) in self.keys[start..].iter_mut().zip(key) {
            lanes[token % LANES] = channel;
        }
        self.values.extend_from_slice(value);
        self.scores.push(0.0);
    }

    /// Writes `softmax(query * keys^T / sqrt(width)) * values` over every token pushed.
    pub fn attend(&mut self, query: &[f32], out: &mut [f32]) {
        assert!(query.len() == self.width && out.len() == self.width);
        attend(self.kernels, self, query, out);
    }
}

vectorized! {
    fn attend<V>(cache: &mut CausalCache, query: &[f32], out: &mut [f32]) {
        let scale = V::splat(LOG2_E / (cache.width as f32).sqrt());
        for (keys, scores) in cache.keys.chunks(cache.width).zip(cache.scores.chunks_mut(LANES)) {
            let mut sums = [V::splat(0.0); CHAINS];
            for (keys, query) in keys.chunks(CHAINS).zip(query.chunks(CHAINS)) {
                for i in 0..CHAINS {
                    if let (Some(key), Some(&channel)) = (keys.get(i), query.get(i)) {
                        sums[i] = V::load(key).mul_add(V::splat(channel), sums[i]);
                    }
                }
            }
            (((sums[0] + sums[1]) + (sums[2] + sums[3])) * scale).store_at(scores, 0);
        }
        let normalizer = V::splat(1.0 / exponentiate::<V>(&mut cache.scores));
        for channel in (0..cache.width).step_by(CHAINS * LANES) {
            let mut sums = [V::splat(0.0); CHAINS];
            for (value, &weight) in cache.values.chunks(cache.width).zip(&cache.scores) {
                for i in 0..CHAINS {
                    let value = V::load_at(value, channel + i * LANES);
                    sums[i] = value.mul_add(V::splat(weight), sums[i]);
                }
            }
            for i in 0..CHAINS {
                (sums[i] * normalizer).store_at(out, channel + i * LANES);
            }
        }
    }
}
