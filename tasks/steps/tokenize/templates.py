"""Renders chat templates as transformers does. They are untrusted code, so they run in a sandbox."""

import datetime
import functools
import json
import re
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .adapter import without_surrogates
from .documents import Chat
from .spec import TokenizerSpec

# If a message spells out a special token, this is put inside it and the text is later split there, so that
# the token is read as plain text. It cannot occur otherwise, since surrogates are replaced first.
_BREAK = "\udfff"
# The `generation` tags of transformers only mark the assistant's words, so they become `if true`.
_GENERATION = re.compile(r"(\{%[-+]?\s*)(end)?generation(\s*[-+]?%\})")
# The same input must give the same ids on any day.
_TODAY = datetime.datetime(2025, 1, 1)


def _refuse(message: str) -> NoReturn:
    raise TemplateError(message)


def _to_json(value: Any, ensure_ascii: bool = False, **options: Any) -> str:
    return json.dumps(value, ensure_ascii=ensure_ascii, **options)


class ChatTemplate:
    def __init__(self, spec: TokenizerSpec) -> None:
        self._spec = spec
        self._template = functools.cache(self._compile)
        self._jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._jinja.filters["tojson"] = _to_json
        self._jinja.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
        spelled = [re.escape(token) for token in spec.special_tokens if len(token) > 1]
        self._special = re.compile("|".join(spelled) or "(?!)")

    def render(self, chat: Chat) -> list[str] | None:
        """The chat in pieces, in which only the template has put special tokens. None if it fails."""
        tools = chat.tools or None
        try:
            tools = json.loads(tools) if isinstance(tools, str) else tools
            text = self._template("tool_use" if tools else "default").render(
                messages=self._with_breaks(chat.messages),
                tools=self._with_breaks(tools or None),
                documents=None,
                add_generation_prompt=False,
                **self._spec.named_tokens,
            )
        except MemoryError:
            raise
        except Exception:  # A template can raise anything.
            return None
        # A template that ends each turn with EOS and a line break has already ended the document.
        if (stripped := text.rstrip()).endswith(eos := self._spec.entry.eos):
            text = stripped.removesuffix(eos)
        return text.split(_BREAK)

    def _compile(self, name: str) -> Template:
        source = self._spec.templates.get(name) or self._spec.templates["default"]
        source = _GENERATION.sub(lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", source)
        return self._jinja.from_string(source)

    def _with_breaks(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special.sub(
                lambda found: found[0][0] + _BREAK + found[0][1:], without_surrogates(value)
            )
        if isinstance(value, dict):
            return {self._with_breaks(key): self._with_breaks(item) for key, item in value.items()}
        return list(map(self._with_breaks, value)) if isinstance(value, list) else value
