"""What surrounds the stages of any run: the checks that come first, the lock and the state."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..infra.budget import Budget
from ..infra.cluster.gpus import with_gpus
from ..infra.errors import ShardwiseError
from ..infra.output.disks import is_full
from ..infra.output.folder import Output
from ..infra.output.moves import Move, find_move
from ..infra.output.takedowns import list_files
from ..infra.state import database
from ..infra.state.inheriting import inherit_results
from ..infra.state.ledger import Ledger
from ..tasks.takedown.matching import Takedowns
from .known_sources import follow_move, keep_known_order
from .observer import Observer
from .plan import Plan, make_plan
from .recipe.model import Recipe


@dataclass(frozen=True)
class Run:
    recipe: Recipe
    plan: Plan
    output: Output
    budget: Budget
    ledger: Ledger
    observer: Observer
    started: float
    move: Move | None  # Set if the output is no longer where it was last published.
    takedowns: Takedowns | None


@contextlib.contextmanager
def open_run(recipe: Recipe, observer: Observer) -> Iterator[Run]:
    """Plan the run, lock its output and open its state, and record there how the run ends."""
    started = time.monotonic()
    with plain_errors(), contextlib.ExitStack() as stack:
        output = Output(recipe.output, recipe.work_dir)
        output.refuse_if_foreign()
        plan = make_plan(recipe, output, may_lack_files=output.exists())
        # Archived sources take memory too, and are known only once the output is claimed.
        budget = None if recipe.keep_missing and output.exists() else _budget(plan, observer)
        stack.enter_context(output.claim())
        takedowns = Takedowns.of(output.uri, list_files(output.uri, output.manifest))
        if recipe.keep_missing:
            output.refuse_if_unlisted()
        move = find_move(output.manifest, output.uri)
        follow_move(plan, output, move)
        keep_known_order(plan, output, move, observer.warn)
        budget = budget or _budget(plan, observer)

        engine = stack.enter_context(database.connect(output, recipe.state_db, mend=True))
        if move:
            observer.note(f"the output has moved from {move.origin}")
            output.take_over_work(move.origin)
            inherit_results(engine, output, recipe.state_db, move.origin)
        ledger = Ledger(engine, database.owner(output, recipe.state_db), output.work, budget)
        stack.enter_context(_recorded(ledger))
        ledger.set_sources(plan.files)
        yield Run(recipe, plan, output, budget, ledger, observer, started, move, takedowns)


def _budget(plan: Plan, observer: Observer) -> Budget:
    recipe = plan.recipe
    # The workers of an existing cluster take no memory on this machine.
    workers = None if recipe.scheduler else recipe.workers
    budget, required = plan.budget(workers), recipe.device == "cuda"
    if not recipe.scheduler and (required or recipe.gpu_steps()):
        return with_gpus(budget, required, recipe.workers, plan.work, observer.warn)
    return budget


@contextlib.contextmanager
def _recorded(ledger: Ledger) -> Iterator[None]:
    """Record in the ledger whether the run finished, failed or was stopped."""
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(Exception):  # This can fail too, on a full disk. The first error matters.
            ledger.end_run("failed" if isinstance(error, Exception) else "stopped", str(error) or None)
        raise
    ledger.end_run("finished")


@contextlib.contextmanager
def plain_errors() -> Iterator[None]:
    """Turn an `OSError` into a `ShardwiseError` that says what to do."""
    try:
        yield
    except OSError as error:
        if is_full(error):
            raise ShardwiseError(f"The disk is full: {error}. Free some space, then run again.") from error
        raise ShardwiseError(f"Storage failed: {error}. Mend that, then run again.") from error
