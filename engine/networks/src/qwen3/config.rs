//! A Qwen3 speech model's dimensions and tensor names, in the original layout or the `-hf` one.

use std::path::Path;

use serde::Deserialize;
use serde_json::Value;

use crate::checkpoint::{
    CONFIG, Checkpoint, MAX_DIMENSION, MAX_VOCABULARY, check_sizes, checkpoint_error, read_json,
};
use crate::{Result, Token};

/// Far above any real model's context, and low enough that a position is exact in `f32`.
const MAX_CONTEXT: usize = 1 << 24;
/// What transformers assumes where the config is silent.
const DEFAULT_AUDIO_TOKEN: Token = 151_676;
const DEFAULT_TIMESTAMP_TOKEN: Token = 151_705;
const DEFAULT_CLASSES: usize = 2;

#[derive(Deserialize)]
pub(super) struct AudioConfig {
    #[serde(rename = "d_model")]
    pub width: usize,
    pub num_mel_bins: usize,
    pub encoder_layers: usize,
    pub encoder_attention_heads: usize,
    pub encoder_ffn_dim: usize,
    #[serde(rename = "downsample_hidden_size")]
    pub channels: usize,
    pub output_dim: usize,
    n_window: usize,
    n_window_infer: usize,
    activation_function: Option<String>,
}

impl AudioConfig {
    /// Returns the mel frames in a *piece*, which the convolutions process as one image.
    pub fn piece_frames(&self) -> usize {
        2 * self.n_window
    }

    /// Returns the mel frames in one window of the encoder's attention.
    pub fn window_frames(&self) -> usize {
        self.n_window_infer / self.piece_frames() * self.piece_frames()
    }
}

#[derive(Deserialize)]
pub(super) struct TextConfig {
    #[serde(rename = "hidden_size")]
    pub width: usize,
    pub intermediate_size: usize,
    pub num_hidden_layers: usize,
    pub num_attention_heads: usize,
    pub num_key_value_heads: usize,
    pub head_dim: usize,
    pub vocab_size: usize,
    pub max_position_embeddings: usize,
    pub rms_norm_eps: f32,
    hidden_act: Option<String>,
    attention_bias: Option<bool>,
    use_sliding_window: Option<bool>,
}

pub(super) struct Config {
    pub audio: AudioConfig,
    pub text: TextConfig,
    pub rope_base: f32,
    pub audio_token: Token,
    pub timestamp_token: Token,
    /// Only an aligner has classes.
    pub classes: Option<usize>,
    pub class_bias: bool,
    pub tied: bool,
}

type Parsed<T> = std::result::Result<T, String>;

impl Config {
    pub fn read(folder: &Path) -> Result<Self> {
        let path = folder.join(CONFIG);
        let config =
            Self::parse(&read_json(&path)?).map_err(|problem| checkpoint_error(&path, problem))?;
        config.check().map_err(|problem| checkpoint_error(&path, problem))?;
        Ok(config)
    }

    fn parse(root: &Value) -> Parsed<Self> {
        if let Some(kind) = root["model_type"].as_str().filter(|&kind| kind != "qwen3_asr") {
            return Err(format!("model_type is {kind:?}, not \"qwen3_asr\""));
        }
        let model = root.get("thinker_config").unwrap_or(root);
        let text = &model["text_config"];
        let rope = [&text["rope_parameters"], &text["rope_scaling"]];
        if let Some(kind) = setting::<String>(&rope, "rope_type")?.filter(|kind| kind != "default")
        {
            return Err(format!("rope_type is {kind:?}, not \"default\""));
        }
        let levels = [model, root];
        Ok(Self {
            audio: required(&levels, "audio_config")?,
            text: required(&levels, "text_config")?,
            rope_base: required(&[rope[0], text], "rope_theta")?,
            audio_token: setting(&levels, "audio_token_id")?.unwrap_or(DEFAULT_AUDIO_TOKEN),
            timestamp_token: setting(&levels, "timestamp_token_id")?
                .unwrap_or(DEFAULT_TIMESTAMP_TOKEN),
            classes: setting(&levels, "classify_num")?.or(label_count(root)?),
            class_bias: setting(&levels, "token_classification_bias")?.unwrap_or(false),
            tied: setting(&[model, root, text], "tie_word_embeddings")?.unwrap_or(true),
        })
    }

