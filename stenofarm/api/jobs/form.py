"""A streaming parser of multipart forms, which passes the file on without buffering it."""

import re
from collections.abc import Callable, Collection
from typing import Any

from python_multipart.exceptions import FormParserError
from python_multipart.multipart import MultipartParser, parse_options_header

from stenofarm.errors import FarmError
from stenofarm.text.user_input import require_term_list

FILE_FIELD = "file"
_TEXT_FILE_FIELDS = (
    "metadata", "prompt", "hotwords", "replacements", "script", "logits_filters", "audio_headers",
)  # fmt: skip
# Room for the longest script.
MAX_FIELDS_BYTES = 8 * 2**20
# Room for four reference clips in base64, each 10 s of 24-bit stereo at 48 kHz.
MAX_CLIPS_BYTES = 16 * 2**20
MAX_FILENAME_LENGTH = 255
# Room for a part for each hotword.
MAX_PARTS = 2500
MAX_PART_HEADERS_BYTES = 4 * 2**10
MAX_HEADERS_BYTES = 256 * 2**10
_BRACKETS = re.compile(r"\[[0-9]*\]$")


class FormReader:
    """Parses a form as it is fed. `on_file` is called as the file begins, and returns its writer.

    A field in `lists` may be repeated, also as `name[]` or `name[0]`, and becomes a list. So may
    `clips_field`, whose values go to `clips` as they are, under a size limit of their own.
    """

    def __init__(
        self,
        boundary: bytes,
        on_file: Callable[[], Callable[[bytes], None]],
        lists: Collection[str] = (),
        clips_field: str | None = None,
    ) -> None:
        self.fields: dict[str, Any] = {}
        self.clips: list[bytes] = []
        self._lists, self._clips_field = lists, clips_field
        self.filename: str | None = None
        self.has_file = self.sent_as_file = False
        self._on_file = on_file
        self.fields_bytes = self._clips_bytes = self._headers_bytes = self._parts = 0
        self._complete = False
        self._header_name, self._header_value = b"", b""
        self._value = bytearray()
        try:
            self._parser = MultipartParser(
                boundary,
                {
                    "on_part_begin": self._begin_part,
                    "on_header_field": self._add_to_header_name,
                    "on_header_value": self._add_to_header_value,
                    "on_header_end": self._end_header,
                    "on_headers_finished": self._begin_content,
                    "on_part_data": self._add_content,
                    "on_part_end": self._end_part,
                    "on_end": self._end,
                },
            )
        except FormParserError as error:
            raise _malformed(str(error)) from error

    def feed(self, data: bytes) -> None:
        try:
            self._parser.write(data)
        except FormParserError as error:
            raise _malformed(str(error)) from error

    def finish(self) -> None:
        if not self._complete:
            raise _malformed("it ends before its closing boundary")

    def close(self) -> None:
        """Free the buffers now. The parser refers back to us, and that cycle would delay it."""
        self.fields, self.clips, self._value = {}, [], bytearray()
        del self._parser, self._on_file

    def _begin_part(self) -> None:
        self._parts += 1
        if self._parts > MAX_PARTS:
            raise FarmError("too_large", f"The form has over {MAX_PARTS} parts. Send fewer.")
        self._part_headers_bytes = 0
        self._disposition: dict[bytes, bytes] = {}
        self._value = bytearray()
        self._write_file: Callable[[bytes], None] | None = None

    def _add_to_header_name(self, data: bytes, start: int, end: int) -> None:
        self._header_name += self._count_header_bytes(data[start:end])

    def _add_to_header_value(self, data: bytes, start: int, end: int) -> None:
        self._header_value += self._count_header_bytes(data[start:end])

    def _end_header(self) -> None:
        if self._header_name.lower() == b"content-disposition":
            _, self._disposition = parse_options_header(self._header_value)
        self._header_name, self._header_value = b"", b""

    def _begin_content(self) -> None:
        self._name = self._disposition.get(b"name", b"").decode(errors="replace")
        filename = self._disposition.get(b"filename")
        if (plain_name := _BRACKETS.sub("", self._name)) in (*self._lists, self._clips_field):
            self._name = plain_name
        elif self._name in self.fields or (self._name == FILE_FIELD and self.has_file):
            raise FarmError("invalid_option", f"{self._name}: give it once for each job.")
        if self._name == FILE_FIELD:
            self.has_file, self.sent_as_file = True, filename is not None
            if filename:
                self.filename = sanitise_filename(filename.decode(errors="replace"))
            self._write_file = self._on_file()
        elif filename and self._name not in (*_TEXT_FILE_FIELDS, self._clips_field):
            message = f"Send the recording in the field {FILE_FIELD!r}, not in {self._name!r}."
            raise FarmError("unknown_option", message)

    def _add_content(self, data: bytes, start: int, end: int) -> None:
        if self._write_file:
            self._write_file(data[start:end])
        elif self._name == self._clips_field:
            self._value += self._count_clip_bytes(data[start:end])
        else:
            self._value += self._count_field_bytes(data[start:end])

    def _end_part(self) -> None:
        if self._name == self._clips_field:
            if self._value:
                self.clips.append(bytes(self._value))
        elif self._write_file is None:
            self.fields_bytes += len(self._name) + 1
            try:
                value = self._value.decode("utf-8-sig")
            except UnicodeDecodeError:
                message = f"{self._name}: it is not plain text in UTF-8. Save it as that."
                raise FarmError("invalid_option", message) from None
            if self._name not in self._lists:
                self.fields[self._name] = value
            # A blank `redact` is kept, to be refused.
            elif value or self._name == "redact":
                self.fields.setdefault(self._name, []).append(value)
            if self._disposition.get(b"filename"):
                _check_text_file(self._name, value)

    def _end(self) -> None:
        self._complete = True

    def _count_header_bytes(self, data: bytes) -> bytes:
        self._part_headers_bytes += len(data)
        self._headers_bytes += len(data)
        is_long = self._part_headers_bytes > MAX_PART_HEADERS_BYTES
        if is_long or self._headers_bytes > MAX_HEADERS_BYTES:
            raise _malformed("the headers of its parts are too long")
        return data

    def _count_clip_bytes(self, data: bytes) -> bytes:
        self._clips_bytes += len(data)
        if self._clips_bytes > MAX_CLIPS_BYTES:
            message = f"{self._name}: they are over {MAX_CLIPS_BYTES} bytes. Send shorter clips."
            raise FarmError("too_large", message)
        return data

    def _count_field_bytes(self, data: bytes) -> bytes:
        self.fields_bytes += len(data)
        if self.fields_bytes > MAX_FIELDS_BYTES:
            message = f"The options are over {MAX_FIELDS_BYTES} bytes. Only `file` may be large."
            raise FarmError("too_large", message)
        return data


def sanitise_filename(name: str) -> str:
    return name.encode(errors="replace").decode().replace("\0", "")[-MAX_FILENAME_LENGTH:]


def _check_text_file(name: str, text: str) -> None:
    # A blank field asks for nothing, but an empty file is an export that failed.
    if name in ("script", "replacements") and not text:
        raise FarmError("invalid_option", f"{name}: the file is empty.")
    if name == "hotwords":
        try:
            require_term_list(text)
        except ValueError as error:
            raise FarmError("invalid_option", f"hotwords: {error}.") from None


def _malformed(cause: str) -> FarmError:
    return FarmError(
        "malformed_request",
        f"The multipart form cannot be read: {cause.rstrip('.')}. Let your HTTP client write the "
        "form and its Content-Type, as `curl -F file=@PATH` does.",
    )
