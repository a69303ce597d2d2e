//! The Qwen3 language model without its head: grouped-query attention, QK-norm, RoPE and SwiGLU.
//!
//! The tokens of all inputs are rows of one matrix, so prefill, decode steps and a mixture of both
//! take the same path and give bit-identical results. The rows are split into cache-sized blocks.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use stenofarm_kernels::{BufferLifetime, Epilogue, Kernels, PagedKvCache, RmsNorm, TILE_ROWS};

use super::config::{Config, TextConfig};
use super::linear::Dense;
use crate::checkpoint::RawMatrix;
use crate::generate::DecoderInput;
use crate::weights::WeightLoader;
use crate::{Matrix, Result};

/// Enough rows to amortise reading the weights, and few enough to stay in the L2 cache.
const MAX_BLOCK_ROWS: usize = 20 * TILE_ROWS;

/// One sequence's decoding state. Clones share their KV cache, copy-on-write.
#[derive(Clone)]
pub(super) struct Sequence {
    audio: Arc<Matrix>,
    /// The position of the first audio embedding.
    audio_start: usize,
    /// The KV cache, as `[layer][KV head]`.
    caches: Vec<Vec<PagedKvCache>>,
    length: usize,
}

impl Sequence {
    /// Reuses the KV cache of the first `length` tokens of `other`, which must be a common prefix.
    pub fn reuse_prefix(&mut self, other: &Self, length: usize) {
        assert!(length <= other.length);
        self.caches.clone_from(&other.caches);
        self.caches.iter_mut().flatten().for_each(|cache| cache.truncate(length));
        self.length = length;
    }

    pub fn length(&self) -> usize {
        self.length
    }

    fn audio_row(&self, position: usize) -> Option<&[f32]> {
        let row = position.checked_sub(self.audio_start)?;
        (row < self.audio.height()).then(|| self.audio.row(row))
    }
}

struct Layer {
    attention_norm: RmsNorm,
    /// The fused QKV projection.
    qkv: Dense,
    query_norm: RmsNorm,
    key_norm: RmsNorm,
    attention_out: Dense,
    feed_forward_norm: RmsNorm,
    up_proj: Dense,
    down_proj: Dense,
}

impl Layer {
    fn load(loader: &WeightLoader, config: &TextConfig) -> Result<Self> {
        let (width, inner, size) = (config.width, config.intermediate_size, config.head_dim);
        let (queries, keys) =
            (config.num_attention_heads * size, config.num_key_value_heads * size);
        let norm = |name, width| loader.rms_norm(name, width, config.rms_norm_eps);
        let part =
            |name, outputs| loader.unbiased(&format!("self_attn.{name}_proj"), outputs, width);
        let qkv =
            Dense::new(loader.kernels, &[part("q", queries)?, part("k", keys)?, part("v", keys)?]);
        let wide = |name| loader.matrix(name, inner, width);
        let up_proj = Dense::gated(loader.kernels, &wide("mlp.gate_proj")?, &wide("mlp.up_proj")?);
        Ok(Self {
            attention_norm: norm("input_layernorm", width)?,
            qkv,
            query_norm: norm("self_attn.q_norm", size)?,
            key_norm: norm("self_attn.k_norm", size)?,
            attention_out: Dense::unbiased(loader, "self_attn.o_proj", width, queries)?,
            feed_forward_norm: norm("post_attention_layernorm", width)?,
            up_proj,
            down_proj: Dense::unbiased(loader, "mlp.down_proj", width, inner)?,
        })
    }

    fn project(&self, hidden: &Matrix) -> Matrix {
        let normed = hidden.map_rows(|row, out| self.attention_norm.apply(row, out));
        self.qkv.project(&normed.rows(), Epilogue::Store)
    }

    /// Adds the attention's output projection, then the feed-forward block, to `hidden`.
    fn finish(&self, hidden: &mut Matrix, attended: &[&[f32]]) {
        self.attention_out.add_to(attended, hidden);
        let normed = hidden.map_rows(|row, out| self.feed_forward_norm.apply(row, out));
        self.down_proj
            .add_to(&self.up_proj.project(&normed.rows(), Epilogue::Store).rows(), hidden);
    }
}

/// The attention of one KV head, and the query heads that share it, for the tokens of one input.
struct HeadTask<'a> {
    head: usize,
    rows: Range<usize>,
    first_position: usize,
    cache: &'a mut PagedKvCache,
    out: Vec<&'a mut [f32]>,
}

