//! From tokens and encoded audio to logits, or to where the heads look.
//!
//! The tokens of all feeds are rows of one matrix, so that a prompt, a step and a mixture of both
//! take the same path and give the same bits.

use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use stenofarm_kernels::{
    AttentionMemory, Epilogue, Kernels, Linear, PagedCache, QuantizedRows, Tenure,
};

use super::config::Config;
use super::encoder::Frames;
use super::vocabulary::Vocabulary;
use crate::generate::{Decode, Feed};
use crate::layers::{FeedForward, Norm, Scope, Threads, Unread, one_output, strip_width};
use crate::matrix::strips_of;
use crate::{Matrix, Result, Token};

/// All that the decoder needs of a chunk: cross-attention keys and values, as `[layer][head]`.
pub(super) struct AudioMemory(Vec<Vec<AttentionMemory>>);

pub(super) struct Sequence {
    audio: Arc<AudioMemory>,
    /// `[layer][head]`.
    caches: Vec<Vec<PagedCache>>,
    length: usize,
}

struct Layer {
    self_norm: Norm,
    /// Queries, keys and values, side by side.
    self_in: Linear,
    self_out: Linear,
    cross_norm: Norm,
    cross_query: Linear,
    /// For each head, its key and value side by side.
    cross_heads: Vec<Linear>,
    cross_out: Linear,
    feed_forward: FeedForward,
}

impl Layer {
    fn load(scope: &Scope, config: &Config) -> Result<Self> {
        let (width, heads) = (config.width, config.decoder_attention_heads);
        let own = [
            scope.unread("self_attn.q_proj", width, width)?,
            scope.unread_unbiased("self_attn.k_proj", width, width)?,
            scope.unread("self_attn.v_proj", width, width)?,
        ];
        let cross = [
            scope.unread_unbiased("encoder_attn.k_proj", width, width)?,
            scope.unread("encoder_attn.v_proj", width, width)?,
        ];
        Ok(Self {
            self_norm: scope.norm("self_attn_layer_norm", width)?,
            self_in: Unread::pack(scope.kernels, &own)?,
            self_out: scope.linear("self_attn.out_proj", width, width)?,
            cross_norm: scope.norm("encoder_attn_layer_norm", width)?,
            cross_query: scope.linear("encoder_attn.q_proj", width, width)?,
            cross_heads: Unread::pack_heads(scope.kernels, &cross, heads)?,
            cross_out: scope.linear("encoder_attn.out_proj", width, width)?,
            feed_forward: FeedForward::load(scope, width, config.decoder_ffn_dim)?,
        })
    }
}

pub(super) struct Decoder {
    kernels: Kernels,
    heads: usize,
    head_size: usize,
    embeddings: Arc<Vocabulary>,
    positions: Matrix,
    layers: Vec<Layer>,
    norm: Norm,
    vocabulary: Arc<Vocabulary>,
}

impl Decoder {
    /// `root` is where an output projection is, if it is not tied to the embeddings.
    pub fn load(scope: &Scope, root: &Scope, config: &Config) -> Result<Self> {
        let (width, tokens) = (config.width, config.vocab_size);
        let table = |scope: &Scope, name| {
            Vocabulary::load(scope.kernels, &scope.unread_matrix(name, tokens, width)?)
                .map(Arc::new)
        };
        let embeddings = table(scope, "embed_tokens")?;
        let vocabulary = match config.tie_word_embeddings {
            Some(false) => table(root, "proj_out")?,
            _ => Arc::clone(&embeddings),
        };
        let layer = |scope: &Scope| Layer::load(scope, config);
        Ok(Self {
            kernels: scope.kernels,
            heads: config.decoder_attention_heads,
            head_size: width / config.decoder_attention_heads,
            embeddings,
            positions: scope.matrix("embed_positions", config.max_target_positions, width)?,
            layers: scope.layers(config.decoder_layers, FeedForward::MARKER, layer)?,
            norm: scope.norm("layer_norm", width)?,
            vocabulary,
        })
    }

