//! From the decoder's last rows to logits.

use rayon::prelude::*;
use stenofarm_kernels::{BlockLinear, Epilogue, Kernels, PANEL_COLUMNS};

use crate::Matrix;
use crate::checkpoint::Stored;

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

    pub fn logits(&self, hidden: &Matrix) -> Matrix {
        let rows = hidden.rows();
        let mut logits = Matrix::zeros(rows.len(), self.0.iter().map(BlockLinear::outputs).sum());
        if !rows.is_empty() {
            let slices = self.0.par_iter().zip(logits.strips_mut(SLICE_OUTPUTS));
            slices.with_max_len(1).for_each(|(slice, mut out)| {
                slice.apply(&slice.quantize(&rows), 0, Epilogue::Store, &mut out);
            });
        }
        logits
    }
}
