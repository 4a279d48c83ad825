"""The steps of `curate_table`, which may be a recipe's name, and may hold functions and arrays."""

from collections.abc import Mapping
from typing import Any

from ...infra.errors import InputError
from ...tasks.steps import Steps, spelled_out
from ..recipe.loading import built_in_steps, explaining_errors
from .messages import reworded


def read_steps(given: Any) -> Steps:
    try:
        return _read(given)
    except InputError as error:
        raise InputError(reworded(str(error), {})) from None


def _read(given: Any) -> Steps:
    if isinstance(given, str):
        given = built_in_steps(given.strip()) or given
    if isinstance(given, Steps):
        given = {step.name: step for step in given.chosen()}
    options = spelled_out(dict(given) if isinstance(given, Mapping) else given)
    if not isinstance(options, dict):
        raise InputError(
            "steps must be names such as 'exact,fuzzy', a dict such as {'fuzzy': {'threshold': 0.7}}, or a "
            f"built-in recipe's name, not {type(given).__name__}."
        )
    for step in Steps.classes():
        if step.name in options and step.reads_output:
            raise InputError(
                f"{step.name} writes files, which curate_table does not. Save the kept rows, and run it "
                "on that file with curate."
            )
        if step.name in options and not isinstance(options[step.name], step):
            with explaining_errors(step.name):
                options[step.name] = step.from_objects(options[step.name]) or options[step.name]
    with explaining_errors("steps"):
        return Steps.model_validate(options)
