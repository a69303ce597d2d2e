"""From a media file to chunks of speech: decoding, downmix, VAD and chunking.

`recording.Recording` is the entry point.
"""
