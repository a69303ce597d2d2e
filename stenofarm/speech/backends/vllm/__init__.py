"""The accelerator back ends: Whisper, Qwen3-ASR and the Qwen3 forced aligner on vLLM.

`engine.VllmEngine` is the way in. It imports vLLM and torch only once it is constructed.
"""
