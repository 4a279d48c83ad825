"""An HTML file as one record, with the field `html`."""

import re
from collections.abc import Iterator, Mapping

import msgspec

from ...sizes import MB, format_size
from ..options import ReadOptions
from ..registry import PAGE_FIELD
from ..rejection import rejection_line, too_large
from ..text.plain_text import joined

# A page is held in several copies before the scan, where it could not be rejected for killing its worker.
_LARGEST_PAGE = 32 * MB
_START = re.compile(
    r"\s*+(<\?xml[^>]*+>\s*+)?(<!--(?>.*?-->)\s*+)*+<(!doctype\s+html|html|head|body)[\s>]", re.I | re.DOTALL
)


def recognises(head: str) -> bool:
    return bool(_START.match(head))


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    limit, reason = size_limit(options)
    if len(page := joined(blocks, b"", limit)) > limit:
        yield rejection_line(reason, page)
    else:
        yield page_line({}, page.decode(options.encoding, "replace") if options.encoding else decode(page))


def size_limit(options: ReadOptions) -> tuple[int, str]:
    """The most bytes that a page may have, and the reason for rejecting a larger one."""
    if options.max_record_size < _LARGEST_PAGE:
        return options.max_record_size, too_large(options.max_record_size)
    return _LARGEST_PAGE, f"a page of more than {format_size(_LARGEST_PAGE)}"


def decode(page: bytes, content_type: str | None = None) -> str:
    """As a browser does: by the byte-order mark, the HTTP header, the page's own tag, or else its bytes."""
    from w3lib.encoding import html_to_unicode

    return html_to_unicode(content_type, page)[1]


def page_line(fields: Mapping[str, str], html: str) -> bytes:
    return msgspec.json.encode({**fields, PAGE_FIELD: html}) + b"\n"
