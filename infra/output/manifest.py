"""`manifest.json`: which files make up an output, and how they were made. Unlisted files do not count."""

import itertools
import json
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import BaseModel, Field, ValidationError, WrapSerializer, WrapValidator

from .. import storage
from ..errors import InputError
from ..packed import Packed
from ..storage.json_stream import discard, read_object

FORMAT_VERSION = 2  # The latest. See `Manifest.lowest_format_version`.
NAME = "manifest.json"
TAKEDOWNS = "takedowns"
FOLDERS = ("data", "removed", "rejected", "index", "tokens", "cuts", "history", TAKEDOWNS)
SPLITS = ("train", "validation", "test")
# In a step's tally: the records that it removed with a reference as their twin.
OF_REFERENCES = "duplicates of references"

_ENTRIES_AT_ONCE = 1000

Entry = TypeVar("Entry")
# An entry for each input file. Callers of `curate` get a list. Inside Shardwise it may be a `Packed` instead,
# whose entries are checked already, so only read it.
_Entries = Annotated[
    list[Entry],
    WrapValidator(lambda entries, check: entries if isinstance(entries, Packed) else check(entries)),
    WrapSerializer(lambda entries, dump: dump(list(entries))),
]


class Counts(BaseModel):
    read: int = 0
    kept: int = 0
    removed: int = 0
    rejected: int = 0


class Totals(BaseModel):
    """The kept records of one split, or those of them that have one source or language."""

    records: int
    tokens: int | None = None  # Set if there are token files.
    loss_tokens: int | None = None  # Set if they have masks: the tokens to which the loss applies.


class SourceEntry(BaseModel):
    uri: str
    size: int
    fingerprint: str
    format: str | None = None
    text: str | None = None  # The names of the fields that were read as the text.
    counts: Counts = Field(default_factory=Counts)
    damaged: str | None = None  # If the source was left out as damaged, what is wrong with it.
    totals: dict[str, Totals] = Field(default_factory=dict)  # By split, if the output has splits or tokens.
    known_as: str | None = None  # Its `name`, if that is not its `uri`, as after a move.
    sample: str | None = None  # The `sample_hash` of a local file.
    archived: int | None = None  # If it is gone but stays published: an index into `Manifest.archived`.

    @property
    def name(self) -> str:
        """What the audit, the ids and the cache call it: the address at which the output first saw it."""
        return self.known_as or self.uri


class Settings(BaseModel):
    """The settings under which the records of an archived source were kept or removed."""

    recipe: dict[str, Any]  # A part of the recipe.
    versions: dict[str, str]  # As in `Manifest`.


class SkippedEntry(BaseModel):
    uri: str
    reason: str


class StepEntry(BaseModel):
    name: str
    removed: int = 0
    seconds: float | None = None  # Set only for steps that run inside the scan.
    capped_buckets: int | None = None  # Set only for steps that match records with each other.
    tally: dict[str, int] = Field(default_factory=dict)  # The step's own counts, such as records changed.


class FileEntry(BaseModel):
    path: str  # relative to the output folder
    records: int
    size: int
    checksum: str  # ALGORITHM:HEX
    split: str | None = None  # Set for a data file of a split, and for the files that describe it.


class TokenizerEntry(BaseModel):
    name: str
    checksum: str  # of tokenizer.json
    dtype: str  # of the ids in tokens/
    vocab_size: int  # the highest id plus one
    eos: str
    eos_id: int
    special_ids: list[int]
    sentence_end_ids: list[int]
    chat_template: bool  # Whether the tokenizer has a chat template.
    mask: Literal["assistant"] | None = None  # If it is set, each .bin has a .mask beside it.
    tokens: int = 0
    forced_cuts: int = 0  # Cuts in long texts that may have changed the ids, as no safe place was found.
    refused_chats: int = 0  # Chats that the template refused, which were tokenized as plain text.
    incomplete_chats: int = 0  # Chats of which a part is not in the tokens. The next five count those parts.
    missing_turns: int = 0
    missing_calls: int = 0
    missing_tool_lists: int = 0
    missing_reasoning: int = 0
    missing_attachments: int = 0
    preference_pairs: int = 0  # Records whose rejected answer is not in the tokens.
    joined_examples: int = 0  # Examples that are not chats, whose fields were joined as plain text.
    spelled_special_tokens: int = 0  # Records that spell out a special token, which was encoded as text.
    loss_tokens: int = 0  # Tokens whose mask is 1. This and the next three are 0 without `mask`.
    unmasked_records: int = 0  # Records whose mask is all zeros: the next two, and those that are no chats.
    unmasked_chats: int = 0  # Chats whose mask could not be established.
    unanswered_chats: int = 0  # Chats without an assistant's turn to learn from.


class RunEntry(BaseModel):
    bytes_scanned: int = 0
    splits: int = 0
    worker_deaths: int = 0
    seconds: float = 0
    output: str | None = None  # Where the output was, by which the next run notices a move.
    work: str | None = None  # Its folder inside a given work folder, where a takedown must clean up too.
    number: int = 0  # Runs count from 1. It is 0 in the manifest of a release that kept no history.
    time: str | None = None  # When it published, in UTC.
    # The records that it published, unpublished, and published with other content. None means unknown.
    added: int | None = None
    dropped: int | None = None
    changed: int | None = None
    idle: int = 0  # How many runs in a row, up to this one, changed nothing. They have no file in `history`.


