"""Adapters from the token-level interface in `stenofarm.speech.backend` to each runtime."""
