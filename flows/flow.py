"""The Prefect flow: the pipeline, with each shard as a task on Dask."""

import contextlib
import functools
import itertools
from dataclasses import replace

from ..infra.cluster.gpu_workers import GpuWorkers
from ..infra.cluster.hosts import check_workers, cluster_budget
from ..infra.cluster.pool import Pool
from ..infra.cluster.runner import run_as_flow
from ..infra.cluster.services import Services
from ..infra.cluster.ui_updates import UiUpdates
from ..infra.output.manifest import Manifest
from ..infra.sizes import counted, format_size
from ..tasks.step import check_gpu
from .pipeline import run_stages
from .run import Run
from .serving.artifacts import reported


def run_flow(run: Run, services: Services) -> Manifest:
    shown = run.output.uri if services.has_ui else None
    return run_as_flow(functools.partial(_curate, run, services), services.scheduler, shown)


def _curate(run: Run, services: Services) -> Manifest:
    services.wait_for_workers(run.observer.say_that_kernels_compile)
    with (
        contextlib.closing(UiUpdates()) as ui,
        contextlib.closing(
            Pool(run.recipe.task_timeout, services.check, _gpu_workers(run, services), ui)
        ) as pool,
    ):
        run = _on_given_cluster(run) if run.recipe.scheduler else run
        stages = functools.partial(run_stages, executor=pool)
        return reported(run, stages, ui) if services.has_ui else stages(run)


def _gpu_workers(run: Run, services: Services) -> GpuWorkers:
    required, names = run.recipe.device == "cuda", {step.name for step in run.recipe.gpu_steps()}
    steps = [step for step in run.plan.steps if step.name in names]  # These have found their models.
    wanted = (required or steps) and (run.budget.gpus or run.recipe.scheduler) and not services.gpu_failure
    workers = GpuWorkers(functools.partial(check_gpu, steps) if wanted else None, required, run.observer.warn)
    if services.gpu_failure:
        workers.give_up(f"GPU workers could not start: {services.gpu_failure}")
    return workers


def _on_given_cluster(run: Run) -> Run:
    """Check a cluster that this run did not start, and take the budget from its workers."""
    present = (file.uri for file in run.plan.files if not file.is_archived)
    check_workers(run.output.work, [*itertools.islice(present, 1)])
    budget = cluster_budget(run.budget, run.recipe.workers)
    run.ledger.set_budget(budget)
    workers = f"{counted(budget.workers, 'worker')} of {format_size(budget.worker_memory)}"
    run.observer.note(f"on the given cluster: {workers}")
    return replace(run, budget=budget)