    pub fn remember(&self, frames: &Frames) -> AudioMemory {
        let head = |head: &Linear| {
            let projected = frames.project(head);
            let [keys, values] = [0, 1].map(|part| projected.strip(part, self.head_size));
            AttentionMemory::new(self.kernels, &keys, &values, Tenure::Sequence)
        };
        let layer = |layer: &Layer| layer.cross_heads.par_iter().map(head).collect();
        AudioMemory(self.layers.par_iter().map(layer).collect())
    }

    pub fn begin(&self, audio: &Arc<AudioMemory>) -> Sequence {
        let cache = |_| PagedCache::new(self.kernels, self.head_size, Tenure::Sequence);
        let caches = self.layers.iter().map(|_| (0..self.heads).map(cache).collect()).collect();
        Sequence { audio: Arc::clone(audio), caches, length: 0 }
    }

    /// The cross-attention of `heads` over the first `frames`, as `[head][token][frame]`.
    pub fn watch(
        &self,
        audio: &Arc<AudioMemory>,
        tokens: &[Token],
        heads: &[(usize, usize)],
        frames: usize,
    ) -> Vec<f32> {
        let mut attention = vec![0.0; heads.len() * tokens.len() * frames];
        if attention.is_empty() {
            return attention;
        }
        let feeds = &mut [Feed { state: &mut self.begin(audio), tokens }];
        let mut hidden = self.embed(feeds);
        for index in 0..self.layers.len() {
            self.attend_to_tokens(index, feeds, &mut hidden);
            let queries = self.audio_queries(index, &hidden);
            let maps = attention.par_chunks_mut(tokens.len() * frames).zip(heads);
            maps.filter(|(_, head)| head.0 == index).for_each(|(map, &(layer, head))| {
                let out = &mut map.chunks_mut(frames).collect::<Vec<_>>();
                audio.0[layer][head].probabilities(&queries.strip(head, self.head_size), out);
            });
            if heads.iter().all(|&(layer, _)| layer <= index) {
                break;
            }
            self.finish_layer(index, feeds, &queries, &mut hidden);
        }
        attention
    }

    fn embed(&self, feeds: &mut [Feed<Sequence>]) -> Matrix {
        let width = self.positions.width();
        let mut values = Vec::new();
        for feed in feeds {
            for &token in feed.tokens {
                let embedding = self.embeddings.embedding(token);
                let position = self.positions.row(feed.state.length);
                values.extend(embedding.zip(position).map(|(a, b)| a + b));
                feed.state.length += 1;
            }
        }
        Matrix::new(values, width)
    }

    fn attend_to_tokens(&self, index: usize, feeds: &mut [Feed<Sequence>], hidden: &mut Matrix) {
        let (layer, width) = (&self.layers[index], hidden.width());
        let normed = layer.self_norm.apply(hidden);
        let projected = Threads::All.project(&layer.self_in, &normed, Epilogue::Store);
        let mut attended = Matrix::zeros(hidden.height(), width);
        let tasks = self.head_tasks(feeds, &mut attended);
        let caches = feeds.iter_mut().flat_map(|feed| &mut feed.state.caches[index]);
        tasks.into_par_iter().zip(caches.collect::<Vec<_>>()).for_each(|(mut task, cache)| {
            let (mut queries, mut visible) = (Vec::new(), Vec::new());
            for row in task.rows {
                let head = &projected.row(row)[task.head * self.head_size..];
                let [query, key, value] = [0, 1, 2].map(|i| &head[i * width..][..self.head_size]);
                cache.push(key, value);
                queries.push(query);
                visible.push(cache.length());
            }
            cache.attend(&queries, &visible, &mut task.out);
        });
        self.add_attended(&layer.self_out, &attended, hidden);
    }

