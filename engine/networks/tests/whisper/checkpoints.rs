use std::fs;
use std::path::Path;

use safetensors::Dtype;
use serde_json::json;
use stenofarm_kernels::Kernels;
use stenofarm_networks::Error;
use stenofarm_networks::whisper::{ScoreRequest, Whisper};

use crate::fixture::Fixture;
use crate::{load, outcomes};

const TENSOR: &str = "model.decoder.layers.1.fc1.bias";

#[track_caller]
fn assert_refused(folder: &Path, cause: &str) {
    match Whisper::load(folder, Kernels::fastest(), None, None) {
        Err(Error::Checkpoint(message)) => assert!(message.contains(cause), "{message}"),
        other => panic!("expected {cause:?}, but got {:?}", other.err()),
    }
}

#[test]
fn every_dtype_and_layout_gives_the_same_model() {
    let run = |folder: &Path| outcomes(&load(folder, Kernels::fastest(), 1), &[1]);
    let mut fixture = Fixture::new();
    let expected = run(&fixture.write("layouts"));
    assert_eq!(run(&fixture.write_as("layouts", Dtype::F16, 3)), expected);
    assert_eq!(run(&fixture.write_as("layouts", Dtype::BF16, 1)), expected);
    let bare =
        fixture.tensors.into_iter().map(|(name, tensor)| (name.replace("model.", ""), tensor));
    fixture.tensors = bare.collect();
    assert_eq!(run(&fixture.write("layouts")), expected);
}

#[test]
fn a_config_that_is_impossible_or_unlike_the_weights_is_refused() {
    for (key, value, cause) in [
        ("model_type", json!("bert"), "model_type"),
        ("d_model", json!(0), "d_model"),
        ("d_model", json!("wide"), "config.json"),
        ("vocab_size", json!(u64::MAX), "vocab_size"),
        ("encoder_attention_heads", json!(0), "encoder_attention_heads"),
        ("decoder_attention_heads", json!(5), "decoder_attention_heads"),
        ("activation_function", json!("relu"), "activation_function"),
        ("num_mel_bins", json!(80), "conv1.weight"),
        ("encoder_layers", json!(1), "beyond"),
        ("decoder_layers", json!(3), "missing"),
        ("tie_word_embeddings", json!(false), "proj_out"),
    ] {
        let mut fixture = Fixture::new();
        fixture.config[key] = value;
        assert_refused(&fixture.write("configs"), cause);
    }
}

#[test]
fn bad_tensors_are_refused() {
    let mut fixture = Fixture::new();
    assert_refused(&fixture.write_as("tensors", Dtype::I32, 1), "I32");
    fixture.tensors.get_mut(TENSOR).unwrap().1[3] = f32::NAN;
    assert_refused(&fixture.write("tensors"), "not finite");
    fixture.tensors.remove(TENSOR);
    assert_refused(&fixture.write("tensors"), TENSOR);
}

#[test]
fn damaged_or_missing_files_are_named() {
    let folder = Fixture::new().write_as("files", Dtype::F32, 2);
    let shard = folder.join("model-1.safetensors");
    let whole = fs::read(&shard).unwrap();
    let header =
        json!({TENSOR: {"dtype": "F32", "shape": [100], "data_offsets": [0, 4]}}).to_string();
    let lying = [&(header.len() as u64).to_le_bytes(), header.as_bytes(), &[0; 4]].concat();
    let pointer = b"version https://git-lfs.github.com/spec/v1";
    for damaged in [&whole[..0], &whole[..100], &whole[..whole.len() - 1], &lying, pointer] {
        fs::write(&shard, damaged).unwrap();
        assert_refused(&folder, "model-1.safetensors: not a whole safetensors file");
    }
    for (removed, cause) in [
        ("model-1.safetensors", "model-1.safetensors"),
        ("model.safetensors.index.json", "model.safetensors"),
        ("config.json", "config.json"),
    ] {
        fs::remove_file(folder.join(removed)).unwrap();
        assert_refused(&folder, cause);
    }
}

#[test]
fn weights_that_overflow_give_an_error_and_not_a_score() {
    let mut fixture = Fixture::new();
    fixture.tensors.get_mut("model.decoder.layer_norm.weight").unwrap().1.fill(f32::MAX);
    let folder = fixture.write("overflow");
    for kernels in Kernels::available() {
        let model = load(&folder, kernels, 1);
        let encoded = model.encode(&[vec![0.0; 100]], usize::MAX).unwrap().remove(0);
        let scores = model.score(&[ScoreRequest { encoded, prompt: vec![0], candidates: vec![0] }]);
        assert!(matches!(scores, Err(Error::Internal(_))), "{kernels:?}: {scores:?}");
    }
}

#[test]
fn cached_packed_weights_are_mapped_and_rewritten_if_truncated() {
    let mut fixture = Fixture::new();
    let folder = fixture.write("packed");
    let packed = folder.join("packed");
    let run =
        |kernels| outcomes(&Whisper::load(&folder, kernels, None, Some(&packed)).unwrap(), &[1]);
    let expected: Vec<_> = Kernels::available()
        .into_iter()
        .map(|k| (k, outcomes(&load(&folder, k, 1), &[1])))
        .collect();
    let check =
        || expected.iter().for_each(|(kernels, outcome)| assert_eq!(&run(*kernels), outcome));
    // With nowhere to write, then writing.
    check();
    fs::create_dir(&packed).unwrap();
    check();
    for file in fs::read_dir(&packed).unwrap().step_by(3) {
        fs::write(file.unwrap().path(), [0; 100]).unwrap();
    }
    check();
    // These would be refused if they were read.
    fixture.tensors.get_mut("model.encoder.layers.1.fc1.weight").unwrap().1.fill(f32::NAN);
    let spoiled = fixture.write("spoiled");
    fs::rename(spoiled.join("model.safetensors"), folder.join("model.safetensors")).unwrap();
    check();
}
