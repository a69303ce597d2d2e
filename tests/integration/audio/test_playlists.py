"""Files that point at other files are refused, and what they point at is never read."""

import re
import struct

import pytest

from stenofarm.audio.decode import demux
from stenofarm.errors import FarmError
from tests.support.audio_files import read, speech_as
from tests.support.farm import MockWebServer

PLAYLISTS = {
    "hls": "#EXTM3U\n#EXT-X-TARGETDURATION:9\n#EXTINF:9,\n{0}\n#EXT-X-ENDLIST\n",
    "hls-master": "\ufeff#EXTM3U\n#EXT-X-STREAM-INF:BANDWIDTH=1\n{0}\n",
    "concat": "ffconcat version 1.0\nfile '{0}'\n",
    "concat-list": "file '{0}'\n",
    "dash": '<?xml version="1.0"?>\n<!-- made by hand -->\n<MPD type="static" '
    'profiles="urn:mpeg:dash:profile:isoff-on-demand:2011"><Period><AdaptationSet>'
    "<Representation><BaseURL>{0}</BaseURL></Representation></AdaptationSet></Period></MPD>",
    "pls": "[playlist]\nFile1={0}\n",
    "asx": '<ASX version="3"><entry><ref href="{0}"/></entry></ASX>',
    "cue": 'FILE "{0}" WAVE\n  TRACK 01 AUDIO\n    INDEX 01 00:00:00\n',
    "m3u": "{0}\n",
}


@pytest.fixture
def targets(tmp_path, monkeypatch):
    """One recording, by a relative path, an absolute one and a URL that must stay unasked."""
    monkeypatch.chdir(tmp_path)
    web = MockWebServer()
    web.pages["/a.ts"] = speech_as("mpegts", "mp2")
    (tmp_path / "a.ts").write_bytes(web.pages["/a.ts"])
    yield ["a.ts", str(tmp_path / "a.ts"), f"{web.url}/a.ts"]
    web.close()
    assert web.gets == []


@pytest.mark.parametrize("is_recognised", [True, False])
def test_a_playlist_is_refused_and_never_followed(tmp_path, targets, monkeypatch, is_recognised):
    if not is_recognised:
        monkeypatch.setattr(demux, "_PLAYLIST", re.compile(b"(?!)"))
    for kind, template in PLAYLISTS.items():
        for target in targets:
            (tmp_path / "list.m3u8").write_text(template.format(target))
            with pytest.raises(FarmError) as raised:
                read(tmp_path / "list.m3u8")
            assert raised.value.code == "not_media"
            assert kind == "m3u" or ("playlist" in raised.value.message) == is_recognised


def test_a_movie_whose_sound_is_in_another_file_is_refused(tmp_path):
    whole = speech_as("mov", "pcm_s16le")
    (tmp_path / "a.mov").write_bytes(whole)
    # A Macintosh alias: fixed fields that say "one folder up, one down", and then the path.
    path = b"/" + str(tmp_path / "a.mov").encode().ljust(254, b"\0")[1:]
    alias = bytes(134) + struct.pack(">hh", 1, 1) + bytes(16) + struct.pack(">hh", 2, 254) + path
    alias = b"alis" + alias + struct.pack(">hh", -1, 0)
    data = bytearray(whole)
    entry = data.rindex(b"dref") + 12
    data[entry : entry + 12] = struct.pack(">I", len(alias) + 4) + alias
    for box in (b"dref", b"dinf", b"minf", b"mdia", b"trak", b"moov"):
        at = data.rindex(box, 0, entry) - 4
        struct.pack_into(">I", data, at, int.from_bytes(data[at : at + 4]) + len(alias) - 8)
    (tmp_path / "pointer.mov").write_bytes(data)
    with pytest.raises(FarmError) as raised:
        read(tmp_path / "pointer.mov")
    assert raised.value.code == "no_audio"
    assert "another file" in raised.value.message
