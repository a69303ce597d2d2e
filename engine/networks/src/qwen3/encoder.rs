//! Qwen3's audio encoder: from a log-mel spectrogram to embeddings for the language model.
//!
//! Attention is confined to windows of eight seconds, so each window is encoded on its own.

use rayon::prelude::*;
use stenofarm_kernels::{BufferLifetime, Epilogue, Kernels, LayerNorm, PagedKvCache};

use super::config::{AudioConfig, Layout};
use super::linear::Dense;
use super::stem::Stem;
use crate::weights::WeightLoader;
use crate::{Matrix, Result};

struct Layer {
    attention_norm: LayerNorm,
    /// The fused QKV projection.
    qkv: Dense,
    attention_out: Dense,
    feed_forward_norm: LayerNorm,
    up_proj: Dense,
    down_proj: Dense,
}

impl Layer {
    fn load(loader: &WeightLoader, config: &AudioConfig) -> Result<Self> {
        let (width, inner) = (config.width, config.encoder_ffn_dim);
        let part = |name| loader.weights(&format!("self_attn.{name}_proj"), width, width);
        Ok(Self {
            attention_norm: loader.layer_norm("self_attn_layer_norm", width)?,
            qkv: Dense::new(loader.kernels, &[part("q")?, part("k")?, part("v")?]),
            attention_out: Dense::new(loader.kernels, &[part("out")?]),
            feed_forward_norm: loader.layer_norm("final_layer_norm", width)?,
            up_proj: Dense::biased(loader, "fc1", inner, width)?,
            down_proj: Dense::biased(loader, "fc2", width, inner)?,
        })
    }
}

pub(super) struct Encoder {
    kernels: Kernels,
    heads: usize,
    window_frames: usize,
    stem: Stem,
    layers: Vec<Layer>,
    norm: LayerNorm,
    projector: [Dense; 2],
}

impl Encoder {
    pub fn load(root: &WeightLoader, layout: &Layout, config: &AudioConfig) -> Result<Self> {
        let (loader, width) = (root.within(layout.encoder), config.width);
        let layer = |loader: &WeightLoader| Layer::load(loader, config);
        Ok(Self {
            kernels: loader.kernels,
            heads: config.encoder_attention_heads,
            window_frames: config.window_frames(),
            stem: Stem::load(&loader, config)?,
            layers: loader.layers(config.encoder_layers, "fc1.weight", layer)?,
            norm: loader.layer_norm("ln_post", width)?,
            projector: [
                Dense::biased(root, layout.projector[0], width, width)?,
                Dense::biased(root, layout.projector[1], config.output_dim, width)?,
            ],
        })
    }

    /// Returns the number of embeddings for `frames` mel frames.
    pub fn output_length(&self, frames: usize) -> usize {
        self.stem.output_length(frames)
    }

    pub fn encode(&self, mel: &Matrix) -> Matrix {
        let windows = mel.span(0..mel.height()).par_chunks(self.window_frames * mel.width());
        let windows: Vec<_> = windows.with_max_len(1).map(|mel| self.encode_window(mel)).collect();
        let rows: Vec<_> = windows.iter().flat_map(Matrix::rows).collect();
        Matrix::new(rows.concat(), windows[0].width())
    }

    fn encode_window(&self, mel: &[f32]) -> Matrix {
        let mut hidden = self.stem.embed(mel);
        for layer in &self.layers {
            let normed = hidden.map_rows(|row, out| layer.attention_norm.apply(row, out));
            let attended = self.attend(&layer.qkv.project(&normed.rows(), Epilogue::Store));
            layer.attention_out.add_to(&attended.rows(), &mut hidden);
            let normed = hidden.map_rows(|row, out| layer.feed_forward_norm.apply(row, out));
            let inner = layer.up_proj.project(&normed.rows(), Epilogue::Gelu);
            layer.down_proj.add_to(&inner.rows(), &mut hidden);
        }
        let normed = hidden.map_rows(|row, out| self.norm.apply(row, out));
        let inner = self.projector[0].project(&normed.rows(), Epilogue::Gelu);
        self.projector[1].project(&inner.rows(), Epilogue::Store)
    }

    fn attend(&self, projected: &Matrix) -> Matrix {
        let (count, width) = (projected.height(), projected.width() / 3);
        let size = width / self.heads;
        let mut attended = Matrix::zeros(count, width);
        attended.strips_mut(size).into_par_iter().enumerate().for_each(|(head, mut out)| {
            let [queries, keys, values] =
                [0, 1, 2].map(|part| projected.strip(part * self.heads + head, size));
            let mut cache = PagedKvCache::new(self.kernels, size, BufferLifetime::Call);
            keys.iter().zip(values).for_each(|(key, value)| cache.push(key, value));
            cache.attend(&queries, &vec![count; count], &mut out);
        });
        attended
    }
}
