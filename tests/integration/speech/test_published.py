"""A checkpoint is known by its content, whatever it is called and however it is saved."""

import json
from dataclasses import replace

import numpy as np
import pytest

from stenofarm.catalog.auto import candidates
from stenofarm.catalog.models import MODELS, require_supported
from stenofarm.errors import FarmError
from stenofarm.options import JobOptions
from stenofarm.speech import checkpoints
from stenofarm.speech.families.qwen3.model import read_capabilities
from stenofarm.speech.families.qwen3.tokens import read_config
from stenofarm.speech.families.whisper import model as whisper
from stenofarm.speech.families.whisper.settings import WhisperSettings
from stenofarm.speech.family import DecodeRequest
from stenofarm.speech.loading import Loader, ModelConfig
from stenofarm.speech.recogniser import RecognitionOptions
from stenofarm.speech.runtimes.rust import RustRuntime
from stenofarm.speech.sample import read_sample
from tests.support.safetensors_files import write_safetensors

LARGE_V3 = {"d_model": 1280, "encoder_layers": 32, "decoder_layers": 32, "vocab_size": 51866}
TURBO = LARGE_V3 | {"decoder_layers": 4}


@pytest.fixture(scope="module")
def weights(tiny_folder):
    """The start of each of whisper-tiny's tensors, which is all that identifies them."""
    return {name: each.first(100) for name, each in checkpoints.read_tensors(tiny_folder).items()}


@pytest.fixture
def folder(tiny_folder, tmp_path):
    for name in ("generation_config.json", "tokenizer.json"):
        (tmp_path / name).symlink_to(tiny_folder / name)
    (tmp_path / "config.json").write_bytes((tiny_folder / "config.json").read_bytes())
    return tmp_path


def read(folder, tensors=None, dtype="F32", **config):
    if tensors:
        write_safetensors(folder / "model.safetensors", tensors, dtype)
    path = folder / "config.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | config))
    return WhisperSettings.read(folder, "whisper-tiny")


def test_a_folder_gives_the_same_words_times_and_capabilities_as_the_name(tiny_folder, folder):
    (folder / "model.safetensors").symlink_to(tiny_folder / "model.safetensors")
    named, placed = (
        Loader(ModelConfig(model), RustRuntime()).load() for model in ("whisper-tiny", str(folder))
    )
    asked = [DecodeRequest(read_sample(), RecognitionOptions("en"))]
    assert placed.decode(asked)[0] == named.decode(asked)[0]
    assert placed.capabilities == named.capabilities == MODELS["whisper-tiny"].capabilities
    assert (placed.capabilities.published_as, placed.capabilities.translates) == (
        "whisper-tiny",
        True,
    )


@pytest.mark.parametrize("dtype", ["F16", "BF16"])
def test_a_copy_in_shards_and_another_precision_is_the_published_one(folder, weights, dtype):
    saved = {name.removeprefix("model."): values for name, values in reversed(weights.items())}
    saved["proj_out.weight"] = saved["decoder.embed_tokens.weight"]
    files = {name: f"{number % 2}.safetensors" for number, name in enumerate(saved)}
    for file in set(files.values()):
        write_safetensors(folder / file, {n: saved[n] for n in saved if files[n] == file}, dtype)
    (folder / "model.safetensors.index.json").write_text(json.dumps({"weight_map": files}))
    settings = read(folder)
    assert (settings.published_as, settings.takes_style_prompt) == ("whisper-tiny", True)


def test_a_fine_tune_of_one_tensor_gets_its_configs_heads_and_no_style_prompt(folder, weights):
    name = "model.decoder.layers.2.encoder_attn.v_proj.weight"
    update = np.random.default_rng(0).normal(0, 1e-5, 100).astype(np.float32)
    settings = read(folder, weights | {name: weights[name] + update})
    listed = json.loads((folder / "generation_config.json").read_text())["alignment_heads"]
    assert (settings.published_as, settings.takes_style_prompt) == (None, False)
    assert settings.timing.heads == list(map(tuple, listed))


def test_large_v3_is_known_by_its_architecture_and_float16_values(folder, weights):
    settings = read(folder, weights, **LARGE_V3)
    assert (settings.published_as, settings.translates) == ("whisper-large-v3", True)
    trained = {name: values * np.float32(1.0001) for name, values in weights.items()}
    assert read(folder, trained).published_as is None
    assert read(folder, trained, "F16", language="hi").published_as is None


def test_a_pruned_decoder_does_not_translate_whatever_its_weights(folder, weights):
    settings = read(folder, weights, **TURBO)
    assert (settings.published_as, settings.translates) == (None, False)


def test_weights_that_are_cut_off_are_refused(folder, weights):
    path = folder / "model.safetensors"
    write_safetensors(path, weights)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(FarmError, match="is cut off"):
        read(folder)


@pytest.mark.parametrize(
    ("width", "name"), [(1024, "qwen3-asr-0.6b"), (2048, "qwen3-asr-1.7b"), (192, None)]
)
def test_qwen3_is_known_by_its_size_in_both_layouts(tmp_path, width, name):
    native = {"text_config": {"hidden_size": width, "num_hidden_layers": 28}}
    for config in (native, {"thinker_config": native}):
        (tmp_path / "config.json").write_text(json.dumps(config))
        capabilities = read_capabilities(read_config(tmp_path))
        assert capabilities.published_as == name
        assert name is None or capabilities == MODELS[name].capabilities


def test_a_pruned_english_only_checkpoint_may_be_named_for_a_translation(tiny_folder):
    pruned = replace(WhisperSettings.read(tiny_folder, "/asr"), translates=False)
    english_only = {"/asr": whisper.read_capabilities(replace(pruned, language_tokens={}))}
    options = JobOptions(task="translate")
    require_supported("/asr", options, english_only)
    assert candidates(english_only, options) == {}
    with pytest.raises(FarmError, match="not trained to translate"):
        require_supported("/asr", options, {"/asr": whisper.read_capabilities(pruned)})