pub(super) struct Decoder {
    kernels: Kernels,
    width: usize,
    heads: usize,
    kv_heads: usize,
    head_size: usize,
    pub embeddings: RawMatrix,
    rope: Rope,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

impl Decoder {
    pub fn load(loader: &WeightLoader, config: &Config) -> Result<Self> {
        let text = &config.text;
        let layer = |loader: &WeightLoader| Layer::load(loader, text);
        Ok(Self {
            kernels: loader.kernels,
            width: text.width,
            heads: text.num_attention_heads,
            kv_heads: text.num_key_value_heads,
            head_size: text.head_dim,
            embeddings: loader.raw_matrix("embed_tokens", text.vocab_size, text.width)?,
            rope: Rope::new(config.rope_base, text.head_dim),
            layers: loader.layers(text.num_hidden_layers, "mlp.up_proj.weight", layer)?,
            norm: loader.rms_norm("norm", text.width, text.rms_norm_eps)?,
        })
    }

    /// Returns a sequence in which the rows of `audio` replace the tokens from `audio_start` on.
    pub fn new_sequence(&self, audio: &Arc<Matrix>, audio_start: usize) -> Sequence {
        let layer = vec![
            PagedKvCache::new(self.kernels, self.head_size, BufferLifetime::Sequence);
            self.kv_heads
        ];
        let caches = vec![layer; self.layers.len()];
        Sequence { audio: Arc::clone(audio), audio_start, caches, length: 0 }
    }

    /// Runs a forward pass, and returns the normalised hidden states at `output_rows`, which index
    /// the tokens of all inputs together.
    pub fn forward(&self, inputs: &mut [DecoderInput<Sequence>], output_rows: &[usize]) -> Matrix {
        let positions = |input: &DecoderInput<Sequence>| {
            input.state.length..input.state.length + input.tokens.len()
        };
        let cos_sin = self.rope.cos_sin(inputs.iter().flat_map(positions));
        let mut hidden = self.blocks(&self.embed(inputs).rows());
        for (index, layer) in self.layers.iter().enumerate() {
            let blocks = hidden.par_iter().with_max_len(1);
            let projected: Vec<_> = blocks.map(|block| layer.project(block)).collect();
            let attended = self.attend(index, inputs, &all_rows(&projected), &cos_sin);
            let mut attended = attended.rows();
            if index + 1 == self.layers.len() {
                // No later layer needs keys or values of the other rows.
                hidden = self.blocks(&gather(&all_rows(&hidden), output_rows));
                attended = gather(&attended, output_rows);
            }
            let attended = attended.par_chunks(self.block_height(attended.len()));
            let blocks = hidden.par_iter_mut().zip(attended).with_max_len(1);
            blocks.for_each(|(block, attended)| layer.finish(block, attended));
        }
        inputs.iter_mut().for_each(|input| input.state.length += input.tokens.len());
        let hidden = Matrix::new(all_rows(&hidden).concat(), self.width);
        hidden.map_rows(|row, out| self.norm.apply(row, out))
    }

    fn embed(&self, inputs: &[DecoderInput<Sequence>]) -> Matrix {
        let mut values = Vec::new();
        for input in inputs {
            for (position, &token) in (input.state.length..).zip(input.tokens) {
                let token = token as usize;
                match input.state.audio_row(position) {
                    Some(row) => values.extend_from_slice(row),
                    None => values.extend(self.embeddings.rows(token..token + 1).into_values()),
                }
            }
        }
        Matrix::new(values, self.width)
    }

    /// Returns the height that splits `rows` evenly into the fewest blocks, rounded up to whole
    /// tiles.
    fn block_height(&self, rows: usize) -> usize {
        let rows = rows.max(1);
        rows.div_ceil(rows.div_ceil(MAX_BLOCK_ROWS)).next_multiple_of(self.kernels.tile_rows())
    }

    fn blocks(&self, rows: &[&[f32]]) -> Vec<Matrix> {
        let blocks = rows.chunks(self.block_height(rows.len()));
        blocks.map(|rows| Matrix::new(rows.concat(), self.width)).collect()
    }

