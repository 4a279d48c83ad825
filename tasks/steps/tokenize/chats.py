"""Turns a chat into the text to encode, through the tokenizer's template, and counts what that changes."""

from typing import Any

from ....infra.formats.json import codec as json_codec
from ...records.example import Example
from ...records.openai_form import Message, messages_of, tools_of
from .adapter import without_surrogates
from .counts import TokenCounts
from .rendering import render_chat
from .spec import TokenizerSpec
from .special import BREAK, SpecialTokens
from .templates import ChatTemplate


class ChatRenderer:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._templates = {
            name: ChatTemplate(text, spec.named_tokens) for name, text in spec.templates.items()
        }
        self._special = SpecialTokens(spec.special_tokens)
        self._control = spec.control
        self._prepare = without_surrogates if spec.control else self._special.with_breaks

    def render(self, chat: Example, counts: TokenCounts) -> list[str] | None:
        """The chat in pieces, in which every special token is meant as one. None if the template fails."""
        messages, tools = self._prepared(messages_of(chat)), self._prepared(tools_of(chat))
        if not self._control:
            self._break_between_parts(messages)
        template = self._templates.get("tool_use" if tools and "tool_use" in self._templates else "default")
        if not (template and (rendered := render_chat(template, messages, tools))):
            return None
        attachments = rendered.missing.attachments + self._attachments_without_a_place(chat)
        counts.add_omissions(rendered.missing._replace(attachments=attachments))
        counts.preference_pairs += bool(chat.rejected)
        pieces = [rendered.text] if self._control else self._special.split_at_breaks(rendered.text)
        counts.spelled_special_tokens += len(pieces) > 1
        return pieces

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
        """Those beside the turns need a part that stands for them, or a special token such as `<image>`."""
        if not chat.attachments:
            return 0
        tokens = [tag for tag in {f"<{one.kind}>" for one in chat.attachments} if tag in self._special]
        places = sum(len(turn.attachments) + sum(map(turn.text.count, tokens)) for turn in chat.turns)
        return max(0, len(chat.attachments) - places)
