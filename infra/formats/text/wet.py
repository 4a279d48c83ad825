"""Common Crawl's text extracts: WARC files whose `conversion` records each hold the text of a page."""

import io
import re
from collections.abc import Iterator

from ...errors import DamagedSource, InputError
from ..options import ReadOptions
from ..rejection import rejection_line, too_large
from ..streams import BLOCK, as_file
from .plain_text import text_line

_FIELDS = {
    "id": "warc-record-id",
    "url": "warc-target-uri",
    "date": "warc-date",
    "language": "warc-identified-content-language",
}
_WANTED = {*_FIELDS.values(), "warc-type", "content-length"}


def recognises(head: str) -> bool:
    if not re.match(r"\s*WARC/\d\.\d+\r?\n", head):
        return False
    kinds = set(re.findall(r"^WARC-Type: *(\w+)", head, re.MULTILINE | re.IGNORECASE))
    return "conversion" in kinds or kinds <= {"warcinfo"}


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    file, limit = as_file(blocks), options.max_record_size
    records = others = 0
    try:
        while (headers := _read_headers(file)) is not None:
            length = int(headers["content-length"])
            is_text = headers.get("warc-type") == "conversion"
            body = _read_body(file, length, length if is_text and length <= limit else min(length, 1024))
            if is_text:
                records += 1
                fields = {name: headers[key] for name, key in _FIELDS.items() if key in headers}
                yield text_line(body, fields) if length <= limit else rejection_line(too_large(limit), body)
            else:
                others += headers.get("warc-type") != "warcinfo"
    except ValueError as error:
        raise DamagedSource(uri, f"after record {records:,}, {error}") from None
    if others and not records:
        raise InputError(f"{uri} is a WARC file with no extracted text. Use the crawl's WET files.")


def _read_headers(file: io.BufferedReader) -> dict[str, str] | None:
    while (line := file.readline(BLOCK)).isspace():
        pass
    if not line:
        return None
    if not line.startswith(b"WARC/"):
        raise ValueError("no WARC record begins where one should")
    headers = {}
    while not (line := file.readline(BLOCK)).isspace():
        if not line:
            raise ValueError("it is cut short")
        name, _, value = line.decode(errors="replace").partition(":")
        if (name := name.lower()) in _WANTED:
            headers[name] = value.strip()
    if not headers.get("content-length", "").isdecimal():
        raise ValueError("a WARC record has no Content-Length")
    return headers


def _read_body(file: io.BufferedReader, length: int, keep: int) -> bytes:
    """Consume `length` bytes, and return the first `keep`."""
    body = file.read(keep)
    left = length - len(body)
    while left and (passed := file.read(min(left, BLOCK))):
        left -= len(passed)
    if left:
        raise ValueError("it is cut short")
    return body
