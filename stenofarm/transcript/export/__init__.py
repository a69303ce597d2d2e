"""Writes a transcript as JSON, text, documents, tables or subtitles. Start at `formats`."""
