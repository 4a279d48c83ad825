"""Expands the user's inputs (files, folders and globs) into a list of data files, in input order.

Every list with an item for each file is `Packed`. Sorting and finding repeats take about 200 bytes a file.
"""

import contextlib
import errno
import fnmatch
import itertools
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import xxhash

from .. import storage
from ..errors import InputError
from ..packed import Packed
from . import FileInfo
from .json_stream import discard, read_object
from .layouts import TABLE_MARKS, TableFinder, merged_splits

T = TypeVar("T")

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_DOCUMENT = re.compile(r".*\.(md|markdown|rst)", re.IGNORECASE)
_ASSET = re.compile(r".*\.(png|jpe?g|gif|svg|webp|ico|pdf|html?|css|js|py|ipynb|sh|bat|toml)", re.IGNORECASE)
_PAGE = re.compile(r".*\.html?", re.IGNORECASE)
# Files that list a folder's data: the key that marks one, the key of its list, and the field with a path.
_INDEXES = {
    "manifest.json": ("format_version", "data", "path"),
    "state.json": ("_fingerprint", "_data_files", "filename"),
}
_LONG_LISTS = "sources", "references", "skipped"  # These parts of a manifest are not held in memory.
_NOT_DATA = {
    reason: re.compile(pattern, re.IGNORECASE)
    for reason, pattern in {
        "hidden": r"\..*|__MACOSX|__pycache__|lost\+found|Thumbs\.db|desktop\.ini|\$RECYCLE\.BIN",
        "documentation": r"(README|LICEN[CS]E)([-_.]\w+)?\.(md|rst|txt)|LICEN[CS]E-[A-Z]+"
        r"|(README|LICEN[CS]E|COPYING|NOTICE|CHANGELOG|CITATION|AUTHORS|CONTRIBUTING)(\.(md|rst|txt))?",
        "a job's bookkeeping": r"_(SUCCESS|(common_)?metadata|temporary|spark_metadata|delta_log)"
        r"|_(started|committed)_\d+|.*_\$folder\$|nohup\.out",
        "metadata": r"(dataset_infos?|dataset_dict|dataset-metadata|datapackage|manifest|croissant)\.json",
        "a checksum": r".*\.(crc|md5|sha\d+)|((md5|sha\d+)sums?|checksums?)(\.txt)?",
        "a backup or a temporary file": r"~\$.*|.*~|.*\.(bak|orig|tmp|swp|lock|partial|crdownload)",
        "part of a program": r"Makefile|Dockerfile|requirements\.txt",
        "a recipe or other settings": r".*\.ya?ml",
    }.items()
}


@dataclass(frozen=True)
class Listed:
    info: FileInfo
    named: bool  # the user named this file itself, not a folder or glob that holds it


@dataclass(frozen=True)
class Skipped:
    uri: str
    reason: str


@dataclass(frozen=True)
class Listing:
    files: Sequence[Listed]
    skipped: Sequence[Skipped]
    warnings: list[str]


@dataclass(frozen=True)
class _Entry:
    uri: str
    info: FileInfo | None  # None for a folder, and for what is neither file nor folder
    is_folder: bool
    real: str | None = None  # Its path without symbolic links, if that is another.

    @property
    def name(self) -> str:
        return storage.name_of(self.uri)

    @property
    def identity(self) -> int:
        """A hash of its real path, which is the same by whichever links the entry was reached."""
        return xxhash.xxh3_128_intdigest((self.real or self.uri).encode(errors="surrogatepass"))


class NoFiles(InputError):
    """An input does not exist, or holds no data files."""


class TooManyFiles(Exception):
    """The inputs have more files than the caller has the memory to list."""


