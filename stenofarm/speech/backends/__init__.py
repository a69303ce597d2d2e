"""Implementations of `stenofarm.speech.backend.Backend`, one for each kind of hardware."""
