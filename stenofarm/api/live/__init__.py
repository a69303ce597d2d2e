"""Live streams, for /v1/live and the dialects. The API only relays: workers do the recognition."""
