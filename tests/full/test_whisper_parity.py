"""The Rust engine, in int8, against transformers in float32."""

import wave

import numpy as np
import pytest
import torch
from transformers import WhisperConfig, WhisperFeatureExtractor, WhisperForConditionalGeneration

from stenofarm import _engine
from stenofarm.speech.backend import AlignRequest, GenerateRequest, ScoreRequest
from stenofarm.speech.loading import locate_checkpoint
from stenofarm.speech.sample import SAMPLE_PATH

RATE, FRAME = 16_000, 320
END, PROMPT = 50257, [50258, 50259, 50359, 50363]

# The greatest error in the encoder's input, whose values span 2.
MEL_ERROR = 1e-3
# At any step: the root mean square error of the logits, less their mean, and the Kullback-Leibler
# divergence of the next token's distribution, in nats.
LOGIT_ERROR = 0.2
DIVERGENCE = 0.01
# The share of a token's cross-attention that is misplaced: on average, and in any head's worst row.
MEAN_MISPLACED = 0.03
WORST_MISPLACED = 0.15

every_kernel_set = pytest.mark.parametrize("kernels", _engine.available_kernels())


@pytest.fixture(scope="module")
def folder():
    return locate_checkpoint("whisper-tiny")


@pytest.fixture(scope="module")
def speech():
    with wave.open(str(SAMPLE_PATH)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2") / np.float32(32768)


def reference_mel(audio, bands=80):
    return WhisperFeatureExtractor(bands)(audio, sampling_rate=RATE).input_features[0]


def reference(folder, audio, tokens):
    """Return log-probabilities as [token, next], and cross-attention as [head, token, frame]."""
    model = WhisperForConditionalGeneration.from_pretrained(
        folder, dtype=torch.float32, attn_implementation="eager"
    )
    mel = torch.from_numpy(reference_mel(audio, model.config.num_mel_bins))
    with torch.inference_mode():
        out = model(mel[None], decoder_input_ids=torch.tensor([tokens]), output_attentions=True)
    attention = torch.cat(out.cross_attentions, dim=1)[0, ..., : -(-len(audio) // FRAME)]
    attention = attention / attention.sum(dim=-1, keepdim=True)
    return out.logits[0].log_softmax(dim=-1).numpy(), attention.numpy()


def check_parity(engine, folder, audio, tokens):
    """Return the reference's log-probabilities, once the engine has matched them."""
    config = WhisperConfig.from_pretrained(folder)
    expected, expected_attention = reference(folder, audio, tokens)
    (clip,) = engine.encode([audio])

    prefixes = [tokens[: end + 1] for end in range(len(tokens))]
    actual = np.stack(
        engine.score([ScoreRequest(clip, p, range(config.vocab_size)) for p in prefixes])
    )
    assert (actual - expected).std(axis=-1).max() < LOGIT_ERROR
    assert (np.exp(expected) * (expected - actual)).sum(axis=-1).max() < DIVERGENCE

    heads = list(np.ndindex(config.decoder_layers, config.decoder_attention_heads))
    (attention,) = engine.align([AlignRequest(clip, tokens, heads)])
    misplaced = np.abs(attention - expected_attention).sum(axis=-1) / 2
    assert misplaced.mean() < MEAN_MISPLACED
    assert misplaced.max() < WORST_MISPLACED
    return expected


@pytest.mark.parametrize("samples", [1, 4_801, 140_000, 30 * RATE])
def test_mel_matches(folder, speech, samples):
    audio = np.resize(speech[RATE:], samples)
    actual = _engine.Whisper(folder, None, None).log_mel(audio)
    np.testing.assert_allclose(actual.T, reference_mel(audio), rtol=0, atol=MEL_ERROR)


@every_kernel_set
def test_logits_attention_and_greedy_tokens_match(folder, speech, kernels):
    engine = _engine.Whisper(folder, kernels, None)
    (clip,) = engine.encode([speech])
    ((generated, _, finish_reason),) = engine.generate([GenerateRequest(clip, PROMPT, 60, [END])])
    expected = check_parity(engine, folder, speech, PROMPT + generated[:-1])
    assert finish_reason == "stop"
    assert generated == expected[len(PROMPT) - 1 :].argmax(axis=-1).tolist()


@pytest.mark.parametrize(
    ("dtype", "tied"), [(torch.float32, True), (torch.float16, False), (torch.bfloat16, True)]
)
def test_a_sharded_checkpoint_of_128_bands_and_odd_sizes_matches(tmp_path, speech, dtype, tied):
    torch.manual_seed(0)
    config = WhisperConfig(
        num_mel_bins=128,
        d_model=120,
        encoder_layers=3,
        encoder_attention_heads=5,
        encoder_ffn_dim=200,
        decoder_layers=2,
        decoder_attention_heads=3,
        decoder_ffn_dim=333,
        vocab_size=51_866,
        tie_word_embeddings=tied,
    )
    model = WhisperForConditionalGeneration(config)
    # Fresh biases are zero and fresh gains one, which would hide a mix-up between them.
    for parameter in model.parameters():
        parameter.data += 0.1 * torch.randn_like(parameter)
    model.to(dtype).save_pretrained(tmp_path, max_shard_size="1MB")
    assert not (tmp_path / "model.safetensors").exists()

    engine = _engine.Whisper(tmp_path, None, None)
    mel = engine.log_mel(speech).T
    np.testing.assert_allclose(mel, reference_mel(speech, 128), rtol=0, atol=MEL_ERROR)
    check_parity(engine, tmp_path, speech, [*PROMPT, 11, 51_865, 400])
