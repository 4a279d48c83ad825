"""A recipe as a Prefect flow whose parameters are what callers may change."""

import inspect
from typing import Annotated, Any

from prefect import Flow, get_run_logger
from prefect.states import Completed, Failed
from pydantic import Field

from ..infra.errors import ShardwiseError
from .launch import launch
from .recipe.loading import build_recipe
from .recipe.model import Recipe
from .serving.advice import FormObserver, failure_message
from .serving.description import describe
from .serving.parameters import form, with_parameters


def recipe_flow(recipe: str | Recipe) -> Flow[..., Any]:
    """Return the flow to deploy for a recipe or its file. Callers can change only what the recipe allows."""
    served = build_recipe(recipe, {}) if isinstance(recipe, str) else recipe

    def curate(**parameters: Any) -> Any:
        chosen = served
        try:
            chosen = with_parameters(served, parameters)
            manifest = launch(chosen, FormObserver(get_run_logger()))
        except ShardwiseError as error:
            return Failed(message=failure_message(str(error), chosen, served))
        return Completed(message=f"Kept {manifest.counts.kept:,} of {manifest.counts.read:,} records.")

    curate.__signature__ = inspect.Signature(  # type: ignore[attr-defined]
        [
            inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=field.default,
                annotation=Annotated[field.rebuild_annotation(), Field(description=field.description)],
            )
            for name, field in form(served).model_fields.items()
        ]
    )
    return Flow(
        curate,
        name="shardwise",
        description=describe(served),
        persist_result=False,
        # Prefect's validation would load any block that a parameter refers to, secrets included.
        validate_parameters=False,
    )
