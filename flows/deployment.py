"""A recipe as a Prefect flow whose parameters are what callers may change."""

import inspect
from typing import Annotated, Any

from prefect import Flow, get_run_logger
from prefect.states import Completed, Failed
from pydantic import Field

from ..infra.errors import ShardwiseError
from .launch import launch
from .observer import Observer
from .recipe.loading import build_recipe
from .recipe.model import Recipe
from .serving.parameters import form, with_parameters


def recipe_flow(recipe: str | Recipe) -> Flow[..., Any]:
    """Return the flow to deploy for a recipe or its file. Callers can change only what the recipe allows."""
    served = build_recipe(recipe, {}) if isinstance(recipe, str) else recipe

    def curate(**parameters: Any) -> Any:
        try:
            manifest = launch(with_parameters(served, parameters), Observer(get_run_logger()))
        except ShardwiseError as error:
            return Failed(message=str(error))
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
    steps = ", ".join(step.name for step in served.steps.chosen()) or "none"
    return Flow(
        curate,
        name="shardwise",
        description=f"Takes in what is new, or resumes a stopped run. Steps: {steps}.",
        persist_result=False,
        # Prefect's validation would load any block that a parameter refers to, secrets included.
        validate_parameters=False,
    )
