"""Where an output's work folder has the signatures and vectors of its published records.

A run that takes the output as a reference looks them up here, instead of computing them again.
"""

from collections.abc import Iterable, Mapping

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
    return cache_key(ALGORITHM, name, settings)


def write_list(
    output: Output, fields: str, columns: Mapping[str, Column], data_files: Mapping[str, tuple[Rows, int]]
) -> None:
    """Call it after publishing. Any file that is written to later no longer counts as sound."""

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
    if not (file := storage.info(output.signature_list)):
        return False
    try:
        work, listed = _read(output.uri)
    except msgspec.DecodeError:
        return False
    sizes = storage.unchanged_since(work, file.modified)
    columns = [*listed.columns.values(), (NUMBER.itemsize, [rows for rows, _ in listed.data_files.values()])]
    return all(
        sizes.get(part.uri, -1) >= (part.first + part.count) * width
        for width, parts in columns
        for part in _under(work, parts)
    )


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
