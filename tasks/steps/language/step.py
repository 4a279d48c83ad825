"""The `language` step: keep the records that are written in the chosen languages."""

import re
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

from pydantic import Field, field_validator

from ....infra.options import unknown
from ....infra.shards import Json
from ...records.record import Record, Removal
from ...step import BatchContext, Needs, RecordStep
from . import model as languages

# The model has one label for Norwegian, and its own for Filipino.
_ALIASES = {"nb": "no", "fil": "tl"}
# People type these for a language by mistake. A suggestion by spelling would offer Sicilian for `cn`.
_COUNTRY_CODES = {
    **{"cn": "zh", "cz": "cs", "dk": "da", "gr": "el", "il": "he", "ir": "fa", "jp": "ja"},
    **{"kr": "ko", "rs": "sr", "se": "sv", "tw": "zh", "ua": "uk", "us": "en", "vn": "vi"},
}


def language_code(given: Any) -> str:
    """The model's code for one that a user typed. YAML reads Norwegian's code as false."""
    typed = "no" if given is False else str(given).strip()
    first, *variant = re.split("[-_]", typed.lower())
    code, known = _ALIASES.get(first, first), languages.known_codes()
    if code in _COUNTRY_CODES:
        raise ValueError(f"unknown language code {typed!r}; did you mean {_COUNTRY_CODES[code]!r}?")
    if code not in known:
        raise ValueError(unknown("language code", typed.lower(), known))
    if variant:
        raise ValueError(
            f"unknown language code {typed!r}; did you mean {code!r}? Regions and scripts are not told apart"
        )
    return code


class Language(RecordStep):
    """Keep the records that are in one of the chosen languages."""

    name = "language"
    caller_options = ("keep", "min_confidence")
    reason_options: ClassVar = {"unwanted language": "keep"}

    keep: tuple[str, ...] = Field(("en",), min_length=1, description="ISO 639-1 codes, such as [en, de].")
    min_confidence: float = Field(0.65, ge=0, le=1, description="The least probability of those languages.")
    annotate: bool = Field(False, description="Add the fields `language` and `language_score`.")
    remove: bool = Field(True, description="False keeps every record.")

    @field_validator("keep", mode="before")
    @classmethod
    def _read_codes(cls, given: Any) -> Any:
        given = given.replace(",", " ").split() if isinstance(given, str) else given
        if not isinstance(given := [given] if given is False else given, list | tuple):
            return given
        return tuple(dict.fromkeys(map(language_code, given)))

    def adds(self) -> Mapping[str, type]:
        return {"language": str, "language_score": float} if self.annotate else {}

    def removes(self) -> bool:
        return self.remove

    def needs(self) -> Needs:
        return Needs(memory=languages.RESIDENT)

    def cache_data(self) -> Json:
        return [super().cache_data(), languages.model_checksum()]

    def load(self) -> dict[str, int]:
        languages.identify("load")
        return {}

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        for record in records:
            found = languages.identify(record.text)
            if self.annotate:
                code, probability = next(iter(found.items()), (None, None))
                record.add("language", code)
                record.add("language_score", probability)
            if self.remove and (removal := self._verdict(found)):
                record.remove(removal)

    def _verdict(self, found: Mapping[str, float]) -> Removal | None:
        if not found:
            return Removal("no letters")
        best = next(iter(found))
        # Summed, so that a page in two wanted languages is not lost for being half in each.
        confidence = sum(found.get(code, 0) for code in self.keep)
        if confidence >= self.min_confidence and (best in self.keep or confidence > found[best]):
            return None
        if best in self.keep:
            return Removal("min_confidence", confidence)
        return Removal("unwanted language", found[best], detail=best)
