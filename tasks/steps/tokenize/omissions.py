"""Finds what a chat template leaves out of a chat.

Searching the rendered chat for each text would not do: templates trim, escape and move what they are given,
and a short turn such as "Yes" is found anywhere. So a copy of the chat is rendered with a numbered mark in
each of its parts, and a part is missing if its mark is. The ids never come from that copy.
"""

import itertools
import re
from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

from ...records.openai_form import Message
from ...records.values import parsed

Render = Callable[[list[Message], list[Any]], str | None]  # It gives None if the template fails.

_MARK_START = "~80517-"  # No change of case and no escaping for JSON or HTML alters a mark.
_MARK = re.compile(rf"{_MARK_START}\d+~")
# Templates look for these tags in a turn's text and cut it there, so marks go between them.
TAG = re.compile("(</?think>|</?tool_response>)")
# Some data sets keep a part of the chat under one of these keys of a turn, where few templates look.
# Each has the field of `Omissions` that counts it.
_SIDE_KEYS = {
    **dict.fromkeys(("tools", "functions"), "tool_lists"),
    **dict.fromkeys(("tool_responses", "tool_results"), "turns"),
    **dict.fromkeys(("thought", "thoughts", "reasoning_details", "thinking_blocks"), "reasoning"),
}
_MORE_THAN_TEXT = frozenset({"tool_calls", "reasoning_content", *_SIDE_KEYS})


class Omissions(NamedTuple):
    turns: int = 0
    calls: int = 0
    tool_lists: int = 0
    reasoning: int = 0
    attachments: int = 0


def is_plainly_whole(messages: list[Message], rendered: str, template: str) -> bool:
    """A quick test that nothing is missing, which ordinary chats pass. False only means "not sure".

    The turns must be plain texts that appear in order in `rendered`, and not in the template's source.
    """
    place = 0
    for message in messages:
        text = message["content"]
        if type(text) is not str or not _MORE_THAN_TEXT.isdisjoint(message):
            return False
        text = text.strip()
        # A bare word or number could be a role or a part of the date.
        if text.isalnum() or text in template or (place := rendered.find(text, place)) < 0:
            return False
        place += len(text)
    return True


def omissions(messages: list[Message], tools: list[Any], rendered: str, render: Render) -> Omissions | None:
    """What `rendered` lacks. None if the template printed a list of parts as if it were a text."""
    marks = _Marks()
    copy = render([marks.message(message) for message in messages], marks.tool_list(tools))
    found = set(_MARK.findall(copy or ""))
    if marks.unread in found:
        return None

    def missing(parts: list[list[str]]) -> int:
        return sum(not found.issuperset(part) for part in parts)

    def without(key: str) -> list[Message]:
        return [{name: value for name, value in message.items() if name != key} for message in messages]

    unread = side_parts(messages, bool(tools), lambda key: render(without(key), tools) == rendered)
    return Omissions(
        turns=missing(marks.turns) + unread.turns,
        calls=sum(not (found.issuperset(part) and name in rendered) for name, part in marks.calls),
        tool_lists=missing([marks.tools]) + unread.tool_lists,
        reasoning=missing(marks.reasoning) + unread.reasoning,
        attachments=_missing_attachments(messages, tools, rendered, render),
    )


def side_parts(messages: list[Message], has_tools: bool, is_unread: Callable[[str], bool]) -> Omissions:
    """Count the parts under unread side keys, but not those that repeat the chat's tools or reasoning."""
    counts = Counter[str]()
    for key, kind in _SIDE_KEYS.items():
        holders = [message for message in messages if parsed(message.get(key))]
        if kind == "reasoning":
            holders = [message for message in holders if "reasoning_content" not in message]
        if holders and not (kind == "tool_lists" and has_tools) and is_unread(key):
            counts[kind] += len(holders)
    return Omissions(**counts)


def attachments_in(messages: list[Message]) -> list[tuple[str, str]]:
    """The role and the kind of each attachment."""
    return [
        (message["role"], part["type"])
        for message in messages
        if isinstance(message["content"], list)
        for part in message["content"]
        if part["type"] != "text"
    ]


def _missing_attachments(messages: list[Message], tools: list[Any], rendered: str, render: Render) -> int:
    """A placeholder carries no mark, so attachments are missing if the chat is the same without them."""

    def without(role: str, kind: str, message: Message) -> Message:
        if message["role"] != role or not isinstance(message["content"], list):
            return message
        return message | {"content": [part for part in message["content"] if part["type"] != kind]}

    attachments = attachments_in(messages)
    return sum(
        attachments.count((role, kind))
        for role, kind in set(attachments)
        if render([without(role, kind, message) for message in messages], tools) == rendered
    )


class _Marks:
    """Makes marked copies of messages and tools, and remembers the marks of each part."""

    def __init__(self) -> None:
        self._numbers = itertools.count()
        self.turns: list[list[str]] = []
        self.reasoning: list[list[str]] = []
        self.calls: list[tuple[str, list[str]]] = []  # The name of each call, and its marks.
        self.tools: list[str] = []
        self.unread = self._new([])  # It is under a key of each content part that no template asks for.

    def message(self, message: Message) -> Message:
        said: list[str] = []
        thought: list[str] = []
        copy, content = dict(message), message["content"]
        if isinstance(content, str):
            copy["content"] = self._text(content, said, thought)
        else:
            copy["content"] = [part | {"unread": self.unread} for part in content]
            for part in copy["content"]:
                if part["type"] == "text":
                    part["text"] = self._text(part["text"], said, thought)
        if "reasoning_content" in message:
            copy["reasoning_content"] = self._text(message["reasoning_content"], thought, thought)
        if "tool_calls" in message:
            copy["tool_calls"] = [self._call(call) for call in message["tool_calls"]]
        self.turns.append(said)
        self.reasoning.append(thought)
        return copy

    def tool_list(self, tools: list[dict[str, Any]]) -> list[dict[str, Any]]:
        def renamed(function: dict[str, Any]) -> dict[str, Any]:
            return function | {"name": f"{function.get('name', '')}{self._new(self.tools)}"}

        return [
            tool | {"function": renamed(tool["function"])}
            if isinstance(tool.get("function"), dict)
            else renamed(tool)
            for tool in tools
        ]

    def _new(self, part: list[str]) -> str:
        part.append(f"{_MARK_START}{next(self._numbers)}~")
        return part[-1]

    def _text(self, text: str, said: list[str], thought: list[str]) -> str:
        """Mark both ends of each stretch between tags. A stretch that ends in `</think>` is reasoning."""
        pieces = TAG.split(text)
        for n in range(0, len(pieces), 2):
            if words := pieces[n].strip():
                part = thought if pieces[n + 1 : n + 2] == ["</think>"] else said
                pieces[n] = pieces[n].replace(words, self._new(part) + words + self._new(part), 1)
        return "".join(pieces)

    def _call(self, call: dict[str, Any]) -> dict[str, Any]:
        name, arguments = call["function"]["name"], call["function"]["arguments"]
        part: list[str] = []
        self.calls.append((name, part))
        if not arguments:
            name += self._new(part)
        elif isinstance(arguments, dict):
            mark = self._new(part)
            arguments = arguments | {mark: mark}
        elif isinstance(arguments, list):
            arguments = [*arguments, self._new(part)]
        else:
            arguments = f"{arguments}{self._new(part)}"
        return call | {"function": {"name": name, "arguments": arguments}}