def list_inputs(
    inputs: Sequence[str],
    exclude: Sequence[str],
    roots: Sequence[str] | None = None,
    most: int = sys.maxsize,
    with_pages: bool = False,
    on_no_files: Callable[[NoFiles], None] | None = None,
) -> Listing:
    """List the files of every input, leaving out everything inside the folders `exclude`.

    If `roots` is given, a path that leads outside them is refused before it is accessed.
    Raises `TooManyFiles` on finding over `most` files, or a folder with more entries than that.
    `with_pages` says that HTML files are data. For an input without data files, `NoFiles` is raised, or
    passed to `on_no_files` if that is given.
    """
    excluded = tuple(real_path(storage.absolute(folder)).rstrip("/") + "/" for folder in exclude)
    files: Packed[tuple[int, FileInfo]] = Packed()
    skipped: Packed[tuple[int, Skipped]] = Packed()
    seen, named = set[int](), set[int]()
    warnings: list[str] = []
    tables = TableFinder(lambda folder: _is_allowed(folder, roots))
    for given in inputs:
        lister = _InputLister(excluded, roots, tables, most, skipped, with_pages)
        try:
            found = lister.files(given)
            warnings += _check_layout(given, found, lister, tables)
            for entry in found:
                if storage.is_local(entry.uri) and not os.access(entry.uri, os.R_OK):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), entry.uri)
                if (identity := entry.identity) not in seen and entry.info:
                    seen.add(identity)
                    files.append((identity, entry.info))
                if lister.is_named:
                    named.add(identity)
        except NoFiles as error:
            if not on_no_files:
                raise
            on_no_files(error)
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename or given}: {error.strerror or error}. "
                "Check that it can be reached and that you may read it."
            ) from error
        if len(files) + len(skipped) > most:
            raise TooManyFiles
    unread: Packed[Skipped] = Packed()
    for identity, item in skipped:
        if identity not in seen:
            seen.add(identity)
            unread.append(item)
    warnings += storage.source_warnings(info for _, info in files)
    listed = Packed(Listed(info, identity in named) for identity, info in files)
    return Listing(listed, unread, list(dict.fromkeys(warnings)))


def _check_layout(
    given: str, found: Sequence[_Entry], lister: "_InputLister", tables: TableFinder
) -> list[str]:
    """Refuse the files of a table that has a log, unless the user named them. Returns the warnings."""
    uris = Packed(entry.uri for entry in found)
    if table := next(filter(None, map(tables.table_of, uris)), None):
        if lister.is_named:
            return [f"{table} The files that you named are read whole: check that they are the live ones."]
        raise InputError(
            f"{table} Export the table to plain Parquet files with the tool that wrote it, and read those. "
            "Or name each of its live files as an input."
        )
    if splits := merged_splits(uris, (item.uri for item in lister.skipped())):
        return [
            f"{given} holds the splits {', '.join(splits[:-1])} and {splits[-1]}, which are merged into one "
            "output. To keep them apart, give only the files or the folder of one split as the input."
        ]
    return []


def _is_allowed(uri: str, roots: Sequence[str] | None) -> bool:
    return roots is None or any(storage.is_within(uri, root) for root in roots)


