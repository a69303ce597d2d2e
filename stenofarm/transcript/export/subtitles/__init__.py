"""From segments to cues; start at `cues`. Times are whole milliseconds, as in subtitle files."""
