"""Where the text of a source's published records is. The manifest has only the names of the main fields."""

import contextlib
from collections.abc import Callable, Sequence

from ...infra.errors import InputError
from ...infra.formats.registry import PAGE_FIELD
from ..records.texts import TextFields
from ..step import Step, converter, raw_input


def published_fields(recorded: str | None, steps: Sequence[Step]) -> TextFields | None:
    """The fields that hold the text of a source's records in the output.

    `recorded` is the manifest's `SourceEntry.text`, which names them as they were before any conversion.
    """
    names = tuple(recorded.split(" + ")) if recorded else ()
    if not (step := converter(steps)):
        return TextFields(names) if names else None
    raw = raw_input(steps)
    field = next((name for name in names if raw and name in (raw.field, PAGE_FIELD)), "")
    return step.converted_fields(TextFields(names, raw=field) if raw and names else None)


def found_again(
    known: TextFields, wanted: tuple[str, ...], find: Callable[[tuple[str, ...]], TextFields]
) -> TextFields:
    """Complete the `known` fields, which are only names, by detecting them again with `find`.

    That gives the optional fields too. If fields that a step added lead to another choice, `known` stays.
    """
    for given in wanted, known.names:
        with contextlib.suppress(InputError):
            if set((found := find(given)).names) == set(known.names):
                return found
    return known
