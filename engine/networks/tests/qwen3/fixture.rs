//! A small Qwen3 speech model of random weights and awkward sizes, in the original layout.

use std::collections::BTreeMap;

use serde_json::json;
use stenofarm_networks::Token;

use crate::common::Fixture;

pub const VOCABULARY: usize = 203;
pub const CLASSES: usize = 37;
pub const CONTEXT: usize = 200;
pub const AUDIO: Token = 200;
pub const TIMESTAMP: Token = 201;
const BANDS: usize = 20;
const CHANNELS: usize = 5;
const AUDIO_WIDTH: usize = 18;
const WIDTH: usize = 70;
const INNER: usize = 131;
const HEAD: usize = 10;
const LAYERS: usize = 2;

pub fn recognizer() -> Fixture {
    let config = json!({
        "model_type": "qwen3_asr", "timestamp_token_id": TIMESTAMP,
        "thinker_config": {
            "audio_token_id": AUDIO,
            "audio_config": {
                "d_model": AUDIO_WIDTH, "num_mel_bins": BANDS, "encoder_layers": 1,
                "encoder_attention_heads": 2, "encoder_ffn_dim": INNER, "output_dim": WIDTH,
                "downsample_hidden_size": CHANNELS, "n_window": 50, "n_window_infer": 800,
            },
            "text_config": {
                "hidden_size": WIDTH, "intermediate_size": INNER, "num_hidden_layers": LAYERS,
                "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": HEAD,
                "vocab_size": VOCABULARY, "max_position_embeddings": CONTEXT,
                "rms_norm_eps": 1e-6, "rope_theta": 1_000_000,
            },
        },
    });
    let mut fixture = Fixture { config, tensors: BTreeMap::new() };
    add_encoder(&mut fixture);
    add_decoder(&mut fixture);
    fixture
}

pub fn aligner() -> Fixture {
    let mut fixture = recognizer();
    fixture.config["thinker_config"]["classify_num"] = json!(CLASSES);
    fixture.add("thinker.lm_head.weight", &[CLASSES, WIDTH]);
    fixture
}

/// The same model in the `-hf` layout.
pub fn converted(Fixture { config: original, tensors }: Fixture) -> Fixture {
    let mut config = original["thinker_config"].clone();
    let fields = config.as_object_mut().unwrap();
    fields.insert("timestamp_token_id".to_owned(), json!(TIMESTAMP));
    let classes = fields.remove("classify_num");
    let head = if classes.is_some() { "score." } else { "lm_head." };
    if let Some(classes) = classes {
        config["architectures"] = json!(["Qwen3ASRForTokenClassification"]);
        config["num_labels"] = classes;
    }
    let base = config["text_config"]["rope_theta"].take();
    config["text_config"]["rope_parameters"] = json!({ "rope_theta": base });
    let rename = |name: String| {
        name.replace("thinker.audio_tower.proj", "model.multi_modal_projector.linear_")
            .replace("thinker.audio_tower.", "model.audio_tower.")
            .replace("thinker.model.", "model.language_model.")
            .replace("thinker.lm_head.", head)
    };
    Fixture { config, tensors: tensors.into_iter().map(|(name, t)| (rename(name), t)).collect() }
}

fn add_encoder(fixture: &mut Fixture) {
    let stem_width = CHANNELS * BANDS.div_ceil(8);
    fixture.add("thinker.audio_tower.conv_out.weight", &[AUDIO_WIDTH, stem_width]);
    let mut add = |name: &str, shape: &[usize]| {
        fixture.add_biased(&format!("thinker.audio_tower.{name}"), shape);
    };
    add("conv2d1", &[CHANNELS, 1, 3, 3]);
    add("conv2d2", &[CHANNELS, CHANNELS, 3, 3]);
    add("conv2d3", &[CHANNELS, CHANNELS, 3, 3]);
    for part in ["q", "k", "v", "out"] {
        add(&format!("layers.0.self_attn.{part}_proj"), &[AUDIO_WIDTH, AUDIO_WIDTH]);
    }
    for norm in ["layers.0.self_attn_layer_norm", "layers.0.final_layer_norm", "ln_post"] {
        add(norm, &[AUDIO_WIDTH]);
    }
    add("layers.0.fc1", &[INNER, AUDIO_WIDTH]);
    add("layers.0.fc2", &[AUDIO_WIDTH, INNER]);
    add("proj1", &[AUDIO_WIDTH, AUDIO_WIDTH]);
    add("proj2", &[WIDTH, AUDIO_WIDTH]);
}

fn add_decoder(fixture: &mut Fixture) {
    fixture.add("thinker.model.embed_tokens.weight", &[VOCABULARY, WIDTH]);
    fixture.add("thinker.model.norm.weight", &[WIDTH]);
    for layer in 0..LAYERS {
        let mut add = |name: &str, shape: &[usize]| {
            fixture.add(&format!("thinker.model.layers.{layer}.{name}.weight"), shape);
        };
        add("input_layernorm", &[WIDTH]);
        add("post_attention_layernorm", &[WIDTH]);
        add("self_attn.q_proj", &[6 * HEAD, WIDTH]);
        add("self_attn.k_proj", &[2 * HEAD, WIDTH]);
        add("self_attn.v_proj", &[2 * HEAD, WIDTH]);
        add("self_attn.o_proj", &[WIDTH, 6 * HEAD]);
        add("self_attn.q_norm", &[HEAD]);
        add("self_attn.k_norm", &[HEAD]);
        add("mlp.gate_proj", &[INNER, WIDTH]);
        add("mlp.up_proj", &[INNER, WIDTH]);
        add("mlp.down_proj", &[WIDTH, INNER]);
    }
}
