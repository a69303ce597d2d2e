"""The dispatcher process: routing, fair shares, recovery and retention."""
