"""Expands the user's inputs (files, folders and globs) into a list of data files, in input order."""

import contextlib
import fnmatch
import json
import os
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from .. import storage
from ..errors import InputError
from . import FileInfo
from .layouts import TableFinder, merged_splits

_WILDCARD = re.compile(r"[*?]|\[.+\]")
_DOCUMENT = re.compile(r".*\.(md|markdown|rst)", re.IGNORECASE)
_ASSET = re.compile(r".*\.(png|jpe?g|gif|svg|webp|ico|pdf|html?|css|js|py|ipynb|sh|bat|toml)", re.IGNORECASE)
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
    files: list[Listed]
    skipped: list[Skipped]
    warnings: list[str]


@dataclass(frozen=True)
class _Entry:
    uri: str
    info: FileInfo | None  # None for a folder, and for what is neither file nor folder
    is_folder: bool

    @property
    def name(self) -> str:
        return self.uri.rsplit("/", 1)[-1]


def list_inputs(inputs: Sequence[str], exclude: Sequence[str], roots: Sequence[str] | None = None) -> Listing:
    """List the files of every input, leaving out everything inside the folders `exclude`.

    If `roots` is given, a path that leads outside them is refused before it is accessed.
    """
    excluded = tuple(_real_path(storage.absolute(folder)).rstrip("/") + "/" for folder in exclude)
    files: dict[str, Listed] = {}
    skipped: dict[str, Skipped] = {}
    warnings: list[str] = []
    tables = TableFinder(lambda folder: _is_allowed(folder, roots))
    for given in inputs:
        lister = _InputLister(excluded, roots, tables)
        try:
            found = lister.files(given)
            warnings += _check_layout(given, found, lister.skipped, tables)
            for listed in found:
                if storage.is_local(listed.info.uri):
                    storage.open_read(listed.info.uri).close()  # fails now if the file is unreadable
                real_path = _real_path(listed.info.uri)
                first = files.get(real_path, listed)
                files[real_path] = Listed(first.info, first.named or listed.named)
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename or given}: {error.strerror or error}. "
                "Check that it can be reached and that you may read it."
            ) from error
        skipped |= {_real_path(item.uri): item for item in lister.skipped}
    unread = [item for key, item in skipped.items() if key not in files]
    return Listing(list(files.values()), unread, list(dict.fromkeys(warnings)))


def _check_layout(given: str, found: list[Listed], skipped: list[Skipped], tables: TableFinder) -> list[str]:
    """Refuse the files of a table that has a log, unless the user named them. Returns the warnings."""
    uris = [listed.info.uri for listed in found]
    if table := next(filter(None, map(tables.table_of, uris)), None):
        if found[0].named:
            return [f"{table} The files that you named are read whole: check that they are the live ones."]
        raise InputError(
            f"{table} Export the table to plain Parquet files with the tool that wrote it, and read those. "
            "Or name each of its live files as an input."
        )
    if splits := merged_splits(uris, (item.uri for item in skipped)):
        return [
            f"{given} holds the splits {', '.join(splits[:-1])} and {splits[-1]}, which are merged into one "
            "output. To keep them apart, give only the files or the folder of one split as the input."
        ]
    return []


def _is_allowed(uri: str, roots: Sequence[str] | None) -> bool:
    return roots is None or any(storage.is_within(uri, root) for root in roots)


