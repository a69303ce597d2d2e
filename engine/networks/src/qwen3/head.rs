//! From the decoder's last rows to logits.

use rayon::prelude::*;
use stenofarm_kernels::{BlockLinear, Epilogue, Kernels, PANEL_COLUMNS};

use crate::Matrix;
use crate::checkpoint::Stored;
use crate::layers::one_output;
use crate::matrix::strips_of;

/// A vocabulary is converted in slices of this many outputs, so it is never whole in `f32`.
const SLICE_OUTPUTS: usize = 32 * PANEL_COLUMNS;

pub(super) struct Head(Vec<BlockLinear>);

impl Head {
    /// Takes one row of `weights`, and one `bias`, for each output.
    pub fn new(kernels: Kernels, weights: &Stored, bias: &[f32]) -> Self {
        let slice = |(index, bias): (usize, &[f32])| {
            let first = index * SLICE_OUTPUTS;
            BlockLinear::new(kernels, &weights.rows(first..first + bias.len()).rows(), bias)
        };
        Self(bias.par_chunks(SLICE_OUTPUTS).enumerate().map(slice).collect())
    }

    pub fn logits(&self, hidden: &Matrix) -> Vec<Vec<f32>> {
        let (rows, outputs) = (hidden.rows(), self.outputs());
        let mut logits: Vec<_> = rows.iter().map(|_| vec![0.0; outputs]).collect();
        let slices = self.0.par_iter().zip(strips_of(&mut logits, SLICE_OUTPUTS));
        slices.with_max_len(1).for_each(|(slice, mut out)| {
            slice.apply(&slice.quantize(&rows), 0, Epilogue::Store, &mut out);
        });
        logits
    }

    pub fn logit(&self, hidden: &[f32], output: usize) -> f32 {
        let slice = &self.0[output / SLICE_OUTPUTS];
        one_output(output % SLICE_OUTPUTS, |first, out| {
            slice.apply(&slice.quantize(&[hidden]), first, Epilogue::Store, out);
        })
    }

    pub fn outputs(&self) -> usize {
        self.0.iter().map(BlockLinear::outputs).sum()
    }
}
