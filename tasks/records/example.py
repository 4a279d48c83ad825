"""An example for fine-tuning or evaluation, in one shape whatever layout its source gave it."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...infra.formats.json import codec as json_codec

Part = Literal["all", "prompt", "response"]


class Attachment(NamedTuple):
    kind: str  # "image", "audio", "video" or "file".
    source: str  # Its path or address, or a digest of its bytes.


class ToolCall(NamedTuple):
    name: str
    arguments: Any  # Parsed, where the source spells them as JSON inside a string.
    id: str | None = None

    def words(self) -> str:
        return "\n".join([self.name, *_words_in(self.arguments)])


@dataclass(slots=True)
class Turn:
    role: str  # "system", "user", "assistant", "tool", or the source's own word for another speaker.
    content: list[str | Attachment]  # In the order of the source.
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # Its other keys, such as `name` and `tool_call_id`.

    @property
    def text(self) -> str:
        return "\n".join(piece for piece in self.content if isinstance(piece, str))

    @property
    def attachments(self) -> list[Attachment]:
        return [piece for piece in self.content if isinstance(piece, Attachment)]

    def words(self) -> str:
        """All that it says: reasoning, text and tool calls, without labels or JSON escapes."""
        return "\n".join(filter(None, [self.reasoning, self.text, *(c.words() for c in self.tool_calls)]))


@dataclass(slots=True)
class Example:
    turns: list[Turn]  # For preference data, the prompt and then the chosen answer.
    system: str = ""  # A system turn that is not the first stays among the turns.
    tools: Any = None  # Parsed, where the source spells them as JSON inside a string.
    context: str = ""  # A passage that the first turn is about.
    rejected: list[Turn] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)  # Those beside the turns, as in `images`.
    is_chat: bool = True  # False if the source has no turns, but fields such as `instruction` and `output`.

    def turns_of(self, part: Part) -> list[Turn]:
        """The response is the assistant's turns and the rejected ones. System turns are in neither part."""
        if part == "prompt":
            return [turn for turn in self.turns if turn.role not in ("assistant", "system")]
        if part == "response":
            return [turn for turn in self.turns if turn.role == "assistant"] + self.rejected
        return self.turns + self.rejected

    def words(self, part: Literal["prompt", "response"]) -> str:
        context = self.context if part == "prompt" else ""
        return "\n".join(filter(None, [context, *(turn.words() for turn in self.turns_of(part))]))

    def attachments_of(self, part: Part) -> list[Attachment]:
        beside = [] if part == "response" else self.attachments
        return beside + [attachment for turn in self.turns_of(part) for attachment in turn.attachments]

    def identity(self, part: Part) -> str:
        """Equal for examples that say the same in this part, however they were stored. Empty if it is."""
        raise NotImplementedError


def _words_in(value: Any) -> Iterator[str]:
    if isinstance(value, dict):
        for key in sorted(value):
            yield from _words_in(value[key])
    elif isinstance(value, list):
        for item in value:
            yield from _words_in(item)
    elif value is not None:
        yield value if isinstance(value, str) else json_codec.encode(value)
