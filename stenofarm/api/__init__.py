"""The HTTP API. It runs no model, and decodes no audio."""
