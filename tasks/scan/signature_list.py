"""Where an output's work folder has the signatures and vectors of its published records.

A run that takes the output as a reference looks them up here, instead of computing them again.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

import msgspec
import numpy as np

from ...infra import storage
from ...infra.output.folder import Output
from ...infra.shards import Job, Json, cache_key
from ...infra.storage.arrays import Column, Rows
from ..read.sources import ALGORITHM, Source

NUMBER = np.dtype("<i8")


class _Listed(msgspec.Struct):
    work: str | None  # None for the usual work folder, which moves with the output.
    fields: str  # The names of the fields that were the text.
    # By `rows_key`: the bytes of a row, and the parts that have a row for each record of the corpus.
    columns: dict[str, tuple[int, list[Rows]]]
    # By a data file's name: a file with a NUMBER for each of its records, and the record they count from.
    data_files: dict[str, tuple[Rows, int]]


def rows_key(name: str, settings: Json) -> str:
    """Equal texts have equal rows under one key."""
    return f"{cache_key(name, settings)}-{ALGORITHM}"


def lasting_key(key: str) -> str:
    """The part of a `rows_key` that stays the same when a release voids cached work."""
    return key.partition("-")[0]


def write_list(
    output: Output, fields: str, columns: Mapping[str, Column], data_files: Mapping[str, tuple[Rows, int]]
) -> None:
    """Store the list, after publishing. A listed file that is written to later is no longer trusted."""

    def relative(rows: Rows) -> Rows:
        return Rows(rows.uri.removeprefix(f"{output.work}/"), rows.first, rows.count)

    listed = _Listed(
        None if output.work == Output(output.uri).work else output.work,
        fields,
        {key: (rows.dtype.itemsize, list(map(relative, rows.parts))) for key, rows in columns.items()},
        {name: (relative(numbers), first) for name, (numbers, first) in data_files.items()},
    )
    storage.write_bytes(output.signature_list, msgspec.json.encode(listed))


def is_usable(output: Output) -> bool:
    """Whether the output has a list, and all the files in it are as they were when it was written."""
    if not (opened := _open(output)):
        return False
    _, listed, is_sound = opened
    numbers = NUMBER.itemsize, [rows for rows, _ in listed.data_files.values()]
    return all(is_sound(width, parts) for width, parts in [*listed.columns.values(), numbers])


def published_rows(
    output: Output, wanted: Mapping[str, Sequence[int]], left_out: Collection[str]
) -> Iterator[tuple[str, str, list[bytes]]]:
    """Yield a data file's name, a column's key, and the rows of the records `wanted` from that file.

    Columns whose files have changed since the list was written are skipped, as are those in `left_out`.
    """
    if not (opened := _open(output)):
        return
    work, listed, is_sound = opened
    sound = {
        key: column for key, column in listed.columns.items() if key not in left_out and is_sound(*column)
    }
    for name in wanted.keys() & listed.data_files.keys():
        numbers, first = listed.data_files[name]
        if not (sound and is_sound(NUMBER.itemsize, [numbers])):
            continue
        indexes, which = np.unique(wanted[name], return_inverse=True)
        records = first + Column(NUMBER, _under(work, [numbers])).take(indexes)
        for key, (width, parts) in sound.items():
            rows = Column(np.dtype(f"V{width}"), _under(work, parts)).take(records)
            yield name, key, [row.tobytes() for row in rows[which]]


def _open(output: Output) -> tuple[str, _Listed, Callable[[int, list[Rows]], bool]] | None:
    """The work folder, the list, and a check that parts with rows of some width have not changed since."""
    if not (file := storage.info(output.signature_list)):
        return None
    try:
        work, listed = _read(output.uri)
    except msgspec.DecodeError:
        return None
    sizes = storage.unchanged_since(work, file.modified)

    def is_sound(width: int, parts: list[Rows]) -> bool:
        return all(sizes.get(p.uri, -1) >= (p.first + p.count) * width for p in _under(work, parts))

    return work, listed, is_sound


def stored_rows(job: Job, source: Source, key: str, dtype: np.dtype, records: range) -> np.ndarray | None:
    """The rows of these records of a source, if it is a data file of an output that has them."""
    if not (source.reference and (output := source.reference.signatures_in)):
        return None
    if output not in job.memo:
        job.memo[output] = _read(output)
    work, listed = job.memo[output]
    data_file = listed.data_files.get(storage.name_of(source.uri))
    if not data_file or key not in listed.columns or listed.fields != str(source.kept_fields):
        return None
    numbers, first = data_file
    if records.stop > numbers.count:  # Someone has added to the file.
        return None
    wanted = Column(NUMBER, _under(work, [numbers])).read(records.start, records.stop)
    return Column(dtype, _under(work, listed.columns[key][1])).take(first + wanted)


def _read(uri: str) -> tuple[str, _Listed]:
    output = Output(uri)
    listed = msgspec.json.decode(storage.read_bytes(output.signature_list), type=_Listed)
    return listed.work or output.work, listed


def _under(work: str, parts: Iterable[Rows]) -> list[Rows]:
    return [Rows(storage.join(work, part.uri), part.first, part.count) for part in parts]
