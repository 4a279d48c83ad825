"""From what the user typed (files, folders and globs) to the files that it means, in input order."""

import fnmatch
import json
import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

from .. import storage
from ..errors import InputError
from . import FileInfo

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
    named: bool  # the user named this very file, not a folder or glob that holds it


@dataclass(frozen=True)
class Skipped:
    uri: str
    reason: str


@dataclass(frozen=True)
class Listing:
    files: list[Listed]
    skipped: list[Skipped]


@dataclass(frozen=True)
class _Entry:
    uri: str
    info: FileInfo | None  # None for a folder, and for what is neither file nor folder
    is_folder: bool = False

    @property
    def name(self) -> str:
        return self.uri.rsplit("/", 1)[-1]


def list_inputs(inputs: Sequence[str], exclude: Sequence[str], roots: Sequence[str] | None = None) -> Listing:
    """List every input afresh, leaving out all that lies in the folders `exclude`.

    With `roots`, an input that leads anywhere else is refused, before that place is looked at.
    """
    excluded = tuple(_identity(storage.absolute(folder)).rstrip("/") + "/" for folder in exclude)
    files: dict[str, Listed] = {}
    skipped: dict[str, Skipped] = {}
    for given in inputs:
        walk = _Walk(excluded, roots)
        try:
            for listed in walk.files(given):
                _check_readable(listed.info.uri)
                identity = _identity(listed.info.uri)
                first = files.get(identity, listed)
                files[identity] = Listed(first.info, first.named or listed.named)
        except OSError as error:
            raise InputError(
                f"Cannot read {error.filename or given}: {error.strerror or error}. "
                "Check that it can be reached and that you may read it."
            ) from error
        skipped |= {_identity(item.uri): item for item in walk.skipped}
    return Listing(list(files.values()), [item for key, item in skipped.items() if key not in files])


class _Walk:
    """The listing of one input."""

    def __init__(self, excluded: tuple[str, ...], roots: Sequence[str] | None) -> None:
        self.skipped: list[Skipped] = []
        self._excluded = excluded
        self._roots = roots
        self._entered: set[tuple[str, int]] = set()

    def files(self, given: str) -> list[Listed]:
        if not given:
            raise InputError("An input is empty; give a file, a folder or a glob.")
        uri = self._confined(storage.absolute(given))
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
        elif _WILDCARD.search(uri):
            found = sorted(self._glob(*_split_glob(uri)), key=lambda info: info.uri)
        else:
            raise InputError(f"The input {uri} does not exist. Check the path.")
        if not found:
            examples = ", ".join(f"{item.uri} ({item.reason})" for item in self.skipped[:3])
            cure = f"Skipped: {examples}. Name a file to have it read." if examples else "Check the path."
            raise InputError(f"No data files were found for the input {uri}. {cure}")
        return [Listed(info, named=False) for info in found]

    def _folder(self, folder: str) -> Iterator[FileInfo]:
        if not self._enter(folder):
            return
        entries = self._entries(folder)
        if (saved := _saved_files(folder, entries, self._confined)) is not None:
            yield from (storage.info(self._confined(uri)) or _missing(uri) for uri in saved)
            return
        for entry in entries:
            if self._admits(entry):
                yield from [entry.info] if entry.info else self._folder(entry.uri)

    def _glob(self, folder: str, parts: list[str]) -> Iterator[FileInfo]:
        part, *rest = parts
        if part == "**":
            if not rest:
                yield from self._folder(folder)
            elif self._enter(folder, len(parts)):
                yield from self._glob(folder, rest)
                for entry in self._entries(folder):
                    if entry.is_folder and self._admits(entry):
                        yield from self._glob(entry.uri, parts)
            return
        for entry in self._entries(folder):
            if not (entry.name == part or fnmatch.fnmatchcase(entry.name, part)):
                continue
            if rest and not entry.is_folder:
                continue
            if self._admits(entry, asked_for=entry.name == part or part.startswith(".")):
                if entry.info:
                    yield entry.info
                else:
                    yield from self._glob(entry.uri, rest) if rest else self._folder(entry.uri)

    def _enter(self, folder: str, parts_left: int = 0) -> bool:
        """Whether this is the first visit, so that symbolic links cannot lead round in a circle."""
        visit = (_identity(folder), parts_left)
        first = visit not in self._entered
        self._entered.add(visit)
        return first

    def _entries(self, folder: str) -> list[_Entry]:
        entries = (entry for entry in _list_folder(folder) if not self._is_excluded(entry.uri))
        return sorted(entries, key=lambda entry: entry.uri + "/" * entry.is_folder)

    def _confined(self, uri: str) -> str:
        if self._roots is not None and not any(storage.is_within(uri, root) for root in self._roots):
            raise InputError(
                f"{uri} is not allowed: it leads outside the recipe's inputs and its allow.inputs."
            )
        return uri

    def _is_excluded(self, uri: str) -> bool:
        return (_identity(uri) + "/").startswith(self._excluded)

    def _admits(self, entry: _Entry, asked_for: bool = False) -> bool:
        reasons = (reason for reason, names in _NOT_DATA.items() if names.fullmatch(entry.name))
        reason = None if asked_for else next(reasons, None)
        if not reason:
            self._confined(entry.uri)
        if not (reason or entry.info or entry.is_folder):
            if not os.path.exists(entry.uri):
                raise InputError(f"{entry.uri} is a link to nothing. Restore its target or remove the link.")
            reason = "a pipe, a socket or a device"
        if reason:
            self.skipped.append(Skipped(entry.uri, reason))
        return not reason

    def _without_documents(self, found: list[FileInfo]) -> list[FileInfo]:
        """Markdown beside data describes the data. Alone, or with only pictures and code, it is the data."""
        others = [info for info in found if not _DOCUMENT.fullmatch(info.uri)]
        if all(_ASSET.fullmatch(info.uri) for info in others):
            return found
        self.skipped += [Skipped(i.uri, "documentation") for i in found if _DOCUMENT.fullmatch(i.uri)]
        return others


