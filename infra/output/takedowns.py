"""`takedowns/`: a file for each `shardwise remove`, with a line for each record. No line holds any text."""

from collections.abc import Iterable, Iterator, Sequence

import msgspec

from .. import storage
from ..errors import InputError
from ..formats.streams import as_file
from .folder import Place, published_name
from .manifest import TAKEDOWNS, FileEntry, Manifest

# What `removed/` says of a record that was taken down.
STEP, REASON = "takedown", "taken down"

_SUFFIX = "jsonl"


class TakenDown(msgspec.Struct, omit_defaults=True):
    """How one record is recognised. Its text has several forms: as read, as masked and as published."""

    id: str
    source: str
    record: int
    fields: str | None = None  # The names of the fields that were its text. None if that could not be read.
    shares_id: bool = False  # A record of its source that was not taken down has the same id.
    url: bytes | None = None  # A hash of its URL.
    hashes: list[bytes] = []  # Of the forms, or of a rejected record's excerpt.
    openings: list[int] = []  # Hashes of the forms' first letters, which excerpts are searched for.
    minhashes: list[bytes] = []
    threshold: float = 1  # The similarity to one of the `minhashes` that makes a copy.
    vectors: dict[str, bytes] = {}  # By their `lasting_key`.


def write_file(uri: str, number: int, records: Sequence[TakenDown]) -> FileEntry:
    """Write the file at `uri`, and return how the manifest lists it. `number` is that in the history."""
    with storage.Sink(uri, durable=True) as sink:
        for record in records:
            sink.write(msgspec.json.encode(record) + b"\n")
    path = _path(number, sink.checksum)
    return FileEntry(path=path, records=len(records), size=sink.size, checksum=sink.checksum)


def list_files(output: str, manifest: Manifest | None) -> list[FileEntry]:
    """The files of all takedowns, the oldest first. It fails unless they are all intact.

    A file counts even if the manifest lacks it, since a manifest may have been deleted or restored.
    """
    listed = {entry.path: entry for entry in manifest.takedowns} if manifest else {}
    names = storage.names(storage.join(output, TAKEDOWNS))
    present = {f"{TAKEDOWNS}/{name}" for name in names if name[0].isdecimal() and name.endswith(_SUFFIX)}
    files = []
    for path in sorted(listed.keys() | present):
        uri, number = storage.join(output, path), storage.name_of(path).partition("-")[0]
        checksum = storage.checksum(uri) if path in present else ""
        if not (checksum and number.isdecimal() and path == _path(int(number), checksum)):
            raise InputError(
                f"{uri} is {'damaged' if checksum else 'missing'}. Without it, records that were taken down "
                "would be published again. Restore it from a backup, or make a new output and repeat "
                "`shardwise remove` there."
            )
        files.append(listed.get(path) or _entry(uri, path, checksum))
    return files


def read_files(output: str, files: Iterable[FileEntry]) -> Iterator[TakenDown]:
    decoder = msgspec.json.Decoder(TakenDown)
    for file in files:
        yield from map(decoder.decode, as_file(storage.read_blocks(storage.join(output, file.path))))


def _path(number: int, checksum: str) -> str:
    return f"{TAKEDOWNS}/{published_name(Place(number, 0), checksum, _SUFFIX)}"


def _entry(uri: str, path: str, checksum: str) -> FileEntry:
    content = storage.read_bytes(uri)
    return FileEntry(path=path, records=content.count(b"\n"), size=len(content), checksum=checksum)
