use std::path::Path;

use safetensors::Dtype;
use serde_json::json;
use stenofarm_kernels::Kernels;
use stenofarm_networks::qwen3::{Aligner, Recognizer};
use stenofarm_networks::{Error, Result};

use crate::fixture::{AUDIO, TIMESTAMP, aligner, converted, recognizer};
use crate::{CHUNKS, PROMPT, classify, encode, load, recognize};

const EMBEDDING: &str = "thinker.model.embed_tokens.weight";
const HEAD: &str = "thinker.lm_head.weight";

fn scores(folder: &Path) -> Vec<f32> {
    let model = load(folder);
    recognize(&model, &encode(model.network(), &CHUNKS[..1]), &PROMPT).remove(0).0
}

#[track_caller]
fn assert_refused<T>(loaded: Result<T>, cause: &str) {
    let Err(Error::Checkpoint(message)) = loaded else { panic!("{cause}: no checkpoint error") };
    assert!(message.contains(cause), "{message}");
}

#[test]
fn layouts_dtypes_and_shards_give_bit_identical_results() {
    let expected = scores(&recognizer().write("qwen-plain"));
    assert_eq!(scores(&recognizer().write_as("qwen-f16", Dtype::F16, 3)), expected);
    assert_eq!(scores(&converted(recognizer()).write_as("qwen-hf", Dtype::BF16, 2)), expected);
    let times = |folder: &Path| {
        let model = Aligner::load(folder, Kernels::fastest(), None).unwrap();
        classify(&model, &CHUNKS[..1], &[AUDIO, TIMESTAMP])
    };
    let hf = converted(aligner()).write("qwen-hf-times");
    assert_eq!(times(&hf), times(&aligner().write("qwen-plain-times")));
}

#[test]
fn a_stored_lm_head_overrides_tied_embeddings() {
    let mut fixture = recognizer();
    let tied = scores(&fixture.write("qwen-head"));
    fixture.tensors.insert(HEAD.to_owned(), fixture.tensors[EMBEDDING].clone());
    assert_eq!(scores(&fixture.write("qwen-head")), tied);
    fixture.tensors.get_mut(HEAD).unwrap().1.reverse();
    assert_ne!(scores(&fixture.write("qwen-head")), tied);
}

#[test]
fn one_kind_of_model_is_refused_as_the_other() {
    let kernels = Kernels::fastest();
    for fixture in [aligner(), converted(aligner())] {
        let loaded = Recognizer::load(&fixture.write("qwen-kind"), kernels, None);
        assert_refused(loaded, "config.json: this is a forced aligner");
    }
    let loaded = Aligner::load(&recognizer().write("qwen-kind"), kernels, None);
    assert_refused(loaded, "config.json: this is a recogniser");
}

#[test]
fn an_inconsistent_config_is_refused_with_its_cause() {
    for (part, field, value, cause) in [
        ("text_config", "tie_word_embeddings", json!(false), HEAD),
        ("text_config", "vocab_size", json!(1 << 24), EMBEDDING),
        ("text_config", "num_hidden_layers", json!(1), "layers.1"),
        ("text_config", "num_key_value_heads", json!(4), "num_key_value_heads"),
        ("text_config", "head_dim", json!(0), "head_dim"),
        ("text_config", "rope_theta", json!(null), "rope_theta"),
        ("text_config", "rope_scaling", json!({ "rope_type": "yarn" }), "yarn"),
        ("audio_config", "n_window_infer", json!(99), "n_window_infer"),
        ("audio_config", "downsample_hidden_size", json!(6), "conv2d1.weight"),
    ] {
        let mut fixture = recognizer();
        fixture.config["thinker_config"][part][field] = value;
        let loaded = Recognizer::load(&fixture.write("qwen-config"), Kernels::fastest(), None);
        assert_refused(loaded, cause);
    }
}
