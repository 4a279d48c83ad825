"""The one reader: from the text fields of a record, in any layout, to an `Example`.

The fields are first sorted by what their names mean. Each layout is then one function, which returns None for
a record that is not its own. `_LAYOUTS` lists them in the order in which they are tried.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...infra.formats.field_names import CANDIDATES, DOCUMENT_PARTS, TITLES, meaning_of, plain_name
from . import attachments
from .example import Example, Turn
from .turns import has_roles, read_content, read_transcript, read_turns
from .values import parsed, unpadded, words_in

# Some data sets use `reasoning` for a switch.
_SWITCH_POSITIONS = ("on", "off", "true", "false", "none", "low", "medium", "high")
_VERDICTS = ("system", "tools", "attachment", "verdict")


@dataclass(slots=True)
class _Fields:
    values: dict[str, Any]  # Those that are filled, in reading order.
    meanings: dict[str, str]
    verbatim: bool

    def of(self, *meanings: str) -> list[Any]:
        return [value for name, value in self.values.items() if self.meanings[name] in meanings]

    def said(self) -> dict[str, Any]:
        """The fields whose words make up the text."""
        return {name: value for name, value in self.values.items() if self.meanings[name] not in _VERDICTS}

    def turns(self, role: str, *meanings: str) -> list[Turn]:
        """The turns that these fields hold. Neighbouring fields without roles make one turn of `role`."""
        turns: list[Turn] = []
        loose: list[Any] = []
        for value in self.of(*meanings):
            if type(value) is str:
                loose.append(value)
            elif has_roles(value):
                turns += read_content(role, loose) if loose else []
                turns += read_turns(value, self.verbatim)
                loose = []
            else:
                loose += unpadded(value) if isinstance(value, list) else [unpadded(value)]
        return turns + read_content(role, loose) if loose else turns


def meanings_of(names: Sequence[str], chosen: Sequence[str]) -> dict[str, str]:
    """What each field is to an example. Of the `chosen` fields, the last is the answer if none is by name."""
    meanings = {name: meaning_of(name) or "detail" for name in names}
    said = [name for name in chosen if meaning_of(name) != "attachment"]
    known = {meaning_of(name) for name in said}
    if len(said) == 1:
        if known <= {"ask", "detail", "context", "history", "verdict", "system", "tools", None}:
            meanings[said[0]] = "document" if plain_name(said[0]) in DOCUMENT_PARTS else "chat"
    elif all(plain_name(name) in DOCUMENT_PARTS for name in said) or (
        plain_name(said[0]) in TITLES and known <= {"context", None}
    ):
        meanings |= dict.fromkeys(said, "document")
    else:
        # A field that the user names is read as text, whatever else its name can mean.
        meanings |= {name: "detail" for name in said if meanings[name] == "verdict"}
        if not known & {"answer", "chosen", "rejected", "candidate", "chat"}:
            free = [name for name in said if meanings[name] in ("detail", "context")]
            if free and (free[-1] == said[-1] or plain_name(free[-1]) == "code"):
                meanings[free[-1]] = "answer"
    return meanings


def read_example(values: dict[str, Any], meanings: dict[str, str], verbatim: bool) -> tuple[Example, str]:
    """Return the example and its words.

    A table pads every object with the keys of all the others, as nulls, and may store 1 as 1.0. This is
    undone in tool lists and arguments too, unless `verbatim` says that the record comes straight from JSON text.
    """
    fields = _Fields(values, meanings, verbatim)
    for name in [name for name in values if meanings[name] == "reasoning" and _is_switch(values[name])]:
        del values[name]
    example = next(filter(None, (layout(fields) for layout in _LAYOUTS)))
    _add_setup(example, fields)
    if example.is_chat:
        return example, example.body()
    # Fields are joined in their reading order, which is how an instruction is tokenized.
    words = (text for value in fields.said().values() for text in _words_of_field(value))
    return example, "\n".join(words)


def _is_switch(value: Any) -> bool:
    return isinstance(value, bool) or (isinstance(value, str) and value.lower() in _SWITCH_POSITIONS)


def _words_of_field(value: Any) -> list[str]:
    if type(value) is str:
        return [value]
    return [turn.words() for turn in read_content("", unpadded(value))]


def _chat(fields: _Fields) -> Example | None:
    """One list of turns, perhaps with a label that says whether its last answer is a good one."""
    said = fields.said()
    if len(said) != 1:
        return None
    ((name, chat),) = said.items()
    is_chat = has_roles(chat)
    if not (fields.meanings[name] == "chat" or (is_chat and fields.meanings[name] == "document")):
        return None
    return _judged(Example(read_turns(chat, fields.verbatim), is_chat=is_chat), fields)


def _document(fields: _Fields) -> Example | None:
    """Pieces of one text, such as a title and a body. They are all the prompt."""
    names = [name for name, meaning in fields.meanings.items() if meaning == "document"]
    if not names or any(map(has_roles, fields.of("document"))):
        return None
    turn = Turn("user", [])
    for name in names:
        # An empty piece keeps its place, so that a title alone differs from a body alone.
        pieces = read_turns(fields.values[name]) if name in fields.values else []
        turn.content += [piece for part in pieces for piece in part.content] or [""]
    return Example([turn], is_chat=False)


def _preference(fields: _Fields) -> Example | None:
    """A chosen and a rejected answer, each of which may repeat the prompt before it answers."""
    sides = _ranked(fields)
    if not (sides or fields.of("rejected")):
        return None
    if sides:
        fields = _Fields(fields.values, fields.meanings | sides, fields.verbatim)
    example = _request(fields)
    chosen, rejected = _side(fields, "chosen", "answer"), _side(fields, "rejected")
    example.is_chat |= any(map(has_roles, fields.of("chosen", "rejected", "answer")))
    if len(chosen) > 1 or len(rejected) > 1:
        example.is_chat = True
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    if chosen and chosen[0].role != "assistant" and _repeats(example.turns, chosen):
        example.turns = [turn for turn in example.turns if turn.role == "system" and turn not in chosen]
    elif chosen and example.turns[-len(chosen) :] == chosen:  # The chat already ends with the chosen answer.
        del example.turns[-len(chosen) :]
    elif len(example.turns) == 1 and (transcript := read_transcript(example.turns[0].text)):
        example.turns = transcript[:-1] if transcript[-1] == Turn("assistant", []) else transcript
        example.is_chat = True
    example.turns += chosen
    example.rejected = rejected[shared:]
    return _with_reasoning(example, fields)


def _exchange(fields: _Fields) -> Example:
    """A request and its answer. Either may be text, several fields or a list of turns."""
    example = _request(fields)
    example.turns += fields.turns("assistant", "answer", "chosen")
    example.is_chat |= any(map(has_roles, fields.of("answer", "chosen")))
    return _judged(_with_reasoning(example, fields), fields)


_LAYOUTS = (_chat, _document, _preference, _exchange)


def _request(fields: _Fields) -> Example:
    turns = [turn for past in fields.of("history") for turn in read_turns(past, fields.verbatim)]
    context = []
    for value in fields.of("context"):
        if has_roles(value):
            turns += read_turns(value, fields.verbatim)
        else:
            context += _words_of_field(value)
    turns += fields.turns("user", "chat", "ask", "detail", "document")
    is_chat = any(map(has_roles, fields.of("history", "context", "chat", "ask", "detail", "document")))
    return Example(turns, context="\n".join(context), is_chat=is_chat)


def _side(fields: _Fields, *meanings: str) -> list[Turn]:
    values = fields.of(*meanings)
    return (len(values) == 1 and read_transcript(values[0])) or fields.turns("assistant", *meanings)


def _repeats(prompt: list[Turn], chat: list[Turn]) -> bool:
    said = {turn.text.strip() for turn in chat}
    return all(turn.role == "system" or turn.text.strip() in said for turn in prompt)


def _ranked(fields: _Fields) -> dict[str, str]:
    """Of two answers such as `response_a` and `response_b`, the first is chosen unless a verdict says not."""
    names = [name for name, meaning in fields.meanings.items() if meaning == "candidate"]
    if not any(name in fields.values for name in names):
        return {}
    names.sort(key=lambda name: CANDIDATES.index(plain_name(name)))
    mark = plain_name(names[-1])[-1]
    for name, value in fields.values.items():
        if fields.meanings[name] == "verdict":
            verdict = "".join(words_in(value)).lower()
            is_flag = plain_name(name) == f"winner_model_{mark}" and verdict in ("1", "true")
            if is_flag or verdict.replace(" ", "_").rpartition("_")[2] == mark:
                names.reverse()
                break
    return dict.fromkeys(names, "rejected") | {names[0]: "chosen"}


def _judged(example: Example, fields: _Fields) -> Example:
    """In data for KTO, a label of false marks the answer as one to avoid."""
    is_bad = any(value is False or value in ("false", "False") for value in fields.of("verdict"))
    if is_bad and example.turns and example.turns[-1].role == "assistant":
        example.rejected = [example.turns.pop()]
    return example


def _with_reasoning(example: Example, fields: _Fields) -> Example:
    if thoughts := [text for value in fields.of("reasoning") for text in _words_of_field(value)]:
        if not (example.turns and example.turns[-1].role == "assistant"):
            example.turns.append(Turn("assistant", []))
        answer = example.turns[-1]
        answer.reasoning = "\n".join(dict.fromkeys(filter(None, [*thoughts, answer.reasoning])))
    return example


def _add_setup(example: Example, fields: _Fields) -> None:
    """Take the system prompt, the tools and the attachments from their fields, or from the turns."""
    tools = []
    for name, value in fields.values.items():
        if (meaning := fields.meanings[name]) == "attachment":
            example.attachments += attachments.from_field(plain_name(name), value)
        elif meaning == "tools":
            tools.append(parsed(value if fields.verbatim else unpadded(value)))
        elif meaning == "system":
            prompts = [example.system, *(turn.text for turn in read_turns(value))]
            example.system = "\n".join(dict.fromkeys(filter(None, prompts)))
    if any(turn.role in ("system", "developer", "tools") for turn in example.turns + example.rejected):
        tools += [parsed(turn.text) for turn in example.turns if turn.role == "tools"]
        turns = example.turns = [turn for turn in example.turns if turn.role != "tools"]
        first = turns[0] if turns and turns[0].role in ("system", "developer") else None
        if first and example.system in ("", first.text) and not (first.attachments or first.extra):
            example.system, example.system_role = first.text, turns.pop(0).role
        for turn in turns + example.rejected:
            if turn.role == "developer":
                turn.role = "system"
    if tools := list(filter(None, tools)):
        lists = (value if isinstance(value, list) else [value] for value in tools)
        example.tools = tools[0] if len(tools) == 1 else [tool for listed in lists for tool in listed]