    fn attend(
        &self,
        layer: usize,
        inputs: &mut [DecoderInput<Sequence>],
        projected: &[&[f32]],
        cos_sin: &Matrix,
    ) -> Matrix {
        let mut attended = Matrix::zeros(projected.len(), self.heads * self.head_size);
        let strips = attended.strips_mut(self.heads / self.kv_heads * self.head_size);
        let mut strips: Vec<_> = strips.into_iter().map(Vec::into_iter).collect();
        let (mut tasks, mut rows) = (Vec::new(), 0..0);
        for input in inputs {
            rows = rows.end..rows.end + input.tokens.len();
            let first_position = input.state.length;
            for (head, cache) in input.state.caches[layer].iter_mut().enumerate() {
                let out = strips[head].by_ref().take(rows.len());
                let out = out.flat_map(|group| group.chunks_mut(self.head_size)).collect();
                tasks.push(HeadTask { head, rows: rows.clone(), first_position, cache, out });
            }
        }
        let tasks = tasks.into_par_iter().with_max_len(1);
        tasks.for_each(|task| self.attend_head(&self.layers[layer], task, projected, cos_sin));
        attended
    }

    fn attend_head(
        &self,
        layer: &Layer,
        mut task: HeadTask,
        projected: &[&[f32]],
        cos_sin: &Matrix,
    ) {
        let (size, group) = (self.head_size, self.heads / self.kv_heads);
        let mut queries = Matrix::zeros(task.out.len(), size);
        let (mut key, mut visible) = (vec![0.0; size], Vec::with_capacity(task.out.len()));
        let rows = task.rows.zip(task.first_position..);
        for ((row, position), queries) in rows.zip(queries.rows_mut().chunks_mut(group)) {
            let head = |index: usize| &projected[row][index * size..][..size];
            layer.key_norm.apply(head(self.heads + task.head), &mut key);
            apply_rope(&mut key, cos_sin.row(row));
            task.cache.push(&key, head(self.heads + self.kv_heads + task.head));
            for (index, query) in (task.head * group..).zip(queries) {
                layer.query_norm.apply(head(index), query);
                apply_rope(query, cos_sin.row(row));
                visible.push(position + 1);
            }
        }
        let (queries, cache) = (queries.rows(), &*task.cache);
        let blocks = queries.par_chunks(MAX_BLOCK_ROWS).zip(visible.par_chunks(MAX_BLOCK_ROWS));
        blocks.zip(task.out.par_chunks_mut(MAX_BLOCK_ROWS)).for_each(
            |((queries, visible), out)| {
                cache.attend(queries, visible, out);
            },
        );
    }
}

fn all_rows(blocks: &[Matrix]) -> Vec<&[f32]> {
    blocks.iter().flat_map(Matrix::rows).collect()
}

fn gather<'a>(rows: &[&'a [f32]], output_rows: &[usize]) -> Vec<&'a [f32]> {
    output_rows.iter().map(|&row| rows[row]).collect()
}

/// Rotary position embeddings (Su et al., "RoFormer: Enhanced Transformer with Rotary Position
/// Embedding", 2021), which pair each channel of a head's first half with one of its second.
struct Rope {
    /// Radians per position, for each pair. In `f32`, to round angles as the reference does.
    inv_freq: Vec<f32>,
}

impl Rope {
    pub fn new(base: f32, head_size: usize) -> Self {
        let frequency = |pair| 1.0 / base.powf(2.0 * pair as f32 / head_size as f32);
        Self { inv_freq: (0..head_size / 2).map(frequency).collect() }
    }

    /// Returns a row for each position: its cosines, then its sines.
    pub fn cos_sin(&self, positions: impl Iterator<Item = usize>) -> Matrix {
        let mut values = Vec::new();
        for position in positions {
            let angles = self.inv_freq.iter().map(|frequency| position as f32 * frequency);
            values.extend(angles.clone().map(f32::cos).chain(angles.map(f32::sin)));
        }
        Matrix::new(values, 2 * self.inv_freq.len())
    }
}

/// Rotates a query or key by a row of [`Rope::cos_sin`].
fn apply_rope(head: &mut [f32], cos_sin: &[f32]) {
    let (cosines, sines) = cos_sin.split_at(cos_sin.len() / 2);
    let (first, second) = head.split_at_mut(cosines.len());
    for ((x, y), (cos, sin)) in first.iter_mut().zip(second).zip(cosines.iter().zip(sines)) {
        (*x, *y) = (*x * cos - *y * sin, *y * cos + *x * sin);
    }
}
