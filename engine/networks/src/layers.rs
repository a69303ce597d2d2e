//! Loads layers from a checkpoint, and runs them on matrices.

use std::path::Path;

use rayon::prelude::*;
use stenofarm_kernels::{
    Epilogue, Kernels, LayerNorm, Linear, PANEL_COLUMNS, QuantizedRows, RmsNorm,
};

use crate::checkpoint::{Checkpoint, Stored, Tensor};
use crate::packed::map_or_pack;
use crate::{Matrix, Result};

const NORM_EPSILON: f32 = 1e-5;
/// More tasks than threads, so that one slow thread holds the others up less.
const TASKS_PER_THREAD: usize = 2;

/// A linear layer before it is quantised.
pub(crate) struct Weights {
    /// `[output][input]`.
    pub matrix: Matrix,
    pub bias: Vec<f32>,
}

impl Weights {
    pub fn pack(&self, kernels: Kernels) -> Linear {
        Linear::new(kernels, &self.matrix.rows(), &self.bias)
    }
}

/// A linear layer whose weights are still in their file, from which they are packed in parts.
pub(crate) struct Unread<'a> {
    weights: Tensor<'a>,
    bias: Vec<f32>,
    packed: Option<&'a Path>,
}

impl Unread<'_> {
    /// One layer that gives the outputs of all `parts`, which have one shape, side by side.
    pub fn pack(kernels: Kernels, parts: &[Self]) -> Result<Linear> {
        Self::pack_head(kernels, parts, 0, 1)
    }

    /// Such a layer for each of `heads`, with that head's share of each part.
    pub fn pack_heads(kernels: Kernels, parts: &[Self], heads: usize) -> Result<Vec<Linear>> {
        (0..heads).map(|head| Self::pack_head(kernels, parts, head, heads)).collect()
    }

    fn pack_head(kernels: Kernels, parts: &[Self], head: usize, heads: usize) -> Result<Linear> {
        let size = parts[0].bias.len() / heads;
        let bias = parts.iter().flat_map(|part| &part.bias[head * size..][..size]).copied();
        let Tensor { name, width, .. } = &parts[0].weights;
        let pack = |bias| {
            Linear::from_reader(kernels, *width, bias, |outputs, values| {
                parts.iter().enumerate().try_for_each(|(index, part)| {
                    let row =
                        |output: usize| head * size + output.saturating_sub(index * size).min(size);
                    part.weights.append_rows(row(outputs.start)..row(outputs.end), values)
                })
            })
        };
        let Some(folder) = parts[0].packed else { return pack(bias.collect()) };
        let path = folder.join(format!("{name}.{head}.{}", kernels.name()));
        map_or_pack(&path, kernels, *width, bias.collect(), pack)
    }
}

/// The tensors of a checkpoint whose names share a prefix.
pub(crate) struct Scope<'a> {
    pub checkpoint: &'a Checkpoint,
    pub kernels: Kernels,
    pub prefix: String,
    /// A folder in which layers are kept once they are packed, for this checkpoint and build alone.
    pub packed: Option<&'a Path>,
}

impl<'a> Scope<'a> {
    pub fn whole(checkpoint: &'a Checkpoint, kernels: Kernels) -> Self {
        Self { checkpoint, kernels, prefix: String::new(), packed: None }
    }

    pub fn within(&self, name: &str) -> Self {
        Self { prefix: format!("{}{name}.", self.prefix), ..*self }
    }

    pub fn contains(&self, name: &str) -> bool {
        self.checkpoint.contains(&format!("{}{name}", self.prefix))
    }

    pub fn tensor(&self, name: &str, shape: &[usize]) -> Result<Vec<f32>> {
        self.checkpoint.find(&format!("{}{name}", self.prefix), shape)?.read()
    }

    pub fn unread_matrix(&self, name: &str, height: usize, width: usize) -> Result<Tensor<'_>> {
        self.checkpoint.find(&format!("{}{name}.weight", self.prefix), &[height, width])
    }

    pub fn unread_unbiased(&self, name: &str, outputs: usize, inputs: usize) -> Result<Unread<'_>> {
        let weights = self.unread_matrix(name, outputs, inputs)?;
        Ok(Unread { weights, bias: vec![0.0; outputs], packed: self.packed })
    }

    pub fn unread(&self, name: &str, outputs: usize, inputs: usize) -> Result<Unread<'_>> {
        let unbiased = self.unread_unbiased(name, outputs, inputs)?;
        Ok(Unread { bias: self.tensor(&format!("{name}.bias"), &[outputs])?, ..unbiased })
    }

    pub fn matrix(&self, name: &str, height: usize, width: usize) -> Result<Matrix> {
        Ok(Matrix::new(self.tensor(&format!("{name}.weight"), &[height, width])?, width))
    }

    pub fn stored(&self, name: &str, height: usize, width: usize) -> Result<Stored> {
        self.unread_matrix(name, height, width)?.read_stored()
    }

    pub fn unbiased(&self, name: &str, outputs: usize, inputs: usize) -> Result<Weights> {
        Ok(Weights { matrix: self.matrix(name, outputs, inputs)?, bias: vec![0.0; outputs] })
    }

    pub fn weights(&self, name: &str, outputs: usize, inputs: usize) -> Result<Weights> {
        let matrix = self.matrix(name, outputs, inputs)?;
        Ok(Weights { matrix, bias: self.tensor(&format!("{name}.bias"), &[outputs])? })
    }

    pub fn linear(&self, name: &str, outputs: usize, inputs: usize) -> Result<Linear> {
        Unread::pack(self.kernels, &[self.unread(name, outputs, inputs)?])
    }

    pub fn rms_norm(&self, name: &str, width: usize, epsilon: f32) -> Result<RmsNorm> {
        Ok(RmsNorm::new(self.kernels, self.tensor(&format!("{name}.weight"), &[width])?, epsilon))
    }

    pub fn layer_norm(&self, name: &str, width: usize) -> Result<LayerNorm> {
        let gain = self.tensor(&format!("{name}.weight"), &[width])?;
        let bias = self.tensor(&format!("{name}.bias"), &[width])?;
        Ok(LayerNorm::new(self.kernels, gain, bias, NORM_EPSILON))
    }

    pub fn norm(&self, name: &str, width: usize) -> Result<Norm> {
        Ok(Norm { kernels: self.kernels, norm: self.layer_norm(name, width)? })
    }

    /// Loads `layers.0` and on, in parallel, and refuses a checkpoint that has more than `count`.
    /// Every layer has a tensor named `marker`.
    pub fn layers<T: Send>(
        &self,
        count: usize,
        marker: &str,
        load: impl Fn(&Self) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        let surplus = format!("layers.{count}.{marker}");
        if self.contains(&surplus) {
            let problem = format!("tensor {}{surplus} is beyond config.json's layers", self.prefix);
            return Err(self.checkpoint.fault(problem));
        }
        let layer = |index| load(&self.within(&format!("layers.{index}")));
        (0..count).into_par_iter().map(layer).collect()
    }
}

