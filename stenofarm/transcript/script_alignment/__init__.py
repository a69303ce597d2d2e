"""Times a user's script by aligning it with the recognised words. Start at `aligner`."""
