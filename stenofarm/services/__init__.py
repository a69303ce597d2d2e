"""Clients of what a farm talks to: the object store, the broker, the disk and other hosts."""
