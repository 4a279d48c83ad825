"""What the survey checks of a Parquet file before any of its rows is read in place."""

from ...infra.budget import Budget, floor
from ...infra.errors import InputError
from ...infra.formats.tables.files import Parquet, decoded_size, reporting_damage
from ...infra.formats.tables.memory import Need, footer_need, pages_need
from ...infra.formats.tables.reader import TableReader
from ...infra.shards import Job
from ...infra.sizes import MB, format_at_least, format_at_most, format_size

_BUSY_WORKER = 250 * MB  # What a worker holds beside the file: its libraries, and a batch.
_MARGIN = 1.5  # The need is an estimate, and the advice must work.


def examine(reader: TableReader, budget: Budget) -> int:
    """Refuse a file that no worker can read, and return the size of its largest row group."""
    footer = footer_need(reader.uri)
    _require_memory(footer, 0, reader.uri, budget)
    table = reader.table
    assert isinstance(table, Parquet)
    with reporting_damage(reader.uri):
        if fullest := max(table.groups(), key=lambda group: group.total_byte_size, default=None):
            _require_memory(pages_need(reader.uri, fullest), footer.size, reader.uri, budget)
        return max(map(decoded_size, table.groups()), default=0)


def read_through(reader: TableReader, job: Job) -> None:
    """Decode every column, to raise any damage."""
    with reporting_damage(reader.uri):
        for group, rows in enumerate(reader.table.group_rows):
            if rows:
                for _ in reader.table.batches(group, None, job.batch_bytes):
                    job.progress(0)


def _require_memory(need: Need, held: int, uri: str, budget: Budget) -> None:
    """Refuse the file if a worker has no room for `need`, on top of the `held` bytes of its footer."""
    size, room = need.size + held, max(budget.worker_memory - budget.resident - _BUSY_WORKER, 50 * MB)
    if size <= room:
        return
    # With more memory a run would take more workers, so the advice has to name their number too.
    enough = budget.memory - budget.workers * budget.worker_memory + budget.resident + _BUSY_WORKER
    enough = max(enough + int(_MARGIN * size), floor(1, budget.resident))
    raise InputError(
        f"Reading {uri} takes about {format_size(size)} of memory for {need.cause}, and a worker has "
        f"{format_at_most(room)} to spare. Run with --workers 1 --memory {format_at_least(enough)}, or save "
        f"the file {need.cure}."
    )
