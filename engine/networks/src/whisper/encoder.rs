//! From a log-mel window to one vector for each 20 ms.
//!
//! Everything but attention works on a frame at a time. So frames are dealt out in blocks, each of
//! which goes from one attention to the next on one thread, without leaving its cache.

use std::ops::Range;

use rayon::prelude::*;
use stenofarm_kernels::{
    AttentionMemory, Epilogue, Kernels, Linear, QuantizedRows, TILE_ROWS, Tenure,
};

use super::config::Config;
use crate::layers::{FeedForward, Norm, Scope, Threads, Unread};
use crate::{Matrix, Result};

/// Mel frames for each of the encoder's.
pub(super) const STRIDE: usize = 2;
/// The width of both convolutions.
const TAPS: usize = 3;
/// Enough rows to pay for reading the weights, and few enough to stay in the L2 cache.
const MAX_BLOCK_ROWS: usize = 16 * TILE_ROWS;

/// Normalised frames, in blocks of equal height but for the last.
pub(super) struct Frames(Vec<QuantizedRows>);

impl Frames {
    pub fn project(&self, linear: &Linear) -> Matrix {
        let count = self.0.iter().map(QuantizedRows::count).sum();
        let mut out = Matrix::zeros(count, linear.outputs());
        out.rows_mut().par_chunks_mut(self.0[0].count()).zip(&self.0).for_each(|(out, block)| {
            linear.apply(block, 0, Epilogue::Store, out);
        });
        out
    }
}

struct Layer {
    attention_norm: Norm,
    /// For each head, its query, key and value side by side.
    heads: Vec<Linear>,
    attention_out: Linear,
    feed_forward: FeedForward,
}

impl Layer {
    fn load(scope: &Scope, config: &Config) -> Result<Self> {
        let (width, heads) = (config.width, config.encoder_attention_heads);
        let parts = [
            scope.unread("self_attn.q_proj", width, width)?,
            scope.unread_unbiased("self_attn.k_proj", width, width)?,
            scope.unread("self_attn.v_proj", width, width)?,
        ];
        Ok(Self {
            attention_norm: scope.norm("self_attn_layer_norm", width)?,
            heads: Unread::pack_heads(scope.kernels, &parts, heads)?,
            attention_out: scope.linear("self_attn.out_proj", width, width)?,
            feed_forward: FeedForward::load(scope, width, config.encoder_ffn_dim)?,
        })
    }

    fn attend(&self, kernels: Kernels, frames: &Frames, out: &mut Matrix) {
        let size = out.width() / self.heads.len();
        let heads = self.heads.par_iter().zip(out.strips_mut(size));
        heads.with_max_len(1).for_each(|(head, mut out)| {
            let projected = frames.project(head);
            let [queries, keys, values] = [0, 1, 2].map(|part| projected.strip(part, size));
            let memory = AttentionMemory::new(kernels, &keys, &values, Tenure::Call);
            let blocks = queries.par_chunks(MAX_BLOCK_ROWS).zip(out.par_chunks_mut(MAX_BLOCK_ROWS));
            blocks.for_each(|(queries, out)| memory.attend(queries, out));
        });
    }
}

pub(super) struct Encoder {
    kernels: Kernels,
    convolutions: [Linear; 2],
    positions: Matrix,
    layers: Vec<Layer>,
    norm: Norm,
}

impl Encoder {
    pub fn load(scope: &Scope, config: &Config) -> Result<Self> {
        let width = config.width;
        let layer = |scope: &Scope| Layer::load(scope, config);
        Ok(Self {
            kernels: scope.kernels,
            convolutions: [
                load_convolution(&scope.within("conv1"), width, config.num_mel_bins)?,
                load_convolution(&scope.within("conv2"), width, width)?,
            ],
            positions: scope.matrix("embed_positions", config.max_source_positions, width)?,
            layers: scope.layers(config.encoder_layers, FeedForward::MARKER, layer)?,
            norm: scope.norm("layer_norm", width)?,
        })
    }

