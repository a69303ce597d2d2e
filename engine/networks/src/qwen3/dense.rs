//! Qwen3's products, which are all blockwise and divided among whatever threads are free.

use stenofarm_kernels::{BlockLinear, Epilogue, Kernels};

use crate::layers::{Scope, Threads, Weights};
use crate::{Matrix, Result};

pub(super) struct Dense(BlockLinear);

impl Dense {
    /// One layer that gives the outputs of all `parts`, side by side.
    pub fn new(kernels: Kernels, parts: &[Weights]) -> Self {
        let rows: Vec<_> = parts.iter().flat_map(|part| part.matrix.rows()).collect();
        let bias: Vec<_> = parts.iter().flat_map(|part| part.bias.iter().copied()).collect();
        Self(BlockLinear::new(kernels, &rows, &bias))
    }

    pub fn gated(kernels: Kernels, gate: &Matrix, up: &Matrix) -> Self {
        Self(BlockLinear::gated(kernels, &gate.rows(), &up.rows()))
    }

    pub fn biased(scope: &Scope, name: &str, outputs: usize, inputs: usize) -> Result<Self> {
        Ok(Self::new(scope.kernels, &[scope.weights(name, outputs, inputs)?]))
    }

    pub fn unbiased(scope: &Scope, name: &str, outputs: usize, inputs: usize) -> Result<Self> {
        Ok(Self::new(scope.kernels, &[scope.unbiased(name, outputs, inputs)?]))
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
        Threads::All.divide(out, |first, strip| self.0.apply(&rows, first, epilogue, strip));
    }
}
