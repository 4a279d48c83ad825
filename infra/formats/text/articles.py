"""Articles between `<doc ...>` and `</doc>` lines, as WikiExtractor writes them."""

import html
import re
from collections.abc import Iterator

from ...errors import DamagedSource
from ..options import ReadOptions
from ..rejection import UNDECODABLE, rejection_line, too_large
from .plain_text import joined, lines_of, text_line

_OPENING = re.compile(rb'\s*(?:\xef\xbb\xbf)?<doc((?: +\w+=".*")?) *>\s*')
_CLOSING = b"</doc>"
# A title may hold quotes that are not escaped, so a value ends only where the next attribute or the tag does.
_ATTRIBUTE = re.compile(r'(\w+)="(.*?)"(?= +\w+="|$)')


def recognises(head: str) -> bool:
    # With other attributes or none, the tag is as likely to be the root of an XML file.
    return bool(re.match(r'\s*<doc +(\w+=".*" +)?(id|url|title)=".*" *>[ \t\r]*\n', head))


def record_lines(uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions) -> Iterator[bytes]:
    """The attributes become fields, and the lines between the tags become `text`."""
    limit = options.max_record_size
    lines = lines_of(blocks, limit)
    number = 0
    for line in lines:
        if not line.strip():
            continue
        number += 1
        if not (tag := _OPENING.fullmatch(line)):
            yield rejection_line("a line outside <doc> and </doc>", line)
            continue
        text = joined(_body(uri, lines, number), b"\n", limit)
        try:
            fields = {name: html.unescape(value) for name, value in _ATTRIBUTE.findall(tag[1].decode())}
        except UnicodeDecodeError:
            yield rejection_line(UNDECODABLE, line)
            continue
        too_long = len(text) > limit
        yield rejection_line(too_large(limit), text) if too_long else text_line(text.rstrip(b"\n"), fields)


def _body(uri: str, lines: Iterator[bytes], number: int) -> Iterator[bytes]:
    for line in lines:
        if line.strip() == _CLOSING:
            return
        if _OPENING.fullmatch(line):
            break
        yield line
    raise DamagedSource(uri, f"article {number:,} is cut short, or lacks its </doc> line")
