"""The tools that a chat declares. Vendors wrap the same description of a function in different ways."""

from collections.abc import Iterator
from typing import Any

# Anthropic and the Model Context Protocol have their own names for the parameters of a tool.
_TOOL_KEYS = {"input_schema": "parameters", "inputSchema": "parameters"}


def openai_tools(given: Any) -> Iterator[Any]:
    """Each function as `{"type": "function", "function": ...}`, and anything else as it is."""
    if isinstance(given, list):
        for tool in given:
            yield from openai_tools(tool)
    elif not isinstance(given, dict):
        yield given
    elif declared := given.get("function_declarations") or given.get("functionDeclarations"):  # Gemini's.
        yield from openai_tools(declared)
    elif _is_bare_function(given):
        function = {_TOOL_KEYS.get(key, key): value for key, value in given.items() if key != "type"}
        yield {"type": "function", "function": function}
    else:
        yield given


def _is_bare_function(tool: dict[str, Any]) -> bool:
    described = any(key in tool for key in ("description", "parameters", *_TOOL_KEYS))
    return described and "name" in tool and "function" not in tool
