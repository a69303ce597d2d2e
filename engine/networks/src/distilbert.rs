//! DistilBERT with a token classification head, for named-entity recognition (Sanh et al.,
//! "DistilBERT, a distilled version of BERT", 2019, <https://arxiv.org/abs/1910.01108>).
//!
//! It runs on the calling thread, since it serves tasks that have one core each.

use std::path::Path;

use serde::Deserialize;
use stenofarm_kernels::{
    BufferLifetime, Epilogue, Kernels, LayerNorm, Linear, QuantizedKvCache, QuantizedRows,
};

use crate::checkpoint::{
    Checkpoint, MAX_DIMENSION, MAX_VOCABULARY, RawMatrix, check_sizes, read_config,
};
use crate::weights::{LazyLinear, WeightLoader};
use crate::{Error, Matrix, Result, Token};

const NORM_EPSILON: f32 = 1e-12;

pub struct DistilBert {
    kernels: Kernels,
    vocabulary: usize,
    embeddings: RawMatrix,
    positions: Matrix,
    embedding_norm: LayerNorm,
    layers: Vec<Layer>,
    classifier: Linear,
}

impl DistilBert {
    pub fn load(folder: &Path, kernels: Kernels) -> Result<Self> {
        let config = read_config(folder, "distilbert", Config::check)?;
        let checkpoint = Checkpoint::open(folder)?;
        let root = WeightLoader::new(&checkpoint, kernels);
        let embeddings = root.within("distilbert.embeddings");
        let layer = |index| root.within(&format!("distilbert.transformer.layer.{index}"));
        if layer(config.n_layers).contains("ffn.lin1.weight") {
            return Err(checkpoint.error("it has more layers than config.json says"));
        }
        let layers = (0..config.n_layers).map(|index| Layer::load(&layer(index), &config));
        let (width, positions) = (config.dim, config.max_position_embeddings);
        Ok(Self {
            kernels,
            vocabulary: config.vocab_size,
            embeddings: embeddings.raw_matrix("word_embeddings", config.vocab_size, width)?,
            positions: embeddings.matrix("position_embeddings", positions, width)?,
            embedding_norm: load_norm(&embeddings, "LayerNorm", width)?,
            layers: layers.collect::<Result<_>>()?,
            classifier: root.linear("classifier", config.id2label.len(), width)?,
        })
    }

    /// Returns a row of logits for each token, with a column for each label.
    pub fn logits(&self, tokens: &[Token]) -> Result<Matrix> {
        let mut hidden = self.embed(tokens)?;
        for layer in &self.layers {
            hidden = layer.apply(self.kernels, hidden);
        }
        Ok(project(&self.classifier, &quantize(self.kernels, &hidden), Epilogue::Store))
    }

    fn embed(&self, tokens: &[Token]) -> Result<Matrix> {
        let (count, limit) = (tokens.len(), self.positions.height());
        if !(1..=limit).contains(&count) {
            return Err(Error::Request(format!("{count} tokens are not between 1 and {limit}")));
        }
        let mut values = Vec::with_capacity(count * self.positions.width());
        for (position, &token) in tokens.iter().enumerate() {
            let token = token as usize;
            if token >= self.vocabulary {
                return Err(Error::Request(format!("token {token} is beyond the vocabulary")));
            }
            let embedding = self.embeddings.rows(token..token + 1).into_values();
            values.extend(embedding.iter().zip(self.positions.row(position)).map(|(a, b)| a + b));
        }
        Ok(normalize(&self.embedding_norm, &Matrix::new(values, self.positions.width())))
    }
}

#[derive(Deserialize)]
struct Config {
    dim: usize,
    hidden_dim: usize,
    n_heads: usize,
    n_layers: usize,
    vocab_size: usize,
    max_position_embeddings: usize,
    activation: String,
    id2label: serde_json::Map<String, serde_json::Value>,
}

