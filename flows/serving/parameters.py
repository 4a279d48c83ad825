"""What a caller of a served recipe may change. Anything else stays as it is served."""

import copy
import os
from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ConfigDict, Field, create_model

from ...infra import storage
from ...infra.budget import plan_budget
from ...infra.errors import InputError
from ...infra.output.folder import Output
from ...infra.sizes import format_at_most, format_size, parse_size
from ...infra.storage.listing import list_inputs
from ...infra.storage.web_requests import redirects_within
from ...tasks.steps import Steps
from ..recipe.loading import validated
from ..recipe.model import Recipe

# What callers may set. Only `inputs` and `output` name files, and those are confined to the allowed folders.
# None names code, a model or a server.
_OPEN = {
    *("inputs", "output", "text_field", "id_field", "output_format", "memory", "workers", "forget_missing"),
    *("read.max_rejected", "read.skip_damaged"),
    *(f"steps.{step.name}.{option}" for step in Steps.classes() for option in step.caller_options),
}


def form(settings: BaseModel, prefix: str = "") -> type[BaseModel]:
    """The open settings as a model, with their help texts, and the served values as its defaults."""
    fields: dict[str, Any] = {}
    for name, field in type(settings).model_fields.items():
        value = getattr(settings, name)
        if prefix + name in _OPEN:
            if name == "memory" and value and parse_size(format_size(value)) == value:
                value = format_size(value)
            field = copy.copy(field)
            field.default, field.default_factory = value, None
            fields[name] = (field.annotation, field)
        elif isinstance(value, BaseModel) and (group := form(value, f"{prefix}{name}.")).model_fields:
            about = field.description or (type(value).__doc__ or "").partition("\n")[0]
            fields[name] = (group, Field(group().model_dump(warnings=False), description=about))
    config = ConfigDict(extra="forbid")
    return create_model(prefix.rstrip(".").rpartition(".")[2] or "parameters", __config__=config, **fields)


def with_parameters(served: Recipe, parameters: Mapping[str, Any]) -> Recipe:
    """The served recipe with a caller's changes. Raises `InputError` for any that is not allowed."""
    recipe = validated(_merged(served, parameters, ""))
    if any("\0" in location for location in (*recipe.inputs, recipe.output)):
        raise InputError("A path cannot hold a NUL character.")
    _confine_output(recipe, served)
    # The recipe's own inputs may lead anywhere: its author chose them, links and all.
    own = [storage.absolute(location) for location in served.inputs]
    others = [location for location in recipe.inputs if storage.absolute(location) not in own]
    roots = [*own, *map(storage.absolute, served.allow.inputs)]
    output = Output(recipe.output, recipe.work_dir)
    with redirects_within(roots):
        list_inputs(others, [output.uri, output.work], roots)
    _confine_memory(recipe, served)
    return recipe


def _merged(settings: BaseModel, changes: Any, prefix: str) -> dict[str, Any]:
    if not isinstance(changes, Mapping):
        raise InputError(f"{prefix.rstrip('.')}: expected names with their values.")
    merged = {name: value for name, value in settings if name in settings.model_fields_set}
    for name, change in changes.items():
        path, value = f"{prefix}{name}", dict(settings).get(name)
        if path in _OPEN and name in type(settings).model_fields:
            merged[name] = change
        elif isinstance(value, BaseModel):
            merged[name] = _merged(value, {} if change is None else change, f"{path}.")
        else:
            raise InputError(f"{path} cannot be set by a caller. Only the served recipe's file can set it.")
    return merged


def _confine_output(recipe: Recipe, served: Recipe) -> None:
    uri = storage.writable(recipe.output, "output")
    if uri == storage.absolute(served.output):
        return
    roots = [root for root in map(storage.absolute, served.allow.outputs) if storage.is_within(uri, root)]
    if not roots:
        raise InputError(f"The output {uri} is not allowed: it lies outside the recipe's allow.outputs.")
    folder = os.path.realpath(uri) if storage.is_local(uri) else uri
    if any(storage.is_within(root, folder) for root in roots):
        raise InputError(f"The output {uri} is not allowed: give a folder inside it.")
    while (folder := folder.rpartition("/")[0]) and any(storage.is_within(folder, root) for root in roots):
        if Output(folder).exists():
            raise InputError(f"The output {uri} is not allowed: it lies inside the output {folder}.")


def _confine_memory(recipe: Recipe, served: Recipe) -> None:
    """The number of workers needs no limit of its own, since the memory budget bounds it."""
    if recipe.memory == served.memory:
        return
    most, wanted = (given.memory or plan_budget(None, 1, None, 0).memory for given in (served, recipe))
    if wanted > most:
        raise InputError(f"memory cannot be raised by a caller above the recipe's {format_at_most(most)}.")
