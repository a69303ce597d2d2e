"""The samples that an encoder puts before the sound, where the container does not mark them."""

import av
from av.audio.stream import AudioStream

# The least that any encoder adds, so that no sound is taken for it.
_PRIMING_SAMPLES = {"aac": 1024, "aac_latm": 1024, "mp3": 1105, "mp2": 481, "ac3": 256, "eac3": 256}
# WMA's is one frame, whose length goes by the rate: the highest rate of each, and its samples.
_WMA_FRAMES = {
    "wmav1": ((16000, 512), (32000, 1024), (48000, 2048)),
    "wmav2": ((16000, 512), (22050, 1024), (48000, 2048)),
}
_LAYER_BITS, _LAYER_TWO = 0b110, 0b100


def unmarked_priming(track: AudioStream, first: "av.Packet[AudioStream]") -> float:
    """Give it in seconds. FFmpeg drops the priming that is marked."""
    if first.has_sidedata("skip_samples") or first.is_discard or not track.sample_rate:
        return 0.0
    codec = track.codec_context.codec.canonical_name
    # A transport stream calls every layer of MPEG audio MP3.
    if codec == "mp3" and int.from_bytes(bytes(first)[:2]) & _LAYER_BITS == _LAYER_TWO:
        codec = "mp2"
    for highest_rate, samples in _WMA_FRAMES.get(codec, ()):
        if track.sample_rate <= highest_rate:
            return samples / track.sample_rate
    return _PRIMING_SAMPLES.get(codec, 0) / track.sample_rate