impl Config {
    fn check(&self) -> std::result::Result<(), String> {
        check_sizes(&[
            ("dim", self.dim, MAX_DIMENSION),
            ("hidden_dim", self.hidden_dim, MAX_DIMENSION),
            ("n_layers", self.n_layers, MAX_DIMENSION),
            ("vocab_size", self.vocab_size, MAX_VOCABULARY),
            ("max_position_embeddings", self.max_position_embeddings, MAX_DIMENSION),
            ("the size of id2label", self.id2label.len(), MAX_DIMENSION),
        ])?;
        if !self.dim.is_multiple_of(self.n_heads) {
            return Err(format!("n_heads is {}, which does not divide dim", self.n_heads));
        }
        if self.activation != "gelu" {
            return Err(format!("activation is {:?}, not \"gelu\"", self.activation));
        }
        Ok(())
    }
}

/// A post-norm transformer layer.
struct Layer {
    /// A fused QKV projection for each head.
    heads: Vec<Linear>,
    attention_out: Linear,
    attention_norm: LayerNorm,
    up_proj: Linear,
    down_proj: Linear,
    output_norm: LayerNorm,
}

impl Layer {
    fn load(loader: &WeightLoader, config: &Config) -> Result<Self> {
        let (width, inner) = (config.dim, config.hidden_dim);
        let parts = [
            loader.lazy_linear("attention.q_lin", width, width)?,
            loader.lazy_linear("attention.k_lin", width, width)?,
            loader.lazy_linear("attention.v_lin", width, width)?,
        ];
        Ok(Self {
            heads: LazyLinear::pack_heads(loader.kernels, &parts, config.n_heads)?,
            attention_out: loader.linear("attention.out_lin", width, width)?,
            attention_norm: load_norm(loader, "sa_layer_norm", width)?,
            up_proj: loader.linear("ffn.lin1", inner, width)?,
            down_proj: loader.linear("ffn.lin2", width, inner)?,
            output_norm: load_norm(loader, "output_layer_norm", width)?,
        })
    }

    fn apply(&self, kernels: Kernels, mut hidden: Matrix) -> Matrix {
        let rows = quantize(kernels, &hidden);
        let size = hidden.width() / self.heads.len();
        let mut attended = Matrix::zeros(hidden.height(), hidden.width());
        for (head, mut out) in self.heads.iter().zip(attended.strips_mut(size)) {
            let projected = project(head, &rows, Epilogue::Store);
            let [queries, keys, values] = [0, 1, 2].map(|part| projected.strip(part, size));
            QuantizedKvCache::new(kernels, &keys, &values, BufferLifetime::Call)
                .attend(&queries, &mut out);
        }
        let attended = quantize(kernels, &attended);
        self.attention_out.apply(&attended, 0, Epilogue::Accumulate, &mut hidden.rows_mut());

        let mut hidden = normalize(&self.attention_norm, &hidden);
        let inner = project(&self.up_proj, &quantize(kernels, &hidden), Epilogue::Gelu);
        let inner = quantize(kernels, &inner);
        self.down_proj.apply(&inner, 0, Epilogue::Accumulate, &mut hidden.rows_mut());
        normalize(&self.output_norm, &hidden)
    }
}

fn load_norm(loader: &WeightLoader, name: &str, width: usize) -> Result<LayerNorm> {
    let tensor = |part| loader.tensor(&format!("{name}.{part}"), &[width]);
    Ok(LayerNorm::new(loader.kernels, tensor("weight")?, tensor("bias")?, NORM_EPSILON))
}

fn normalize(norm: &LayerNorm, input: &Matrix) -> Matrix {
    input.map_rows(|row, out| norm.apply(row, out))
}

fn quantize(kernels: Kernels, input: &Matrix) -> QuantizedRows {
    QuantizedRows::new(kernels, &input.rows())
}

/// Unlike `Threads::project`, this does not ask for the size of rayon's pool, which would start it.
fn project(linear: &Linear, rows: &QuantizedRows, epilogue: Epilogue) -> Matrix {
    let mut out = Matrix::zeros(rows.count(), linear.outputs());
    linear.apply(rows, 0, epilogue, &mut out.rows_mut());
    out
}
