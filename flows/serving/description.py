"""What the UI says about a served recipe: where it reads and writes, where callers may, and when it runs."""

import os
import re
from collections.abc import Callable, Iterable

from ...infra import storage
from ...infra.sizes import format_at_most
from ..printable import code_span, one_line
from ..recipe.model import Recipe

_MOST_LISTED = 10


def code(text: str) -> str:
    """A Markdown code span that shows any text as it is, on one line."""
    return code_span(one_line(text))


def describe(served: Recipe, schedule: tuple[str, str] | None = None) -> str:
    """The deployment's description, in Markdown. A schedule is a cron expression and its time zone."""
    facts = {
        "Steps": f"{', '.join(step.name for step in served.steps.chosen()) or 'none'}.",
        "Inputs": f"{listed(served.inputs, code)}.",
        "Output": f"{listed([served.output], code)}.",
        "Callers": f"{allowed_inputs(served, code)} {allowed_outputs(served, code)}",
    }
    if schedule:
        facts["Schedule"] = f"{code(schedule[0])}, in the time zone {code(schedule[1])}."
    lines = (f"- **{name}:** {fact}" for name, fact in facts.items())
    return "\n".join(["Takes in what is new, or resumes a stopped run.", "", *lines])


def field_help(served: Recipe, name: str) -> str | None:
    """The help of a field of the form whose limits depend on the recipe."""
    relative = f"A relative path starts at {_in_help(os.getcwd())}."
    if name == "inputs":
        return f"Files, folders or globs. {allowed_inputs(served, _in_help)} {relative}"
    if name == "output":
        return f"{allowed_outputs(served, _in_help)} {relative}"
    if name == "memory" and served.memory:
        return f"The budget of all processes, at most {format_at_most(served.memory)}."
    return None


def allowed_inputs(served: Recipe, spell: Callable[[str], str] = str) -> str:
    return f"Inputs must be within {listed([*served.allow.inputs, *served.inputs], spell, 'or')}."


def allowed_outputs(served: Recipe, spell: Callable[[str], str] = str) -> str:
    own = f"The output must be {listed([served.output], spell)}"
    if not served.allow.outputs:
        return f"{own}, since the recipe has no allow.outputs."
    return f"{own}, or a folder inside {listed(served.allow.outputs, spell, 'or')}."


def _in_help(location: str) -> str:
    """Format a path for a field's help, which Prefect's older UI reads as Markdown and its newer as text."""
    return location if re.fullmatch(r"([\w/:.-](?<!_)|(?<=[^\W_])_(?=[^\W_]))+", location) else code(location)


def listed(locations: Iterable[str], spell: Callable[[str], str], word: str = "and") -> str:
    """List the locations' full paths as part of a sentence. `spell` formats each path."""
    names = [spell(uri) for uri in dict.fromkeys(map(storage.absolute, locations))]
    if len(names) > _MOST_LISTED + 1:
        names[_MOST_LISTED:] = [f"{len(names) - _MOST_LISTED:,} more that the recipe names"]
    return f"{', '.join(names[:-1])} {word} {names[-1]}" if len(names) > 1 else names[0]
