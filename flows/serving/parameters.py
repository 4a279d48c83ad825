"""What a caller of a served recipe may change. Anything else stays as it is served."""

import copy
import os
import re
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
from .description import allowed_inputs, allowed_outputs, field_help

# What callers may set. Only `inputs` and `output` name files, and those are confined to the allowed folders.
# None names code, a model or a server.
_OPEN = {
    *("inputs", "output", "text_field", "id_field", "output_format", "memory", "workers"),
    *("keep_missing", "forget_missing", "read.max_rejected", "read.skip_damaged"),
    *(f"steps.{step.name}.{option}" for step in Steps.classes() for option in step.caller_options),
}


def is_open(path: str) -> bool:
    """Whether callers may set this, as in `steps.fuzzy.threshold`, where the recipe has its step."""
    return path in _OPEN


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
            field.title = name  # The form shows it, and messages name a field as the recipe does.
            if isinstance(settings, Recipe):
                field.description = field_help(settings, name) or field.description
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
    if recipe.output != served.output and re.search("[\r\n]", recipe.output):
        raise InputError(f"The output {recipe.output!r} has several lines. Give one folder.")
    _confine_output(recipe, served)
    # The recipe's own inputs may lead anywhere: its author chose them, links and all.
    own = [storage.absolute(location) for location in served.inputs]
    others = [location for location in recipe.inputs if storage.absolute(location) not in own]
    roots = [*own, *map(storage.absolute, served.allow.inputs)]
    output = Output(recipe.output, recipe.work_dir)
    try:
        with redirects_within(roots):
            list_inputs(others, [output.uri, output.work], roots)
    except InputError as error:
        raise InputError(f"{error} {allowed_inputs(served)}") from None
    _confine_memory(recipe, served)
    return recipe


def _merged(settings: BaseModel, changes: Any, prefix: str) -> dict[str, Any]:
    if not isinstance(changes, Mapping):
        raise InputError(f"{prefix.rstrip('.')}: expected names with their values.")
    merged = {name: value for name, value in settings if name in settings.model_fields_set}
    for name, change in changes.items():
        path, value = f"{prefix}{name}", dict(settings).get(name)
        if path in _OPEN and name in type(settings).model_fields:
            merged[name] = _trimmed(change, value, is_path=path in ("inputs", "output"))
        elif isinstance(value, BaseModel):
            merged[name] = _merged(value, {} if change is None else change, f"{path}.")
        else:
            raise InputError(f"{path} cannot be set by a caller. Only the served recipe's file can set it.")
    return merged


def _trimmed(given: Any, served: Any, is_path: bool) -> Any:
    """Strip the line breaks that pressing Enter leaves in the form's boxes.

    Spaces are stripped only from paths, since a field's name may end in one. A value that equals the served
    one is left alone.
    """
    if isinstance(given, list):
        return [_trimmed(item, served, is_path) if isinstance(item, str) else item for item in given]
    if not isinstance(given, str) or given in (served if isinstance(served, list | tuple) else [served]):
        return given
    return given.strip() if is_path else given.strip("\r\n") or given  # A token may be a line break.


def _confine_output(recipe: Recipe, served: Recipe) -> None:
    uri = storage.writable(recipe.output, "output")
    if uri == storage.absolute(served.output):
        return
    roots = [root for root in map(storage.absolute, served.allow.outputs) if storage.is_within(uri, root)]
    if not roots:
        raise InputError(f"The output {uri} is not allowed. {allowed_outputs(served)}")
    folder = os.path.realpath(uri) if storage.is_local(uri) else uri
    if any(storage.is_within(root, folder) for root in roots):
        raise InputError(f"The output {uri} is not allowed: give a folder inside it.")
    while (folder := folder.rpartition("/")[0]) and any(storage.is_within(folder, root) for root in roots):
        if Output(folder).exists():
            raise InputError(f"The output {uri} is not allowed: it lies inside the output {folder}.")


def _confine_memory(recipe: Recipe, served: Recipe) -> None:
    """Refuse more memory than the recipe has. That also bounds the number of workers."""
    if recipe.memory == served.memory:
        return
    most, wanted = (given.memory or plan_budget(None, 1, None, 0).memory for given in (served, recipe))
    if wanted > most:
        raise InputError(f"memory cannot be raised by a caller above the recipe's {format_at_most(most)}.")
