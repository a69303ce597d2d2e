"""Finds personal data in a transcript, and masks it in the audio."""
