"""Runs chat templates as transformers does. They are untrusted code, so they run in a sandbox."""

import datetime
import json
import re
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...records.openai_form import Message

# The `generation` tags of transformers only mark the assistant's words. Like `with`, they open a scope.
_GENERATION = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
# The same input must give the same ids on any day.
TODAY = datetime.datetime(2025, 1, 1)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _with_reasoning_aliases(message: Message) -> Message:
    """Each family of templates reads a turn's reasoning under its own name."""
    if reasoning := message.get("reasoning_content"):
        return message | {"thinking": reasoning, "reasoning": reasoning}
    return message


class ChatTemplates:
    """A tokenizer's templates, by name, and the variables that they are given, such as `bos_token`."""

    def __init__(self, sources: dict[str, str], variables: dict[str, str]) -> None:
        self._sources, self._variables = sources, variables
        self._compiled: dict[str, Template] = {}
        self._jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._jinja.filters["tojson"] = _to_json
        self._jinja.globals.update(raise_exception=_refuse, strftime_now=TODAY.strftime)

    def source(self, tools: list[Any]) -> str | None:
        """The template for a chat with these tools."""
        return self._sources.get("tool_use" if tools and "tool_use" in self._sources else "default")

    def render(self, messages: list[Message], tools: list[Any]) -> str | None:
        """None if the template fails, or if transformers would refuse the chat before it ran."""
        source = self.source(tools)
        if source is None or not messages or not all(isinstance(tool, dict) for tool in tools):
            return None
        try:
            if source not in self._compiled:
                self._compiled[source] = self._jinja.from_string(_GENERATION.sub(r"\1with\2", source))
            return self._compiled[source].render(
                messages=[_with_reasoning_aliases(message) for message in messages],
                tools=tools or None,
                documents=None,
                add_generation_prompt=False,
                **self._variables,
            )
        except MemoryError:
            raise
        except Exception:  # A template can raise anything.
            return None