    pub fn encode(&self, mel: &Matrix) -> Frames {
        let count = mel.height() / STRIDE;
        let share = count.div_ceil(rayon::current_num_threads());
        let block_rows = share.next_multiple_of(self.kernels.tile_rows()).min(MAX_BLOCK_ROWS);
        let starts = (0..count).into_par_iter().step_by(block_rows).with_max_len(1);
        let mut hidden: Vec<_> =
            starts.map(|start| self.embed(mel, start..count.min(start + block_rows))).collect();

        let first_norm = &self.layers[0].attention_norm;
        let mut frames = Frames(hidden.par_iter().map(|block| first_norm.apply(block)).collect());
        let mut attended = Matrix::zeros(count, self.positions.width());
        for (index, layer) in self.layers.iter().enumerate() {
            layer.attend(self.kernels, &frames, &mut attended);
            let next = self.layers.get(index + 1);
            let next_norm = next.map_or(&self.norm, |next| &next.attention_norm);
            let finish_layer = |(block, attended): (&mut Matrix, &[&[f32]])| {
                let attended = QuantizedRows::new(self.kernels, attended);
                Threads::One.apply(&layer.attention_out, &attended, Epilogue::Accumulate, block);
                layer.feed_forward.add_to(block, Threads::One);
                next_norm.apply(block)
            };
            let attended = attended.rows();
            let blocks = hidden.par_iter_mut().zip(attended.par_chunks(block_rows));
            frames = Frames(blocks.with_max_len(1).map(finish_layer).collect());
        }
        frames
    }

    /// The input of the first layer, for some of the frames.
    fn embed(&self, mel: &Matrix, frames: Range<usize>) -> Matrix {
        // The second convolution reaches one step to each side, and finds zeros past the ends.
        let reach = frames.start * STRIDE..frames.end * STRIDE;
        let first = reach.start.saturating_sub(1);
        let fine = self.convolve(0, mel, first..reach.end);
        let centres = (reach.start - first..reach.end - first).step_by(STRIDE);
        let mut hidden = self.convolve(1, &fine, centres);
        for (row, frame) in hidden.rows_mut().into_iter().zip(frames) {
            row.iter_mut().zip(self.positions.row(frame)).for_each(|(x, offset)| *x += offset);
        }
        hidden
    }

    /// One of the convolutions and its GELU, around each of `centres` in `input` padded with zeros.
    fn convolve(
        &self,
        which: usize,
        input: &Matrix,
        centres: impl Iterator<Item = usize>,
    ) -> Matrix {
        let (last, zeros) = (input.height() - 1, vec![0.0; input.width()]);
        let mut windows = Vec::new();
        for centre in centres {
            windows.extend_from_slice(if centre > 0 { input.row(centre - 1) } else { &zeros });
            windows.extend_from_slice(input.row(centre));
            windows.extend_from_slice(if centre < last { input.row(centre + 1) } else { &zeros });
        }
        let windows = Matrix::new(windows, TAPS * input.width());
        let windows = QuantizedRows::new(self.kernels, &windows.rows());
        Threads::One.project(&self.convolutions[which], &windows, Epilogue::Gelu)
    }
}

/// A convolution, as a product with `TAPS` frames laid end to end.
fn load_convolution(scope: &Scope, outputs: usize, channels: usize) -> Result<Linear> {
    let stored = scope.tensor("weight", &[outputs, channels, TAPS])?;
    let mut by_tap = Vec::with_capacity(stored.len());
    for filter in stored.chunks(channels * TAPS) {
        (0..TAPS).for_each(|tap| by_tap.extend(filter[tap..].iter().step_by(TAPS)));
    }
    let weights = Matrix::new(by_tap, channels * TAPS);
    Ok(Linear::new(scope.kernels, &weights.rows(), &scope.tensor("bias", &[outputs])?))
}
