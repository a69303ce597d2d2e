"""What every family's back end on vLLM shares: scoring, generation and steering.

`logits_processors` imports torch and vLLM at its top, and runs only in vLLM's processes.
"""
