"""Unwrapping lists and tool calls that a field holds as a string, so that no model is taught the wrapping."""

from typing import Any

from ...records.openai_form import Message
from ...records.tools import openai_tools
from ...records.turns import ARGUMENT_KEYS
from ...records.values import from_cell, parsed

_CALL_KEYS = frozenset({"name", "id", "type", *ARGUMENT_KEYS})


def structure_in(cell: Any) -> Any:
    """The list or the object that a string spells as JSON or in Python. Any other value stays as it is."""
    if not isinstance(cell, str) or (found := from_cell(cell)) is cell:
        return cell
    # Beside JSON, only Python's exact way of printing counts. NumPy's ['a' 'b'] stays text.
    return found if parsed(cell) is not cell or repr(found) == cell else cell


def turn_of_calls(answer: Any, tools: Any) -> Message | None:
    """The assistant's turn, if the answer is nothing but calls of these tools, as in xLAM."""
    declared = (tool.get("function") for tool in openai_tools(tools) if isinstance(tool, dict))
    names = [function.get("name") for function in declared if isinstance(function, dict)]
    calls = answer if isinstance(answer, list) else [answer]

    def is_call(call: Any) -> bool:
        if not isinstance(call, dict):
            return False
        return isinstance(name := call.get("name"), str) and name in names and call.keys() <= _CALL_KEYS

    return {"role": "assistant", "tool_calls": calls} if calls and all(map(is_call, calls)) else None
