"""Plain text as records with one field, `text`. The blocks are UTF-8 with LF line ends."""

import itertools
import re
from collections.abc import Iterable, Iterator

import msgspec

from ..doubts import Doubt
from ..options import ReadOptions
from ..rejection import UNDECODABLE, rejection_line, too_large
from ..streams import BLOCK, as_file

_PADDING = b" \t\r"
# Lines that often stand between documents. A token such as <|endoftext|> raises a doubt at once, while a rule
# such as ----- does so only when it comes a second time.
_TOKEN = (
    rb"<(?:\||\xef\xbd\x9c)[^\n<>']{2,40}>"  # The bar may be the full-width one.
    rb"|(?i:[<\[]{1,3}/?(?:s|eo[sdt]|sep|doc|document|end(?:_?of\w{1,12})?)[>\]]{1,3})"
)
_RULE = (
    rb"[-=*#~_%@+$^|]{2,120}|(?:[-*#] ){2,40}[-*#]|[%\f]"
    rb"|(?:[-=*#]{1,20}|_) ?[A-Z][A-Z_ ]{1,30}(?:[-=*#]{1,20}|_)|END[A-Z_ ]{0,20}"
)
# The look-ahead only saves time, by turning ordinary lines away at their first character.
_MARKER = re.compile(rb"\n(?=[-<[=*#~_%%@+$^|E\f \t])[ \t]*(?:(%b)|(%b))[ \t\r]*(?=\n)" % (_TOKEN, _RULE))
_LONGEST_MARKER = 200
_MOST_RULES = 1000


def record_lines(
    uri: str, blocks: Iterator[bytes], layout: None, options: ReadOptions
) -> Iterator[bytes | Doubt]:
    """A line of JSON for each text. A text that is too large is rejected without being held whole."""
    limit = options.max_record_size
    doubts: list[Doubt] = []

    def is_blank(text: bytes) -> bool:
        return len(text) <= limit and not text.strip()  # Of a longer one, only the start is known.

    texts: Iterable[bytes]
    if options.text_separator:
        texts = _documents(blocks, options.text_separator.encode(), limit, doubts)
    elif options.text_unit == "file":
        texts = [joined(blocks, b"", limit)]
    elif options.text_unit == "paragraph":
        runs = itertools.groupby(lines_of(_watch_markers(blocks, False, doubts), limit), is_blank)
        texts = (joined(lines, b"\n", limit) for blank, lines in runs if not blank)
    else:
        texts = lines_of(_watch_markers(blocks, True, doubts), limit)
    for text in texts:
        if doubts:
            yield doubts.pop()
        if len(text) > limit:
            yield rejection_line(too_large(limit), text)
        else:
            yield text_line(text, {}) if text.strip() else b"\n"
    yield from doubts


def text_line(text: bytes, fields: dict[str, str]) -> bytes:
    """The staged line for a text, which follows the other fields."""
    try:
        return msgspec.json.encode({**fields, "text": text.decode()}) + b"\n"
    except UnicodeDecodeError:
        return rejection_line(UNDECODABLE, text)


def lines_of(blocks: Iterator[bytes], limit: int) -> Iterator[bytes]:
    """Each line without its end. A line that is longer than `limit` is cut to `limit + 1` bytes."""
    file = as_file(blocks)
    while line := file.readline(limit + 1):
        rest = line
        while rest and not rest.endswith(b"\n"):
            rest = file.readline(BLOCK)
        yield line.removesuffix(b"\n")


def joined(pieces: Iterable[bytes], separator: bytes, limit: int) -> bytes:
    """Join the pieces, without empty ones at the start. The text stops growing once it exceeds `limit`."""
    text = bytearray()
    for piece in pieces:
        if len(text) <= limit:
            text += separator + piece if text else piece
    return bytes(text)


def _documents(blocks: Iterator[bytes], marker: bytes, limit: int, doubts: list[Doubt]) -> Iterator[bytes]:
    """The texts between marker lines, without the empty lines at their ends."""
    markers = documents = 0
    watch_inside = bool(re.fullmatch(_TOKEN, marker))  # A rule such as --- also occurs in ordinary text.
    lines = lines_of(blocks, max(limit, len(marker) + _LONGEST_MARKER))
    for is_marker, run in itertools.groupby(lines, lambda line: line.strip(_PADDING) == marker):
        if is_marker:
            markers += 1
            continue
        text = joined(run, b"\n", limit)
        if len(text) > limit or text.strip():
            documents += 1
            if watch_inside and marker in text:
                watch_inside = False
                doubts.append(Doubt("marker inside a line"))
            yield text if len(text) > limit else text.rstrip(b"\n")
    if documents and not markers:
        doubts.append(Doubt("no markers"))


def _watch_markers(blocks: Iterator[bytes], with_rules: bool, doubts: list[Doubt]) -> Iterator[bytes]:
    """Pass the blocks on, and add a doubt at the first sign that marker lines divide the text."""
    rules: set[bytes] = set()
    last_line = b"\n"
    for block in itertools.chain(blocks, [b""]):
        window = last_line + (block or b"\n")
        for token, rule in _MARKER.findall(window):
            if token or (with_rules and rule in rules):
                doubts.append(Doubt("markers", (token or rule).decode(errors="replace").replace("\f", "\\f")))
                yield block
                yield from blocks
                return
            if len(rules) < _MOST_RULES:
                rules.add(rule)
        last_line = window[-_LONGEST_MARKER:]
        last_line = last_line[max(last_line.rfind(b"\n"), 0) :]
        yield block