/// A layer normalisation whose result goes on to a product.
pub(crate) struct Norm {
    kernels: Kernels,
    norm: LayerNorm,
}

impl Norm {
    pub fn apply(&self, input: &Matrix) -> QuantizedRows {
        let normed = input.map_rows(|row, out| self.norm.apply(row, out));
        QuantizedRows::new(self.kernels, &normed.rows())
    }
}

/// Who computes a product.
#[derive(Clone, Copy)]
pub(crate) enum Threads {
    /// The calling thread, while the others have rows of their own.
    One,
    /// The whole pool, dividing the weights. This suits few rows, when reading weights is the cost.
    All,
}

impl Threads {
    pub fn apply(
        self,
        linear: &Linear,
        rows: &QuantizedRows,
        epilogue: Epilogue,
        out: &mut Matrix,
    ) {
        self.divide(out, |first, strip| linear.apply(rows, first, epilogue, strip));
    }

    /// Has `fill` compute strips of `out`, given the first column of each.
    pub fn divide(self, out: &mut Matrix, fill: impl Fn(usize, &mut [&mut [f32]]) + Sync) {
        let threads = rayon::current_num_threads();
        if matches!(self, Self::One) || threads == 1 {
            return fill(0, &mut out.rows_mut());
        }
        let width = strip_width(out.width());
        out.strips_mut(width).into_par_iter().enumerate().for_each(|(index, mut strip)| {
            fill(index * width, &mut strip);
        });
    }

    pub fn project(self, linear: &Linear, rows: &QuantizedRows, epilogue: Epilogue) -> Matrix {
        let mut out = Matrix::zeros(rows.count(), linear.outputs());
        self.apply(linear, rows, epilogue, &mut out);
        out
    }
}

/// How many of `outputs` columns one of the pool's tasks should take.
pub(crate) fn strip_width(outputs: usize) -> usize {
    let tasks = rayon::current_num_threads() * TASKS_PER_THREAD;
    outputs.div_ceil(tasks).next_multiple_of(PANEL_COLUMNS)
}

/// The output at `index`, given how to compute one row's outputs from the start of a panel.
pub(crate) fn one_output(index: usize, fill: impl FnOnce(usize, &mut [&mut [f32]])) -> f32 {
    let (mut panel, place) = ([0.0; PANEL_COLUMNS], index % PANEL_COLUMNS);
    fill(index - place, &mut [&mut panel[..=place]]);
    panel[place]
}

/// The second half of a pre-norm transformer layer, with GELU.
pub(crate) struct FeedForward {
    norm: Norm,
    expand: Linear,
    contract: Linear,
}

impl FeedForward {
    /// A tensor that every layer with a feed-forward has.
    pub const MARKER: &str = "fc1.weight";

    pub fn load(layer: &Scope, width: usize, inner: usize) -> Result<Self> {
        Ok(Self {
            norm: layer.norm("final_layer_norm", width)?,
            expand: layer.linear("fc1", inner, width)?,
            contract: layer.linear("fc2", width, inner)?,
        })
    }

    pub fn add_to(&self, hidden: &mut Matrix, threads: Threads) {
        let inner = threads.project(&self.expand, &self.norm.apply(hidden), Epilogue::Gelu);
        let inner = QuantizedRows::new(self.norm.kernels, &inner.rows());
        threads.apply(&self.contract, &inner, Epilogue::Accumulate, hidden);
    }
}

/// Reorders each row from `[channel][place]` to `[place][channel]`.
pub(crate) fn channels_last(weights: &Matrix, places: usize) -> Matrix {
    let mut values = Vec::with_capacity(weights.height() * weights.width());
    for row in weights.rows() {
        (0..places).for_each(|place| values.extend(row[place..].iter().step_by(places)));
    }
    Matrix::new(values, weights.width())
}