    fn check(&self) -> Parsed<()> {
        let Self { audio, text, .. } = self;
        check_sizes(&[
            ("d_model", audio.width, MAX_DIMENSION),
            ("num_mel_bins", audio.num_mel_bins, MAX_DIMENSION),
            ("encoder_layers", audio.encoder_layers, MAX_DIMENSION),
            ("encoder_attention_heads", audio.encoder_attention_heads, MAX_DIMENSION),
            ("encoder_ffn_dim", audio.encoder_ffn_dim, MAX_DIMENSION),
            ("downsample_hidden_size", audio.channels, MAX_DIMENSION),
            ("n_window", audio.n_window, MAX_DIMENSION),
            ("n_window_infer", audio.n_window_infer, MAX_CONTEXT),
            ("hidden_size", text.width, MAX_DIMENSION),
            ("intermediate_size", text.intermediate_size, MAX_DIMENSION),
            ("num_hidden_layers", text.num_hidden_layers, MAX_DIMENSION),
            ("num_attention_heads", text.num_attention_heads, MAX_DIMENSION),
            ("num_key_value_heads", text.num_key_value_heads, MAX_DIMENSION),
            ("head_dim", text.head_dim, MAX_DIMENSION),
            ("vocab_size", text.vocab_size, MAX_VOCABULARY),
            ("max_position_embeddings", text.max_position_embeddings, MAX_CONTEXT),
            ("the number of classes", self.classes.unwrap_or(1), MAX_VOCABULARY),
        ])?;
        let known = |token: Token| (token as usize) < text.vocab_size;
        let is = |name: &Option<String>, usual| name.as_deref().is_none_or(|name| name == usual);
        let rules = [
            (audio.width >= 4 && audio.width.is_multiple_of(2), "d_model must be even and above 2"),
            (
                audio.width.is_multiple_of(audio.encoder_attention_heads),
                "encoder_attention_heads must divide d_model",
            ),
            (audio.window_frames() > 0, "n_window_infer must be at least twice n_window"),
            (audio.output_dim == text.width, "output_dim must equal hidden_size"),
            (is(&audio.activation_function, "gelu"), "activation_function must be \"gelu\""),
            (
                text.num_attention_heads.is_multiple_of(text.num_key_value_heads),
                "num_key_value_heads must divide num_attention_heads",
            ),
            (text.head_dim.is_multiple_of(2), "head_dim must be even"),
            (is(&text.hidden_act, "silu"), "hidden_act must be \"silu\""),
            (text.attention_bias != Some(true), "attention_bias is not supported"),
            (text.use_sliding_window != Some(true), "use_sliding_window is not supported"),
            (text.rms_norm_eps > 0.0, "rms_norm_eps must be positive"),
            (self.rope_base > 0.0, "rope_theta must be positive"),
            (known(self.audio_token), "audio_token_id is outside the vocabulary"),
            (
                self.classes.is_none() || known(self.timestamp_token),
                "timestamp_token_id is outside the vocabulary",
            ),
        ];
        rules.iter().find(|(holds, _)| !holds).map_or(Ok(()), |(_, rule)| Err((*rule).to_owned()))
    }
}

/// Returns the number of classes of an aligner in the `-hf` layout.
fn label_count(root: &Value) -> Parsed<Option<usize>> {
    let architectures: Vec<String> = setting(&[root], "architectures")?.unwrap_or_default();
    if !architectures.iter().any(|name| name.ends_with("ForTokenClassification")) {
        return Ok(None);
    }
    let labels = root["id2label"].as_object().map(|labels| labels.len());
    Ok(setting(&[root], "num_labels")?.or(labels).or(Some(DEFAULT_CLASSES)))
}

/// Returns the value of `name` in the first of `places` that has one.
fn setting<'a, T: Deserialize<'a>>(places: &[&'a Value], name: &str) -> Parsed<Option<T>> {
    let value = places.iter().map(|place| &place[name]).find(|value| !value.is_null());
    value.map(T::deserialize).transpose().map_err(|error| format!("{name}: {error}"))
}

fn required<'a, T: Deserialize<'a>>(places: &[&'a Value], name: &str) -> Parsed<T> {
    setting(places, name)?.ok_or_else(|| format!("{name} is missing"))
}

/// The tensor name prefixes of the network's parts, which differ between the two published layouts.
pub(super) struct Layout {
    pub encoder: &'static str,
    pub projector: [&'static str; 2],
    pub decoder: &'static str,
    pub lm_head: &'static str,
    pub class_head: &'static str,
}

const ORIGINAL: Layout = Layout {
    encoder: "thinker.audio_tower",
    projector: ["thinker.audio_tower.proj1", "thinker.audio_tower.proj2"],
    decoder: "thinker.model",
    lm_head: "thinker.lm_head",
    class_head: "thinker.lm_head",
};

const TRANSFORMERS: Layout = Layout {
    encoder: "model.audio_tower",
    projector: ["model.multi_modal_projector.linear_1", "model.multi_modal_projector.linear_2"],
    decoder: "model.language_model",
    lm_head: "lm_head",
    class_head: "score",
};

impl Layout {
    pub fn detect(checkpoint: &Checkpoint) -> &'static Self {
        if checkpoint.has_prefix("thinker.") { &ORIGINAL } else { &TRANSFORMERS }
    }
}
