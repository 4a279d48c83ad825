"""What `curate_table` returns. Importing this loads nothing heavy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

from ...infra.output.manifest import Counts

if TYPE_CHECKING:
    import pyarrow as pa


@dataclass(frozen=True, eq=False, repr=False)
class TableResult:
    """A curated table, and the evidence for each row that it lost. Rows are positions, counted from 0."""

    kept: Any  # It has the type of the table that was given.
    removed: "pa.Table"  # Its columns are row, step, reason, score and twin_row.
    rejected: "pa.Table"  # The rows that have no usable text. Its columns are row and reason.
    groups: dict[int, list[int]]  # For each kept row with duplicates, their rows.
    splits: dict[str, Any]  # With the step `split`, the kept rows of each split.
    counts: Counts
    warnings: list[str]
    _curate: Callable[[Any], "TableResult"]
    _render: Callable[["TableResult"], str]

    def with_steps(self, steps: Any) -> "TableResult":
        """Curate the same table with these steps instead, reusing signatures, embeddings and scores."""
        return self._curate(steps)

    def __reduce__(self) -> NoReturn:
        raise TypeError("A result depends on scratch files. Save or copy result.kept and result.removed.")

    def __repr__(self) -> str:
        counts = self.counts
        return (
            f"<TableResult: {counts.kept:,} of {counts.read:,} rows kept, {counts.removed:,} removed, "
            f"{counts.rejected:,} rejected>"
        )

    def _repr_html_(self) -> str:
        return self._render(self)
