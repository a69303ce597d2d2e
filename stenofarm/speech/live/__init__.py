"""Transcribes audio as it arrives, for any family and back end."""