class _InputLister:
    """Finds the data files of one input, and records what it skips and why."""

    def __init__(
        self,
        excluded: tuple[str, ...],
        roots: Sequence[str] | None,
        tables: TableFinder,
        most: int,
        skipped: Packed[tuple[int, Skipped]],
        with_pages: bool,
    ) -> None:
        """It appends what it skips to `skipped`, each with its identity."""
        self.is_named = False  # Whether the input is a file itself.
        self._excluded, self._roots, self._tables, self._most = excluded, roots, tables, most
        self._skipped, self._skipped_before = skipped, len(skipped)
        self._with_pages = with_pages
        self._visited: set[tuple[str, int]] = set()

    def skipped(self) -> Iterator[Skipped]:
        return (self._skipped[n][1] for n in range(self._skipped_before, len(self._skipped)))

    def files(self, given: str) -> Sequence[_Entry]:
        if not given:
            raise InputError("An input is empty; give a file, a folder or a glob.")
        uri = self._require_allowed(storage.absolute(given))
        if self._is_excluded(real_path(uri)):
            raise InputError(
                f"The input {uri} lies in this run's output or work folder. Choose another output folder."
            )
        if info := storage.info(uri):
            self.is_named = True
            return [_Entry(uri, info, False, real_path(uri))]
        if storage.is_folder(uri):
            found = self._without_documents(Packed(self._limited(self._folder(uri))))
        elif storage.is_local(uri) and os.path.exists(uri):
            raise InputError(
                f"{given} is a pipe or a device, and a source is read more than once. Save it to a file."
            )
        else:
            found = _sorted(self._limited(self._glob(*_split_glob(uri))), lambda entry: entry.uri)
        if not found:
            examples = ", ".join(
                f"{item.uri} ({item.reason})" for item in itertools.islice(self.skipped(), 3)
            )
            advice = f"Skipped: {examples}. Name a file to have it read." if examples else "Check the path."
            raise NoFiles(f"No data files were found for the input {uri}. {advice}")
        return found

    def _folder(self, folder: str) -> Iterator[_Entry]:
        if not self._first_visit(folder):
            return
        entries = self._entries(folder)
        if (indexed := self._indexed_files(folder, entries)) is not None:
            for uri in indexed:
                if not (info := storage.info(self._require_allowed(uri))):
                    raise InputError(
                        f"{uri} is missing, though the folder's manifest.json or state.json lists it. "
                        "Copy the whole folder again."
                    )
                yield _Entry(uri, info, False, real_path(uri))
            self._skip_unlisted(entries, set(indexed))
            return
        for entry in entries:
            if not self._accepts(entry):
                continue
            if entry.info:
                yield entry
            else:
                yield from self._folder(entry.uri)

    def _skip_unlisted(self, entries: Sequence[_Entry], indexed: set[str]) -> None:
        """Skip whatever the index does not list. A folder with no indexed file is skipped as one entry."""
        folders = {uri.rpartition("/")[0] for uri in indexed}
        for entry in entries:
            if entry.is_folder and entry.uri in folders:
                self._skip_unlisted(self._entries(self._require_allowed(entry.uri)), indexed)
            elif entry.uri not in indexed:
                self._skip(entry, "not a data file in the folder's manifest.json or state.json")

    def _indexed_files(self, folder: str, entries: Sequence[_Entry]) -> list[str] | None:
        """If the folder is a Shardwise output or was saved by `datasets`, the files that its index lists."""
        names = {entry.name for entry in entries if entry.name in _INDEXES and entry.info}
        for index, (marker, key, field) in _INDEXES.items():
            if index in names:
                uri = self._require_allowed(storage.join(folder, index))
                with contextlib.suppress(ValueError, KeyError, TypeError):  # another file of that name
                    content = read_object(storage.read_blocks(uri), dict.fromkeys(_LONG_LISTS, discard))
                    if marker in content:
                        return [storage.join(folder, item[field]) for item in content[key]]
        return None

    def _glob(self, folder: str, parts: list[str]) -> Iterator[_Entry]:
        part, *rest = parts
        if part == "**":
            if not rest:
                yield from self._folder(folder)
            elif self._first_visit(folder, len(parts)):
                yield from self._glob(folder, rest)
                for entry in self._entries(folder):
                    if entry.is_folder and self._accepts(entry):
                        yield from self._glob(entry.uri, parts)
            return
        for entry in self._entries(folder):
            if not (entry.name == part or fnmatch.fnmatchcase(entry.name, part)):
                continue
            if rest and not entry.is_folder:
                continue
            if self._accepts(entry, asked_for=entry.name == part or part.startswith(".")):
                if entry.info:
                    yield entry
                elif rest:
                    yield from self._glob(entry.uri, rest)
                else:
                    yield from self._folder(entry.uri)

    def _first_visit(self, folder: str, parts_left: int = 0) -> bool:
        """Record a visit, and return whether it is the first. This stops loops of symbolic links."""
        visit = (real_path(folder), parts_left)
        first = visit not in self._visited
        self._visited.add(visit)
        return first

    def _entries(self, folder: str) -> Sequence[_Entry]:
        """A folder's entries in the order of their paths, for which a subfolder's name ends with a slash."""
        if storage.is_local(folder):
            names = sorted(self._limited(_local_names(folder)))
            real = os.path.realpath(folder)
            entries: Iterable[_Entry] = (_local_entry(folder, real, name.rstrip("/")) for name in names)
        else:
            remote = (_Entry(uri, info, not info) for uri, info in storage.remote_entries(folder))
            entries = _sorted(self._limited(remote), lambda e: f"{e.name}/" if e.is_folder else e.name)
            if not entries and storage.is_web(folder):  # It may be empty, or hide its files behind a page.
                self._skip(_Entry(folder, None, True), "a folder whose page links to no files")
        wanted: Packed[_Entry] = Packed()
        marks = []
        for entry in entries:
            if entry.is_folder and entry.name in TABLE_MARKS:
                marks.append(entry.name)
            if not self._is_excluded(entry.real or entry.uri):
                wanted.append(entry)
        self._tables.note_listing(folder, marks)
        return wanted

    def _limited(self, items: Iterable[T]) -> Iterator[T]:
        for count, item in enumerate(items, 1):
            if count > self._most:
                raise TooManyFiles
            yield item

    def _skip(self, entry: _Entry, reason: str) -> None:
        self._skipped.append((entry.identity, Skipped(entry.uri, reason)))

    def _require_allowed(self, uri: str) -> str:
        if not _is_allowed(uri, self._roots):
            raise InputError(
                f"{uri} is not allowed: it leads outside the recipe's inputs and its allow.inputs."
            )
        return uri

    def _is_excluded(self, real_path: str) -> bool:
        return (real_path + "/").startswith(self._excluded)

    def _accepts(self, entry: _Entry, asked_for: bool = False) -> bool:
        """Whether to read an entry, or else record why not. If it was `asked_for`, any name is accepted."""
        reasons = (reason for reason, names in _NOT_DATA.items() if names.fullmatch(entry.name))
        reason = None if asked_for else next(reasons, None)
        if not reason:
            self._require_allowed(entry.uri)
        if not (reason or entry.info or entry.is_folder):
            if not os.path.exists(entry.uri):
                raise InputError(f"{entry.uri} is a link to nothing. Restore its target or remove the link.")
            reason = "a pipe, a socket or a device"
        if reason:
            self._skip(entry, reason)
        return not reason

    def _without_documents(self, found: Sequence[_Entry]) -> Sequence[_Entry]:
        """Skip Markdown beside data files, as it describes them. With only pictures and code, it is kept."""
        has_pages = self._with_pages and any(_PAGE.fullmatch(entry.uri) for entry in found)
        if not has_pages and all(_DOCUMENT.fullmatch(e.uri) or _ASSET.fullmatch(e.uri) for e in found):
            return found
        others: Packed[_Entry] = Packed()
        for entry in found:
            if _DOCUMENT.fullmatch(entry.uri):
                self._skip(entry, "documentation")
            else:
                others.append(entry)
        return others


