"""The files beside the weights: configuration, tokenizer and feature settings."""

import json
from typing import Any

from tests.support.qwen3 import vocabulary as tokens
from tests.support.qwen3.sizes import MEL_BANDS, Size
from tests.support.qwen3.vocabulary import SyntheticVocabulary

Json = dict[str, Any]

ROPE_BASE = 1_000_000
CLASS_MS = 80
RECOGNISER_CLASS = "Qwen3ASRForConditionalGeneration"
PROCESSOR = {"processor_class": "Qwen3ASRProcessor"}
FEATURES = {
    "feature_size": MEL_BANDS,
    "n_fft": 400,
    "hop_length": 160,
    "chunk_length": 30,
    "dither": 0.0,
    "padding_value": 0.0,
    "return_attention_mask": True,
}
CHAT_TEMPLATE = (
    "<|im_start|>system\n"
    "{% for turn in messages if turn.role == 'system' %}"
    "{{ turn.content if turn.content is string else turn.content | join(attribute='text') }}"
    "{% endfor %}<|im_end|>\n"
    "<|im_start|>user\n<|audio_start|><|audio_pad|><|audio_end|><|im_end|>\n"
    "{{ '<|im_start|>assistant\n' if add_generation_prompt else '' }}"
)


def original_files(size: Size, vocabulary: SyntheticVocabulary, *, aligner: bool) -> dict[str, str]:
    third = size.head_size * 5 // 32
    sections = [size.head_size // 2 - 2 * third, third, third]
    thinker = {
        "model_type": "qwen3_forced_aligner" if aligner else "qwen3_asr_thinker",
        "architectures": [RECOGNISER_CLASS],
        "dtype": "bfloat16",
        "audio_start_token_id": vocabulary[tokens.AUDIO_START],
        "audio_end_token_id": vocabulary[tokens.AUDIO_END],
        "audio_token_id": vocabulary[tokens.AUDIO],
        "user_token_id": vocabulary["user"],
        "audio_config": {
            **_encoder(size),
            "model_type": "qwen3_asr_audio_encoder",
            "num_hidden_layers": size.encoder_layers,
            "max_source_positions": 1500,
        },
        "text_config": {
            **_decoder(size, tied=not aligner),
            "model_type": "qwen3_asr_text",
            "rope_theta": ROPE_BASE,
            "rope_scaling": {
                "type": "default",
                "rope_type": "default",
                "interleaved": True,
                "mrope_interleaved": True,
                "mrope_section": sections,
            },
        },
    }
    config: Json = {
        "model_type": "qwen3_asr",
        "architectures": [RECOGNISER_CLASS],
        "support_languages": tokens.ALIGNER_LANGUAGES if aligner else tokens.LANGUAGES,
        "thinker_config": thinker,
    }
    if aligner:
        thinker["classify_num"] = size.classes
        config["timestamp_token_id"] = vocabulary[tokens.TIMESTAMP]
        config["timestamp_segment_time"] = CLASS_MS
    added = {
        number: {"content": token, "special": token in tokens.SPECIAL}
        | dict.fromkeys(("lstrip", "rstrip", "normalized", "single_word"), False)
        for token, number in vocabulary.added.items()
    }
    features = {**FEATURES, **PROCESSOR, "feature_extractor_type": "WhisperFeatureExtractor"}
    merges = "".join(f"{left} {right}\n" for left, right in vocabulary.merges)
    return {
        "config.json": _dump(config),
        "generation_config.json": _dump(_generation(vocabulary)),
        "preprocessor_config.json": _dump(features),
        "tokenizer_config.json": _dump({**_tokenizer(), "added_tokens_decoder": added}),
        "chat_template.json": _dump({"chat_template": CHAT_TEMPLATE}),
        "vocab.json": _dump(vocabulary.text),
        "merges.txt": f"#version: 0.2\n{merges}",
    }


def hf_files(size: Size, vocabulary: SyntheticVocabulary, *, aligner: bool) -> dict[str, str]:
    generation = _generation(vocabulary)
    config = {
        "model_type": "qwen3_asr",
        "architectures": ["Qwen3ASRForTokenClassification" if aligner else RECOGNISER_CLASS],
        "dtype": "bfloat16",
        "audio_token_id": vocabulary[tokens.AUDIO],
        # A recogniser's configuration names one too: the id just past its tokenizer's last.
        "timestamp_token_id": vocabulary[tokens.TRANSCRIPT] + 1,
        "eos_token_id": generation["eos_token_id"],
        "pad_token_id": vocabulary[tokens.TURN_END],
        "tie_word_embeddings": not aligner,
        "token_classification_bias": False,
        "audio_config": {
            **_encoder(size),
            "model_type": "qwen3_asr_encoder",
            "max_position_embeddings": 13,
        },
        "text_config": {
            **_decoder(size, tied=not aligner),
            "model_type": "qwen3",
            "rope_parameters": {"rope_type": "default", "rope_theta": ROPE_BASE},
        },
    }
    if aligner:
        config["id2label"] = {n: f"LABEL_{n}" for n in range(size.classes)}
    features = {**FEATURES, "feature_extractor_type": "Qwen3ASRFeatureExtractor"}
    processor = {**PROCESSOR, "feature_extractor": features, "timestamp_segment_time": CLASS_MS}
    return {
        "config.json": _dump(config),
        "generation_config.json": _dump(generation),
        "processor_config.json": _dump(processor),
        "tokenizer_config.json": _dump(_tokenizer()),
        "chat_template.jinja": CHAT_TEMPLATE,
        "tokenizer.json": vocabulary.tokenizer().to_str(),
    }


def _encoder(size: Size) -> Json:
    return {
        "num_mel_bins": MEL_BANDS,
        "downsample_hidden_size": size.channels,
        "d_model": size.encoder_width,
        "encoder_layers": size.encoder_layers,
        "encoder_attention_heads": size.encoder_heads,
        "encoder_ffn_dim": size.encoder_inner,
        "output_dim": size.width,
        "activation_function": "gelu",
        "scale_embedding": False,
        "n_window": 50,
        "n_window_infer": 800,
        "conv_chunksize": 500,
    }


def _decoder(size: Size, *, tied: bool) -> Json:
    return {
        "vocab_size": size.vocabulary,
        "hidden_size": size.width,
        "num_hidden_layers": size.layers,
        "intermediate_size": size.inner,
        "num_attention_heads": size.heads,
        "num_key_value_heads": size.key_heads,
        "head_dim": size.head_size,
        "max_position_embeddings": size.context,
        "hidden_act": "silu",
        "attention_bias": False,
        "rms_norm_eps": 1e-6,
        "tie_word_embeddings": tied,
    }


def _generation(vocabulary: SyntheticVocabulary) -> Json:
    ends = [vocabulary[tokens.END_OF_TEXT], vocabulary[tokens.TURN_END]]
    return {"eos_token_id": ends, "pad_token_id": ends[0], "do_sample": False}


def _tokenizer() -> Json:
    audio = {
        "audio_bos_token": tokens.AUDIO_START,
        "audio_eos_token": tokens.AUDIO_END,
        "audio_token": tokens.AUDIO,
    }
    return {
        **PROCESSOR,
        **audio,
        "extra_special_tokens": audio,
        "tokenizer_class": "Qwen2Tokenizer",
        "add_prefix_space": False,
        "bos_token": None,
        "unk_token": None,
        "eos_token": tokens.TURN_END,
        "pad_token": tokens.END_OF_TEXT,
    }


def _dump(value: Json) -> str:
    return json.dumps(value, ensure_ascii=False, indent=2)
