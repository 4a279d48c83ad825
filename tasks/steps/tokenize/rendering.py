"""Renders a chat in the form that its template takes, and says what the template left out.

OpenAI's form allows a turn's content to be a string or a list of parts, and a call's arguments to be an
object or JSON in a string. Many templates take only one of each, and fail on the other or drop it.
"""

import json
from collections.abc import Iterator
from typing import Any, NamedTuple

from ...records.openai_form import Message
from .omissions import Omissions, Render, attachments_in, is_plainly_whole, omissions
from .templates import ChatTemplates


class Rendered(NamedTuple):
    text: str
    missing: Omissions


def render_chat(templates: ChatTemplates, messages: list[Message], tools: list[Any]) -> Rendered | None:
    """The first form that loses no turn, or else the one that loses fewest. None if they all fail."""
    best, attachments = None, len(attachments_in(messages))
    for form in _forms(messages):
        if not (rendered := _render_form(templates, form, tools)):
            continue
        if best is None or rendered.missing.turns < best.missing.turns:
            lost = rendered.missing.attachments + attachments - len(attachments_in(form))
            best = Rendered(rendered.text, rendered.missing._replace(attachments=lost))
        if not best.missing.turns:
            break
    return best


def _forms(messages: list[Message]) -> Iterator[list[Message]]:
    yield messages
    for convert in (_as_string, _as_parts):
        if (form := [message | {"content": convert(message["content"])} for message in messages]) != messages:
            yield form


def _as_string(content: str | list[dict[str, str]]) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part["text"] for part in content if part["type"] == "text")


def _as_parts(content: str | list[dict[str, str]]) -> list[dict[str, str]]:
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def _render_form(templates: ChatTemplates, messages: list[Message], tools: list[Any]) -> Rendered | None:
    def render_with_json_arguments(messages: list[Message], tools: list[Any]) -> str | None:
        return templates.render([_with_json_arguments(message) for message in messages], tools)

    ways: list[Render] = [templates.render]
    if any("tool_calls" in message for message in messages):
        ways.append(render_with_json_arguments)
    for render in ways:
        if (text := render(messages, tools)) is None:
            continue
        if not tools and is_plainly_whole(messages, text, templates.source(tools) or ""):
            return Rendered(text, Omissions())
        missing = omissions(messages, tools, text, render)
        return None if missing is None else Rendered(text, missing)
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
