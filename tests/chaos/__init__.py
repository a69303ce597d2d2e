"""A farm on real services and weights, given random faults while it works."""
