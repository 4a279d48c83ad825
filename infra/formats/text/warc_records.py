"""The records of a WARC file. WET files have the same form.

fastwarc's own iterator is not used, since it takes a file that is cut short for a whole one.
"""

import io
import re
from collections.abc import Iterator

from ..streams import BLOCK, as_file

# The fields of a page, and the headers that they come from.
FIELDS = {"id": "warc-record-id", "url": "warc-target-uri", "date": "warc-date"}
_WANTED = {
    *FIELDS.values(),
    *("content-length", "content-type", "warc-type", "warc-truncated", "warc-segment-number"),
    "warc-identified-content-language",
}


class BrokenFraming(Exception):
    """The file is damaged in such a way that the start of the next record cannot be found."""


class WarcRecord:
    """`headers` has its names in lower case. The content can be read only until the next record is taken."""

    def __init__(self, file: io.BufferedReader, headers: dict[str, str]) -> None:
        length = headers.get("content-length", "")
        if not length.isdecimal() or len(length) > 18:
            raise BrokenFraming("a WARC record has no Content-Length")
        self._file, self.headers, self.kind = file, headers, headers.get("warc-type", "")
        self.length = self.left = int(length)

    def read(self, most: int) -> bytes:
        data = self._file.read(wanted := min(most, self.left))
        if len(data) < wanted:
            raise BrokenFraming("it is cut short")
        self.left -= wanted
        return data


def kinds_in(head: str) -> set[str] | None:
    """The types of the records in the start of a file. None if it is no WARC file."""
    if not re.match(r"\s*WARC/\d\.\d+\r?\n", head):
        return None
    return set(re.findall(r"^WARC-Type: *(\w+)", head, re.MULTILINE | re.IGNORECASE))


def warc_records(blocks: Iterator[bytes]) -> Iterator[WarcRecord]:
    file = as_file(blocks)
    while (headers := _read_headers(file)) is not None:
        yield (record := WarcRecord(file, headers))
        while record.left:
            record.read(BLOCK)


def _read_headers(file: io.BufferedReader) -> dict[str, str] | None:
    while (line := file.readline(BLOCK)).isspace():
        pass
    if not line:
        return None
    if not line.startswith(b"WARC/"):
        raise BrokenFraming("no WARC record begins where one should")
    headers: dict[str, str] = {}
    while not (line := file.readline(BLOCK)).isspace():
        if not line:
            raise BrokenFraming("it is cut short")
        name, _, value = line.decode(errors="replace").partition(":")
        if (name := name.lower()) in _WANTED:
            if name == "warc-type" and name in headers:
                raise BrokenFraming("the headers of two WARC records run together")
            headers[name] = value.strip()
    return headers
