"""Reading the text fields of a record, in any layout, as an `Example`.

The fields are first sorted by what their names mean. Each layout is then one function, which returns None for
a record that is not its own. `_LAYOUTS` lists them in the order in which they are tried.

`field_names.meaning_of` gives most meanings. Those that are not obvious are:

- "ask": the request, such as an `instruction` or a `question`.
- "detail": more of the request, such as an `input` or `choices`.
- "candidate": one of two answers, such as `response_a`, that a "verdict" such as `winner` ranks.
- "document": a piece of one text, such as a title or a body.
- "beside chat": a field with an unknown name that the user chose together with a chat.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from ...infra.formats.field_names import CANDIDATES, DOCUMENT_PARTS, PASSAGES, TITLES, meaning_of, plain_name
from . import attachments
from .example import Example, Turn
from .turns import has_roles, has_speakers, is_answered, read_content, read_transcript, read_turns
from .values import parsed, unpadded, words_in

# Some data sets use `reasoning` for a switch.
_SWITCH_POSITIONS = ("on", "off", "true", "false", "none", "low", "medium", "high")
_UNSETTLED = frozenset({"reasoning", "beside chat"})  # See `_settle_meanings`.
_WORDLESS = ("system", "tools", "attachment", "verdict")  # These add nothing to the body of the text.


@dataclass(slots=True)
class _Fields:
    values: dict[str, Any]  # The record's text fields that are filled, in reading order.
    meanings: dict[str, str]
    verbatim: bool

    def of(self, *meanings: str) -> list[Any]:
        return [value for name, value in self.values.items() if self.meanings[name] in meanings]

    def with_words(self) -> dict[str, Any]:
        """The fields whose words make up the text."""
        return {name: value for name, value in self.values.items() if self.meanings[name] not in _WORDLESS}

    def any_roles(self, *meanings: str) -> bool:
        return any(type(value) is not str and has_roles(value) for value in self.of(*meanings))

    def turns(self, role: str, *meanings: str) -> list[Turn]:
        """The turns that these fields hold. Neighbouring fields without roles make one turn of `role`."""
        turns: list[Turn] = []
        loose: list[Any] = []
        for name, value in self.values.items():
            if self.meanings[name] not in meanings:
                continue
            if type(value) is str:
                loose.append(value)
            elif self.meanings[name] == "chat" or has_roles(value):
                turns += read_content(role, loose) if loose else []
                turns += read_turns(value, self.verbatim)
                loose = []
            else:
                loose += unpadded(value) if isinstance(value, list) else [unpadded(value)]
        return turns + read_content(role, loose) if loose else turns


def meanings_of(names: Sequence[str], chosen: Sequence[str]) -> dict[str, str]:
    """What each field is to an example. `chosen` are the main ones, which may have any names."""
    meanings = {name: meaning_of(name) or "detail" for name in names}
    # A chosen field is read as text even if its name can mean a verdict, or the system prompt of one vendor.
    for name in chosen:
        if meanings[name] == "verdict" or plain_name(name) == "instructions":
            meanings[name] = "detail"
    said = [name for name in chosen if len(chosen) == 1 or meanings[name] not in _WORDLESS]
    known = {meanings[name] for name in said}
    is_document = all(plain_name(name) in DOCUMENT_PARTS for name in said)
    if is_document or (plain_name(said[0]) in TITLES and known <= {"context", "detail"}):
        meanings |= dict.fromkeys(said, "document")
    elif len(chosen) == 1:
        meanings[said[0]] = "chat"
    elif "answer" in known:
        after = said[[meanings[name] for name in said].index("answer") :]
        meanings |= {name: "answer" for name in after if meaning_of(name) is None}
    elif "chat" in known:
        meanings |= {name: "beside chat" for name in said if meaning_of(name) is None}
    elif len(said) > 1 and not known & {"chosen", "rejected", "candidate"}:
        # Where no name says what the answer is, it is the last field, or the passage that a query finds.
        answers = [name for name in said if plain_name(name) in PASSAGES and "ask" in known]
        if meaning_of(said[-1]) in (None, "verdict"):
            answers.append(said[-1])
        meanings |= dict.fromkeys(answers[-1:], "answer")
    return meanings


def read_example(values: dict[str, Any], meanings: dict[str, str], verbatim: bool) -> tuple[Example, str]:
    """Return the example and its words.

    A table pads every object with the keys of all the others, as nulls, and may store 1 as 1.0. This is
    undone in tool lists and arguments too, unless `verbatim` says that the record comes from JSON text.
    """
    if example := _instruction(values, meanings):
        return example, "\n".join(values.values())
    fields = _Fields(values, meanings, verbatim)
    if not _UNSETTLED.isdisjoint(map(meanings.get, values)):
        _settle_meanings(fields)
    example = next(filter(None, (layout(fields) for layout in _LAYOUTS)))
    _add_setup(example, fields)
    if example.is_chat:
        return example, example.body()
    # Fields are joined in their reading order, which is how an instruction is tokenized.
    words = (text for value in fields.with_words().values() for text in _words_of_field(value))
    return example, "\n".join(words)


def _instruction(values: dict[str, Any], meanings: dict[str, str]) -> Example | None:
    """A short cut to what `_exchange` gives for the commonest record: a few strings that ask and answer."""
    asked, answered = Turn("user", []), Turn("assistant", [])
    for name, value in values.items():
        if type(value) is not str or meanings[name] not in ("ask", "detail", "answer"):
            return None
        (answered if meanings[name] == "answer" else asked).content.append(value)
    return Example([turn for turn in (asked, answered) if turn.content], is_chat=False)


def _settle_meanings(fields: _Fields) -> None:
    """Some meanings depend on what the record holds."""
    for name, value in list(fields.values.items()):
        if fields.meanings[name] == "reasoning" and _adds_nothing(value, fields.of("answer")):
            del fields.values[name]
        elif fields.meanings[name] == "beside chat":
            # A field of no known name answers a chat that has no answer, and is otherwise its background.
            answers = has_roles(value) or not all(map(is_answered, fields.of("chat")))
            fields.meanings = fields.meanings | {name: "answer" if answers else "context"}


def _adds_nothing(reasoning: Any, answers: list[Any]) -> bool:
    """Whether a `reasoning` field is only a switch such as "on", or is quoted in the answer already."""
    if not isinstance(reasoning, str):
        return isinstance(reasoning, bool)
    is_quoted = any(isinstance(answer, str) and reasoning.strip() in answer for answer in answers)
    return is_quoted or reasoning.lower() in _SWITCH_POSITIONS


def _words_of_field(value: Any) -> list[str]:
    if type(value) is str:
        return [value]
    return [words for turn in read_content("", unpadded(value)) if (words := turn.words())]


def _chat(fields: _Fields) -> Example | None:
    """One list of turns, perhaps with a label that says whether its last answer is a good one."""
    said = fields.with_words()
    if len(said) != 1:
        return None
    ((name, chat),) = said.items()
    if not (fields.meanings[name] == "chat" or (fields.meanings[name] == "document" and has_speakers(chat))):
        return None
    return _with_label(Example(read_turns(chat, fields.verbatim), is_chat=has_speakers(chat)), fields)


def _document(fields: _Fields) -> Example | None:
    """Pieces of one text, such as a title and a body. They are all the prompt."""
    names = [name for name, meaning in fields.meanings.items() if meaning == "document"]
    if not names or fields.any_roles("document"):
        return None
    turn = Turn("user", [])
    for name in names:
        # An empty piece keeps its place, so that a title alone differs from a body alone.
        value = unpadded(fields.values.get(name, ""))
        turn.content += _words_of_field(value) or [""]
        if not all(isinstance(item, str) for item in (value if isinstance(value, list) else [value])):
            turn.unknown.append(value)
    return Example([turn], is_chat=False, is_document=True)


def _preference(fields: _Fields) -> Example | None:
    """A chosen and a rejected answer, each of which may repeat the prompt before it answers."""
    sides = _ranked(fields)
    if not (sides or fields.of("chosen", "rejected")):
        return None
    fields = _Fields(fields.values, fields.meanings | sides, fields.verbatim)
    example, chosen, rejected = _request(fields), _side(fields, "chosen"), _side(fields, "rejected")
    if len(example.turns) == 1 and len(transcript := read_transcript(example.turns[0].text)) > 1:
        example.turns = transcript[:-1] if transcript[-1] == Turn("assistant", []) else transcript
        example.is_chat = True
    example.is_chat |= fields.any_roles("chosen", "rejected") or len(chosen) > 1 or len(rejected) > 1
    if chosen and chosen[0].role != "assistant" and _repeats(example.turns, chosen):
        example.turns = [turn for turn in example.turns if turn.role == "system" and turn not in chosen]
    elif chosen and example.turns[-len(chosen) :] == chosen:  # The chat already ends with the chosen answer.
        del example.turns[-len(chosen) :]
    example.turns += chosen
    example.turns += [turn for turn in fields.turns("assistant", "answer") if turn not in chosen + rejected]
    shared = 0
    while shared < min(len(chosen), len(rejected)) - 1 and chosen[shared] == rejected[shared]:
        shared += 1
    example.rejected, example.chosen_turns = rejected[shared:], len(chosen) - shared
    return _with_reasoning(example, fields)


def _exchange(fields: _Fields) -> Example:
    """A request and its answer. Either may be text, several fields or a list of turns."""
    example = _request(fields)
    example.turns += fields.turns("assistant", "answer")
    example.is_chat |= fields.any_roles("answer")
    return _with_label(_with_reasoning(example, fields), fields)


_LAYOUTS = (_chat, _document, _preference, _exchange)


def _request(fields: _Fields) -> Example:
    """An example with all that comes before the answer: the history, the context and the request."""
    turns = [turn for past in fields.of("history") for turn in read_turns(past, fields.verbatim)]
    context = []
    for value in fields.of("context"):
        if has_roles(value):
            turns += read_turns(value, fields.verbatim)
        else:
            context += _words_of_field(value)
    turns += fields.turns("user", "chat", "ask", "detail", "document")
    if context and not turns:  # A passage that nothing is asked about is itself the request.
        turns, context = [Turn("user", [*context])], []
    is_chat = fields.any_roles("context", "ask", "detail", "document")
    is_chat |= any(map(has_speakers, fields.of("chat", "history")))
    return Example(turns, context="\n".join(context), is_chat=is_chat)


def _side(fields: _Fields, meaning: str) -> list[Turn]:
    """The turns of the "chosen" or the "rejected" side of a preference pair."""
    values = fields.of(meaning)
    transcript = read_transcript(values[0]) if len(values) == 1 else []
    return transcript if len(transcript) > 1 else fields.turns("assistant", meaning)


def _repeats(prompt: list[Turn], chat: list[Turn]) -> bool:
    """Whether the chat holds all the words and attachments of the prompt."""
    said = "\n".join(turn.words() for turn in chat)
    shown = {attachment for turn in chat for attachment in turn.attachments}
    asked = [turn for turn in prompt if turn.role != "system"]
    return all(turn.words().strip() in said and shown.issuperset(turn.attachments) for turn in asked)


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


def _with_label(example: Example, fields: _Fields) -> Example:
    """In data for KTO, a label of false marks the answer as one to avoid."""
    is_bad = any(map(_is_false, fields.of("verdict")))
    if is_bad and example.turns and example.turns[-1].role == "assistant":
        example.rejected = [example.turns.pop()]
    return example


def _is_false(label: Any) -> bool:
    """In a CSV file it is a string, which spreadsheets and R write as FALSE."""
    return label is False or (isinstance(label, str) and label.lower() == "false")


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
            example.has_empty_system_turn = not first.text
        for turn in turns + example.rejected:
            if turn.role == "developer":
                turn.role = "system"
    if tools := list(filter(None, tools)):
        lists = (value if isinstance(value, list) else [value] for value in tools)
        example.tools = tools[0] if len(tools) == 1 else [tool for listed in lists for tool in listed]
