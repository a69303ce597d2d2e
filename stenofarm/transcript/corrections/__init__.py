"""Corrections to a transcript: `edits` become `changes`, which `revised` applies as it is read."""
