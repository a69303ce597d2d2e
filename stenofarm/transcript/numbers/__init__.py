"""Writes spoken numbers as digits."""
