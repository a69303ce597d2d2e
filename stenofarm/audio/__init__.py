"""Decodes recordings, finds speech and cuts at pauses."""
