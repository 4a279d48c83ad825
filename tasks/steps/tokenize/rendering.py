"""Renders a chat in the form that its template takes, and says what the template left out.

OpenAI's form allows a turn's content to be a string or a list of parts, and a call's arguments to be an
object or JSON in a string. Many templates take only one of each, and fail on the other or drop it.
"""

import functools
import json
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from ...records.openai_form import Message
from .omissions import Omissions, Render, attachments_in, is_plainly_whole, omissions
from .templates import ChatTemplate

_SAMPLE = "Is this question shown?"


class Rendered(NamedTuple):
    text: str
    missing: Omissions
    messages: list[Message]  # In the form that the template took.


def render_chat(template: ChatTemplate, messages: list[Message], tools: list[Any]) -> Rendered | None:
    """The first form that loses no turn, or else the one that loses fewest. None if they all fail."""
    best, attachments = None, len(attachments_in(messages))
    for form in _forms(messages, _reads_only_parts(template)):
        if not (rendered := _render_form(template, form, tools)):
            continue
        if best is None or rendered.missing.turns < best.missing.turns:
            lost = rendered.missing.attachments + attachments - len(attachments_in(form))
            best = rendered._replace(missing=rendered.missing._replace(attachments=lost))
        if not best.missing.turns:
            break
    return best


@functools.lru_cache(maxsize=2)  # A tokenizer has at most two templates in use.
def _reads_only_parts(template: ChatTemplate) -> bool:
    """Whether the template takes content only as a list of parts.

    Given a string, it would loop over the characters, which is too slow to try on every chat.
    """

    def shows(content: Any) -> bool:
        return _SAMPLE in (template.render([{"role": "user", "content": content}], []) or "")

    return not shows(_SAMPLE) and shows(_as_parts(_SAMPLE))


def _forms(messages: list[Message], only_parts: bool) -> Iterator[list[Message]]:
    """The chat as it is, with all content as strings, and with all content as parts."""

    def converted(convert: Callable[[Any], Any]) -> list[Message]:
        return [message | {"content": convert(message["content"])} for message in messages]

    if only_parts:
        yield converted(_as_parts)
    else:
        yield messages
        yield from (form for form in map(converted, (_as_string, _as_parts)) if form != messages)


def _as_string(content: str | list[dict[str, str]]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def _as_parts(content: str | list[dict[str, str]]) -> list[dict[str, str]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _render_form(template: ChatTemplate, messages: list[Message], tools: list[Any]) -> Rendered | None:
    def render_with_json_arguments(messages: list[Message], tools: list[Any]) -> str | None:
        return template.render([_with_json_arguments(message) for message in messages], tools)

    ways: list[Render] = [template.render]
    if any("tool_calls" in message for message in messages):
        ways.append(render_with_json_arguments)
    for render in ways:
        if (text := render(messages, tools)) is None:
            continue
        taken = messages if render is ways[0] else list(map(_with_json_arguments, messages))
        if not tools and is_plainly_whole(messages, text, template.source):
            return Rendered(text, Omissions(), taken)
        missing = omissions(messages, tools, text, render)
        return None if missing is None else Rendered(text, missing, taken)
    return None


def _with_json_arguments(message: Message) -> Message:
    def spelled(call: dict[str, Any]) -> dict[str, Any]:
        arguments = call["function"]["arguments"]
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return call | {"function": call["function"] | {"arguments": arguments}}

    if "tool_calls" not in message:
        return message
    return message | {"tool_calls": [spelled(call) for call in message["tool_calls"]]}