class Manifest(BaseModel):
    tool: Literal["shardwise"] = "shardwise"
    format_version: int = FORMAT_VERSION
    recipe: dict[str, Any]
    # For each record step and for the references: a hash that also changes with their files and code.
    versions: dict[str, str] = {}
    archived: list[Settings] = []
    output_format: str
    counts: Counts
    steps: list[StepEntry]  # Those of the recipe, and then anything else that the audit names as a step.
    run: RunEntry
    sources: _Entries[SourceEntry]
    skipped: _Entries[SkippedEntry]
    references: _Entries[SourceEntry] = []  # Their `rejected` are the records that could not be compared.
    data: list[FileEntry]
    removed: list[FileEntry]
    rejected: list[FileEntry]
    index: list[FileEntry]
    tokens: list[FileEntry] = []
    cuts: list[FileEntry] = []  # The `records` of these count cuts, of which a record may have several.
    history: list[FileEntry] = []  # The oldest first. The `records` of these count sources.
    takedowns: list[FileEntry] = []  # The oldest first.
    tokenizer: TokenizerEntry | None = None
    splits: dict[str, int] = {}  # The records of each split that the run asked for, even if there are none.
    totals: dict[str, Totals] = {}  # By split. An output without splits has only "train".
    # By language, and then by split. The commonest come first, and "(other)" and "(unknown)" last.
    languages: dict[str, dict[str, Totals]] = {}

    def lowest_format_version(self) -> int:
        """Releases that know only version 1 can open an output without splits, masks, cuts or takedowns."""
        has_masks = self.tokenizer and self.tokenizer.mask
        return 2 if self.splits or has_masks or self.cuts or self.takedowns else 1

    def beside_data(self, suffix: str) -> list[FileEntry]:
        """The files in `index/` or `tokens/` with this suffix. If there are any, each data file has one."""
        return [entry for entry in (*self.index, *self.tokens) if entry.path.endswith(f".{suffix}")]

    def files(self) -> list[FileEntry]:
        return [entry for folder in FOLDERS for entry in getattr(self, folder)]

    def with_lists(self) -> "Manifest":
        """A copy whose entries are in plain lists, which takes over a kilobyte for each source."""
        return self.model_copy(update={name: list(getattr(self, name)) for name in _LONG_LISTS})

    def blocks(self) -> Iterator[bytes]:
        """The file's content. It is escaped to ASCII, since a file name need not be valid Unicode."""
        short = self.model_dump(exclude=set(_LONG_LISTS))
        for n, name in enumerate(type(self).model_fields):
            yield f'{"," if n else "{"}\n "{name}": '.encode()
            if name in short:
                yield json.dumps(short[name], indent=1).replace("\n", "\n ").encode()
            else:
                yield from _one_on_each_line(getattr(self, name))
        yield b"\n}\n"

    def to_bytes(self) -> bytes:
        return b"".join(self.blocks())


_LONG_LISTS = {
    "sources": lambda entries: Packed(map(SourceEntry.model_validate, entries)),
    "references": lambda entries: Packed(map(SourceEntry.model_validate, entries)),
    "skipped": lambda entries: Packed(map(SkippedEntry.model_validate, entries)),
}


def _one_on_each_line(entries: Sequence[BaseModel]) -> Iterator[bytes]:
    lines = (f"{',' if n else ''}\n  {json.dumps(entry.model_dump())}" for n, entry in enumerate(entries))
    yield b"["
    while block := "".join(itertools.islice(lines, _ENTRIES_AT_ONCE)):
        yield block.encode()
    yield b"\n ]" if entries else b"]"


def read_manifest(uri: str) -> Manifest | None:
    """The manifest at `uri`, or None when there is no such file."""
    if storage.info(uri) is None:
        return None
    try:
        try:
            content = read_object(storage.read_blocks(uri), _LONG_LISTS)
        except ValidationError:  # Its entries may be those of another tool, or of a later format.
            _require_ours(uri, _read_without_long_lists(uri))
            raise
        _require_ours(uri, content)
        return Manifest.model_validate(content)
    except ValueError as error:
        cause = "a field is missing or wrong" if isinstance(error, ValidationError) else str(error)
        raise InputError(
            f"{uri} is damaged ({cause}). Restore it, or delete it and run again to rebuild it. "
            "Only restoring it keeps the records of sources that are gone."
        ) from None


def is_ours(uri: str) -> bool:
    """Whether there is a manifest of Shardwise at `uri`, rather than none or another program's."""
    if storage.info(uri) is None:
        return False
    try:
        content = _read_without_long_lists(uri)
    except ValueError:
        return False
    return isinstance(content, dict) and content.get("tool") == "shardwise"


def _read_without_long_lists(uri: str) -> object:
    return read_object(storage.read_blocks(uri), dict.fromkeys(_LONG_LISTS, discard))


def _require_ours(uri: str, content: object) -> None:
    if not isinstance(content, dict) or content.get("tool") != "shardwise":
        raise InputError(f"{uri} was not written by Shardwise. Choose another output folder.")
    if isinstance(version := content.get("format_version"), int) and version > FORMAT_VERSION:
        raise InputError(f"{uri} has format version {version}. Upgrade Shardwise to open it.")


def published_manifest(output: str) -> Manifest:
    if (manifest := read_manifest(storage.join(output, NAME))) is None:
        raise InputError(f"{output} has no {NAME}: no run has finished there.")
    return manifest
