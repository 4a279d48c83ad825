"""The lists of steps and recipes at the end of `shardwise run --help`."""

import textwrap
from collections.abc import Mapping

from ...tasks.steps import Steps
from ..recipe.loading import built_in_summaries

_WIDTH = 76


def steps_and_recipes() -> str:
    steps = {step.name: (step.__doc__ or "").partition("\n")[0] for step in Steps.classes()}
    return "\n\n".join(
        [
            _table("Steps, in the order in which they run:", steps),
            _table("Recipes, which `shardwise recipe NAME` prints:", built_in_summaries()),
        ]
    )


def _table(title: str, summaries: Mapping[str, str]) -> str:
    indent = max(map(len, summaries)) + 4
    rows = [
        textwrap.fill(
            summary, _WIDTH, initial_indent=f"  {name}".ljust(indent), subsequent_indent=" " * indent
        )
        for name, summary in summaries.items()
    ]
    return "\n".join(["\b", title, *rows])  # Click leaves the lines of a paragraph alone after this mark.
