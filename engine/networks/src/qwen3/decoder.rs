//! The Qwen3 language model, without its head.
//!
//! The tokens of all feeds are rows of one matrix, so that a prompt, a step and a mixture of both
//! take the same path and give the same bits. The rows are dealt out in blocks that fit a cache.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use stenofarm_kernels::{Epilogue, Kernels, PagedCache, RmsNorm, TILE_ROWS, Tenure};

use super::config::{Config, TextConfig};
use super::dense::Dense;
use super::rope::{Rope, turn};
use crate::checkpoint::Stored;
use crate::generate::Feed;
use crate::layers::Scope;
use crate::{Matrix, Result};

/// Enough rows to pay for reading the weights, and few enough to stay in the L2 cache.
const MAX_BLOCK_ROWS: usize = 20 * TILE_ROWS;

/// What the decoder has read of one sequence. Clones share their keys and values.
#[derive(Clone)]
pub(super) struct Sequence {
    audio: Arc<Matrix>,
    /// The position of the audio's first row.
    audio_start: usize,
    /// `[layer][key head]`.
    caches: Vec<Vec<PagedCache>>,
    length: usize,
}

impl Sequence {
    /// Takes over the first `length` tokens of `other`, which must be this sequence's too.
    pub fn resume(&mut self, other: &Self, length: usize) {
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
    /// Queries, keys and values, side by side.
    attention_in: Dense,
    query_norm: RmsNorm,
    key_norm: RmsNorm,
    attention_out: Dense,
    feed_forward_norm: RmsNorm,
    expand: Dense,
    contract: Dense,
}

impl Layer {
    fn load(scope: &Scope, config: &TextConfig) -> Result<Self> {
        let (width, inner, size) = (config.width, config.intermediate_size, config.head_dim);
        let (queries, keys) =
            (config.num_attention_heads * size, config.num_key_value_heads * size);
        let norm = |name, width| scope.rms_norm(name, width, config.rms_norm_eps);
        let part =
            |name, outputs| scope.unbiased(&format!("self_attn.{name}_proj"), outputs, width);
        let attention_in =
            Dense::new(scope.kernels, &[part("q", queries)?, part("k", keys)?, part("v", keys)?]);
        let wide = |name| scope.matrix(name, inner, width);
        let expand = Dense::gated(scope.kernels, &wide("mlp.gate_proj")?, &wide("mlp.up_proj")?);
        Ok(Self {
            attention_norm: norm("input_layernorm", width)?,
            attention_in,
            query_norm: norm("self_attn.q_norm", size)?,
            key_norm: norm("self_attn.k_norm", size)?,
            attention_out: Dense::unbiased(scope, "self_attn.o_proj", width, queries)?,
            feed_forward_norm: norm("post_attention_layernorm", width)?,
            expand,
            contract: Dense::unbiased(scope, "mlp.down_proj", width, inner)?,
        })
    }

    fn project(&self, hidden: &Matrix) -> Matrix {
        let normed = hidden.map_rows(|row, out| self.attention_norm.apply(row, out));
        self.attention_in.project(&normed.rows(), Epilogue::Store)
    }

    /// All that follows attention.
    fn finish(&self, hidden: &mut Matrix, attended: &[&[f32]]) {
        self.attention_out.add_to(attended, hidden);
        let normed = hidden.map_rows(|row, out| self.feed_forward_norm.apply(row, out));
        self.contract.add_to(&self.expand.project(&normed.rows(), Epilogue::Store).rows(), hidden);
    }
}

/// The attention of one key head, and the query heads that share it, for the tokens of one feed.
struct HeadTask<'a> {
    head: usize,
    rows: Range<usize>,
    first_position: usize,
    cache: &'a mut PagedCache,
    out: Vec<&'a mut [f32]>,
}

pub(super) struct Decoder {
    kernels: Kernels,
    width: usize,
    heads: usize,
    key_heads: usize,
    head_size: usize,
    pub embeddings: Stored,
    rope: Rope,
    layers: Vec<Layer>,
    norm: RmsNorm,
}

impl Decoder {
    pub fn load(scope: &Scope, config: &Config) -> Result<Self> {
        let text = &config.text;
        let layer = |scope: &Scope| Layer::load(scope, text);
        Ok(Self {
            kernels: scope.kernels,
            width: text.width,
            heads: text.num_attention_heads,
            key_heads: text.num_key_value_heads,
            head_size: text.head_dim,
            embeddings: scope.stored("embed_tokens", text.vocab_size, text.width)?,
            rope: Rope::new(config.rope_base, text.head_dim),
            layers: scope.layers(text.num_hidden_layers, "mlp.up_proj.weight", layer)?,
            norm: scope.rms_norm("norm", text.width, text.rms_norm_eps)?,
        })
    }

