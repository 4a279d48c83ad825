"""The `custom` step: the user's own functions."""

import functools
import json
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from ....infra.by_reference import ByReference
from ....infra.errors import InputError
from ....infra.options import ONE_OR_MANY, Location
from ....infra.shards import Json, cache_key
from ....infra.sizes import counted
from ...records.record import Record, Removal
from ...records.values import as_json, decoded, is_same
from ...step import REWRITTEN, BatchContext, RecordStep, Tally
from . import loading
from .pacing import Pacer

NOT_RETURNED = "changed in place but not returned"

_pacers: dict[tuple[str, str], Pacer] = {}  # A worker remembers each function's pace from task to task.


class Custom(RecordStep):
    """Filter, rewrite or add to records with your own functions."""

    name = "custom"

    function: str | tuple[str, ...] = Field(description="`module:name`, or a list of them to run in order.")
    takes: Literal["texts", "records"] = Field("texts", description="What the functions are given a list of.")
    depends_on: Annotated[tuple[Location, ...], ONE_OR_MANY] = Field(
        (), description="Files or folders that the functions read. When one changes, they run again."
    )

    # The functions that were given as objects, by their place in `function`.
    _objects: Mapping[int, ByReference[Callable[[list[Any]], Any]]] = {}

    @classmethod
    def from_objects(cls, given: Any) -> "Custom | None":
        options = given if isinstance(given, dict) else {"function": given}
        functions = options.get("function")
        functions = functions if isinstance(functions, list | tuple) else [functions]
        if not any(map(callable, functions)):
            return None
        # A name such as `__main__:<lambda>` would not pass validation, so "a:b" stands in for it until then.
        step = cls.model_validate(options | {"function": ["a:b" if callable(f) else f for f in functions]})
        step = step.model_copy(
            update={"function": tuple(_name_of(f) if callable(f) else f for f in functions)}
        )
        step._objects = {n: ByReference(f) for n, f in enumerate(functions) if callable(f)}
        return step

    @field_validator("function", mode="before")
    @classmethod
    def _names_functions(cls, given: Any) -> Any:
        for function in given if given and isinstance(given, list | tuple) else [given]:
            if callable(function):
                raise ValueError(
                    "workers need a name to import, as in my_filters:keep. Only curate_table takes a function"
                )
            module, _, name = str(function).partition(":")
            if not all(part.isidentifier() for part in f"{module}.{name}".split(".")):
                raise ValueError("expected module:name, such as my_filters:keep, or a list of such names")
        return given

    def edits(self) -> Literal["nothing", "any field"]:
        return "any field" if self.takes == "records" else "nothing"

    def cache_data(self) -> Json:
        # Nobody can tell whether a function in a notebook would still answer as it did, so it runs again.
        return uuid.uuid4().hex if self._objects else self._version

    def load(self) -> dict[str, int]:
        list(self._functions())
        return {}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        for name, function in zip(self._names, self._functions(), strict=True):
            pacer = _pacers.setdefault((name, self._version), Pacer())
            for some in pacer.calls([record for record in records if not record.outcome], context):
                given = [record.text if self.takes == "texts" else _copy_of(record) for record in some]
                answers = self._checked(name, function(list(given)), len(some))
                before = [record.text for record in some]
                for record, argument, answer in zip(some, given, answers, strict=True):
                    _apply_answer(name, record, argument, answer, context.tally)
                if (after := [record.text for record in some]) != before and sorted(after) == sorted(before):
                    raise InputError(f"custom.function: {name} must answer in the order of its records.")

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        if not (count := tally.get(NOT_RETURNED)):
            return []
        return [
            f"custom changed {counted(count, 'record')} in place but returned True, which keeps a record as "
            "it was. Return the dict to keep the changes"
        ]

    @property
    def _names(self) -> tuple[str, ...]:
        return (self.function,) if isinstance(self.function, str) else self.function

    @functools.cached_property
    def _version(self) -> str:
        """A hash of the functions' code and files. The driver computes it, and workers get it cached."""
        names = (name for n, name in enumerate(self._names) if n not in self._objects)
        sources = [[name, loading.source_checksum(name)] for name in names]
        return cache_key(sources, self.takes, list(map(loading.file_checksums, self.depends_on)))

    def _functions(self) -> Iterator[Callable[[list[Any]], Any]]:
        for n, name in enumerate(self._names):
            given = self._objects.get(n)
            yield given.value if given else loading.load(name, self._version, self.depends_on)

    def _checked(self, name: str, answer: Any, expected: int) -> list[Any]:
        """What a function returned, as a list, if it has a valid answer for each text or record."""

        def is_valid(value: Any) -> bool:
            if isinstance(value, dict):
                return self.takes == "records"
            return not getattr(value, "ndim", 0) and value in (True, False)

        if not isinstance(answer, Iterable) or isinstance(answer, str | dict):
            got = f"a single {type(answer).__name__}"
        elif len(answers := list(answer)) != expected:
            got = f"{len(answers)} values for {expected} {self.takes}"
        elif others := [value for value in answers if not is_valid(value)]:
            got = f"a {type(others[0]).__name__} among its values"
        else:
            return answers
        advice = " To change texts, use takes: records." if self.takes == "texts" and "str" in got else ""
        wanted = "a bool for each text" if self.takes == "texts" else "a bool or a dict for each record"
        raise InputError(f"custom.function: {name} must return {wanted}, but gave {got}.{advice}")


def _name_of(function: Callable[..., Any]) -> str:
    if isinstance(function, functools.partial):
        return _name_of(function.func)
    named: Any = function if hasattr(function, "__qualname__") else type(function)
    return f"{getattr(named, '__module__', None) or '__main__'}:{named.__qualname__}"


def _apply_answer(name: str, record: Record, argument: Any, answer: Any, tally: Tally) -> None:
    """Do to a record what the function's answer says."""
    if not isinstance(answer, dict):
        if not answer:
            record.remove(Removal(f"refused by {name}"))
        elif isinstance(argument, dict) and not is_same(argument, _copy_of(record)):
            tally[NOT_RETURNED] += 1
        return
    before, content = _copy_of(record), record.content
    values: dict[str, Any] = {}
    for key, value in answer.items():
        if key not in before or not is_same(value, before[key]):
            try:
                values |= json.loads(json.dumps({key: value}, default=as_json))
            except (TypeError, ValueError, RecursionError) as error:
                raise InputError(
                    f"custom.function: {name} set {key!r} to what JSON cannot hold: {error}."
                ) from None
    deleted = [key for key in before if key not in answer]
    if (values or deleted) and (rejection := record.update(values, deleted)):
        raise InputError(
            f"custom.function: {name} left a record with {rejection.reason}. Keep the text in its field, "
            "or return False to remove the record."
        )
    if record.content != content:
        tally[REWRITTEN] += 1


def _copy_of(record: Record) -> dict[str, Any]:
    """A deep copy for the function to change. Text that a table stores as binary is given as text."""

    def copied(value: Any, is_text: bool) -> Any:
        if isinstance(value, dict):
            return {key: copied(item, is_text) for key, item in value.items()}
        if isinstance(value, list):
            return [copied(item, is_text) for item in value]
        return decoded(value) if is_text else value

    columns = record.text_fields.columns_with_words
    return {name: copied(value, name in columns) for name, value in record.fields.items()}
