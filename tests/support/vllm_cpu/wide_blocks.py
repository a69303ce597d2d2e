"""Launches vLLM's sampling kernels with the whole vocabulary as one block.

Triton's interpreter pays by the block, and in blocks sized for a GPU a step takes seconds.
The kernels are unchanged.
"""

import torch
import triton
from vllm.v1.worker.gpu.sample import gumbel, logprob


def _widen(kernel, arrange=lambda grid, _: grid):
    run = kernel.run

    def run_wide(*values, grid, **options):
        named = dict(zip(kernel.arg_names, values, strict=False))
        options["BLOCK_SIZE"] = triton.next_power_of_2(named["vocab_size"])
        return run(*values, grid=arrange(grid, named), **options)

    kernel.run = run_wide


def _first_block_only(grid, named):
    """The next kernel still looks for the best of all the blocks."""
    named["local_max_ptr"].fill_(-torch.inf)
    return grid[0], 1


def install():
    _widen(logprob._topk_log_softmax_kernel)
    _widen(logprob._ranks_kernel)
    _widen(gumbel._gumbel_sample_kernel, _first_block_only)
