"""A hash of parts of a local file, which tells apart files that have the same size and modification time."""

from dataclasses import replace

import xxhash

from .addresses import is_local, is_s3, name_of
from .file_info import FileInfo
from .files import read_ranges

_PIECES = 16
_PIECE_BYTES = 16 << 10


def sample_hash(file: FileInfo) -> str | None:
    """Hash all of a small file, or evenly spaced pieces of a larger one that include its start and end.

    A remote file gets none, since its server gives a hash or a tag.
    """
    if not is_local(file.uri):
        return None
    starts, length = [0], file.size
    if file.size > _PIECES * _PIECE_BYTES:
        length = _PIECE_BYTES
        starts = [(file.size - length) * n // (_PIECES - 1) for n in range(_PIECES)]
    pieces = read_ranges(file.uri, starts, [start + length for start in starts])
    return xxhash.xxh3_64_hexdigest(b"".join(pieces))


def movable(file: FileInfo) -> FileInfo:
    """Identify a step's own file by its name and content, so that moving it does not repeat the scan."""
    if not (is_local(file.uri) or is_s3(file.uri)):  # Other servers may give two files one fingerprint.
        return file
    return replace(file, known_as=name_of(file.uri), sample=sample_hash(file))
