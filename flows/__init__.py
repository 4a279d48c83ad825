"""Shardwise from Python: `curate(Recipe(inputs=[...], output=...))` for files, and `curate_table(data)`."""

import glob
import re
from collections.abc import Sequence
from typing import Any

from ..infra.errors import InputError, ShardwiseError
from ..infra.heap import collecting_less_often
from ..infra.output.manifest import Manifest
from .observer import Observer
from .recipe.model import Recipe
from .table.result import TableResult

__all__ = ["InputError", "Manifest", "Recipe", "ShardwiseError", "TableResult", "curate", "curate_table"]


def curate(recipe: Recipe) -> Manifest:
    """Run the recipe as a Prefect flow, or resume it, and return the manifest that it published.

    Raises `InputError` for a recipe or an input that cannot be used, and `ShardwiseError` when the run fails.
    """
    from .launch import launch  # It is slow to import, which `shardwise --help` should not pay for.

    try:
        return launch(recipe, Observer()).with_lists()
    except InputError as error:
        # Short texts pass for the names of files until it turns out that there are no such files.
        if all(_may_be_a_text(name) for name in recipe.inputs[:100]):
            raise InputError(f"{error} If the inputs are texts, give them to curate_table.") from None
        raise


def _may_be_a_text(name: str) -> bool:
    return " " in name and not (re.search(r"://|\.\w+$", name) or glob.glob(name))


def curate_table(
    data: Any,
    steps: Any = "exact,fuzzy",
    text_field: str | Sequence[str] | None = None,
    references: Any = None,
) -> TableResult:
    """Curate a table in this process. Unlike `curate`, it has no memory budget and no recovery.

    `data` is a list of strings or dicts, a pandas or Polars frame, an Arrow table or a Hugging Face Dataset.
    `steps` is as in a recipe, or a built-in recipe's name. `custom` also takes a function, and `semantic` an
    array as `vectors`. `text_field` names the columns with the text, which are otherwise detected.
    Duplicates of the `references`, which are another table or a file, are removed too.

    Raises `InputError` for a table or steps that cannot be used.
    """
    with collecting_less_often():
        from .table.workspace import curate_first

        return curate_first(data, steps, text_field, references)
