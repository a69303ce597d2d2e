//! Qwen3's linear layers and output heads: blockwise int8 GEMMs, split among the pool's threads.

use rayon::prelude::*;
use stenofarm_kernels::{BlockLinear, Epilogue, Kernels, PANEL_COLUMNS};

use crate::checkpoint::RawMatrix;
use crate::layers::{Threads, single_output};
use crate::matrix::strips_of_rows;
use crate::weights::{LinearWeights, WeightLoader};
use crate::{Matrix, Result};

/// A linear layer that quantises its own input.
pub(super) struct Dense(BlockLinear);

impl Dense {
    /// Fuses `parts` into one layer, with their outputs concatenated.
    pub fn new(kernels: Kernels, parts: &[LinearWeights]) -> Self {
        let rows: Vec<_> = parts.iter().flat_map(|part| part.matrix.rows()).collect();
        let bias: Vec<_> = parts.iter().flat_map(|part| part.bias.iter().copied()).collect();
        Self(BlockLinear::new(kernels, &rows, &bias))
    }

    pub fn gated(kernels: Kernels, gate: &Matrix, up: &Matrix) -> Self {
        Self(BlockLinear::gated(kernels, &gate.rows(), &up.rows()))
    }

    pub fn biased(
        loader: &WeightLoader,
        name: &str,
        outputs: usize,
        inputs: usize,
    ) -> Result<Self> {
        Ok(Self::new(loader.kernels, &[loader.weights(name, outputs, inputs)?]))
    }

    pub fn unbiased(
        loader: &WeightLoader,
        name: &str,
        outputs: usize,
        inputs: usize,
    ) -> Result<Self> {
        Ok(Self::new(loader.kernels, &[loader.unbiased(name, outputs, inputs)?]))
    }

    pub fn project(&self, rows: &[&[f32]], epilogue: Epilogue) -> Matrix {
        let mut out = Matrix::zeros(rows.len(), self.0.outputs());
        self.apply(rows, epilogue, &mut out);
        out
    }

    pub fn add_to(&self, rows: &[&[f32]], out: &mut Matrix) {
        self.apply(rows, Epilogue::Accumulate, out);
    }

    fn apply(&self, rows: &[&[f32]], epilogue: Epilogue, out: &mut Matrix) {
        let rows = self.0.quantize(rows);
        Threads::All.split_columns(out, |first, strip| self.0.apply(&rows, first, epilogue, strip));
    }
}

/// A head is quantised in slices of this many outputs, so that it is never all in memory as `f32`.
const SLICE_OUTPUTS: usize = 32 * PANEL_COLUMNS;

/// Projects hidden states to logits, over the vocabulary or the aligner's classes.
pub(super) struct OutputHead(Vec<BlockLinear>);

impl OutputHead {
    /// Quantises a head, from one row of `weights` and one `bias` for each output.
    pub fn new(kernels: Kernels, weights: &RawMatrix, bias: &[f32]) -> Self {
        let slice = |(index, bias): (usize, &[f32])| {
            let first = index * SLICE_OUTPUTS;
            BlockLinear::new(kernels, &weights.rows(first..first + bias.len()).rows(), bias)
        };
        Self(bias.par_chunks(SLICE_OUTPUTS).enumerate().map(slice).collect())
    }

    pub fn logits(&self, hidden: &Matrix) -> Vec<Vec<f32>> {
        let (rows, outputs) = (hidden.rows(), self.outputs());
        let mut logits: Vec<_> = rows.iter().map(|_| vec![0.0; outputs]).collect();
        let slices = self.0.par_iter().zip(strips_of_rows(&mut logits, SLICE_OUTPUTS));
        slices.with_max_len(1).for_each(|(slice, mut out)| {
            slice.apply(&slice.quantize(&rows), 0, Epilogue::Store, &mut out);
        });
        logits
    }

    pub fn logit(&self, hidden: &[f32], output: usize) -> f32 {
        let slice = &self.0[output / SLICE_OUTPUTS];
        single_output(output % SLICE_OUTPUTS, |first, out| {
            slice.apply(&slice.quantize(&[hidden]), first, Epilogue::Store, out);
        })
    }

    pub fn outputs(&self) -> usize {
        self.0.iter().map(BlockLinear::outputs).sum()
    }
}
