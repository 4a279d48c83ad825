"""An HTML file as one record, with the field `html`."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from ...sizes import MB, format_size
from ..options import ReadOptions
from ..registry import PAGE_FIELD
from ..rejection import rejection_line, too_large
from ..text.encoding import contradiction
from ..text.plain_text import joined

# Decoding makes several copies of a page. That happens before the scan can reject a record for using up its
# worker's memory, so pages have a lower limit than other records.
_LARGEST_PAGE = 32 * MB
_START = re.compile(
    r"\s*+(<\?xml[^>]*+>\s*+)?(<!--(?>.*?-->)\s*+)*+<(!doctype\s+html|html|head|body)[\s>]", re.I | re.DOTALL
)
_UTF16_STARTS = (b"\xff\xfe", b"\xfe\xff", b"<\0", b"\0<")
# A tenth of the bytes of compressed data are among these. Text has next to none.
_CONTROLS = bytes([*range(0x09), *range(0x0E, 0x1B), *range(0x1C, 0x20)])
_SNIFFED = 1024
_ENOUGH_EVIDENCE = 16  # Bytes that continue a character in UTF-8.
_encode_lines = msgspec.json.Encoder().encode_lines


class PageLine(bytes):
    """A line of JSON, with the record that it was made from."""

    record: dict[str, str]


def recognises(head: str) -> bool:
    return bool(_START.match(head))


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    limit, reason = size_limit(options)
    if len(page := joined(blocks, b"", limit)) > limit:
        yield rejection_line(reason, page)
    elif not options.encoding and is_binary(page):
        yield rejection_line("binary data, not HTML", "")
    else:
        encoding = options.encoding
        # Unlike a `PageLine`, plain bytes do not keep the decoded page in memory.
        yield bytes(page_line({}, page.decode(encoding, "replace") if encoding else decode(page)))


def size_limit(options: ReadOptions) -> tuple[int, str]:
    """The most bytes that a page may have, and the reason for rejecting a larger one."""
    if options.max_record_size < _LARGEST_PAGE:
        return options.max_record_size, too_large(options.max_record_size)
    return _LARGEST_PAGE, f"a page of more than {format_size(_LARGEST_PAGE)}"


def is_binary(page: bytes) -> bool:
    start = page[:_SNIFFED]
    if start.startswith(_UTF16_STARTS):
        return False
    controls = len(start) - len(start.translate(None, _CONTROLS))
    return controls > 1 + len(start) // 50 or start.startswith(b"%PDF-")


def decode(page: bytes, content_type: str | None = None) -> str:
    """Decode a page as a browser does: by its byte-order mark, the HTTP header, its tag, or else its bytes.

    Many servers declare Latin-1 for every page, and a browser then shows UTF-8 as `cafÃ©`. No warning could
    find such a text later, so a declaration that the bytes plainly contradict is not followed.
    """
    from w3lib.encoding import html_to_unicode

    encoding, text = html_to_unicode(content_type, page)
    if (other := contradiction(page, encoding)) != "UTF-8":
        header_is_wrong = other and content_type
        return decode(page) if header_is_wrong else text
    as_utf8 = page.decode(errors="replace")
    # A few Chinese, Japanese or Korean characters may be valid UTF-8 by chance.
    is_chance = encoding != "cp1252" and len(page) - len(as_utf8) < _ENOUGH_EVIDENCE
    return text if is_chance else as_utf8


def page_line(fields: Mapping[str, str], html: str) -> PageLine:
    line = PageLine(_encode_lines([record := {**fields, PAGE_FIELD: html}]))
    line.record = record
    return line
