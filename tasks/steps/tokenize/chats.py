"""Turns a chat into the text to encode, through the tokenizer's template, and counts what that changes."""

import itertools
from typing import Any, NamedTuple

from ....infra.formats.json import codec as json_codec
from ...records.example import Example
from ...records.openai_form import Message, messages_of, tools_of
from .adapter import without_surrogates
from .answers import AnswerFinder, Range
from .counts import TokenCounts
from .rendering import render_chat
from .spec import TokenizerSpec
from .special import BREAK, SpecialTokens
from .templates import ChatTemplate


class ChatText(NamedTuple):
    pieces: list[str]  # Each is encoded alone, and every special token in it is meant as one.
    answers: list[list[Range]] | None = None  # Where the loss applies in each, if that is wanted and known.
    needs_eos: bool = False  # Whether only the EOS after the chat ends its last answer.


class ChatRenderer:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._templates = {
            name: ChatTemplate(text, spec.named_tokens) for name, text in spec.templates.items()
        }
        self._finders = {
            name: AnswerFinder(template, spec.special_tokens)
            for name, template in self._templates.items()
            if spec.entry.mask and name in ("default", "tool_use")
        }
        self._special = SpecialTokens(spec.special_tokens)
        self._control = spec.control
        self._prepare = without_surrogates if spec.control else self._special.with_breaks

    def render(self, chat: Example, counts: TokenCounts) -> ChatText | None:
        """The chat as the template writes it, or None if the template fails."""
        messages, tools = self._prepared(messages_of(chat)), self._prepared(tools_of(chat))
        if not self._control:
            self._break_between_parts(messages)
        name = "tool_use" if tools and "tool_use" in self._templates else "default"
        template = self._templates.get(name)
        if not (template and (rendered := render_chat(template, messages, tools))):
            return None
        attachments = rendered.missing.attachments + self._attachments_without_a_place(chat)
        counts.add_omissions(rendered.missing._replace(attachments=attachments))
        counts.preference_pairs += bool(chat.rejected)
        pieces = self._split(rendered.text)
        counts.spelled_special_tokens += len(pieces) > 1
        if not (finder := self._finders.get(name)) or (ranges := finder.ranges(rendered, tools)) is None:
            return ChatText(pieces)
        answers = self._ranges_by_piece(rendered.text, ranges)
        return ChatText(pieces, answers, finder.needs_eos(rendered.text, ranges))

    def _split(self, text: str) -> list[str]:
        return [text] if self._control else self._special.split_at_breaks(text)

    def _ranges_by_piece(self, text: str, ranges: list[Range]) -> list[list[Range]]:
        """Convert ranges of the whole text into ranges of the pieces that `_split` makes of it."""
        found: list[list[Range]] = [[]]
        place = 0
        # The stretches between these edges are outside a range and inside one by turns.
        for n, (start, stop) in enumerate(itertools.pairwise([0, *itertools.chain(*ranges), len(text)])):
            is_inside = n % 2 == 1
            for breaks_before, part in enumerate(self._split(text[start:stop])):
                if breaks_before:
                    found.append([])
                    place = 0
                if is_inside:
                    found[-1].append((place, place + len(part)))
                place += len(part)
        return found

    def _prepared(self, value: Any) -> Any:
        """A copy of plain JSON values, whose strings are ready for the tokenizer."""
        if isinstance(value, str):
            return self._prepare(value)
        if isinstance(value, dict):
            return {self._prepared(key): self._prepared(item) for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [self._prepared(item) for item in value]
        if value is None or isinstance(value, int | float):
            return value
        return self._prepared(json_codec.decode(json_codec.encode(value)))  # Tables hold dates and the like.

    def _break_between_parts(self, messages: list[Message]) -> None:
        """Templates put the texts of a turn side by side, where they could spell a special token together."""
        for message in messages:
            if isinstance(message["content"], list):
                parts = [part for part in message["content"] if part["type"] == "text"]
                if self._special.spelled_in(["".join(part["text"].strip() for part in parts)]):
                    for part in parts[:-1]:
                        part["text"] += BREAK

    def _attachments_without_a_place(self, chat: Example) -> int:
        """Count the attachments that are stored beside the turns and have no placeholder in them.

        A placeholder is a content part, or a special token such as `<image>`.
        """
        if not chat.attachments:
            return 0
        tokens = [tag for tag in {f"<{one.kind}>" for one in chat.attachments} if tag in self._special]
        places = sum(len(turn.attachments) + sum(map(turn.text.count, tokens)) for turn in chat.turns)
        return max(0, len(chat.attachments) - places)
