"""Runs chat templates as transformers does. They are untrusted code, so they run in a sandbox."""

import datetime
import functools
import json
import re
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...records.openai_form import Message

# The `generation` tags of transformers only mark the assistant's words. Like `with`, they open a scope.
_GENERATION = re.compile(r"(\{%[-+]?\s*(?:end)?)generation(\s*[-+]?%\})")
# The same input must give the same ids on any day.
_TODAY = datetime.datetime(2025, 1, 1)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _with_reasoning_aliases(message: Message) -> Message:
    """Each family of templates reads a turn's reasoning under its own name."""
    if reasoning := message.get("reasoning_content"):
        return message | {"thinking": reasoning, "reasoning": reasoning}
    return message


class ChatTemplate:
    def __init__(self, source: str, variables: dict[str, str]) -> None:
        """The `variables` are the tokenizer's named tokens, such as `bos_token`."""
        self.source, self._variables = source, variables

    def render(self, messages: list[Message], tools: list[Any]) -> str | None:
        """None if the template fails, or if transformers would refuse the chat before it ran."""
        if not (self._compiled and messages and all(isinstance(tool, dict) for tool in tools)):
            return None
        try:
            return self._compiled.render(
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

    @functools.cached_property
    def _compiled(self) -> Template | None:
        jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        jinja.filters["tojson"] = _to_json
        jinja.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
        try:
            return jinja.from_string(_GENERATION.sub(r"\1with\2", self.source))
        except (TemplateError, SyntaxError, RecursionError):
            return None
