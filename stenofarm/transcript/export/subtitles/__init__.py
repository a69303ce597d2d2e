"""From segments to cues; start at `cues`. Times are whole milliseconds until `timing`."""
