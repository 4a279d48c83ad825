"""Chat templates, rendered as transformers renders them. They are code from elsewhere, so in a sandbox."""

import datetime
import json
import re
from typing import Any, NoReturn

from jinja2 import Template, TemplateError
from jinja2.sandbox import ImmutableSandboxedEnvironment

from .adapter import without_surrogates
from .documents import Chat
from .spec import TokenizerSpec

# This is put inside a special token that a message spells out. Messages have no surrogates left by then.
_BREAK = "\udfff"
# These tags only mark what the assistant says.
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
        self._compiled: dict[str, Template] = {}
        self._jinja = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
        )
        self._jinja.filters["tojson"] = _to_json
        self._jinja.globals.update(raise_exception=_refuse, strftime_now=_TODAY.strftime)
        spelled = [re.escape(token) for token in spec.special_tokens if len(token) > 1]
        self._special = re.compile("|".join(spelled) or "(?!)")

    def render(self, chat: Chat) -> list[str] | None:
        """Texts whose special tokens are all the template's own; None if the template fails on this chat."""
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
        except Exception:  # whatever its code raises
            return None
        # A template that ends each turn with EOS and a line break has already ended the document.
        if (stripped := text.rstrip()).endswith(eos := self._spec.entry.eos):
            text = stripped.removesuffix(eos)
        return text.split(_BREAK)

    def _template(self, name: str) -> Template:
        if name not in self._compiled:
            source = self._spec.templates.get(name) or self._spec.templates["default"]
            source = _GENERATION.sub(
                lambda tag: f"{tag[1]}{'endif' if tag[2] else 'if true'}{tag[3]}", source
            )
            self._compiled[name] = self._jinja.from_string(source)
        return self._compiled[name]

    def _with_breaks(self, value: Any) -> Any:
        if isinstance(value, str):
            return self._special.sub(
                lambda found: found[0][0] + _BREAK + found[0][1:], without_surrogates(value)
            )
        if isinstance(value, dict):
            return {self._with_breaks(key): self._with_breaks(item) for key, item in value.items()}
        return list(map(self._with_breaks, value)) if isinstance(value, list) else value
