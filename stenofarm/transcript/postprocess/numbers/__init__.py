"""Inverse text normalisation, with a grammar for each language. Start at `itn`."""