def _sorted(entries: Iterable[_Entry], key: Callable[[_Entry], str]) -> Sequence[_Entry]:
    packed = Packed(entries)
    if all(a <= b for a, b in itertools.pairwise(map(key, packed))):
        return packed
    keys = list(map(key, packed))
    return Packed(packed.take(sorted(range(len(keys)), key=keys.__getitem__)))


def real_path(uri: str) -> str:
    return os.path.realpath(uri) if storage.is_local(uri) else uri


def _split_glob(uri: str) -> tuple[str, list[str]]:
    """The folder to start from, and the parts of the pattern below it. Raises if there is no pattern."""
    parts = uri.split("/")
    for count in range(1 if storage.is_local(uri) else 3, len(parts)):
        # The name of an existing folder is taken literally, even when it looks like a pattern.
        if _WILDCARD.search(parts[count]) and not storage.is_folder("/".join(parts[: count + 1])):
            pattern = [storage.name_of("/".join(parts[: n + 1])) for n in range(count, len(parts))]
            return "/".join(parts[:count]) or "/", pattern
    raise NoFiles(f"The input {uri} does not exist. Check the path.")


def _local_names(folder: str) -> Iterator[str]:
    """The names in a folder, with a slash after each subfolder. A folder that does not exist has none."""
    try:
        found = os.scandir(folder)
    except (FileNotFoundError, NotADirectoryError):
        return
    with found:
        for entry in found:
            # Unlike `os.path.isdir`, `is_dir` raises for some broken links.
            is_folder = os.path.isdir(entry) if entry.is_symlink() else entry.is_dir()
            yield f"{entry.name}/" if is_folder else entry.name


def _local_entry(folder: str, real_folder: str, name: str) -> _Entry:
    uri, real = storage.join(folder, name), storage.join(real_folder, name)
    if os.path.islink(uri):
        real = os.path.realpath(uri)
    info = storage.info(uri)
    return _Entry(uri, info, not info and os.path.isdir(uri), None if real == uri else real)