def _identity(uri: str) -> str:
    return os.path.realpath(uri) if storage.is_local(uri) else uri


def _check_readable(uri: str) -> None:
    if storage.is_local(uri):
        storage.open_read(uri).close()


def _split_glob(uri: str) -> tuple[str, list[str]]:
    """The folder to start from, and the parts of the pattern below it."""
    parts = uri.split("/")
    for count in range(1 if storage.is_local(uri) else 3, len(parts)):
        # A folder that exists is meant as it is, even when its name looks like a pattern.
        if _WILDCARD.search(parts[count]) and not storage.is_folder("/".join(parts[: count + 1])):
            return "/".join(parts[:count]) or "/", parts[count:]
    raise InputError(f"The input {uri} does not exist. Check the path.")


@storage.retry_transient
def _list_folder(folder: str) -> list[_Entry]:
    try:
        listed = storage.filesystem(folder).ls(folder, detail=True)
    except FileNotFoundError:
        return []
    entries = []
    for details in listed:
        if storage.is_local(folder):
            info = storage.info(details["name"])
            entries.append(_Entry(details["name"], info, not info and os.path.isdir(details["name"])))
        elif (uri := f"s3://{details['name']}").rstrip("/") != folder:  # else a marker of the folder itself
            is_folder = details["type"] == "directory"
            info = None if is_folder else storage.describe(uri, details)
            entries.append(_Entry(uri.rstrip("/"), info, is_folder))
    return [entry for entry in entries if entry.uri != folder]


def _saved_files(folder: str, entries: list[_Entry], confined: Callable[[str], str]) -> list[str] | None:
    """The files that a Shardwise output or a saved `datasets` folder says it consists of, if this is one."""
    names = {entry.name for entry in entries if entry.info}
    for index, mark, key, field in (
        ("manifest.json", "format_version", "data", "path"),
        ("state.json", "_fingerprint", "_data_files", "filename"),
    ):
        if index not in names:
            continue
        try:
            content = json.loads(storage.read_bytes(confined(storage.join(folder, index))))
            if mark not in content:
                continue
            return [storage.join(folder, item[field]) for item in content[key]]
        except (ValueError, KeyError, TypeError):
            continue
    return None


def _missing(uri: str) -> FileInfo:
    raise InputError(
        f"{uri} is missing, though the folder's manifest.json or state.json lists it. "
        "Copy the whole folder again."
    )
