"""A record's text as people see it: masked as in the run, and with a role before each turn."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from ...infra.errors import InputError
from ...infra.formats.json import codec as json_codec
from ...infra.formats.registry import PAGE_FIELD
from ..records.example import Example, Turn
from ..records.fields import value_at
from ..records.texts import Text, TextFields, find_fields
from ..records.values import decoded
from ..step import RecordStep, Step, converter, redacted, wants_examples

_LONGEST_ROLE = 40
_SHORTEST_TURN = 120
# How many turns of a long chat are shown. The last two of a preference pair are its two answers.
_FIRST_TURNS, _LAST_TURNS = 4, 2


@dataclass(frozen=True)
class ShownText:
    parts: list[tuple[str, str]]  # A role and its words. Plain text is one part without a role.

    def __str__(self) -> str:
        return "\n".join(f"{role}: {words}" if role else words for role, words in self.parts)

    def shortened(self, characters: int) -> str:
        """The turns share the characters, so that a long prompt cannot push its answer out."""
        parts = self.parts
        if (skipped := len(parts) - _FIRST_TURNS - _LAST_TURNS) > 1:
            parts = [*parts[:_FIRST_TURNS], ("", f"[… {skipped:,} more turns]"), *parts[-_LAST_TURNS:]]
        most = max(_SHORTEST_TURN, characters // len(parts))
        stripped = ((role, words.strip()) for role, words in parts)
        return str(ShownText([(role, f"{w[:most]}…" if len(w) > most else w) for role, w in stripped]))


def text_to_show(
    record: dict[str, Any],
    fields: TextFields | Sequence[str],
    steps: Sequence[Step],
    masks: Sequence[Step] | None = None,
) -> ShownText:
    """Mask the record in place, and return its text.

    All `steps` mask it, unless `masks` names some of them. `fields` may also be the names that the user gave,
    and the text is then detected in this record alone.
    """

    def mask(text: str) -> str:
        return redacted(steps if masks is None else masks, text)

    if (step := converter(steps)) and (raw := _raw_value(record, fields, step)) is not None:
        return ShownText([("", mask(step.raw_to_text(raw)))])
    try:
        if not isinstance(fields, TextFields):
            fields = find_fields("", [record], fields, wants_examples(steps))
    except InputError:
        return ShownText([("", mask(json_codec.encode(record)))])
    # Mask each string separately, as the scan does, so that exactly the same text is masked.
    fields.rewrite(record, mask)
    if not isinstance(found := fields.extract(record), Text):
        return ShownText([("", mask(json_codec.encode(record)))])
    if found.example is None or found.example.is_document:
        return ShownText([("", found.body)])
    parts = [(mask(role)[:_LONGEST_ROLE], words) for role, words in _parts(found.example)]
    return ShownText(parts or [("", "")])


def _parts(example: Example) -> Iterator[tuple[str, str]]:
    if example.system:
        yield example.system_role, example.system
    if example.context:
        yield "context", example.context
    for turn in example.turns:
        yield from _turn(turn, turn.role)
    for turn in example.rejected:
        yield from _turn(turn, f"rejected {turn.role}")


def _turn(turn: Turn, role: str) -> Iterator[tuple[str, str]]:
    if turn.reasoning:
        yield f"{role} thinks", turn.reasoning
    if turn.content or not (turn.reasoning or turn.tool_calls):
        pieces = (piece if isinstance(piece, str) else f"[{piece.kind}]" for piece in turn.content)
        yield role, "\n".join(pieces)
    for call in turn.tool_calls:
        name, _, arguments = call.words().partition("\n")
        yield f"{role} calls", f"{name}({', '.join(arguments.splitlines())})"


def _raw_value(record: dict[str, Any], fields: TextFields | Sequence[str], step: RecordStep) -> str | None:
    """What the step has yet to turn into text, such as HTML, in which masking would miss an address."""
    if not (raw := step.raw_input()):
        return None
    names = [fields.raw] if isinstance(fields, TextFields) else [raw.field, PAGE_FIELD]
    values = (decoded(value_at(record, name)) for name in names if name)
    return next((value for value in values if isinstance(value, str)), None)
