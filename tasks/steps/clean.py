"""The `clean` step: mojibake and control characters."""

import functools
import importlib.metadata
import re
from collections.abc import Callable

from ...infra.shards import Json
from ..step import Tally, TextEditStep

# The byte-order mark, and every control character except tab, line feed, form feed and carriage return.
_CONTROL = re.compile("[\x00-\x08\x0b\x0e-\x1f\x7f-\x9f\ufeff]")
_BORDER = re.compile(r"[!-~]")  # A long line can be cut before one of these without splitting mojibake.
# ftfy is slow, so it sees only the line around a suspect, and of a long line only this much on either side.
_REACH = 1000
_AT_ONCE = 1 << 20  # A longer text is cleaned in parts of at most this many characters.


class Clean(TextEditStep):
    """Repair mojibake and remove control characters. Quotes, widths, entities and spacing stay."""

    name = "clean"
    hides = False

    def cache_data(self) -> Json:
        return importlib.metadata.version("ftfy")

    def load(self) -> dict[str, int]:
        _suspect()
        _prefilter()("")  # This loads the kernel.
        return {}

    def edit(self, text: str, tally: Tally) -> str:
        return _clean_part(text, tally) if len(text) <= _AT_ONCE else _clean_long(text, tally)

    def redact(self, excerpt: str, cut: bool) -> str:
        if len(excerpt) > _AT_ONCE:
            return _clean_long(excerpt, Tally())
        return _clean(excerpt, Tally())  # Unlike `edit`, this does not import Numba.


def _clean_long(text: str, tally: Tally) -> str:
    # Python appends to a string in place, so a huge text is held twice this way, rather than four times.
    cleaned, changed, found, start = "", False, Tally(), 0
    while start < len(text):
        if (stop := start + _AT_ONCE) < len(text):
            stop = text.rfind("\n", start, stop) + 1 or text.rfind(" ", start, stop) + 1 or stop
        part = _clean_part(text[start:stop], found)
        if found and not changed:
            cleaned, changed = text[:start], True
        if changed:
            cleaned += part
        start = stop
    tally.update(found.keys())
    return cleaned if changed else text


def _clean_part(text: str, tally: Tally) -> str:
    return _clean(text, tally, *_prefilter()(text))


def _clean(text: str, tally: Tally, may_have_mojibake: bool = True, may_have_controls: bool = True) -> str:
    if may_have_mojibake and (repaired := _repair(text)) is not text:
        tally["texts with mojibake"] += 1
        text, may_have_controls = repaired, True
    if not (may_have_controls and _CONTROL.search(text)):
        return text
    from ftfy.fixes import remove_terminal_escapes

    tally["texts with control characters"] += 1
    # Word processors write a vertical tab for a line break: without it two words would join.
    return _CONTROL.sub("", remove_terminal_escapes(text).replace("\v", "\n"))


@functools.cache
def _prefilter() -> Callable[[str], tuple[bool, bool]]:
    """A function that tells whether `_suspect`, and whether `_CONTROL`, may find anything in a text.

    It is far quicker than they are, and rules out both for most texts in the Latin script.
    """
    import numpy as np

    from ..kernels.text.damage import CONTROL, MOJIBAKE, PADDING, possible_damage

    def prefilter(text: str) -> tuple[bool, bool]:
        flags = possible_damage(np.frombuffer(text.encode(errors="surrogatepass") + PADDING, np.uint8))
        return bool(flags & MOJIBAKE), bool(flags & CONTROL)

    return prefilter


@functools.cache
def _suspect() -> re.Pattern[str]:
    """A pattern that finds possible mojibake: two first bytes of a UTF-8 sequence, read in a code page.

    `_prefilter` must let through every text in which this finds something.
    """
    from ftfy.chardata import CHARMAP_ENCODINGS

    def shown(codes: range) -> str:
        characters = {character for page in CHARMAP_ENCODINGS for character in bytes(codes).decode(page)}
        return re.escape("".join(sorted(characters)))

    first, second = shown(range(0xC2, 0xF5)), shown(range(0x80, 0xC0))
    # It also finds Windows-1252 read as Latin-1, and a no-break space as second byte that became a space.
    return re.compile(f"[{first}\x80-\x9f](?:[{second}]|(?<=[\x80-\x9f])|(?<=[ÂÃ]) )")


def _repair(text: str) -> str:
    """Repairs the mojibake in a text. Returns the same object if there is none."""
    pieces: list[str] = []
    search, copied, seen = _suspect().search, 0, 0
    while suspect := search(text, seen):
        import ftfy

        at = suspect.start()
        start = max(seen, at - _REACH)
        start = text.rfind("\n", start, at) + 1 or start
        if (seen := text.find("\n", at, at + _REACH)) < 0:
            border = _BORDER.search(text, at + _REACH, at + 64 * _REACH)
            seen = border.start() if border else min(len(text), at + 64 * _REACH)
        line = text[start:seen]
        # Where bytes were lost there is nothing to restore, and guessing would destroy the rest.
        if (fixed := ftfy.fix_encoding(line, replace_lossy_sequences=False)) != line:
            pieces += text[copied:start], fixed
            copied = seen
    return "".join([*pieces, text[copied:]]) if pieces else text
