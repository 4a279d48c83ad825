"""Messages for the callers of a served recipe, who have a form and no command line.

Errors and warnings advise flags. Here each flag becomes the field of the form that does the same, or else the
setting in the recipe's file.
"""

import re

from ...infra import storage
from ...tasks.steps import Steps
from ..observer import Observer
from ..printable import printable
from ..recipe.model import Recipe
from .description import listed
from .parameters import is_open

# A flag stands between words, so the same letters inside a path or inside quotes stay as they are.
_FLAG = re.compile(
    r"""(?<![^\s(])(?P<verb>[Pp]ass\ )?--(?:
        set\ (?P<quote>')?(?P<path>\w+(?:\.\w+)*)(?(quote)(?P<assigned>=[^'\n]*)')
        | (?P<name>[a-z]+(?:-[a-z]+)*)(?![\w/-]|\.\w)(?:\ (?P<value>\d[\w.]*\w|\d|jsonl|parquet|cpu|cuda)\b)?
    )""",
    re.VERBOSE,
)


def in_form_terms(message: str) -> str:
    return _FLAG.sub(_setting, message)


def failure_message(error: str, chosen: Recipe, served: Recipe) -> str:
    """The message of a failed run. `chosen` is the served recipe with the caller's changes."""
    missing = error.find(" --forget-missing")
    if missing >= 0 and served.allow.outputs and _inputs(chosen) != _inputs(served):
        # A caller who chose a few files hardly meant to drop all others, so the harmless advice comes first.
        advice = error.rfind(". ", 0, missing) + 1
        folder = f"a new folder inside {listed(served.allow.outputs, str, 'or')}"
        harmless = f"To curate only the chosen inputs, set the form's output to {folder}."
        error = f"{error[:advice]} {harmless}{error[advice:]}"
    return printable(in_form_terms(error))


class FormObserver(Observer):
    """Writes to a served run's log."""

    def note(self, text: str) -> None:
        super().note(in_form_terms(text))

    def warn(self, text: str) -> None:
        super().warn(in_form_terms(text))


def _setting(flag: re.Match[str]) -> str:
    path = flag["path"] or flag["name"].replace("-", "_")
    if path == "verbose":
        return "`shardwise run --verbose`"
    if f"{path}s" in Recipe.model_fields:  # A flag that can be repeated fills a list.
        path = f"{path}s"
    if path.partition(".")[0] in Steps.model_fields:
        path = f"steps.{path}"
    if path.partition(".")[0] not in Recipe.model_fields:
        return flag[0]
    verb = {None: "", "pass ": "set ", "Pass ": "Set "}[flag["verb"]]
    value = f"={flag['value']}" if flag["value"] else flag["assigned"] or ""
    # Advice about the memory is to raise it, which callers cannot.
    where = "form" if is_open(path) and path != "memory" else "recipe"
    return f"{verb}the {where}'s {path}{value}"


def _inputs(recipe: Recipe) -> set[str]:
    return set(map(storage.absolute, recipe.inputs))
