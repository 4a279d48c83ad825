"""What `--device` asks of a run's workers."""

import functools

from ..infra.cluster.roster import Roster
from ..infra.cluster.services import Services
from ..tasks.probe import gpu_steps, probe
from .run import Run


def make_roster(run: Run, services: Services) -> Roster:
    recipe, required = run.recipe, run.recipe.device == "cuda"
    steps = gpu_steps(recipe.steps.chosen(), recipe.device)
    wanted = (required or steps) and (run.budget.gpus or recipe.scheduler) and not services.gpu_failure
    roster = Roster(functools.partial(probe, steps) if wanted else None, required, run.observer.warn)
    if services.gpu_failure:
        roster.give_up(f"GPU workers could not start: {services.gpu_failure}")
    return roster
