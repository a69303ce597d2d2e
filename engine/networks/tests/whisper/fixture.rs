//! A small Whisper of random weights and awkward sizes.

use std::collections::BTreeMap;

use serde_json::json;

pub use crate::common::Fixture;

pub const VOCABULARY: usize = 203;
pub const FRAMES: usize = 107;
const WIDTH: usize = 72;
const INNER: usize = 100;
const BANDS: usize = 128;
const CONTEXT: usize = 30;
const LAYERS: usize = 2;

impl Fixture {
    pub fn new() -> Self {
        let config = json!({
            "model_type": "whisper", "d_model": WIDTH, "num_mel_bins": BANDS,
            "vocab_size": VOCABULARY, "max_source_positions": FRAMES, "max_target_positions": CONTEXT,
            "encoder_layers": LAYERS, "encoder_attention_heads": 3, "encoder_ffn_dim": INNER,
            "decoder_layers": LAYERS, "decoder_attention_heads": 2, "decoder_ffn_dim": INNER,
        });
        let mut fixture = Self { config, tensors: BTreeMap::new() };
        fixture.add_biased("model.encoder.conv1", &[WIDTH, BANDS, 3]);
        fixture.add_biased("model.encoder.conv2", &[WIDTH, WIDTH, 3]);
        fixture.add("model.decoder.embed_tokens.weight", &[VOCABULARY, WIDTH]);
        fixture.add_stack("model.encoder", FRAMES, &["self_attn"]);
        fixture.add_stack("model.decoder", CONTEXT, &["self_attn", "encoder_attn"]);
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
}
