"""One vLLM engine, behind calls that block, and the arguments that it is started with."""

import asyncio
import multiprocessing
import threading
import traceback
from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid4

from vllm import AsyncEngineArgs, PoolingParams
from vllm.v1.engine.async_llm import AsyncLLM
from vllm.v1.engine.exceptions import EngineDeadError

from stenofarm.speech.backend import MAX_TOP_LOGPROBS
from stenofarm.speech.runtimes.gpu.health import POLL_SECONDS, Watchdog, explain_failed_start
from stenofarm.speech.runtimes.gpu.installation import lacks_flashinfer_kernels
from stenofarm.speech.runtimes.gpu.memory import GpuOptions, VllmSpec
from stenofarm.speech.runtimes.gpu.reaper import Reaper
from stenofarm.speech.runtimes.gpu.vllm_environment import errors_of_children
from stenofarm.speech.scheduling import is_urgent, raise_if_cancelled

# A prompt as `VllmServer.render` gives it, and its `SamplingParams` or `PoolingParams`.
Request = tuple[Mapping[str, Any], Any]

# Callers that may compute audio features at once.
_FEATURE_THREADS = 4
_ENGINE_PROCESS = "EngineCore"
_SHUTDOWN_SECONDS = 1
# Priorities. The lower goes first.
_LIVE, _BATCH = 0, 1
# An engine's process is known only by being new.
_one_start_at_a_time = threading.Lock()


class VllmServer:
    def __init__(
        self,
        spec: VllmSpec,
        arguments: Mapping[str, Any],
        loop: asyncio.AbstractEventLoop,
        timeout_seconds: float,
    ) -> None:
        self.watchdog = Watchdog(
            f"vLLM's engine for {spec.folder}", timeout_seconds, self._has_died
        )
        self._spec, self._arguments, self._loop = spec, arguments, loop
        self._llm: Any = None
        self._rendering = threading.BoundedSemaphore(_FEATURE_THREADS)
        self._reapers: dict[int, Reaper] = {}
        self._closing = threading.RLock()
        self._closed = False

    def start(self) -> None:
        failures: list[str] = []

        def construct() -> None:
            try:
                self._llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**self._arguments))
            except BaseException:
                failures.append(traceback.format_exc())

        with _one_start_at_a_time, errors_of_children() as logged_errors:
            earlier = _engine_processes()
            starter = threading.Thread(target=construct, name="vllm-start", daemon=True)
            starter.start()
            while starter.is_alive():
                starter.join(POLL_SECONDS)
                self._add_reapers(_engine_processes() - earlier)
                self.watchdog.check()
                raise_if_cancelled()
            if failures:
                error = explain_failed_start(
                    self._spec.folder, logged_errors() + failures[0], self._spec
                )
                error.add_note(failures[0])
                raise error
        # Only this process checks requests against it, and none asks for a prompt's.
        self._llm.model_config.max_logprobs = MAX_TOP_LOGPROBS

    def render(self, prompt: Mapping[str, Any]) -> dict[str, Any]:
        """Compute a prompt's audio features, in the caller's thread and so off the event loop."""
        raise_if_cancelled()
        self.watchdog.check()
        with self._rendering:
            rendered: dict[str, Any] = self._llm.renderer.render_cmpl([prompt])[0]
        # It would date every request from when its clip was opened.
        rendered.pop("arrival_time", None)
        return rendered

    def run(self, requests: Sequence[Request]) -> list[Any]:
        """Return each request's last output."""
        self.watchdog.check()
        runs = [self._run(*each, _LIVE if is_urgent() else _BATCH) for each in requests]
        return self.watchdog.wait(
            [asyncio.run_coroutine_threadsafe(run, self._loop) for run in runs]
        )

    def close(self) -> None:
        self.watchdog.fail("has been closed")
        with self._closing:
            if self._llm is not None and not self._closed:
                # This removes its sockets, and keeps it from logging its end as a fault.
                shutdown = threading.Thread(target=self._llm.shutdown, daemon=True)
                shutdown.start()
                shutdown.join(_SHUTDOWN_SECONDS)
            self._closed = True
            for reaper in self._reapers.values():
                reaper.reap()

    def _add_reapers(self, pids: set[int]) -> None:
        with self._closing:
            for pid in pids - self._reapers.keys():
                self._reapers[pid] = Reaper(pid)

    def _has_died(self) -> bool:
        return self._llm is not None and bool(self._llm.errored)

    async def _run(self, prompt: Mapping[str, Any], parameters: Any, priority: int) -> Any:
        name, last = uuid4().hex, None
        ask = self._llm.encode if isinstance(parameters, PoolingParams) else self._llm.generate
        try:
            async for output in ask(prompt, parameters, name, priority=priority):
                last = output
                self.watchdog.note_progress()
        except asyncio.CancelledError:
            # vLLM aborts a cancelled request itself, unless it was still being added.
            with suppress(EngineDeadError):
                await self._llm.abort(name)
            raise
        except EngineDeadError:
            self.watchdog.fail("has died; its log says why")
            self.watchdog.check()
        return last


def engine_arguments(
    spec: VllmSpec, options: GpuOptions, share: float, devices: int
) -> dict[str, Any]:
    """Return the arguments of `vllm.AsyncEngineArgs`."""
    common = {
        "model": str(spec.folder),
        "tensor_parallel_size": devices,
        "gpu_memory_utilization": share,
        "enforce_eager": options.eager,
        "max_model_len": spec.context,
        "max_num_seqs": options.batch_size,
        "max_num_batched_tokens": options.step_tokens,
        "scheduling_policy": "priority",
        "limit_mm_per_prompt": {"audio": 1},
        # A clip keeps its own features. vLLM's cache of them is mirrored in two processes, and
        # needs every request to arrive, in the order in which it was prepared.
        "mm_processor_cache_gb": 0,
        "renderer_num_workers": _FEATURE_THREADS,
        "disable_log_stats": True,
    }
    if lacks_flashinfer_kernels():
        # vLLM's second choice, whose kernels are in its own wheel.
        common["attention_backend"] = "FLASH_ATTN"
    return common | spec.engine_arguments()


def _engine_processes() -> set[int]:
    children = multiprocessing.active_children()
    return {child.pid for child in children if child.pid and child.name.startswith(_ENGINE_PROCESS)}
