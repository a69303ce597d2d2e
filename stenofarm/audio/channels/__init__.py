"""Recordings with several channels or tracks: downmix, crosstalk, echo and track selection."""
