"""From a source's bytes to UTF-8. What cannot be decoded stays invalid, so only its record is rejected."""

import codecs
import itertools
from collections.abc import Iterator

# A lone surrogate takes the place of bytes that cannot be decoded, and becomes invalid UTF-8 in turn.
codecs.register_error("shardwise.mark", lambda error: ("\udcff", getattr(error, "end", 0)))

_MARKS = {
    "utf-8": (codecs.BOM_UTF8,),
    "utf-32": (codecs.BOM_UTF32_LE, codecs.BOM_UTF32_BE),  # The first begins as a mark of UTF-16 does.
    "utf-16": (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE),
}
# chardet takes ASCII for a code page if it has page breaks, record marks or the end mark of DOS.
_CONTROLS_AS_SPACES = bytes.maketrans(b"\v\f\x1a\x1e", b"    ")


def find_encoding(head: bytes, named: str | None) -> str:
    """The codec for a file with this start: the one that the user named, or else chardet's choice."""
    if named in ("utf-16", "utf-32"):
        # These codecs take the byte order from a mark, and fail without one.
        marks = tuple("\ufeff".encode(f"{named}-{order}") for order in ("le", "be"))
        return named if head.startswith(marks) else f"{named}-le"
    if named:
        return named
    import chardet  # Workers have no use for it.

    # With the code pages of DOS, old Macs and mainframes as candidates, Windows-1252 is often mistaken.
    era = chardet.EncodingEra.MODERN_WEB
    head = head.translate(_CONTROLS_AS_SPACES)
    found = chardet.detect(head, encoding_era=era, max_bytes=len(head), compat_names=False)["encoding"]
    return "utf-8" if found in (None, "ascii", "utf-8-sig") else found


def contradiction(data: bytes, encoding: str) -> str | None:
    """The Unicode encoding that these bytes of a file plainly have, if that is not `encoding`.

    An encoding that the user named still wins, with a warning. One that a web page declares does not.
    """
    for family, marks in _MARKS.items():
        if data.startswith(marks):
            return None if encoding.startswith(family) else family.upper()
    if encoding == "utf-8":
        return None
    if encoding.startswith(("utf-16", "utf-32")):
        # In these, every space and line end has a zero byte.
        return "UTF-8 or a code page" if b"\0" not in data and b" " in data and b"\n" in data else None
    beyond_ascii = len(data) - len(data.decode("ascii", "ignore"))
    invalid = len(data) - len(data.decode("utf-8", "ignore").encode())
    # The accents of a code page seldom happen to form valid UTF-8.
    return "UTF-8" if beyond_ascii and 4 * invalid <= beyond_ascii else None


def to_utf8(blocks: Iterator[bytes], encoding: str) -> Iterator[bytes]:
    """The same text without a byte-order mark, in blocks that never split a CR from its LF."""
    if encoding != "utf-8":
        texts = codecs.iterdecode(blocks, encoding, "shardwise.mark")
        blocks = (text.encode(errors="surrogatepass") for text in texts)
    first = held = b""
    while len(first) < len(codecs.BOM_UTF8) and (block := next(blocks, b"")):
        first += block
    for block in itertools.chain([first.removeprefix(codecs.BOM_UTF8)], blocks):
        last_cr = b"\r" if block.endswith(b"\r") else b""  # It waits for the next block.
        block, held = held + block, last_cr
        if block := block.removesuffix(held):
            yield block
    if held:
        yield held


def with_lf(blocks: Iterator[bytes], lone_cr: bool) -> Iterator[bytes]:
    """Turn CRLF into LF, and with `lone_cr` a CR by itself too."""
    for block in blocks:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
            if lone_cr:
                block = block.replace(b"\r", b"\n")
        yield block


def with_last_line_ended(blocks: Iterator[bytes]) -> Iterator[bytes]:
    block = b"\n"
    for block in blocks:
        yield block
    if not block.endswith(b"\n"):
        yield b"\n"
