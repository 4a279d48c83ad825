"""A table's scratch files and cached work, which all its results share, and running the stages on them."""

import contextlib
import os
import shutil
import tempfile
import threading
import time
import weakref
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import sqlalchemy as sa

from ...infra.attempts import AttemptResult
from ...infra.budget import Budget
from ...infra.compiling import on_first_compile
from ...infra.errors import InputError, ShardwiseError
from ...infra.heap import collecting_less_often
from ...infra.output.disks import is_full
from ...infra.output.folder import Output
from ...infra.output.manifest import Counts
from ...infra.shards import cache_key
from ...infra.sizes import GB
from ...infra.state import database
from ...infra.state.ledger import Ledger
from ...tasks.read.sources import unpack_stage
from ...tasks.step import ScanColumn, converter, raw_input
from ...tasks.steps import Steps
from ...tasks.write.stage import write_stage
from ..engine.in_process import InProcessExecutor
from ..engine.loop import ShardLoop
from ..pipeline import decide
from ..plan import make_plan
from ..recipe.loading import validated
from ..run import Run
from . import checks
from .audit import TableAudit, groups_of
from .display import Display
from .kinds import as_table
from .messages import reworded
from .result import TableResult
from .sources import Sources
from .steps import read_steps
from .table import Edited
from .watching import TableObserver

# This budget is not enforced. It only sets the sizes of batches and shards.
_BUDGET = Budget(memory=2 * GB, workers=1, worker_memory=2 * GB)


def curate_first(data: Any, steps: Any, text_field: Any, references: Any) -> TableResult:
    """Curate a table in a new workspace, which later calls of `with_steps` share."""
    chosen, workspace = read_steps(steps), Workspace()
    try:
        workspace.add(data, references, text_field, chosen)
        return workspace.curate(chosen)
    except BaseException:
        workspace.close()  # A notebook keeps the last traceback, and the workspace with it.
        raise


