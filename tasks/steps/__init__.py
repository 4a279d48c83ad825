"""The one list of steps. Each has a file or a folder here, with its options and its work."""

from typing import Any, get_args

from pydantic import SerializerFunctionWrapHandler, model_serializer, model_validator

from ...infra.options import Options, unknown
from ..step import Step
from .classify.step import Classify
from .clean import Clean
from .custom.step import Custom
from .decontaminate.step import Decontaminate
from .exact import Exact
from .extract.step import Extract
from .fuzzy import Fuzzy
from .language.step import Language
from .messages.step import Messages
from .passages.step import Passages
from .pii.step import Pii
from .quality.step import Quality
from .semantic.step import Semantic
from .split.step import Split
from .tokenize.step import Tokenize
from .urls.step import Urls
from .where.step import Where


class Steps(Options):
    """The steps to run. They always run in this order."""

    where: Where | None = None
    urls: Urls | None = None
    extract: Extract | None = None
    messages: Messages | None = None
    clean: Clean | None = None
    language: Language | None = None
    quality: Quality | None = None
    custom: Custom | None = None
    pii: Pii | None = None
    decontaminate: Decontaminate | None = None
    exact: Exact | None = None
    fuzzy: Fuzzy | None = None
    classify: Classify | None = None
    semantic: Semantic | None = None
    passages: Passages | None = None
    split: Split | None = None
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
        # A step that is present but null would be turned on when this is read back.
        return {name: options for name, options in dump(self).items() if options is not None}

    @classmethod
    def classes(cls) -> list[type[Step]]:
        return [get_args(field.annotation)[0] for field in cls.model_fields.values()]

    def chosen(self) -> list[Step]:
        return [step for _, step in self if step is not None]


def spelled_out(given: Any) -> Any:
    """Turn `exact,fuzzy`, a list, or a mapping with bare names into a mapping from steps to their options."""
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
