//! Whisper's audio encoder: from a log-mel window to one vector for each 20 ms.
//!
//! Everything but attention works on one frame at a time. So frames are split into blocks, and each
//! block goes from one attention to the next on one thread, without leaving that core's cache.

use std::ops::Range;

use rayon::prelude::*;
use stenofarm_kernels::{
    BufferLifetime, Epilogue, Kernels, Linear, QuantizedKvCache, QuantizedRows, TILE_ROWS,
};

use super::config::Config;
use crate::layers::{FeedForward, QuantizingNorm, Threads};
use crate::weights::{LazyLinear, WeightLoader, channels_last};
use crate::{Matrix, Result};

/// Mel frames for each encoder frame.
pub(super) const STRIDE: usize = 2;
/// The kernel size of both convolutions.
const TAPS: usize = 3;
/// Enough rows to amortise reading the weights, and few enough to stay in the L2 cache.
const MAX_BLOCK_ROWS: usize = 16 * TILE_ROWS;

/// Normalised and quantised frames, in blocks of equal height but for the last.
pub(super) struct QuantizedFrames(Vec<QuantizedRows>);

impl QuantizedFrames {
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
    attention_norm: QuantizingNorm,
    /// A fused QKV projection for each head.
    heads: Vec<Linear>,
    attention_out: Linear,
    feed_forward: FeedForward,
}

impl Layer {
    fn load(loader: &WeightLoader, config: &Config) -> Result<Self> {
        let (width, heads) = (config.width, config.encoder_attention_heads);
        let parts = [
            loader.lazy_linear("self_attn.q_proj", width, width)?,
            loader.lazy_unbiased("self_attn.k_proj", width, width)?,
            loader.lazy_linear("self_attn.v_proj", width, width)?,
        ];
        Ok(Self {
            attention_norm: QuantizingNorm::load(loader, "self_attn_layer_norm", width)?,
            heads: LazyLinear::pack_heads(loader.kernels, &parts, heads)?,
            attention_out: loader.linear("self_attn.out_proj", width, width)?,
            feed_forward: FeedForward::load(loader, width, config.encoder_ffn_dim)?,
        })
    }

    fn attend(&self, kernels: Kernels, frames: &QuantizedFrames, out: &mut Matrix) {
        let size = out.width() / self.heads.len();
        let heads = self.heads.par_iter().zip(out.strips_mut(size));
        heads.with_max_len(1).for_each(|(head, mut out)| {
            let projected = frames.project(head);
            let [queries, keys, values] = [0, 1, 2].map(|part| projected.strip(part, size));
            let cache = QuantizedKvCache::new(kernels, &keys, &values, BufferLifetime::Call);
            let blocks = queries.par_chunks(MAX_BLOCK_ROWS).zip(out.par_chunks_mut(MAX_BLOCK_ROWS));
            blocks.for_each(|(queries, out)| cache.attend(queries, out));
        });
    }
}

pub(super) struct Encoder {
    kernels: Kernels,
    convolutions: [Linear; 2],
    positions: Matrix,
    layers: Vec<Layer>,
    norm: QuantizingNorm,
}

impl Encoder {
    pub fn load(loader: &WeightLoader, config: &Config) -> Result<Self> {
        let width = config.width;
        let layer = |loader: &WeightLoader| Layer::load(loader, config);
        Ok(Self {
            kernels: loader.kernels,
            convolutions: [
                load_convolution(&loader.within("conv1"), width, config.num_mel_bins)?,
                load_convolution(&loader.within("conv2"), width, width)?,
            ],
            positions: loader.matrix("embed_positions", config.max_source_positions, width)?,
            layers: loader.layers(config.encoder_layers, FeedForward::MARKER, layer)?,
            norm: QuantizingNorm::load(loader, "layer_norm", width)?,
        })
    }

    pub fn encode(&self, mel: &Matrix) -> QuantizedFrames {
        let count = mel.height() / STRIDE;
        let share = count.div_ceil(rayon::current_num_threads());
        let block_rows = share.next_multiple_of(self.kernels.tile_rows()).min(MAX_BLOCK_ROWS);
        let starts = (0..count).into_par_iter().step_by(block_rows).with_max_len(1);
        let mut hidden: Vec<_> =
            starts.map(|start| self.embed(mel, start..count.min(start + block_rows))).collect();

        let first_norm = &self.layers[0].attention_norm;
        let mut frames =
            QuantizedFrames(hidden.par_iter().map(|block| first_norm.apply(block)).collect());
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
            frames = QuantizedFrames(blocks.with_max_len(1).map(finish_layer).collect());
        }
        frames
    }

    /// Returns the first layer's input for `frames`: both convolutions, plus positional embeddings.
    fn embed(&self, mel: &Matrix, frames: Range<usize>) -> Matrix {
        // The second convolution reads one frame to each side, and is zero-padded at the ends.
        let mel_frames = frames.start * STRIDE..frames.end * STRIDE;
        let first = mel_frames.start.saturating_sub(1);
        let first_output = self.convolve(0, mel, first..mel_frames.end);
        let centres = (mel_frames.start - first..mel_frames.end - first).step_by(STRIDE);
        let mut hidden = self.convolve(1, &first_output, centres);
        for (row, frame) in hidden.rows_mut().into_iter().zip(frames) {
            row.iter_mut().zip(self.positions.row(frame)).for_each(|(x, offset)| *x += offset);
        }
        hidden
    }

    /// Applies convolution `which` and GELU at each of `centres` in zero-padded `input`, by im2col.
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

/// Loads a convolution as a linear layer over `TAPS` concatenated frames.
fn load_convolution(loader: &WeightLoader, outputs: usize, channels: usize) -> Result<Linear> {
    let stored = loader.tensor("weight", &[outputs, channels, TAPS])?;
    let weights = channels_last(&Matrix::new(stored, channels * TAPS), TAPS);
    Ok(Linear::new(loader.kernels, &weights.rows(), &loader.tensor("bias", &[outputs])?))
}
