"""Everything around the flow: the checks that come first, the lock, the state, and the processes."""

import contextlib
import errno
import time
from collections.abc import Iterator
from dataclasses import dataclass

from ..infra.budget import Budget, plan_budget
from ..infra.cluster.gpus import with_gpus
from ..infra.cluster.services import start_services
from ..infra.errors import ShardwiseError
from ..infra.output.folder import Output
from ..infra.output.manifest import Manifest
from ..infra.sizes import format_size
from ..infra.state import database
from ..infra.state.ledger import Ledger
from ..tasks.probe import gpu_steps
from .observer import Observer
from .plan import Plan, is_nothing_new, keep_known_order, make_plan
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


def execute(recipe: Recipe, observer: Observer, verbose: bool = False) -> Manifest:
    with (
        open_run(recipe, observer) as run,
        start_services(run.budget, recipe.scheduler, f"{__package__}.preload", verbose) as services,
    ):
        from .flow import run_flow  # only now, so that its slow imports overlap with the services' start

        return run_flow(run, services)


@contextlib.contextmanager
def open_run(recipe: Recipe, observer: Observer) -> Iterator[Run]:
    started = time.monotonic()
    with _plain_errors(), contextlib.ExitStack() as stack:
        output = Output(recipe.output, recipe.work_dir)
        output.refuse_if_foreign()
        plan = make_plan(recipe, output)
        workers = None if recipe.scheduler else recipe.workers  # a given cluster's take no memory here
        work, resident = plan.size * recipe.steps.effort(), recipe.steps.resident()
        budget = plan_budget(recipe.memory, workers, recipe.shard_size, work, resident)
        required = recipe.device == "cuda"
        if not recipe.scheduler and (required or gpu_steps(recipe.steps.chosen(), recipe.device)):
            budget = with_gpus(budget, required, recipe.workers, work, observer.warn)
        stack.enter_context(output.claim())
        keep_known_order(plan, output, recipe.forget_missing)
        if is_nothing_new(plan, recipe, output):  # no task will read the cached work, so none need check it
            output.trust_work()
        _introduce(plan, budget, observer)

        engine = stack.enter_context(database.connect(output, recipe.state_db, mend=True))
        ledger = Ledger(engine, database.owner(output, recipe.state_db), output.work, budget)
        stack.enter_context(_recorded(ledger))
        ledger.set_sources(plan.files)
        yield Run(recipe, plan, output, budget, ledger, observer, started)


def _introduce(plan: Plan, budget: Budget, observer: Observer) -> None:
    size = format_size(sum(file.size for file in plan.files))
    observer.note(
        f"{len(plan.files):,} source{'s' * (len(plan.files) != 1)}, {size}; {format_size(budget.memory)} of "
        f"memory, {budget.workers} worker{'s' * (budget.workers != 1)} of {format_size(budget.worker_memory)}"
        + (f", {len(budget.gpus)} with a GPU and more memory" if budget.gpus else "")
    )
    for uri, reason in list(plan.skipped.items())[:10]:
        observer.note(f"skipped {uri}: {reason}")
    if len(plan.skipped) > 10:
        observer.note(f"skipped {len(plan.skipped) - 10:,} more, which the manifest lists")


@contextlib.contextmanager
def _recorded(ledger: Ledger) -> Iterator[None]:
    try:
        yield
    except BaseException as error:
        with contextlib.suppress(Exception):  # on a full disk, say: the first error is the one to report
            ledger.end_run("failed" if isinstance(error, Exception) else "stopped", str(error) or None)
        raise
    ledger.end_run("finished")


@contextlib.contextmanager
def _plain_errors() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        cause, cure = ("The disk is full", "Free some space") if full else ("Storage failed", "Mend that")
        raise ShardwiseError(f"{cause}: {error}. {cure}, then run again.") from error
