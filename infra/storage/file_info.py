"""What is known of a file without reading it, and what stands in where a server tells too little."""

import hashlib
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from ..sizes import MB

# A file with no version is downloaded whenever its fingerprint is needed, but only up to this size.
LARGEST_HASHED = 16 * MB
_UNKNOWN = "unknown"


@dataclass(frozen=True)
class FileInfo:
    uri: str
    size: int
    fingerprint: str  # changes when the content does, unless `hides_changes`
    modified: float
    # The rest is set only for the sources of a run, and `SourceEntry` explains the first two.
    known_as: str | None = None
    sample: str | None = None
    is_archived: bool = False  # The file is gone, and the output has what is left of it.

    @property
    def name(self) -> str:
        return self.known_as or self.uri

    @property
    def hides_changes(self) -> bool:
        return self.fingerprint == f"{self.size}-{_UNKNOWN}"


def remote_info(
    uri: str, size: int | None, version: str | None, download: Callable[[], Iterable[bytes]]
) -> FileInfo:
    """Describe a file by the size and the version that its server gave, or else by its content."""
    if size is None or (not version and size <= LARGEST_HASHED):
        size, digest = 0, hashlib.sha256()
        for block in download():
            size += len(block)
            digest.update(block)
        version = digest.hexdigest()[:32]
    # The time matters only for files that a run wrote, and these locations are only read.
    return FileInfo(uri, size, f"{size}-{version or _UNKNOWN}", 0)
