"""An example for fine-tuning or evaluation, in one shape whatever layout its source gave it."""

from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from ...infra.formats.json import codec as json_codec
from .tools import openai_tools
from .values import canonical, parsed, words_in

Part = Literal["all", "prompt", "response"]

# These keys of a turn say nothing to a model.
_BOOKKEEPING = frozenset({"id", "tool_call_id", "type", "status", "index", "timestamp", "created_at"})


class Attachment(NamedTuple):
    kind: str  # "image", "audio", "video" or "file".
    source: str  # Its path or address, or a digest of its bytes.


class ToolCall(NamedTuple):
    name: str
    arguments: Any  # Parsed, where the source spells them as JSON inside a string.
    id: str | None = None

    def words(self) -> str:
        return "\n".join([self.name, *words_in(self.arguments)])


class Original(NamedTuple):
    """An attachment or an unknown part as the source has it, which gave the turn's `content[start:stop]`."""

    start: int
    stop: int
    part: Any


@dataclass(slots=True)
class Turn:
    role: str  # "system", "user", "assistant", "tool", or the source's own word for another speaker.
    content: list[str | Attachment]  # In the order of the source.
    reasoning: str = ""
    tool_calls: list[ToolCall] = field(default_factory=list)
    extra: dict[str, Any] = field(default_factory=dict)  # Its other keys, such as `name` and `tool_call_id`.
    # Parts of unknown shapes, whole. Their words are in `content`, but their keys tell turns apart too.
    unknown: list[Any] = field(default_factory=list)
    # Only writing the turn out again needs these two. They make no difference to what it says.
    originals: list[Original] = field(default_factory=list, compare=False, repr=False)
    # This is a vendor's opaque data, such as the `signature` of its reasoning.
    sealed: dict[str, Any] = field(default_factory=dict, compare=False, repr=False)

    @property
    def text(self) -> str:
        return "\n".join(piece for piece in self.content if isinstance(piece, str))

    @property
    def attachments(self) -> list[Attachment]:
        return [piece for piece in self.content if isinstance(piece, Attachment)]

    def words(self) -> str:
        """All that it says: reasoning, text and tool calls, without labels or JSON escapes."""
        text = self.text
        if self.role == "tool" and "\\" in text:
            text = "\n".join(words_in(parsed(text)))
        return "\n".join(filter(None, [self.reasoning, text, *(c.words() for c in self.tool_calls)]))


@dataclass(slots=True)
class Example:
    turns: list[Turn]  # For preference data, the prompt and then the chosen answer.
    system: str = ""  # A system turn that is not the first stays among the turns.
    tools: Any = None  # Parsed, where the source spells them as JSON inside a string.
    context: str = ""  # A passage that the first turn is about.
    rejected: list[Turn] = field(default_factory=list)
    attachments: list[Attachment] = field(default_factory=list)  # Those beside the turns, as in `images`.
    is_chat: bool = True  # False if the source has no turns, but fields such as `instruction` and `output`.
    is_document: bool = False  # True if it is only the pieces of one text, such as a title and a body.
    system_role: str = "system"  # It is "developer" if the source calls the system prompt that.
    # A system turn that is empty still keeps a chat template from adding a prompt of its own.
    has_empty_system_turn: bool = False
    # How many of the last turns the rejected ones stand against, if the source names the chosen answer.
    chosen_turns: int = field(default=0, compare=False, repr=False)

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
        """A string that is equal for examples that say the same in this part, however they were stored.

        It is empty if the example has nothing in that part.
        """
        if part != "all" and not (self.words(part) or self.attachments_of(part)):
            return ""
        turns = _identities(self.turns)
        if part == "all":
            tools = canonical(list(openai_tools(self.tools))) if self.tools else None
            system = self.system and [self.system_role, self.system]
            said = [system, tools, self.context, self.attachments, turns, _identities(self.rejected)]
        elif part == "prompt":
            said = [self.context, self.attachments, [t for t in turns if t[0] not in ("assistant", "system")]]
        else:
            said = [[turn for turn in turns if turn[0] == "assistant"], _identities(self.rejected)]
        # It is JSON, so that no boundary is in doubt.
        return json_codec.encode(said) if any(said) else ""

    def body(self) -> str:
        """All the words, without system prompts and tools."""
        lines = [self.context] if self.context else []
        for turn in self.turns + self.rejected:
            if turn.role != "system":
                if turn.reasoning or not (turn.content or turn.tool_calls):  # An empty turn is an empty line.
                    lines.append(turn.reasoning)
                lines += [piece for piece in turn.content if type(piece) is str]
                for call in turn.tool_calls:
                    lines += [*words_in(call.arguments), call.name]
        return "\n".join(lines)


def _identities(turns: list[Turn]) -> list[list[Any]]:
    """Each turn as plain data to compare.

    The ids of tool calls are arbitrary, so they are left out. A result that comes out of order is given the
    position of its call instead.
    """
    found: list[list[Any]] = []
    waiting: list[ToolCall] = []
    for turn in turns:
        if not (turn.reasoning or turn.tool_calls or turn.extra or turn.unknown or waiting):
            found.append([turn.role, turn.content])
            continue
        details = {key: value for key, value in turn.extra.items() if key not in _BOOKKEEPING}
        if turn.role == "tool" and waiting:
            id = turn.extra.get("tool_call_id")
            place = next((n for n, call in enumerate(waiting) if id and call.id == id), 0)
            if details.get("name") == waiting.pop(place).name:
                del details["name"]
            if place:
                details["tool_call_id"] = place
        else:
            waiting = list(turn.tool_calls)
        calls = [[call.name, canonical(call.arguments, keep_nulls=True)] for call in turn.tool_calls]
        more = [turn.reasoning, calls, canonical(details), canonical(turn.unknown)]
        found.append([turn.role, turn.content, *more] if any(more) else [turn.role, turn.content])
    return found
