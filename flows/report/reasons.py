"""The reasons for removal in a reader's words, with the limits that the recipe set."""

from typing import Any, NamedTuple

from pydantic import BaseModel

from ...tasks.step import Step

_LONGEST_VALUE = 200


class Reason(NamedTuple):
    words: str  # Such as "words below 50".
    option: str = ""  # The option that decided, as `--set` names it.
    help: str = ""  # That option's help.


def explain(step: Step | None, reason: str) -> Reason:
    """Put a reason into words, with the option that decided it.

    An option named `min_X` or `max_X` bounds X, and its name is the reason for the records that it removes.
    """
    if step is None:
        return Reason(reason)
    is_similar = step.finds_duplicates == "similar"
    path = step.reason_options.get(reason, "threshold" if is_similar else reason)
    *groups, name = path.split(".")
    holder: Any = step
    for group in groups:
        holder = getattr(holder, group, None)
    if not isinstance(holder, BaseModel) or name not in type(holder).model_fields:
        return Reason(reason)
    value, (side, _, measure) = getattr(holder, name), name.partition("_")
    help = type(holder).model_fields[name].description or ""
    if is_similar:
        words = f"{reason}, at a similarity of {value:g} or more"
    elif path != reason:
        words = f"{reason} ({name}: {_spelled(value)})"
    elif side in ("min", "max"):
        relation = "below" if side == "min" else "above"
        words = f"{measure.replace('_', ' ')} {relation} {_limit(step, name, value, help)}"
    else:
        words = name.replace("_", " ")
    return Reason(words, f"{step.name}.{path}", help)


def _limit(step: Step, name: str, value: object, help: str) -> str:
    """Describe a limit. A step may also have a table of other limits, such as one for each language."""
    tables = [option for option, table in step if isinstance(table, dict) and _mentions(table, name)]
    limits = [f"the limit in {step.name}.{option}" for option in tables]
    if isinstance(value, int | float):
        limits.insert(0, f"{value:,.10g}")
    elif value is not None:  # The help says what a word such as `auto` stands for.
        limits.insert(0, f"its limit ({help.partition(f'{value} is ')[2].rstrip('.') or value})")
    return ", or ".join(limits)


def _mentions(table: dict[str, Any], name: str) -> bool:
    return name in table or any(_mentions(inner, name) for inner in table.values() if isinstance(inner, dict))


def _spelled(value: object) -> str:
    text = ", ".join(map(str, value)) if isinstance(value, tuple) else str(value)
    return f"{text[:_LONGEST_VALUE]}…" if len(text) > _LONGEST_VALUE else text
