"""Reading a record as one request with one answer, or with one chosen and one rejected answer.

`read_example` is made for comparing records, so it takes every word that they hold: all accepted answers, all
negatives, the choices without their letters. A model must not be taught that, so the fields are first
narrowed down here.
"""

import itertools
import re
import string
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ....infra.formats.field_names import CANDIDATES, CHOICES, TESTS, meaning_of, plain_name
from ...records.attachments import kind_of_part as kind_of_attachment
from ...records.example import Example
from ...records.layouts import read_example
from ...records.repeats import holds
from ...records.texts import TextFields
from ...records.turns import has_roles, json_text, kind_of_part, logged_answers
from ...records.values import decoded, is_filled, words_in
from . import notes
from .notes import NotConvertible
from .wrappers import structure_in, turn_of_calls

_ALTERNATIVES = ("answers", "targets", "outputs")
_REPLIES = ("output", "response", "completion")
_PASSAGE_KEYS = ("title", "text")
_NUMBER = re.compile(r"[0-9]{1,2}")


@dataclass
class Reading:
    """The text fields of one record, which `example` narrows down and reads.

    Call `example` only once. It changes `values` and `meanings`, and fills `kept` and `notes`.
    """

    values: dict[str, Any]
    meanings: dict[str, str]
    kept: set[str] = field(default_factory=set)  # The fields that the example does not use up.
    notes: set[str] = field(default_factory=set)

    @classmethod
    def of(cls, record: dict[str, Any], fields: TextFields) -> "Reading":
        values = {name: value for name, value in fields.values(record).items() if is_filled(value)}
        return cls(values, dict(fields.meanings))

    def example(self, record: dict[str, Any]) -> Example:
        self._rank_candidates(record)
        is_pair = bool(self._names("rejected"))
        if not is_pair and self._is_labelled_bad(record):
            raise NotConvertible(notes.BAD_ANSWER, note=notes.BAD_ANSWER)
        self._set_aside(self._names("verdict"))
        for name in self._names("system", "detail", "answer", "chosen", "rejected"):
            self.values[name] = self._unwrapped(name)
        for meaning in ("chosen", "rejected", "answer"):
            self._take_one(meaning)
        for name in self._names("context", "ask", "detail", "answer", "chosen", "rejected"):
            self.values[name] = self._as_text(name, self.values[name])
        self._join("ask", "detail")
        self._join("answer")
        given = dict(self.values)
        example, _ = read_example(given, self.meanings, verbatim=True)
        self.kept |= self.values.keys() - given.keys()  # The reader drops a `reasoning` that is a switch.
        return example

    def _names(self, *meanings: str) -> list[str]:
        return [name for name in self.values if self.meanings[name] in meanings]

    def _set_aside(self, names: list[str]) -> None:
        self.kept.update(names)
        for name in names:
            del self.values[name]

    def _is_labelled_bad(self, record: dict[str, Any]) -> bool:
        """A `label` counts only where the reader takes it for KTO's. Elsewhere it is a class or a fact."""
        tags = (value for name, value in record.items() if plain_name(name) == "kto_tag")
        labels = (self.values[name] for name in self._names("verdict") if plain_name(name) == "label")
        return not {"false", "0"}.isdisjoint(map(_verdict_text, tags)) or "false" in map(
            _verdict_text, labels
        )

    def _unwrapped(self, name: str) -> Any:
        """The field's value, with any JSON or API reply in it unwrapped.

        A string is parsed only where a model cannot be meant to read or write that very string.
        """
        given, meaning = self.values[name], self.meanings[name]
        if not isinstance(value := structure_in(given), list | dict):
            return given
        if meaning == "system":
            return value if _is_content(value) else given
        if self._names("chat") and (answers := logged_answers(value)):
            self.kept.add(name)
            if len(answers) > 1:
                self.notes.add(notes.SEVERAL)
            return answers[:1]
        if meaning == "detail":
            if self._names("chosen") and isinstance(value, dict) and has_roles(value.get("messages")):
                self.kept.add(name)
                return value["messages"]
            return value if plain_name(name) in ("choices", "options") else given
        if turn := turn_of_calls(value, [self.values[tools] for tools in self._names("tools")]):
            return [turn]
        is_squad = isinstance(value, dict) and "answer_start" in value
        are_texts = isinstance(value, list) and all(isinstance(item, str) for item in value)
        return (value or "") if plain_name(name) == "answers" and (is_squad or are_texts) else given

    def _rank_candidates(self, record: dict[str, Any]) -> None:
        """Make one of answers such as `response_a` and `response_b` the chosen one, as the verdict says."""
        if not self._names("candidate"):
            return
        names = [name for name, meaning in self.meanings.items() if meaning == "candidate"]
        names.sort(key=lambda name: CANDIDATES.index(plain_name(name)))
        verdicts = {plain_name(name): self.values[name] for name in self._names("verdict")}
        if "winner_model_b" in verdicts:  # There is a flag for each answer, and neither is set for a tie.
            del verdicts["winner_model_b"]
            flags = [
                mark for mark in "ab" if _verdict_text(record.get(f"winner_model_{mark}")) in ("1", "true")
            ]
            verdicts["winner"] = flags[0] if flags else "tie"
        marks = {re.split("[ _]", _verdict_text(verdict))[-1] for verdict in verdicts.values()}
        winners = [name for name in names if plain_name(name)[-1] in marks]
        if not winners and "verdict" in self.meanings.values():
            raise NotConvertible(notes.UNDECIDED, note=notes.UNDECIDED)
        if not winners:
            self.notes.add(notes.UNRANKED)
        self.meanings |= dict.fromkeys(names, "rejected") | {(winners or names)[0]: "chosen"}

    def _take_one(self, meaning: str) -> None:
        """Leave only one answer with this meaning. The others stay in the record, beside the turns."""
        names = self._names(meaning)
        if meaning != "answer":
            others = names[1:]
            if others:
                self.notes.add(notes.SEVERAL)
        elif self._names("chosen"):
            others = names
        else:
            others = [name for name in names[1:] if self._adds_no_answer(name, names[0])]
            if names and plain_name(names[0]) in _REPLIES:
                # A reply is whole. An `answer` beside it is a reference, which may even contradict it.
                rivals = [name for name in names[1:] if meaning_of(name) and name not in others]
                if rivals:
                    self.notes.add(notes.SEVERAL)
                others += rivals
        self._set_aside(others)
        for name in self._names(meaning):
            if meaning == "answer" and plain_name(name) not in _ALTERNATIVES:
                continue
            value = self.values[name]
            if isinstance(value, dict) and isinstance(value.get("text"), list):  # As in SQuAD.
                value = value["text"] or [""]
                self.kept.add(name)
            if isinstance(value, list) and not _is_content(value):
                self.values[name] = value[0]
                if len(value) > 1:
                    self.kept.add(name)
                    self.notes.add(notes.SEVERAL)

    def _adds_no_answer(self, name: str, first: str) -> bool:
        """Whether it holds the tests of a program, or a final answer that the solution already gives."""
        solution = self.values[first]
        is_boxed = meaning_of(name) is not None and holds(solution, "\\boxed")  # Perhaps in another spelling.
        return plain_name(name) in TESTS or is_boxed or holds(solution, list(words_in(self.values[name])))

    def _as_text(self, name: str, value: Any) -> Any:
        """Turns and their parts stay as they are. Any other structure is spelled out."""
        if plain_name(name) in CHOICES and name in (choices := self._choice_fields()) and len(choices) > 1:
            return f"{plain_name(name)[-1].upper()}. {_to_string(value)}"
        if type(value) is str or _is_content(value):
            return value
        if plain_name(name) in ("choices", "options"):
            return self._choices(value)
        is_passage = isinstance(value, dict) and isinstance(decoded(value.get("text")), str)
        if is_passage and (self.meanings[name] != "answer" or plain_name(name) in _ALTERNATIVES):
            if value.keys() - set(_PASSAGE_KEYS):
                self.kept.add(name)
            return "\n".join(_to_string(value[key]) for key in _PASSAGE_KEYS if value.get(key))
        return _to_string(value)

    def _choice_fields(self) -> list[str]:
        return [name for name in self._names("detail") if plain_name(name) in CHOICES]

    def _choices(self, choices: Any) -> str:
        """The choices, one on each line. They get letters if the source has them, or if the answer is one."""
        pairs: Iterable[tuple[Any, Any]]
        if isinstance(choices, dict):
            labels, texts = choices.get("label", ()), choices.get("text", ())
            are_columns = isinstance(labels, list) and isinstance(texts, list)
            pairs = zip(labels, texts, strict=False) if are_columns else choices.items()
        elif not isinstance(choices, list):
            return _to_string(choices)
        elif all(isinstance(choice, dict) and choice.keys() == {"label", "text"} for choice in choices):
            pairs = [(choice["label"], choice["text"]) for choice in choices]
        else:
            texts = list(map(_to_string, choices))
            answer = "".join(_to_string(self.values[name]) for name in self._names("answer")[:1]).strip()
            letters = list(string.ascii_lowercase if answer.islower() else string.ascii_uppercase)
            is_lettered = all(re.match(r"\(?[A-Za-z][.):]", text) for text in texts)
            if answer in texts or is_lettered or answer not in letters[: len(texts)] or len(texts) > 26:
                if answer not in texts and _NUMBER.fullmatch(answer):
                    self.notes.add(notes.NUMBERED)
                return "\n".join(texts)
            pairs = zip(letters, texts, strict=False)
        return "\n".join(
            f"{_to_string(label)}. {_to_string(text)}" for label, text in pairs if text is not None
        )

    def _join(self, *meanings: str) -> None:
        """The fields of one turn get an empty line between them, and choices a line each."""
        names = self._names(*meanings)
        if len(names) < 2 or any(type(self.values[name]) is not str for name in names):
            return
        for before, name in itertools.pairwise(names):
            are_choices = plain_name(before) in CHOICES and plain_name(name) in CHOICES
            if text := self.values.pop(name):
                self.values[names[0]] += ("\n" if are_choices else "\n\n") + text


def _verdict_text(verdict: Any) -> str:
    return "".join(words_in(verdict)).strip().lower()


def _is_content(value: Any) -> bool:
    """Whether it is turns, or the parts of one."""
    parts = [part for part in (value if isinstance(value, list) else [value]) if isinstance(part, dict)]
    typed = (part for part in parts if "type" in part)
    return has_roles(value) or any(kind_of_part(part) or kind_of_attachment(part) for part in typed)


def _to_string(value: Any) -> str:
    if isinstance(value := decoded(value), str):
        return value
    if isinstance(value, list) and all(isinstance(decoded(item), str) for item in value):
        return "\n".join(map(decoded, value))
    if isinstance(value, list | dict):
        return json_text(value)
    return "" if value is None else str(value)
