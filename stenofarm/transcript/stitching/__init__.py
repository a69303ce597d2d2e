"""From the results of chunks to segments. Start at `stitcher`."""
