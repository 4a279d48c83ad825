"""Text for people to read, in a terminal or on a page."""

import re

_UNSAFE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069\ud800-\udfff]")


def printable(text: str) -> str:
    """Spell out control characters, the marks that reorder a line, and surrogates, which UTF-8 lacks."""
    return _UNSAFE.sub(lambda found: ascii(found[0])[1:-1], text)


def one_line(text: str) -> str:
    """Like `printable`, but line breaks are spelled out too."""
    return printable(text).replace("\n", r"\n")


def code_span(line: str) -> str:
    """Markdown that shows a line of `printable` text as it is, even if that has backticks."""
    fence = "`" * (1 + max(map(len, re.findall("`+", line)), default=0))
    return f"{fence} {line} {fence}" if "`" in line or not line else f"`{line}`"
