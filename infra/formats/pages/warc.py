"""The pages of a WARC file, each with `id`, `url`, `date` and `html`. Its other records are counted."""

import re
from collections import Counter
from collections.abc import Iterator

from ...errors import DamagedSource
from ..doubts import Doubt, count_doubt
from ..options import ReadOptions
from ..rejection import rejection_line
from ..text.warc_records import FIELDS, BrokenFraming, WarcRecord, kinds_in, warc_records
from . import html
from .counts import CUT_SHORT, NOT_A_PAGE
from .responses import BrokenBody, Head, decode_body, parse_head

_LONGEST_HEAD = 1 << 16
_SNIFFED = 4096
_OTHER_RECORDS = {
    "warcinfo": "metadata",
    "metadata": "metadata",
    "request": "requests",
    "revisit": "revisits",
    "conversion": "conversions",
}
# Servers send these types when they do not know better, and ClueWeb has none.
_VAGUE_TYPES = ("", "application/octet-stream", "application/http", "unknown/unknown", "*/*")
_TAG = re.compile(rb"<(!doctype\s+html|html|head|body|title|meta|div|p|h[1-6]|br|table|a)[\s/>]", re.I)


class _NotAPage(Exception):
    """The message is the name under which it is counted."""


def recognises(head: str) -> bool:
    """Whether this is the start of a WARC file with pages. One with only extracted text is a WET file."""
    kinds = kinds_in(head)
    return kinds is not None and ("conversion" not in kinds or "response" in kinds)


def record_lines(
    uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions
) -> Iterator[bytes | Doubt]:
    pages, counts = 0, Counter[str]()
    try:
        for record in warc_records(blocks):
            try:
                yield _line(record, options, counts)
                pages += 1
            except _NotAPage as other:
                counts[f"{NOT_A_PAGE}{other}"] += 1
    except BrokenFraming as error:
        raise DamagedSource(uri, f"after page {pages:,}, {error}") from None
    yield from (count_doubt(name, count) for name, count in counts.items())
    if not pages:
        yield b"\n"  # The scan would pass over a source with no lines, and so over its counts.


def _line(record: WarcRecord, options: ReadOptions, counts: Counter[str]) -> bytes:
    head, start = _head_of_page(record)
    fields = {name: record.headers[key] for name, key in FIELDS.items() if key in record.headers}
    if (url := fields.get("url", "")).startswith("<") and url.endswith(">"):  # WARC 1.0 required them.
        fields["url"] = url[1:-1]
    limit, too_large = html.size_limit(options)
    try:
        if head.size == _LONGEST_HEAD:
            raise BrokenBody("its HTTP headers do not end")
        if (stored := record.length - head.size) > limit:
            raise BrokenBody(too_large)
        if len(body := decode_body(start + record.read(limit), head, limit)) > limit:
            raise BrokenBody(too_large)
    except BrokenBody as error:
        return rejection_line(str(error), fields.get("url") or fields.get("id", ""))
    if html.is_binary(body) or (_media_type(head) in _VAGUE_TYPES and not _has_tags(body)):
        raise _NotAPage("other content types")
    if record.headers.keys() & {"warc-truncated", "warc-segment-number"} or head.promises_more_than(stored):
        counts[CUT_SHORT] += 1
    return html.page_line(fields, html.decode(body, head.headers.get("content-type")))


def _head_of_page(record: WarcRecord) -> tuple[Head, bytes]:
    """The headers, and the start of the body. Raises _NotAPage early, so other bodies are not read."""
    if record.kind not in ("response", "resource"):
        raise _NotAPage(_OTHER_RECORDS.get(record.kind, "other records"))
    start = record.read(_LONGEST_HEAD)
    head = parse_head(start) or Head(200, {"content-type": record.headers.get("content-type", "")})
    if head.status not in (200, 201, 202, 203):
        raise _NotAPage({3: "redirects", 4: "errors", 5: "errors"}.get(head.status // 100, "other statuses"))
    kind = _media_type(head)
    if "html" not in kind and kind not in _VAGUE_TYPES:
        raise _NotAPage("images" if kind.startswith("image/") else "other content types")
    return head, start[head.size :]


def _has_tags(body: bytes) -> bool:
    """Whether the body begins like HTML. Zero bytes are dropped, so that tags in UTF-16 match too."""
    return bool(_TAG.search(body[:_SNIFFED].replace(b"\0", b"")))


def _media_type(head: Head) -> str:
    return head.headers.get("content-type", "").partition(";")[0].strip().lower()
