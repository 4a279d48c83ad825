"""Starting the services that a run needs, and then its Prefect flow."""

from ..infra.cluster.services import start_services
from ..infra.output.manifest import Manifest
from .observer import Observer
from .recipe.model import Recipe
from .run import open_run


def launch(recipe: Recipe, observer: Observer, verbose: bool = False) -> Manifest:
    with (
        open_run(recipe, observer) as run,
        start_services(run.budget, recipe.scheduler, f"{__package__}.preload", verbose) as services,
    ):
        from .flow import run_flow  # Importing it only now lets that overlap with the services' start.

        return run_flow(run, services)
