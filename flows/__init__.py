"""Shardwise from Python: `curate(Recipe(inputs=[...], output=...))`."""

from ..infra.errors import InputError, ShardwiseError
from ..infra.output.manifest import Manifest
from .observer import Observer
from .recipe.model import Recipe

__all__ = ["InputError", "Manifest", "Recipe", "ShardwiseError", "curate"]


def curate(recipe: Recipe) -> Manifest:
    """Run the recipe as a Prefect flow, or resume it, and return the manifest that it published.

    Raises `InputError` for a recipe or an input that cannot be used, and `ShardwiseError` when the run fails.
    """
    from .launch import launch  # It is slow to import, which `shardwise --help` should not pay for.

    return launch(recipe, Observer()).with_lists()
