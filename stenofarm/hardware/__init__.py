"""Which accelerators a machine has."""
