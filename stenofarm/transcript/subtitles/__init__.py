"""The steps from sentences to cues. Times are whole milliseconds, as subtitle files hold them."""
