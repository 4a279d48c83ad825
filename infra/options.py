"""The base of every group of settings."""

import difflib
import os
import re
from collections.abc import Iterable
from typing import Annotated, Any, get_args

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationInfo,
    field_validator,
    model_validator,
)

# Some people write a thousand as 1.000, which pydantic would accept as the whole number 1.
DOTTED_THOUSANDS = re.compile(r"[1-9]\d{0,2}\.000")


def nearest(name: object, known: Iterable[str]) -> str | None:
    """The one of `known` that was probably meant by `name`, if any is close."""
    return next(iter(difflib.get_close_matches(str(name).lower(), list(known), n=1)), None)


def unknown(kind: str, name: object, known: Iterable[str]) -> str:
    """Say that `name` is not one of `known`, and which was probably meant."""
    choices = list(known)
    if meant := nearest(name, choices):
        return f"unknown {kind} {name!r}; did you mean {meant!r}?"
    advice = f"choose from {', '.join(choices)}" if choices else "it takes none"
    return f"unknown {kind} {name!r}; {advice}"


def _path_as_text(value: Any) -> Any:
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _one_or_many(value: Any) -> Any:
    if hasattr(value, "columns"):  # pydantic would take the names of a frame's columns for the list.
        raise ValueError("expected one name or a list of names, but got a table. Save it, and name the file")
    if value is None:
        return []
    return [value] if isinstance(value, str | os.PathLike) else value


Location = Annotated[str, Field(min_length=1), BeforeValidator(_path_as_text)]
ONE_OR_MANY = BeforeValidator(_one_or_many)  # Lets a list with one item be given as that item.


class Options(BaseModel):
    """Settings that cannot change once made, and that refuse a key they do not know."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _suggest_nearest_key(cls, given: Any) -> Any:
        if isinstance(given, dict):
            for key in given:
                if key not in cls.model_fields:
                    raise ValueError(unknown("key", key, cls.model_fields))
        return given

    @field_validator("*", mode="before")
    @classmethod
    def _refuse_dotted_thousands(cls, given: Any, info: ValidationInfo) -> Any:
        if isinstance(given, str) and DOTTED_THOUSANDS.fullmatch(given):
            kind = cls.model_fields[str(info.field_name)].annotation
            if int in (kind, *get_args(kind)):
                whole = given.partition(".")[0]
                raise ValueError(f"this could be {whole} or {whole}000, so write it without the dot")
        return given
