"""The audit that `write` leaves, with rows of the table in place of files and line numbers."""

from collections.abc import Collection, Mapping, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...infra.formats.json import codec as json_codec
from ...infra.output import audit
from ...infra.output.manifest import SPLITS
from ...infra.shards import SpanResult
from ...tasks.write.parts import Written, stored_name
from .columns import read_parquet

_REJECTED = pa.schema([("row", pa.int64()), ("reason", pa.string())])


class TableAudit:
    def __init__(self, written: Sequence[SpanResult[Written]]) -> None:
        self._written = written

    def files(self, kind: str) -> list[str]:
        """The "data" or "index" files, whose records are in the same order."""
        return [uri for split in (None, *SPLITS) for uri in self._uris(stored_name(kind, split))]

    def kept(self, split: str | None = None) -> np.ndarray:
        """The kept rows of one split, or of all splits, in the order of their files."""
        files = self._uris(stored_name("index", split)) if split else self.files("index")
        return _read(files, audit.PLACES)["record"].to_numpy() - 1

    def removed(self, source: str, references: Mapping[str, str] | None) -> pa.Table:
        """Build `TableResult.removed`.

        `source` is the table's scratch file. `references` gives the names of the references' scratch files,
        and is None if there are no references.
        """
        table = _read(self._uris("removed"), audit.REMOVED).combine_chunks()
        twin, is_own = pc.subtract(table["twin_record"], 1), pc.equal(table["twin_source"], source)
        columns = {
            "row": pc.subtract(table["record"], 1),
            **{name: table[name] for name in ("step", "reason", "score")},
            "twin_row": pc.if_else(is_own, twin, None),
        }
        if references is not None:
            uris = pc.if_else(is_own, None, table["twin_source"]).to_pylist()
            columns["reference"] = pa.array([references.get(uri, uri) for uri in uris], pa.string())
            columns["reference_row"] = pc.if_else(is_own, None, twin)
        return pa.table(columns)

    def rejected(self) -> pa.Table:
        rows = []
        for uri in self._uris("rejected"):
            with open(uri, "rb") as file:
                rows += [
                    {"row": e["record"] - 1, "reason": e["reason"]} for e in map(json_codec.decode, file)
                ]
        return pa.Table.from_pylist(rows, _REJECTED)

    def _uris(self, name: str) -> list[str]:
        return [result.uri(name) for result in self._written if name in result.files]


def groups_of(removed: pa.Table, matching_steps: Collection[str]) -> dict[int, list[int]]:
    """Map each kept row to its duplicates, including those of a twin that was itself a duplicate."""
    rows, steps, twins = (removed[name].to_pylist() for name in ("row", "step", "twin_row"))
    owners: dict[int, int | None] = {}  # The kept row that stands for each removed one, if there is one.
    groups: dict[int, list[int]] = {}
    for row, step, twin in zip(rows, steps, twins, strict=True):  # A twin comes before its duplicates.
        owner = owners[row] = owners.get(twin, twin) if step in matching_steps else None
        if owner is not None:
            groups.setdefault(owner, []).append(row)
    return dict(sorted(groups.items()))


def _read(uris: Sequence[str], schema: pa.Schema) -> pa.Table:
    return pa.concat_tables([schema.empty_table(), *map(read_parquet, uris)])