    fn audio_queries(&self, index: usize, hidden: &Matrix) -> Matrix {
        let layer = &self.layers[index];
        Threads::All.project(&layer.cross_query, &layer.cross_norm.apply(hidden), Epilogue::Store)
    }

    /// Attends to the audio, then runs the feed-forward.
    fn finish_layer(
        &self,
        index: usize,
        feeds: &[Feed<Sequence>],
        queries: &Matrix,
        hidden: &mut Matrix,
    ) {
        let mut attended = Matrix::zeros(hidden.height(), hidden.width());
        self.head_tasks(feeds, &mut attended).into_par_iter().for_each(|mut task| {
            let columns = task.head * self.head_size..(task.head + 1) * self.head_size;
            let queries: Vec<_> = task.rows.map(|row| &queries.row(row)[columns.clone()]).collect();
            feeds[task.feed].state.audio.0[index][task.head].attend(&queries, &mut task.out);
        });
        self.add_attended(&self.layers[index].cross_out, &attended, hidden);
        self.layers[index].feed_forward.add_to(hidden, Threads::All);
    }

    fn add_attended(&self, projection: &Linear, attended: &Matrix, hidden: &mut Matrix) {
        let attended = QuantizedRows::new(self.kernels, &attended.rows());
        Threads::All.apply(projection, &attended, Epilogue::Accumulate, hidden);
    }

    /// Divides `out` by feed, and within a feed by head.
    fn head_tasks<'a>(&self, feeds: &[Feed<Sequence>], out: &'a mut Matrix) -> Vec<HeadTask<'a>> {
        let mut strips: Vec<_> =
            out.strips_mut(self.head_size).into_iter().map(Vec::into_iter).collect();
        let mut tasks = Vec::with_capacity(feeds.len() * self.heads);
        let mut rows = 0..0;
        for (index, feed) in feeds.iter().enumerate() {
            rows = rows.end..rows.end + feed.tokens.len();
            for (head, strip) in strips.iter_mut().enumerate() {
                let out = strip.take(rows.len()).collect();
                tasks.push(HeadTask { feed: index, head, rows: rows.clone(), out });
            }
        }
        tasks
    }
}

/// The attention of one head for the tokens of one feed.
struct HeadTask<'a> {
    feed: usize,
    head: usize,
    rows: Range<usize>,
    out: Vec<&'a mut [f32]>,
}

impl Decode for Decoder {
    type State = Sequence;

    fn read(&self, feeds: &mut [Feed<Sequence>]) -> Matrix {
        let mut hidden = self.embed(feeds);
        for index in 0..self.layers.len() {
            self.attend_to_tokens(index, feeds, &mut hidden);
            let queries = self.audio_queries(index, &hidden);
            self.finish_layer(index, feeds, &queries, &mut hidden);
        }
        let (mut last_rows, mut end) = (Vec::new(), 0);
        for feed in feeds {
            end += feed.tokens.len();
            last_rows.extend_from_slice(hidden.row(end - 1));
        }
        Matrix::new(last_rows, hidden.width())
    }

    fn logits(&self, hidden: &Matrix) -> Vec<Vec<f32>> {
        let (normed, outputs) = (self.norm.apply(hidden), self.vocabulary.centred.outputs());
        let mut logits: Vec<_> = (0..hidden.height()).map(|_| vec![0.0; outputs]).collect();
        let width = strip_width(outputs);
        strips_of(&mut logits, width).into_par_iter().enumerate().for_each(|(index, mut out)| {
            self.vocabulary.centred.apply(&normed, index * width, Epilogue::Store, &mut out);
        });
        logits
    }

    fn logit(&self, hidden: &[f32], token: Token) -> f32 {
        let normed = self.norm.apply(&Matrix::new(hidden.to_vec(), hidden.len()));
        one_output(token as usize, |first, out| {
            self.vocabulary.centred.apply(&normed, first, Epilogue::Store, out);
        })
    }
}
