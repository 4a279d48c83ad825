"""Replacing README.md without losing what a person wrote into it.

A closing line ends the card and holds its checksum. Text below that line is the user's, and stays. A file
whose upper part is not as Shardwise left it is saved under another name first.
"""

import hashlib
import re

from .. import storage

CARD = "README.md"

_CLOSING = b"<!-- Each run of Shardwise rewrites the part above (%b). What you add below is kept. -->\n"
_CLOSING_LINE = re.compile(
    b"^" + re.escape(_CLOSING[:-1]).replace(b"%b", b"([0-9a-f]{16})") + rb"(\r?\n|\Z)", re.MULTILINE
)


def install_card(folder: str, card: bytes, scratch: str) -> str | None:
    """Write the card into `folder`. It is safe to repeat.

    Returns the name under which the user's version was saved, if there was one.
    """
    old, saved = _read_file(folder), None
    closing = _CLOSING_LINE.search(old)
    if old and not (closing and closing[1] == _checksum(old[: closing.start()])):
        saved = f"README-{_checksum(old).decode()[:8]}.md"
        storage.write_bytes(storage.join(folder, saved), old, scratch)
    new = card + _CLOSING % _checksum(card) + (old[closing.end() :] if closing else b"")
    if new != old:
        storage.write_bytes(storage.join(folder, CARD), new, scratch)
    return saved


def read_card(folder: str) -> str:
    """The card as Shardwise last wrote it, with any changes by hand. It is empty if there is none."""
    old = _read_file(folder)
    closing = _CLOSING_LINE.search(old)
    return old[: closing.start()].decode(errors="replace") if closing else ""


def _read_file(folder: str) -> bytes:
    uri = storage.join(folder, CARD)
    return storage.read_bytes(uri) if storage.info(uri) else b""


def _checksum(content: bytes) -> bytes:
    return hashlib.sha256(content).hexdigest()[:16].encode()
