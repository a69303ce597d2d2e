"""The Whisper family, on any back end."""
