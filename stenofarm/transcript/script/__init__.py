"""Lays the user's own text on the words that were recognised."""
