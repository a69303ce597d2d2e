"""From the bytes of a media file to samples at 16 kHz, through FFmpeg."""
