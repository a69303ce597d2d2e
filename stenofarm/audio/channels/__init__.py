"""Recordings with several channels or tracks: downmix, crosstalk and echo."""
