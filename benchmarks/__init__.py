"""Measurements beside a peer in the same run. docs/reference/performance.md has the commands."""
