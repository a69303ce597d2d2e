"""Writes a transcript as JSON, plain text or subtitles."""
