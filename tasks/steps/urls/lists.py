"""Finding the files of block lists, which the driver does, and reading them, which a worker does."""

import io
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from ....infra import storage
from ....infra.errors import DamagedSource, InputError
from ....infra.formats import streams
from ....infra.formats.detect import NotData, detect
from ....infra.formats.options import ReadOptions
from ....infra.sizes import counted
from ....infra.storage.listing import Listed, list_inputs
from .entries import parse_line

_LONGEST_LINE = 8192
_LINES_NAMED = 5
_EXPECTED = "A line must hold one domain, such as example.com or .xxx, or one URL prefix"


class Lists(NamedTuple):
    files: tuple[Listed, ...]
    warnings: list[str]


def find_lists(locations: Sequence[str]) -> Lists:
    try:
        listing = list_inputs(locations, exclude=[])
    except InputError as error:
        raise InputError(f"urls.block: {error}") from None
    warnings = storage.source_warnings(listed.info for listed in listing.files)
    if skipped := [item for item in listing.skipped if item.reason not in ("hidden", "documentation")]:
        warnings.append(
            f"skipped {counted(len(skipped), 'file')}, such as {skipped[0].uri} ({skipped[0].reason}). "
            "Name a file to have it read."
        )
    return Lists(tuple(listing.files), warnings)


def read_entries(
    listed: Listed, warn: Callable[[str], None], progress: storage.Progress
) -> Iterator[tuple[int, str, str]]:
    """The line number, the rule and the entry of all that a file lists."""
    uri, has_entries, unclear, examples = listed.info.uri, False, 0, list[str]()
    try:
        for number, line in enumerate(_lines(listed.info, warn, progress), 1):
            entries = parse_line(line) if len(line) < _LONGEST_LINE else None
            if entries is None:
                unclear += 1
                if unclear <= _LINES_NAMED:
                    examples.append(f"line {number} ({line[:80]!r})")
                continue
            for rule, entry in entries.items():
                has_entries = True
                yield number, rule, entry
    except DamagedSource as error:
        raise InputError(f"urls.block: {uri} is damaged: {error.cause}. Replace the file.") from None
    except NotData as error:
        problem = f"{uri} is no list: it is {error.reason}."
        if listed.named:
            raise InputError(f"urls.block: {problem}") from None
        warn(f"{problem} It blocks nothing.")
        return
    named = ", ".join(examples) + (" and more" if unclear > len(examples) else "")
    if unclear and listed.named and not has_entries:
        raise InputError(f"urls.block: no line of {uri} can be understood: {named}. {_EXPECTED}.")
    if unclear:
        warn(f"left out {counted(unclear, 'line')} of {uri} that cannot be understood: {named}. {_EXPECTED}.")
    elif not has_entries:
        warn(f"{uri} lists nothing.")


def _lines(file: storage.FileInfo, warn: Callable[[str], None], progress: storage.Progress) -> Iterator[str]:
    """The file's lines, each cut to at most `_LONGEST_LINE` characters."""
    try:
        format = detect(file, ReadOptions(format="text"))
    except DamagedSource as error:
        if "binary data" not in error.cause:
            raise
        raise NotData(file.uri, "a binary file, or text that should be saved as UTF-8") from None
    if format.tabular:
        raise NotData(file.uri, "a table; save its column as text")
    if format.doubts:
        warn(f"{file.uri} is not UTF-8, and was read as {format.encoding}. Save it as UTF-8 to be sure.")
    content = streams.as_file(streams.read_blocks(file.uri, format.compression, progress))
    with io.TextIOWrapper(content, format.encoding, errors="replace") as text:
        while line := text.readline(_LONGEST_LINE):
            yield line.removesuffix("\n")
            while line and not line.endswith("\n"):
                line = text.readline(_LONGEST_LINE)
