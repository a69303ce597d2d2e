"""A module for each command or group. A command's docstring is its `--help` text."""
