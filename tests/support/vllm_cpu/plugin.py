"""Gives vLLM's wheel, which is built for CUDA, the native functions that its CPU worker calls.

Scheduling, input processing, the models and sampling stay vLLM's own. The names here are private
to vLLM, and hold for the version in constraints.txt.
"""

import torch
from vllm import _cpu_ops
from vllm.engine.arg_utils import EngineArgs

from tests.support.vllm_cpu import wide_blocks

CACHE_BYTES = 256 << 20
NO_WINDOW = -1


def _locate(cache, slots):
    """Index a cache of [block, head, place in the block, width] as [slot, head, width]."""
    size = cache.shape[2]
    return slots.long() // size, slice(None), slots.long() % size


def store(key, value, key_cache, value_cache, slot_mapping, *_, **__):
    (rows,) = torch.where(slot_mapping[: len(key)] >= 0)
    for fresh, cache in ((key, key_cache), (value, value_cache)):
        cache[_locate(cache, slot_mapping[rows])] = fresh[rows]


def attend(query, key_cache, value_cache, output, **call):
    assert call["sliding_window"] == NO_WINDOW
    assert not any(call[name] for name in ("alibi_slopes", "softcap", "s_aux"))
    _, key_heads, size, _ = key_cache.shape
    bounds = call["query_start_loc"].tolist()
    for request, length in enumerate(call["seq_lens"].tolist()):
        rows = slice(bounds[request], bounds[request + 1])
        if not length or rows.start == rows.stop:
            continue
        seen = torch.arange(length)
        where = _locate(key_cache, call["block_table"][request, seen // size] * size + seen % size)
        queries = query[rows].unflatten(1, (key_heads, -1))
        scores = torch.einsum("qhgw,khw->hgqk", queries, key_cache[where]) * call["scale"]
        if call["causal"]:
            scores.masked_fill_(seen > seen[-len(queries) :, None], -torch.inf)
        mixed = torch.einsum("hgqk,khw->qhgw", scores.softmax(-1), value_cache[where])
        output[rows] = mixed.flatten(1, 2)


def install():
    _cpu_ops.cpu_attn_reshape_and_cache = store
    _cpu_ops.cpu_attention_with_kv_cache = attend
    _cpu_ops.cpu_attn_get_scheduler_metadata = lambda **_: None
    torch.ops._C.init_cpu_memory_env = lambda _: None
    wide_blocks.install()
    configure = EngineArgs.create_engine_config

    def configure_for_the_cpu(arguments, *more, **options):
        # Half precision is slow here, and a share of the memory would be a share of all RAM.
        arguments.dtype, arguments.kv_cache_memory_bytes = "float32", CACHE_BYTES
        arguments.kernel_config.enable_jit_warmup = False
        return configure(arguments, *more, **options)

    EngineArgs.create_engine_config = configure_for_the_cpu
