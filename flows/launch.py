"""Starting the services that a run needs, and then its Prefect flow."""

from ..infra.cluster.services import start_prefect, start_services
from ..infra.output.manifest import Manifest
from .observer import Observer
from .recipe.model import Recipe


def launch(recipe: Recipe, observer: Observer, verbose: bool = False) -> Manifest:
    """Each slow import comes just after a process has been started, so that the two overlap."""
    with start_prefect(verbose) as prefect:
        from .run import open_run

        preload = f"{__package__}.preload"
        with (
            open_run(recipe, observer) as run,
            start_services(
                prefect, run.budget, recipe.scheduler, preload, verbose, observer.say_that_kernels_compile
            ) as services,
        ):
            from .flow import run_flow

            return run_flow(run, services)
