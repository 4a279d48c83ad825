"""The steps of a recipe. Each keeps its options beside its work, and imports heavy libraries late."""

from typing import Any

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from ...infra.options import Options, unknown
from ..step import Step
from .clean import Clean
from .custom import Custom
from .decontaminate.step import Decontaminate
from .exact import Exact
from .fuzzy import Fuzzy
from .language.step import Language
from .pii.step import Pii
from .quality.step import Quality
from .semantic.step import Semantic
from .tokenize.step import Tokenize


class Steps(Options):
    """The steps to run. They always run in this order."""

    clean: Clean | None = None
    language: Language | None = None
    quality: Quality | None = None
    custom: Custom | None = None
    pii: Pii | None = None
    decontaminate: Decontaminate | None = None
    exact: Exact | None = None
    fuzzy: Fuzzy | None = None
    semantic: Semantic | None = None
    tokenize: Tokenize | None = None

    @model_validator(mode="before")
    @classmethod
    def _read_shorthand(cls, given: Any) -> Any:
        if not isinstance(given := spelled_out(given), dict):
            return given
        for name in given:
            if name not in cls.model_fields:
                raise ValueError(unknown("step", name, cls.model_fields))
        return given

    @model_serializer(mode="wrap")
    def _leave_out_unused(self, dump: SerializerFunctionWrapHandler) -> dict[str, Any]:
        # Read back, a step that is present but null would be on.
        return {name: options for name, options in dump(self).items() if options is not None}

    def chosen(self) -> list[Step]:
        return [step for _, step in self if step is not None]

    def resident(self) -> int:
        return sum(step.resident() for step in self.chosen())

    def effort(self) -> int:
        return max((step.effort() for step in self.chosen()), default=1)


# The steps that can remove a record. The others only change it, or add to it.
REMOVING = Steps.model_fields.keys() - {"clean", "pii", "tokenize"}


def spelled_out(given: Any) -> Any:
    """`exact,fuzzy`, a list, or a mapping with bare names, as a mapping from each step to its options."""
    if isinstance(given, str):
        given = given.replace(",", " ").split()
    if isinstance(given, list | tuple):
        entries = [entry if isinstance(entry, dict) else {str(entry): None} for entry in given]
        given = {name: options for entry in entries for name, options in entry.items()}
    if not isinstance(given, dict):
        return given
    return {
        name: {} if options is None or options is True else options
        for name, options in given.items()
        if options is not False
    }
