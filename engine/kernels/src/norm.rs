//! Normalisations of a row.

use crate::Kernels;
use crate::simd::{LANES, vectorized};

pub struct LayerNorm {
    kernels: Kernels,
    gain: Vec<f32>,
    bias: Vec<f32>,
    epsilon: f32,
}

impl LayerNorm {
    pub fn new(kernels: Kernels, gain: Vec<f32>, bias: Vec<f32>, epsilon: f32) -> Self {
        assert_eq!(gain.len(), bias.len());
        Self { kernels, gain, bias, epsilon }
    }

    pub fn apply(&self, row: &[f32], out: &mut [f32]) {
        assert!(row.len() == self.gain.len() && out.len() == row.len());
        normalize(self.kernels, self, row, out);
    }
}

vectorized! {
    fn normalize<V>(norm: &LayerNorm, row: &[f32], out: &mut [f32]) {
        let mut sum = V::splat(0.0);
        for chunk in row.chunks(LANES) {
            sum = sum + V::load_or(chunk, 0.0);
        }
        let mean = sum.total().first() / row.len() as f32;
        let mut squares = V::splat(0.0);
        for chunk in row.chunks(LANES) {
            let centred = V::load_or(chunk, mean) - V::splat(mean);
            squares = centred.mul_add(centred, squares);
        }
        let variance = squares.total().first() / row.len() as f32;
        let scale = 1.0 / (variance + norm.epsilon).sqrt();
        for i in 0..row.len() {
            out[i] = (row[i] - mean) * scale * norm.gain[i] + norm.bias[i];
        }
    }
}

/// Divides a row by its root mean square, and multiplies it by a gain.
pub struct RmsNorm {
    kernels: Kernels,
    gain: Vec<f32>,
    epsilon: f32,
}

impl RmsNorm {
    pub fn new(kernels: Kernels, gain: Vec<f32>, epsilon: f32) -> Self {
        Self { kernels, gain, epsilon }
    }

    pub fn apply(&self, row: &[f32], out: &mut [f32]) {
        assert!(row.len() == self.gain.len() && out.len() == row.len());
        rescale(self.kernels, self, row, out);
    }
}

vectorized! {
    fn rescale<V>(norm: &RmsNorm, row: &[f32], out: &mut [f32]) {
        let mut squares = V::splat(0.0);
        for chunk in row.chunks(LANES) {
            let values = V::load_or(chunk, 0.0);
            squares = values.mul_add(values, squares);
        }
        let scale = 1.0 / (squares.total().first() / row.len() as f32 + norm.epsilon).sqrt();
        for ((out, value), gain) in out.iter_mut().zip(row).zip(&norm.gain) {
            *out = value * scale * gain;
        }
    }
}