class Workspace:
    """A table's scratch folder. Every result refers to it, and it is deleted with the last of them."""

    def __init__(self) -> None:
        self._folder = Path(tempfile.mkdtemp(prefix="shardwise-table-"))
        self.close = weakref.finalize(self, _delete, self._folder, os.getpid())
        self._model_rows: dict[bytes, Any] = {}
        self._columns: list[ScanColumn] = []  # The columns that the last scan stored.
        self._lock = threading.Lock()

    def add(self, data: Any, references: Any, text_field: Any, steps: Steps) -> None:
        """Write the table and its references to scratch files."""
        names = text_field if isinstance(text_field, list | tuple) else [text_field]
        if not all(isinstance(name, Hashable) for name in names):
            raise InputError("text_field takes the name of a column, and not the column itself.")
        self._text_field = [str(name) for name in names if name is not None]  # Labels may be numbers.
        raw = raw_input(steps.chosen())
        bare_field = raw.field if raw else next(iter(self._text_field), "text")
        try:
            with _explaining_a_full_disk():
                self._sources = Sources(self._folder, data, references, bare_field)
        except RecursionError:
            raise InputError("A value of the table contains itself, or is nested far too deeply.") from None

    def curate(self, given: Any) -> TableResult:
        steps, observer = read_steps(given), TableObserver(self._sources.names)
        with (
            self._lock,
            collecting_less_often(),
            _explaining_a_full_disk(),
            on_first_compile(observer.say_that_kernels_compile),
            contextlib.closing(observer),
        ):
            try:
                with database.connect_scratch(str(self._folder / "state.db")) as engine:
                    return self._curate(self._start(steps, observer, engine), observer)
            except ShardwiseError as error:
                kind = InputError if isinstance(error, InputError) else ShardwiseError
                raise kind(reworded(str(error), self._sources.names)) from None

    def _curate(self, run: Run, observer: TableObserver) -> TableResult:
        sources = self._sources
        loop = ShardLoop(_Executor(observer, self._model_rows), run.ledger, run.output, run.budget, observer)
        corpus, schema = decide(run, loop, self._choose_columns)
        if (read := len(corpus) - corpus.first_input) != len(sources.table):
            raise AssertionError(f"the table has {len(sources.table)} rows, but {read} records were read")
        checks.check_rejections(corpus, read, observer)

        needs_data = corpus.has_changes() or any(step.makes_splits for step in run.plan.steps)
        written = loop.run(
            write_stage(corpus, run.plan.output_format if needs_data else None, schema, None, loop)
        )
        extras = [step.after_write(written, loop) for step in run.plan.corpus_steps]
        audit = TableAudit(written)
        in_files = audit.kept()
        order = np.argsort(in_files)  # The files of splits each hold a part of the rows.
        rows = in_files[order]
        if needs_data and len(rows):
            converted = converting.converts if (converting := converter(run.plan.steps)) else ()
            edited = Edited(sources.path, audit.files("data"), order, converted, observer.warn)
            kept = sources.table.take_edited(rows, edited)
        else:
            kept = sources.table.take(rows)
        splits = {
            name: as_table(kept, "text").take(np.searchsorted(rows, audit.kept(name)))
            for extra in extras
            for name in extra.manifest.get("splits", ())
        }
        removed = audit.removed(str(sources.path), sources.names if sources.references else None)
        rejected = audit.rejected()
        loop.discard(["write"])

        entries = checks.step_entries(run.plan.steps, Counter(removed["step"].to_pylist()), corpus, observer)
        groups = groups_of(removed, {step.name for step in run.plan.steps if step.finds_duplicates})
        if groups:
            checks.warn_of_unread_media(sources.table.media_columns(), corpus, observer)
        display = Display(corpus, run.plan.steps, entries, loop.cached(unpack_stage(corpus.sources)))
        return TableResult(
            kept,
            removed,
            rejected,
            groups,
            splits,
            Counts(read=read, kept=len(rows), removed=len(removed), rejected=len(rejected)),
            observer.warnings,
            self.curate,
            display.render,
        )

    def _choose_columns(self, wanted: list[ScanColumn]) -> list[ScanColumn]:
        """Keep the last scan's columns if they include the wanted ones, so that the scan is reused.

        A column that is no longer wanted forces a new scan only if it may have rejected records.
        """

        def names(columns: Iterable[ScanColumn]) -> set[str]:
            return {cache_key(column.name, column.cache_data) for column in columns}

        rejecting = (column for column in self._columns if column.from_records)
        if not names(rejecting) <= names(wanted) <= names(self._columns):
            self._columns = wanted
        return self._columns

    def _start(self, steps: Steps, observer: TableObserver, engine: sa.Engine) -> Run:
        recipe = validated(
            {
                "inputs": [self._sources.path],
                "output": self._folder / "out",
                "references": self._sources.references,
                "steps": steps,
                "text_field": self._text_field,
                "output_format": self._sources.table.suffix,
                "read": {"max_rejected": 1},
                "memory": _BUDGET.memory,
                "device": "cpu",
            }
        )
        output = Output(recipe.output)
        plan, ledger = make_plan(recipe, output), Ledger(engine, "", output.work, _BUDGET)
        return Run(recipe, plan, output, _BUDGET, ledger, observer, time.monotonic(), None, None)


class _Executor(InProcessExecutor):
    """Catches nothing, so that an error in the caller's own function arrives with its traceback."""

    def __init__(self, observer: TableObserver, model_rows: dict[bytes, Any]) -> None:
        super().__init__()
        self._observer, self._model_rows = observer, model_rows

    def wait(self) -> list[AttemptResult]:
        attempt = self._waiting.pop(0)
        return [AttemptResult(attempt, attempt.run(self._observer.advance, self._model_rows))]


@contextlib.contextmanager
def _explaining_a_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if not is_full(error):
            raise
        raise ShardwiseError(
            f"The disk is full: curate_table keeps a copy of the table in {tempfile.gettempdir()}. "
            "Free some space, or start Python with another folder in TMPDIR."
        ) from error


def _delete(folder: Path, owner: int) -> None:
    if os.getpid() == owner:  # A forked child must not delete the files of its parent.
        shutil.rmtree(folder, ignore_errors=True)
