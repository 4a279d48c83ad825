"""The `custom` step: the user's own filter."""

import functools
import hashlib
import importlib
import importlib.machinery
import importlib.util
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from pydantic import Field, field_validator

from ...infra.errors import InputError
from ..step import FilterStep, Judge, Removal, Tally


class Custom(FilterStep):
    """Keep the records for which your function returns true."""

    name = "custom"

    function: str = Field(description="`module:name`; it takes a list of texts and returns a bool for each.")

    @field_validator("function")
    @classmethod
    def _names_a_function(cls, function: str) -> str:
        module, _, name = function.partition(":")
        if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
            raise ValueError("expected module:name, such as my_filters:keep")
        return function

    def identity(self) -> object:
        """The source of the function's module or package. It is not imported here, as it may load a model."""
        top = self.function.partition(":")[0].partition(".")[0]
        importlib.invalidate_caches()
        spec = None
        if top != "__main__":
            spec = importlib.util.find_spec(top) or importlib.machinery.PathFinder.find_spec(
                top, [os.getcwd()]
            )
        if spec is None:
            raise InputError(
                f"custom.function: workers cannot import {top!r}. "
                "Put the function in a module that is in the current folder, on PYTHONPATH, or installed."
            )
        files = [
            file for folder in spec.submodule_search_locations or [] for file in Path(folder).rglob("*.py")
        ]
        digest = hashlib.sha256()
        for file in sorted(files) or [Path(spec.origin or "")]:
            digest.update(file.read_bytes() if file.is_file() else b"")
        return self, digest.hexdigest()

    def judge(self) -> Judge:
        module, _, name = self.function.partition(":")
        try:
            function = functools.reduce(getattr, name.split("."), importlib.import_module(module))
        except (ImportError, AttributeError, SyntaxError) as error:
            raise InputError(f"custom.function: cannot load {self.function}: {error}") from None
        if not callable(function):
            raise InputError(f"custom.function: {self.function} is not a function.")
        removal = Removal(f"refused by {self.function}")

        def judge(texts: list[str], tally: Tally) -> list[Removal | None]:
            return [None if keep else removal for keep in self._verdicts(function(list(texts)), len(texts))]

        return judge

    def _verdicts(self, answer: Any, expected: int) -> list[Any]:
        if not isinstance(answer, Iterable) or isinstance(answer, str | dict):
            got = f"a single {type(answer).__name__}"
        elif len(verdicts := list(answer)) != expected:
            got = f"{len(verdicts)} values for {expected} texts"
        elif others := [value for value in verdicts if value not in (True, False)]:
            got = f"a {type(others[0]).__name__} among its values"
        else:
            return verdicts
        raise InputError(
            f"custom.function: {self.function} must return a bool for each text, but gave {got}."
        )
