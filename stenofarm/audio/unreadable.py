"""Names the files that people send and FFmpeg cannot read, and says what to do with each."""

import re

from stenofarm.errors import PermanentError

_EXPORT = "Export it as WAV with the recorder's software, and send that."
# Only chooses the message: FFmpeg is given no protocol with which to follow a playlist.
_PLAYLIST = re.compile(
    rb"(\xef\xbb\xbf)?\s*(#EXTM3U|ffconcat |\[playlist\]|\[InternetShortcut\]|\[Reference\]"
    rb"|v=0\r?\n|\w+://|file +['\"]|<\?wpl"
    rb"|(<\?xml[^>]*>\s*)?(<!--.*?-->\s*)?<(MPD|asx|smil|playlist|rss|SmoothStreamingMedia)\b)",
    re.IGNORECASE | re.DOTALL,
)
# How a file starts, what it is, and the way out.
_SIGNATURES = (
    (
        # WeChat puts a byte before the mark, and some of its files have an AMR header too.
        rb".{0,10}#!SILK",
        "a SILK voice note, as WeChat, QQ and Skype save",
        "Convert it to WAV with a SILK decoder, such as silk-v3-decoder, and send that.",
    ),
    (rb"[\x01-\x0f]ds2", "a DS2 (DSS Pro) dictation", _EXPORT),
    (rb"[\x01-\x0f]enc", "an encrypted DS2 (DSS Pro) dictation", _EXPORT),
    # FFmpeg reads versions 2 and 3, which Olympus and Philips write.
    (rb"[\x04-\x0f]dss", "a dictation in Grundig's variant of DSS", _EXPORT),
    (rb"MS_VOICE", "a Sony voice recording (DVF or MSV)", _EXPORT),
    (
        rb"....ftyp(aax |aaxc)|CTENFDAM",
        "copy-protected audio (Audible AAX or NetEase NCM)",
        "Send a copy without the protection.",
    ),
    (
        rb"SQLite format 3\0.{52}AUDY",
        "an Audacity project",
        "Export it as WAV or FLAC in Audacity, and send that.",
    ),
    (rb"MThd\0\0\0\x06", "MIDI, a list of notes", "Send a recording of the sound."),
    (
        rb"PK\x03\x04|Rar!\x1a\x07|7z\xbc\xaf\x27\x1c|\x1f\x8b\x08[\0\x08]",
        "an archive (ZIP, RAR, 7z or gzip)",
        "Unpack it, and send each recording on its own.",
    ),
)


def refuse_by_signature(head: bytes) -> None:
    """Check a file's first bytes before FFmpeg does, which may take it for another format."""
    if _PLAYLIST.match(head):
        raise PermanentError(
            "not_media",
            "The file is a playlist: it points at other files or URLs, which are not followed. "
            "Send the audio or video file itself.",
        )
    for signature, kind, way_out in _SIGNATURES:
        if re.match(signature, head, re.DOTALL):
            message = f"The file is {kind}, which FFmpeg cannot read. {way_out}"
            raise PermanentError("not_media", message)


def not_media(head: bytes) -> PermanentError:
    """Give the error for a file that starts with `head`, and that FFmpeg could not open."""
    if head[4:8] == b"ftyp":
        return PermanentError(
            "not_media",
            "The file is an MP4 or MOV whose index is damaged or missing, as when a recorder or a "
            "download stops short. Send all of it, or rebuild the index with a tool such as "
            "untrunc.",
        )
    return PermanentError(
        "not_media",
        "The file is not audio or video that FFmpeg can read, or its header is damaged or cut "
        "off. Check that it plays, or send it in a format such as WAV, MP3 or MP4. For raw audio "
        "without a header, give encoding, sample_rate and channel_count. A .g722 file needs only "
        "encoding=g722.",
    )
