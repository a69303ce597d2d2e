"""The WebSocket at /v1/live. It only relays: workers do all the recognition."""
