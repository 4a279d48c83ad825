"""`shardwise remove`: reading the names that it is given, and saying what it did."""

import codecs
from collections.abc import Sequence

from ...infra import storage
from ...infra.errors import InputError
from ...infra.sizes import counted
from ..audit import Row, name_of_row
from ..takedown.names import listed
from ..takedown.removal import take_down
from .progress import Lines
from .terminal import say, show_table

_MOST_SHOWN = 20


def remove_records(
    output: str, ids: Sequence[str], list_file: str | None, threshold: float | None = None
) -> None:
    names = list(dict.fromkeys([*ids, *(read_names(list_file) if list_file else [])]))
    if not names:
        problem = f"{list_file} lists no records." if list_file else "No record was named."
        raise InputError(
            f"{problem} Give ids, SOURCE:RECORD or URLs, as arguments or one on each line of --from FILE."
        )
    outcome = take_down(output, names, Lines(), set(names) - set(ids), threshold)
    if outcome.already:
        say(f"Taken down before: {listed(outcome.already)}.")
    if rows := outcome.rows:
        show_table([{"record": name_of_row(row), "had been": _fate(row)} for row in rows[:_MOST_SHOWN]])
        if len(rows) > _MOST_SHOWN:
            say(f"The files in removed/ list the other {len(rows) - _MOST_SHOWN:,}.")
        say(
            f"Took down {counted(len(rows), 'record')}, copies included. That dropped "
            f"{outcome.manifest.run.dropped:,} and left {outcome.manifest.counts.kept:,} in the output.",
            "bold",
        )


def read_names(location: str) -> list[str]:
    """Read a name from each line. Spreadsheets put quotes around some, and Windows may save as UTF-16."""
    try:
        content = storage.read_bytes(storage.absolute(location))
    except OSError as error:
        raise InputError(f"Cannot read the list {location}: {error.strerror or error}.") from None
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = content.decode("utf-16" if is_wide else "utf-8")
    except UnicodeDecodeError:
        raise InputError(f"The list {location} is not in UTF-8. Save it in that encoding.") from None
    # Lists that were joined have a byte-order mark in the middle too.
    names = (line.removeprefix("\ufeff").strip() for line in text.splitlines())
    return [name[1:-1].replace('""', '"') if _is_quoted(name) else name for name in names if name]


def _is_quoted(name: str) -> bool:
    return len(name) > 2 and name[0] == name[-1] == '"'


def _fate(row: Row) -> str:
    if row["fate"] == "removed":
        return f"removed by {row['step']}"
    return "published" if row["fate"] == "kept" else "rejected"
