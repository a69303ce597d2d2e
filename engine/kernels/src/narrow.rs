//! A layer with so few inputs that int8 would save nothing, such as a convolution of one channel.

use crate::Kernels;
use crate::math::gelu;
use crate::simd::{LANES, vectorized};

/// `gelu(rows * weights^T + bias)`, in `f32`.
pub struct NarrowLinear {
    kernels: Kernels,
    inputs: usize,
    /// `[output / 16][input]`, with an output in each lane.
    weights: Vec<[f32; LANES]>,
    bias: Vec<f32>,
}

impl NarrowLinear {
    /// Takes one row of `weights`, and one `bias`, for each output.
    pub fn new(kernels: Kernels, weights: &[&[f32]], bias: &[f32]) -> Self {
        assert_eq!(weights.len(), bias.len());
        let inputs = weights[0].len();
        let mut lanes = vec![[0.0; LANES]; bias.len().div_ceil(LANES) * inputs];
        for (output, row) in weights.iter().enumerate() {
            for input in 0..inputs {
                lanes[output / LANES * inputs + input][output % LANES] = row[input];
            }
        }
        Self { kernels, inputs, weights: lanes, bias: bias.to_vec() }
    }

    pub fn outputs(&self) -> usize {
        self.bias.len()
    }

    pub fn apply_with_gelu(&self, row: &[f32], out: &mut [f32]) {
        assert!(row.len() == self.inputs && out.len() == self.outputs());
        multiply(self.kernels, self, row, out);
    }
}

vectorized! {
    fn multiply<V>(linear: &NarrowLinear, row: &[f32], out: &mut [f32]) {
        for (index, weights) in linear.weights.chunks_exact(linear.inputs).enumerate() {
            let mut sum = V::load_at(&linear.bias, index * LANES);
            for (weights, &value) in weights.iter().zip(row) {
                sum = V::load(weights).mul_add(V::splat(value), sum);
            }
            sum.store_at(out, index * LANES);
        }
        // A pass of its own: shorter chains of dependent operations overlap better.
        for values in out.chunks_mut(LANES) {
            gelu(V::load_at(values, 0)).store_at(values, 0);
        }
    }
}
