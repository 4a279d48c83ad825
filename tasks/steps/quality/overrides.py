"""Reading `quality.languages`: for each language, only the options that the user gave."""

from collections.abc import Mapping
from typing import Any

from ....infra.options import unknown
from ..language.step import language_code
from .rules import SETS

Overrides = dict[str, Any]  # Shaped like the options of `quality`.

CHINESE = ("wuu", "yue")  # The detector has these codes too, but the rules take all Chinese as `zh`.
UNDETECTED = ("ha", "st")  # The detector lacks Hausa and Sotho, so stop words identify them.
_TOP_LEVEL_OPTIONS = ("rules", "min_characters", "max_characters")


def by_code(given: Mapping[Any, Any]) -> dict[str, Overrides]:
    """Two spellings of a code, such as a recipe's `RU` and a flag's `ru`, are joined. The later one wins."""
    languages: dict[str, Overrides] = {}
    for key, options in given.items():
        code = typed if (typed := str(key).strip().lower()) in UNDETECTED else language_code(key)
        if code in CHINESE:
            raise ValueError(f"{code!r} is not told apart from other Chinese; use 'zh'")
        languages.setdefault(code, {})
        for name, value in _mapping(options, code).items():
            languages[code] = merged(languages[code], _in_its_set(name, value, code))
    return dict(sorted(languages.items()))


def merged(options: Mapping[str, Any], changes: Overrides) -> Overrides:
    """The options with these changes. A set of rules keeps those of its options that are not changed."""
    return {
        **options,
        **{name: options.get(name, {}) | value if name in SETS else value for name, value in changes.items()},
    }


def _in_its_set(name: Any, value: Any, code: str) -> Overrides:
    """An option may be given without its set, if only one set has it."""
    if name in _TOP_LEVEL_OPTIONS:
        return {name: value}
    if name in SETS:
        return {name: _mapping(value, f"{code}.{name}")}
    owners = [rules.name for rules in SETS.values() if name in rules.model_fields]
    if not owners:
        options = (option for rules in SETS.values() for option in rules.model_fields)
        raise ValueError(
            f"{code}: {unknown('option', name, dict.fromkeys([*_TOP_LEVEL_OPTIONS, *SETS, *options]))}"
        )
    if len(owners) > 1:
        raise ValueError(f"{code}: {name} is in two sets; write {owners[0]}.{name} or {owners[1]}.{name}")
    return {owners[0]: {name: value}}


def _mapping(given: Any, place: str) -> dict[Any, Any]:
    if given is not None and not isinstance(given, Mapping):
        raise ValueError(f"{place}: expected options with their values, not {given!r}")
    return dict(given or {})