    /// A sequence in which the rows of `audio` replace the tokens from `audio_start` on.
    pub fn begin(&self, audio: &Arc<Matrix>, audio_start: usize) -> Sequence {
        let layer =
            vec![PagedCache::new(self.kernels, self.head_size, Tenure::Sequence); self.key_heads];
        let caches = vec![layer; self.layers.len()];
        Sequence { audio: Arc::clone(audio), audio_start, caches, length: 0 }
    }

    /// Reads the feeds, and gives the normalised output for the `wanted` ones among all their tokens.
    pub fn read(&self, feeds: &mut [Feed<Sequence>], wanted: &[usize]) -> Matrix {
        let positions =
            |feed: &Feed<Sequence>| feed.state.length..feed.state.length + feed.tokens.len();
        let turns = self.rope.turns(feeds.iter().flat_map(positions));
        let mut hidden = self.blocks(&self.embed(feeds).rows());
        for (index, layer) in self.layers.iter().enumerate() {
            let blocks = hidden.par_iter().with_max_len(1);
            let projected: Vec<_> = blocks.map(|block| layer.project(block)).collect();
            let attended = self.attend(index, feeds, &all_rows(&projected), &turns);
            let mut attended = attended.rows();
            if index + 1 == self.layers.len() {
                // No later layer needs keys or values of the other rows.
                hidden = self.blocks(&pick(&all_rows(&hidden), wanted));
                attended = pick(&attended, wanted);
            }
            let attended = attended.par_chunks(self.block_height(attended.len()));
            let blocks = hidden.par_iter_mut().zip(attended).with_max_len(1);
            blocks.for_each(|(block, attended)| layer.finish(block, attended));
        }
        feeds.iter_mut().for_each(|feed| feed.state.length += feed.tokens.len());
        let hidden = Matrix::new(all_rows(&hidden).concat(), self.width);
        hidden.map_rows(|row, out| self.norm.apply(row, out))
    }

    fn embed(&self, feeds: &[Feed<Sequence>]) -> Matrix {
        let mut values = Vec::new();
        for feed in feeds {
            for (position, &token) in (feed.state.length..).zip(feed.tokens) {
                let token = token as usize;
                match feed.state.audio_row(position) {
                    Some(row) => values.extend_from_slice(row),
                    None => values.extend(self.embeddings.rows(token..token + 1).into_values()),
                }
            }
        }
        Matrix::new(values, self.width)
    }

    /// Divides `rows` evenly among as few blocks as will hold them, rounded up to whole tiles.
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
        feeds: &mut [Feed<Sequence>],
        projected: &[&[f32]],
        turns: &Matrix,
    ) -> Matrix {
        let mut attended = Matrix::zeros(projected.len(), self.heads * self.head_size);
        let strips = attended.strips_mut(self.heads / self.key_heads * self.head_size);
        let mut strips: Vec<_> = strips.into_iter().map(Vec::into_iter).collect();
        let (mut tasks, mut rows) = (Vec::new(), 0..0);
        for feed in feeds {
            rows = rows.end..rows.end + feed.tokens.len();
            let first_position = feed.state.length;
            for (head, cache) in feed.state.caches[layer].iter_mut().enumerate() {
                let out = strips[head].by_ref().take(rows.len());
                let out = out.flat_map(|group| group.chunks_mut(self.head_size)).collect();
                tasks.push(HeadTask { head, rows: rows.clone(), first_position, cache, out });
            }
        }
        let tasks = tasks.into_par_iter().with_max_len(1);
        tasks.for_each(|task| self.attend_head(&self.layers[layer], task, projected, turns));
        attended
    }

    fn attend_head(&self, layer: &Layer, mut task: HeadTask, projected: &[&[f32]], turns: &Matrix) {
        let (size, group) = (self.head_size, self.heads / self.key_heads);
        let mut queries = Matrix::zeros(task.out.len(), size);
        let (mut key, mut visible) = (vec![0.0; size], Vec::with_capacity(task.out.len()));
        let rows = task.rows.zip(task.first_position..);
        for ((row, position), queries) in rows.zip(queries.rows_mut().chunks_mut(group)) {
            let head = |index: usize| &projected[row][index * size..][..size];
            layer.key_norm.apply(head(self.heads + task.head), &mut key);
            turn(&mut key, turns.row(row));
            task.cache.push(&key, head(self.heads + self.key_heads + task.head));
            for (index, query) in (task.head * group..).zip(queries) {
                layer.query_norm.apply(head(index), query);
                turn(query, turns.row(row));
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

fn pick<'a>(rows: &[&'a [f32]], wanted: &[usize]) -> Vec<&'a [f32]> {
    wanted.iter().map(|&row| rows[row]).collect()
}
