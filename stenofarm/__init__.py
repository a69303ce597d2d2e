"""A self-hosted transcription farm."""
