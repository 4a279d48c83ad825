"""Starting the services that a run needs, and then its Prefect flow."""

from types import ModuleType

from ..infra.cluster.services import start_prefect, start_services
from ..infra.output.manifest import Manifest
from .observer import Observer
from .recipe.model import Recipe


def launch(recipe: Recipe, observer: Observer, verbose: bool = False) -> Manifest:
    """Run the recipe. Each slow import comes just after a process has been started, so the two overlap."""
    with start_prefect(verbose) as prefect:
        from .run import open_run

        preload = f"{__package__}.preload"
        with (
            open_run(recipe, observer) as run,
            start_services(prefect, run.budget, recipe.scheduler, preload, verbose, _import_flow) as services,
        ):
            return _import_flow().run_flow(run, services)


def _import_flow() -> ModuleType:
    from . import flow

    return flow
