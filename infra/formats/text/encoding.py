"""From a source's bytes to UTF-8. What cannot be decoded stays invalid, so only its record is rejected."""

import codecs
import re
from collections.abc import Iterator

from ...errors import InputError

UNDECIDED = "ascii"  # only ASCII has been seen so far, and the first other byte decides

_MARKS = {
    codecs.BOM_UTF8: "utf-8",
    codecs.BOM_UTF32_LE: "utf-32-le",
    codecs.BOM_UTF32_BE: "utf-32-be",
    codecs.BOM_UTF16_LE: "utf-16-le",
    codecs.BOM_UTF16_BE: "utf-16-be",
}
# One valid sequence alone proves little: Windows-1252 makes them by chance, as in "Gruß“".
_SURELY_UTF8 = re.compile(
    rb"[\xc2\xc3][\x80-\xbf]|\xe2[\x80-\x82][\x80-\xbf]|\xf0\x9f[\x80-\xbf]{2}"
    rb"|(?:[\xc4-\xdf][\x80-\xbf]|[\xe0-\xef][\x80-\xbf]{2}){2}"
)
# Read as Windows-1252, other code pages give whole words of accents, or symbols and capitals inside words.
_NOT_WESTERN = re.compile(
    rb"[\xc0-\xff][\x80-\xff]{3,}|(?:[\x81-\x83][\x40-\xfc]){2,}"
    rb"|(?<=[A-Za-z])[\x81-\x84\x86-\x8b\x8d-\x90\x9d\x9f\xa1-\xac\xb1\xb3\xb6\xb9\xbc-\xbf](?=[a-z])"
    rb"|(?<=[a-z])[\xc0-\xd6](?=[a-z])"
)
_ASCII = bytes(range(128))

codecs.register_error("shardwise.mark", lambda error: ("\udcff", getattr(error, "end", 0)))


def marked_encoding(head: bytes) -> str | None:
    """The encoding that a byte-order mark names, or UTF-16 if the pattern of zero bytes shows it."""
    if marked := next((name for mark, name in _MARKS.items() if head.startswith(mark)), None):
        return marked
    head = head[:4096]
    even, odd = head[0::2].count(0), head[1::2].count(0)
    # Other scripts have few zero bytes, but then they cannot pass for UTF-8 with a stray NUL.
    foreign = max(even, odd) > 2 and (_invalid_bytes(head) or re.search(rb"[\x01-\x08\x0e]", head))
    if max(even, odd) > max(4 * min(even, odd), len(head) // (400 if foreign else 8)):
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def is_surely_utf8(data: bytes) -> bool:
    """Whether there is positive evidence of UTF-8, allowing for a few damaged bytes."""
    return 4 * len(_SURELY_UTF8.findall(data)) >= max(_invalid_bytes(data), 1)


def guess_encoding(uri: str, data: bytes) -> str:
    """UTF-8 or Windows-1252, for the formats that spreadsheets and editors write in either."""
    if not _invalid_bytes(data):
        return UNDECIDED if data.decode(errors="ignore").isascii() else "utf-8"
    if is_surely_utf8(data):
        return "utf-8"
    odd = sum(map(len, _NOT_WESTERN.findall(data)))
    if odd > 1 and 5 * odd > len(data.translate(None, _ASCII)):
        raise InputError(
            f"{uri} is neither UTF-8 nor, by the look of it, Windows-1252. Name its encoding, "
            "as in --set read.encoding=cp1251 (or cp1250, shift_jis, gbk, mac_roman and so on)."
        )
    return "cp1252"


def to_utf8(uri: str, blocks: Iterator[bytes], encoding: str, guessed: bool = False) -> Iterator[bytes]:
    """The same text without a byte-order mark, in blocks that never split a CR from its LF."""
    held = b""
    at_start = True
    for block in _transcode(uri, blocks, encoding, guessed):
        block, held = held + block, b""
        if at_start:
            if codecs.BOM_UTF8.startswith(block):
                held = block.removeprefix(codecs.BOM_UTF8)
                continue
            block, at_start = block.removeprefix(codecs.BOM_UTF8), False
        if block.endswith(b"\r"):
            block, held = block[:-1], b"\r"
        if block:
            yield block
    if held:
        yield held


def with_lf(blocks: Iterator[bytes], lone_cr: bool) -> Iterator[bytes]:
    """Turn CRLF into LF, and with `lone_cr` a CR by itself too."""
    for block in blocks:
        if b"\r" in block:
            block = block.replace(b"\r\n", b"\n")
            block = block.replace(b"\r", b"\n") if lone_cr else block
        yield block


def with_last_line_ended(blocks: Iterator[bytes]) -> Iterator[bytes]:
    block = b"\n"
    for block in blocks:
        yield block
    if not block.endswith(b"\n"):
        yield b"\n"


def _invalid_bytes(data: bytes) -> int:
    # A character that the end of the block cuts in two is not invalid.
    text, used = codecs.utf_8_decode(data, "ignore", False)
    return used - len(text.encode())


def _transcode(uri: str, blocks: Iterator[bytes], encoding: str, guessed: bool) -> Iterator[bytes]:
    decoder = None
    for block in blocks:
        if guessed and encoding == UNDECIDED and not block.isascii():
            block += next(blocks, b"")  # the evidence may have only just begun
            encoding = guess_encoding(uri, block)
            if encoding == UNDECIDED:  # the file ends with half of a UTF-8 character, or with a whole "é"
                encoding = "cp1252"
        elif guessed and encoding == "cp1252" and is_surely_utf8(block):
            raise InputError(
                f"{uri} mixes Windows-1252 with UTF-8. Save it in one encoding, or reject the records "
                "that are not UTF-8 with --set read.encoding=utf-8."
            )
        if encoding in ("utf-8", UNDECIDED):
            yield block
        else:
            decoder = decoder or codecs.getincrementaldecoder(encoding)("shardwise.mark")
            yield decoder.decode(block).encode(errors="surrogatepass")
    if decoder:
        yield decoder.decode(b"", final=True).encode(errors="surrogatepass")