class _InputLister:
    """Finds the data files of one input, and records what it skips and why."""

    def __init__(self, excluded: tuple[str, ...], roots: Sequence[str] | None, tables: TableFinder) -> None:
        self.skipped: list[Skipped] = []
        self._excluded = excluded
        self._roots = roots
        self._tables = tables
        self._visited: set[tuple[str, int]] = set()

    def files(self, given: str) -> list[Listed]:
        if not given:
            raise InputError("An input is empty; give a file, a folder or a glob.")
        uri = self._require_allowed(storage.absolute(given))
        if self._is_excluded(uri):
            raise InputError(
                f"The input {uri} lies in this run's output or work folder. Choose another output folder."
            )
        if info := storage.info(uri):
            return [Listed(info, named=True)]
        if storage.is_folder(uri):
            found = self._without_documents(list(self._folder(uri)))
        elif storage.is_local(uri) and os.path.exists(uri):
            raise InputError(
                f"{given} is a pipe or a device, and a source is read more than once. Save it to a file."
            )
        else:
            found = sorted(self._glob(*_split_glob(uri)), key=lambda info: info.uri)
        if not found:
            examples = ", ".join(f"{item.uri} ({item.reason})" for item in self.skipped[:3])
            advice = f"Skipped: {examples}. Name a file to have it read." if examples else "Check the path."
            raise InputError(f"No data files were found for the input {uri}. {advice}")
        return [Listed(info, named=False) for info in found]

    def _folder(self, folder: str) -> Iterator[FileInfo]:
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
                yield info
            self._skip_unlisted(entries, set(indexed))
            return
        for entry in entries:
            if self._accepts(entry):
                yield from [entry.info] if entry.info else self._folder(entry.uri)

    def _skip_unlisted(self, entries: list[_Entry], indexed: set[str]) -> None:
        """A folder that holds none of the indexed files is listed as a whole."""
        folders = {uri.rpartition("/")[0] for uri in indexed}
        for entry in entries:
            if entry.is_folder and entry.uri in folders:
                self._skip_unlisted(self._entries(self._require_allowed(entry.uri)), indexed)
            elif entry.uri not in indexed:
                reason = "not a data file in the folder's manifest.json or state.json"
                self.skipped.append(Skipped(entry.uri, reason))

    def _indexed_files(self, folder: str, entries: list[_Entry]) -> list[str] | None:
        """If the folder is a Shardwise output or was saved by `datasets`, the files that its index lists."""
        names = {entry.name for entry in entries if entry.info}
        for index, marker, key, field in (
            ("manifest.json", "format_version", "data", "path"),
            ("state.json", "_fingerprint", "_data_files", "filename"),
        ):
            if index in names:
                uri = self._require_allowed(storage.join(folder, index))
                with contextlib.suppress(ValueError, KeyError, TypeError):  # another file of that name
                    if marker in (content := json.loads(storage.read_bytes(uri))):
                        return [storage.join(folder, item[field]) for item in content[key]]
        return None

    def _glob(self, folder: str, parts: list[str]) -> Iterator[FileInfo]:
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
                    yield entry.info
                else:
                    yield from self._glob(entry.uri, rest) if rest else self._folder(entry.uri)

    def _first_visit(self, folder: str, parts_left: int = 0) -> bool:
        """Record a visit, and return whether it is the first. This stops loops of symbolic links."""
        visit = (_real_path(folder), parts_left)
        first = visit not in self._visited
        self._visited.add(visit)
        return first

    def _entries(self, folder: str) -> list[_Entry]:
        entries = [_entry(folder, details) for details in storage.list_folder(folder, detail=True)]
        self._tables.note_listing(folder, (e.name for e in entries if e.is_folder and e.uri != folder))
        # A listing can hold the folder itself, such as the empty object that marks it on S3.
        wanted = (entry for entry in entries if entry.uri != folder and not self._is_excluded(entry.uri))
        return sorted(wanted, key=lambda entry: f"{entry.uri}/" if entry.is_folder else entry.uri)

    def _require_allowed(self, uri: str) -> str:
        if not _is_allowed(uri, self._roots):
            raise InputError(
                f"{uri} is not allowed: it leads outside the recipe's inputs and its allow.inputs."
            )
        return uri

    def _is_excluded(self, uri: str) -> bool:
        return (_real_path(uri) + "/").startswith(self._excluded)

    def _accepts(self, entry: _Entry, asked_for: bool = False) -> bool:
        reasons = (reason for reason, names in _NOT_DATA.items() if names.fullmatch(entry.name))
        reason = None if asked_for else next(reasons, None)
        if not reason:
            self._require_allowed(entry.uri)
        if not (reason or entry.info or entry.is_folder):
            if not os.path.exists(entry.uri):
                raise InputError(f"{entry.uri} is a link to nothing. Restore its target or remove the link.")
            reason = "a pipe, a socket or a device"
        if reason:
            self.skipped.append(Skipped(entry.uri, reason))
        return not reason

    def _without_documents(self, found: list[FileInfo]) -> list[FileInfo]:
        """Skip Markdown beside data files, as it describes them. With only pictures and code, it is kept."""
        others = [info for info in found if not _DOCUMENT.fullmatch(info.uri)]
        if all(_ASSET.fullmatch(info.uri) for info in others):
            return found
        self.skipped += [Skipped(i.uri, "documentation") for i in found if _DOCUMENT.fullmatch(i.uri)]
        return others


def _real_path(uri: str) -> str:
    return os.path.realpath(uri) if storage.is_local(uri) else uri


def _split_glob(uri: str) -> tuple[str, list[str]]:
    """The folder to start from, and the parts of the pattern below it. Raises if there is no pattern."""
    parts = uri.split("/")
    for count in range(1 if storage.is_local(uri) else 3, len(parts)):
        # The name of an existing folder is taken literally, even when it looks like a pattern.
        if _WILDCARD.search(parts[count]) and not storage.is_folder("/".join(parts[: count + 1])):
            return "/".join(parts[:count]) or "/", parts[count:]
    raise InputError(f"The input {uri} does not exist. Check the path.")


def _entry(folder: str, details: dict[str, Any]) -> _Entry:
    if storage.is_local(folder):
        info = storage.info(details["name"])
        return _Entry(details["name"], info, not info and os.path.isdir(details["name"]))
    uri, is_folder = f"s3://{details['name']}", details["type"] == "directory"
    return _Entry(uri.rstrip("/"), None if is_folder else storage.object_info(uri, details), is_folder)
