"""The settings that can change which records are published, and how two sets of them differ."""

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

from ..infra.errors import InputError
from ..infra.output.manifest import Manifest, Settings
from ..infra.output.moves import Move
from .recipe.model import Recipe

_NAMES = ("steps", "references", "text_field", "id_field", "read")

Difference = tuple[str, tuple[Any, Any]]  # A setting's name, with its old and its new value.


def settings_in(recipe: Mapping[str, Any], versions: dict[str, str]) -> Settings:
    chosen = {name: recipe[name] for name in _NAMES if name in recipe}
    return Settings(recipe=chosen, versions=versions)


def settings_of(manifest: Manifest) -> Settings:
    return settings_in(manifest.recipe, manifest.versions)


def after_move(old: Settings, new: Settings, move: Move | None) -> Settings:
    """The old settings with the new addresses of the references, lists and models that moved along."""

    def moved(before: Any, now: Any) -> Any:
        if isinstance(before, dict) and isinstance(now, dict):
            return {key: moved(value, now.get(key)) for key, value in before.items()}
        if isinstance(before, list) and isinstance(now, list) and len(before) == len(now):
            return list(map(moved, before, now))
        return now if move and isinstance(before, str) and move.place_of(before) == now else before

    return Settings(recipe=moved(old.recipe, new.recipe), versions=old.versions)


def differences(old: Settings, new: Settings, with_versions: bool = False) -> list[Difference]:
    """The settings that differ. `with_versions` adds steps and references whose files or code differ."""
    found = list(_differences(_with_defaults(old.recipe), _with_defaults(new.recipe)))
    if not with_versions:
        return found
    named = {name.partition(".")[0] for name, _ in found}
    for name in sorted((old.versions.keys() & new.versions.keys()) - named):
        if old.versions[name] != new.versions[name]:
            found.append((name, (old.versions[name], new.versions[name])))
    return found


def _with_defaults(settings: dict[str, Any]) -> dict[str, Any]:
    """Options that an earlier release lacked get their defaults, so that they do not count as changed."""
    with contextlib.suppress(ValueError, InputError):
        recipe = Recipe.model_validate(settings | {"inputs": ".", "output": "."})
        return recipe.model_dump(mode="json", include=set(_NAMES))
    return settings


def _differences(old: Any, new: Any, name: str = "") -> Iterator[Difference]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key), new.get(key), f"{name}.{key}" if name else key)
    elif old != new:
        yield name.removeprefix("steps."), (old, new)
