"""What `--device` asks of a run's workers."""

import functools

from ..infra.cluster.gpu_workers import GpuWorkers
from ..infra.cluster.services import Services
from ..tasks.probe import gpu_steps, probe
from .run import Run


def make_gpu_workers(run: Run, services: Services) -> GpuWorkers:
    recipe, required = run.recipe, run.recipe.device == "cuda"
    steps = gpu_steps(recipe.steps.chosen(), recipe.device)
    wanted = (required or steps) and (run.budget.gpus or recipe.scheduler) and not services.gpu_failure
    gpu_workers = GpuWorkers(functools.partial(probe, steps) if wanted else None, required, run.observer.warn)
    if services.gpu_failure:
        gpu_workers.give_up(f"GPU workers could not start: {services.gpu_failure}")
    return gpu_workers
