//! A small Whisper of random weights and awkward sizes, written as a checkpoint.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};

use half::{bf16, f16};
use safetensors::Dtype;
use safetensors::tensor::TensorView;
use serde_json::{Value, json};

pub const VOCABULARY: usize = 203;
pub const FRAMES: usize = 107;
const WIDTH: usize = 72;
const INNER: usize = 100;
const BANDS: usize = 128;
const CONTEXT: usize = 30;
const LAYERS: usize = 2;

pub struct Fixture {
    pub config: Value,
    /// Each with its shape.
    pub tensors: BTreeMap<String, (Vec<usize>, Vec<f32>)>,
}

impl Fixture {
    pub fn new() -> Self {
        let config = json!({
            "model_type": "whisper", "d_model": WIDTH, "num_mel_bins": BANDS,
            "vocab_size": VOCABULARY, "max_source_positions": FRAMES, "max_target_positions": CONTEXT,
            "encoder_layers": LAYERS, "encoder_attention_heads": 3, "encoder_ffn_dim": INNER,
            "decoder_layers": LAYERS, "decoder_attention_heads": 2, "decoder_ffn_dim": INNER,
        });
        let mut fixture = Self { config, tensors: BTreeMap::new() };
        fixture.add_biased("encoder.conv1", &[WIDTH, BANDS, 3]);
        fixture.add_biased("encoder.conv2", &[WIDTH, WIDTH, 3]);
        fixture.add("decoder.embed_tokens.weight", &[VOCABULARY, WIDTH]);
        fixture.add_stack("encoder", FRAMES, &["self_attn"]);
        fixture.add_stack("decoder", CONTEXT, &["self_attn", "encoder_attn"]);
        fixture
    }

    fn add_stack(&mut self, stack: &str, positions: usize, attentions: &[&str]) {
        self.add(&format!("{stack}.embed_positions.weight"), &[positions, WIDTH]);
        self.add_biased(&format!("{stack}.layer_norm"), &[WIDTH]);
        for layer in (0..LAYERS).map(|index| format!("{stack}.layers.{index}")) {
            self.add_biased(&format!("{layer}.final_layer_norm"), &[WIDTH]);
            self.add_biased(&format!("{layer}.fc1"), &[INNER, WIDTH]);
            self.add_biased(&format!("{layer}.fc2"), &[WIDTH, INNER]);
            for attention in attentions {
                self.add_biased(&format!("{layer}.{attention}_layer_norm"), &[WIDTH]);
                self.add(&format!("{layer}.{attention}.k_proj.weight"), &[WIDTH, WIDTH]);
                for part in ["q", "v", "out"] {
                    self.add_biased(&format!("{layer}.{attention}.{part}_proj"), &[WIDTH, WIDTH]);
                }
            }
        }
    }

    fn add_biased(&mut self, name: &str, shape: &[usize]) {
        self.add(&format!("{name}.weight"), shape);
        self.add(&format!("{name}.bias"), &shape[..1]);
    }

    /// The values are exact in every type that a checkpoint may use.
    fn add(&mut self, name: &str, shape: &[usize]) {
        let mut rng = fastrand::Rng::with_seed(self.tensors.len() as u64);
        let values = (0..shape.iter().product()).map(|_| f32::from(rng.i8(..)) / 256.0).collect();
        self.tensors.insert(format!("model.{name}"), (shape.to_vec(), values));
    }

    pub fn write(&self, name: &str) -> PathBuf {
        self.write_as(name, Dtype::F32, 1)
    }

    /// Replaces the temporary folder called `name`.
    pub fn write_as(&self, name: &str, dtype: Dtype, shards: usize) -> PathBuf {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
        if folder.exists() {
            fs::remove_dir_all(&folder).unwrap();
        }
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("config.json"), self.config.to_string()).unwrap();
        let mut weight_map = BTreeMap::new();
        for shard in 0..shards {
            let stem = if shards == 1 { "model".to_owned() } else { format!("model-{shard}") };
            let file = format!("{stem}.safetensors");
            let tensors = self.tensors.iter().skip(shard).step_by(shards);
            let encoded: Vec<_> = tensors.clone().map(|(_, t)| encode(&t.1, dtype)).collect();
            let views = tensors.clone().zip(&encoded).map(|((name, (shape, _)), bytes)| {
                (name, TensorView::new(dtype, shape.clone(), bytes).unwrap())
            });
            fs::write(folder.join(&file), safetensors::serialize(views, None).unwrap()).unwrap();
            weight_map.extend(tensors.map(|(name, _)| (name, file.clone())));
        }
        if shards > 1 {
            let index = json!({ "weight_map": weight_map }).to_string();
            fs::write(folder.join("model.safetensors.index.json"), index).unwrap();
        }
        folder
    }
}

fn encode(values: &[f32], dtype: Dtype) -> Vec<u8> {
    let values = values.iter().copied();
    match dtype {
        Dtype::F16 => values.flat_map(|x| f16::from_f32(x).to_le_bytes()).collect(),
        Dtype::BF16 => values.flat_map(|x| bf16::from_f32(x).to_le_bytes()).collect(),
        // Any other type of four bytes.
        _ => values.flat_map(f32::to_le_bytes).collect(),
    }
}
