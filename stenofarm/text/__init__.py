"""Text apart from any transcript: writing systems, and what users type or upload."""
