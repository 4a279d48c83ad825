"""A run on a Dask cluster that it did not start."""

from dataclasses import replace

from ..infra.cluster.hosts import check_workers, cluster_budget
from ..infra.sizes import format_size
from .run import Run


def fitted_to_cluster(run: Run) -> Run:
    check_workers(run.output.work, [file.uri for file in run.plan.files[:1]])
    budget = cluster_budget(run.budget, run.recipe.workers)
    run.ledger.set_budget(budget)
    workers = f"{budget.workers} worker{'s' * (budget.workers != 1)} of {format_size(budget.worker_memory)}"
    run.observer.note(f"on the given cluster: {workers}")
    return replace(run, budget=budget)
