"""Making a recipe out of a YAML file, flags and `--set`, with errors that a person can act on."""

import contextlib
import os
import re
from collections.abc import Hashable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from ...infra.errors import InputError
from ...infra.options import DOTTED_THOUSANDS, unknown
from ...tasks.steps import Steps, spelled_out
from .model import Recipe

_BUILT_IN = {file.stem: file for file in sorted(Path(__file__).parent.glob("built_in/*.yaml"))}
_LARGEST_FILE = 4 << 20
_QUOTED = re.compile(r"""'([^']|'')*'|"([^"\\]|\\.)*\"""")


class _Loader(yaml.SafeLoader):
    """YAML without its traps: a repeated key is an error, and dates and `007` stay text."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Hashable, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"{key.value!r} is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
        return super().construct_mapping(node, deep)

    def number_or_text(self, node: yaml.ScalarNode) -> int | str:
        return int(node.value) if re.fullmatch(r"0|-?[1-9]\d{0,30}", node.value) else node.value

    def fraction_or_text(self, node: yaml.ScalarNode) -> float | str:
        """`1.000` stays text, so that an option for a whole number can refuse it."""
        return node.value if DOTTED_THOUSANDS.fullmatch(node.value) else self.construct_yaml_float(node)


_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda loader, node: node.value)
_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.number_or_text)
_Loader.add_constructor("tag:yaml.org,2002:float", _Loader.fraction_or_text)


def build_recipe(
    name: str | None, flags: Mapping[str, Any], assignments: Sequence[str] = (), needs_output: bool = True
) -> Recipe:
    """Flags override the recipe, and assignments override both."""
    settings = _read(name) if name else {}
    steps = spelled_out(settings.get("steps", Recipe.model_fields["steps"].default.model_dump()))
    if "steps" in flags:  # The flag chooses the steps, and the recipe still gives their options.
        options = steps if isinstance(steps, dict) else {}
        steps = {step: options.get(step, {}) for step in spelled_out(flags["steps"])}
    settings = {**settings, **flags, "steps": steps}
    for assignment in assignments:
        _assign(settings, assignment)
    if not needs_output:
        settings.setdefault("output", os.devnull)
    return validated(settings)


def validated(settings: Mapping[str, Any]) -> Recipe:
    with explaining_errors():
        return Recipe.model_validate(settings)


@contextlib.contextmanager
def explaining_errors(*place: str) -> Iterator[None]:
    """Turn pydantic's errors into an `InputError`. `place` is where in a recipe the settings belong."""
    try:
        yield
    except ValidationError as error:
        problems = ({**problem, "loc": (*place, *problem["loc"])} for problem in error.errors()[:10])
        raise InputError("\n".join(map(_explain, problems))) from None


def built_in_steps(name: str) -> Any:
    """The steps of the built-in recipe with this name, or None if there is none."""
    return _read(name)["steps"] if name in _BUILT_IN else None


def built_in_summaries() -> dict[str, str]:
    """Each built-in recipe describes itself in a comment on its first line."""
    return {name: built_in_text(name).partition("\n")[0].removeprefix("# ") for name in _BUILT_IN}


def built_in_text(name: str) -> str:
    if name not in _BUILT_IN:
        raise InputError(unknown("recipe", name, _BUILT_IN))
    return _BUILT_IN[name].read_text()


def _read(name: str) -> dict[str, Any]:
    path = _BUILT_IN.get(name, Path(name).expanduser())
    try:
        with open(path, "rb") as file:
            content = file.read(_LARGEST_FILE + 1)
    except OSError as error:
        raise InputError(
            f"Cannot read the recipe {name}: {error.strerror}. Built in: {', '.join(_BUILT_IN)}."
        ) from None
    if len(content) > _LARGEST_FILE:
        raise InputError(f"{name} is over 4 MB, too large for a recipe.")
    if not isinstance(settings := _parse(content, name) or {}, dict):
        raise InputError(f"{name} must hold settings such as `memory: 4GB`, not a {type(settings).__name__}.")
    if step := next((key for key in settings if key in Steps.model_fields), None):
        raise InputError(f"{name}: {step!r} is a step, so indent it under `steps:`.")
    # A setting with no value has its default. An unknown key stays, so that it is refused.
    return {
        key: value for key, value in settings.items() if value is not None or key not in Recipe.model_fields
    }


def _parse(content: str | bytes, origin: str) -> Any:
    try:
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        cause = (
            f"{error.context}, {error.problem}" if str(error.problem).startswith("but ") else error.problem
        )
        raise InputError(f"{origin}{line} is not valid YAML: {cause}.{_hint(content)}") from None
    except yaml.YAMLError:
        raise InputError(f"{origin} is not UTF-8 or UTF-16 text. Save it as UTF-8.") from None
    except (RecursionError, ValueError) as error:
        raise InputError(f"{origin} is not valid YAML: {error}.") from None


def _hint(content: str | bytes) -> str:
    """YAML's own message does not mention invisible characters, which are a common cause."""
    text = content if isinstance(content, str) else content.decode(errors="ignore")
    if "\N{NO-BREAK SPACE}" in text:
        return " It holds no-break spaces: retype them as plain ones."
    return " Indent with spaces, not tabs." if "\t" in text else ""


def _assign(settings: dict[str, Any], assignment: str) -> None:
    target, equals, value = assignment.partition("=")
    path = target.strip().split(".")
    if not equals or not all(path):
        raise InputError(f"--set needs STEP.OPTION=VALUE, such as fuzzy.threshold=0.9, not {assignment!r}.")
    if path[0] in Steps.model_fields:
        path.insert(0, "steps")
    elif path[0] not in Recipe.model_fields:
        raise InputError(
            f"--set: {unknown('step or setting', path[0], [*Steps.model_fields, *Recipe.model_fields])}"
        )
    for key in path[:-1]:
        if not isinstance(settings.get(key), dict):
            settings[key] = {}
        settings = settings[key]
    verbatim = {f"steps.{step.name}.{option}" for step in Steps.classes() for option in step.verbatim_options}
    # Markers such as `---` and `###`, and characters such as `|`, mean something else in YAML.
    is_marker = path[-1] == "text_separator" and value != "null"
    is_character = path[-1] == "separator" and len(value) == 1
    if (".".join(path) in verbatim or is_marker or is_character) and not _QUOTED.fullmatch(value.strip()):
        settings[path[-1]] = value
    else:
        settings[path[-1]] = _parse(value, f"The value of --set {target}")


def _explain(problem: Mapping[str, Any]) -> str:
    place = ".".join(map(str, problem["loc"])).removeprefix("steps.")
    if problem["type"] == "missing":
        remedies = {"inputs": "name files, folders or globs", "output": "give -o OUT"}
        return f"{place} is missing: {remedies.get(place, f'--set {place}=...')}"
    message = problem["msg"].removeprefix("Value error, ")
    if problem["type"] == "model_type":
        message = "expected names with their values"
    elif problem["type"] in ("tuple_type", "list_type"):
        message = "expected a list, such as [a, b]"
    if isinstance(given := problem["input"], str | int | float) and place not in ("state_db", "steps"):
        message += f" (got {str(given)[:80]!r})"
    return f"{place}: {message}" if place else message
