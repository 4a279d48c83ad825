"""Runs chat templates as transformers does. They are untrusted code, so they run in a sandbox."""

import datetime
import functools
import itertools
import json
import re
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from ...records.openai_form import Message

# The `generation` tags of transformers only mark the assistant's words. Like `with`, they open a scope.
_GENERATION = re.compile(r"(\{%[-+]?\s*(end)?)generation(\s*[-+]?%\})")
_TAG_EDGE = "\udffe"  # No chat holds this, since surrogates are replaced first.
# The same input must give the same ids on any day.
_TODAY = datetime.datetime(2025, 1, 1)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


def _between_edges(text: str) -> str:
    return _TAG_EDGE + text.replace(_TAG_EDGE, "") + _TAG_EDGE  # Tags may be nested.


def _with_reasoning_aliases(message: Message) -> Message:
    """Each family of templates reads a turn's reasoning under its own name."""
    if reasoning := message.get("reasoning_content"):
        return message | {"thinking": reasoning, "reasoning": reasoning}
    return message


class ChatTemplate:
    def __init__(self, source: str, variables: dict[str, str]) -> None:
        """The `variables` are the tokenizer's named tokens, such as `bos_token`."""
        self.source, self._variables = source, variables

    def render(self, messages: list[Message], tools: list[Any], prompt: bool = False) -> str | None:
        """The chat's text. It is None if the template fails, or if transformers would refuse the chat.

        With `prompt`, the text ends with the generation prompt.
        """
        return self._run(self._compiled, messages, tools, prompt)

    def tagged_ranges(self, messages: list[Message], tools: list[Any], text: str) -> list[tuple[int, int]]:
        """What its `generation` tags enclose in `text`, the rendered chat. Empty if they do not tell."""
        pieces = (self._run(self._tagging, messages, tools, False) or "").split(_TAG_EDGE)
        if len(pieces) % 2 == 0 or "".join(pieces) != text:
            return []
        places = list(itertools.accumulate(map(len, pieces)))
        return list(zip(places[::2], places[1::2], strict=False)) if any(pieces[1::2]) else []

    def _run(
        self, code: Template | None, messages: list[Message], tools: list[Any], prompt: bool
    ) -> str | None:
        if not (code and messages and all(isinstance(tool, dict) for tool in tools)):
            return None
        try:
            return code.render(
                messages=[_with_reasoning_aliases(message) for message in messages],
                tools=tools or None,
                documents=None,
                add_generation_prompt=prompt,
                **self._variables,
            )
        except MemoryError:
            raise
        except Exception:  # A template can raise anything.
            return None

    @functools.cached_property
    def _compiled(self) -> Template | None:
        return _compile(_GENERATION.sub(r"\1with\3", self.source))

    @functools.cached_property
    def _tagging(self) -> Template | None:
        """The template with `_TAG_EDGE` around what each pair of `generation` tags encloses."""

        def as_filter(tag: re.Match[str]) -> str:
            return tag[1] + ("filter" if tag[2] else "filter between_edges") + tag[3]

        source, tags = _GENERATION.subn(as_filter, self.source)
        return _compile(source) if tags else None


def _compile(source: str) -> Template | None:
    jinja = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    jinja.filters.update(tojson=_to_json, between_edges=_between_edges)
    jinja.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
    try:
        return jinja.from_string(source)
    except (TemplateError, SyntaxError, RecursionError):
        return None
