"""The WebSocket at /v1/live. It relays: workers do all the listening."""
