"""Rewrites a sentence's words as the job's options ask. Start at `passes`."""
