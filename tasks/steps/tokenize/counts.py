"""What the step counts for the manifest, and the warnings that follow from those counts."""

from dataclasses import astuple, dataclass

from ....infra.sizes import counted
from ...records.example import Example
from ...records.openai_form import message_of
from .omissions import Omissions, side_parts


@dataclass
class TokenCounts:
    """`TokenizerEntry` has a field of the same name for each of these, and explains it."""

    tokens: int = 0
    forced_cuts: int = 0
    refused_chats: int = 0
    incomplete_chats: int = 0
    missing_turns: int = 0
    missing_calls: int = 0
    missing_tool_lists: int = 0
    missing_reasoning: int = 0
    missing_attachments: int = 0
    preference_pairs: int = 0
    joined_examples: int = 0
    spelled_special_tokens: int = 0
    loss_tokens: int = 0
    unmasked_records: int = 0
    unmasked_chats: int = 0
    unanswered_chats: int = 0

    def __add__(self, other: "TokenCounts") -> "TokenCounts":
        return TokenCounts(*map(sum, zip(astuple(self), astuple(other), strict=True)))

    def add_omissions(self, missing: Omissions) -> None:
        self.incomplete_chats += any(missing)
        self.missing_turns += missing.turns
        self.missing_calls += missing.calls
        self.missing_tool_lists += missing.tool_lists
        self.missing_reasoning += missing.reasoning
        self.missing_attachments += missing.attachments

    def add_plain_example(self, example: Example) -> None:
        """Count an example that no template renders."""
        self.preference_pairs += bool(example.rejected)
        inside = sum(len(turn.attachments) for turn in example.turns)
        missing = Omissions()
        if messages := [message_of(turn) for turn in example.turns if turn.extra]:
            missing = side_parts(messages, bool(example.tools), is_unread=lambda key: True)
        self.add_omissions(missing._replace(attachments=max(inside, len(example.attachments))))

    def add_chat_mask(self, loss_tokens: int | None) -> None:
        """Count a chat's mask. `loss_tokens` is None if the mask could not be established."""
        self.loss_tokens += loss_tokens or 0
        self.unmasked_records += not loss_tokens
        self.unmasked_chats += loss_tokens is None
        self.unanswered_chats += loss_tokens == 0

    def warnings(self, has_template: bool) -> list[str]:
        found = []
        if self.forced_cuts:
            found.append(
                f"{self.forced_cuts:,} cuts in long texts were forced, so the ids beside them may differ"
            )
        if self.refused_chats:
            chats = counted(self.refused_chats, "chat")
            found.append(f"the chat template failed on {chats}, which got the plain form")
        if self.incomplete_chats:
            found.append(
                f"parts of {counted(self.incomplete_chats, 'chat')} are missing from the tokens: "
                f"{self._missing()}. Only what a chat template renders is tokenized. To train on them, give "
                "tokenize.tokenizer a folder with a chat_template.jinja that does."
            )
        if self.preference_pairs:
            found.append(
                f"only the chosen answer of {counted(self.preference_pairs, 'preference pair')} was "
                "tokenized. The rejected answers are in data/, but not in tokens/, so a record whose only "
                "answer is labelled as bad has just its prompt there."
            )
        if self.joined_examples and has_template:
            found.append(
                f"the fields of {counted(self.joined_examples, 'example')}, such as an instruction and its "
                "answer, were joined as plain text, without the tokenizer's chat template. To have them "
                "rendered as chats, store them as lists of turns, or add the `messages` step."
            )
        if self.spelled_special_tokens:
            found.append(
                f"the special tokens spelled out in {counted(self.spelled_special_tokens, 'record')} were "
                "encoded as ordinary text. If they are meant as markers, as in chats that are already "
                "rendered, set tokenize.special_tokens=control."
            )
        return [f"tokenize: {text}" for text in found + self._mask_warnings()]

    def _mask_warnings(self) -> list[str]:
        found = []
        if self.unmasked_chats:
            found.append(
                f"the loss mask of {counted(self.unmasked_chats, 'chat')} could not be established and is "
                "all zeros, as the chat template failed or did not show where the assistant's turns start "
                "and end. To train on them, give tokenize.tokenizer a folder with a chat_template.jinja that "
                "takes these chats and has {% generation %} tags."
            )
        if self.missing_calls and self.loss_tokens:
            found.append(
                f"the chat template drops {counted(self.missing_calls, 'tool call')}. Where it still writes "
                "a turn that only calls, the loss covers just the end of that turn, which teaches the model "
                "to give an empty answer. Take a template that renders calls, or leave out these chats."
            )
        if self.unanswered_chats:
            found.append(
                f"the loss mask of {counted(self.unanswered_chats, 'chat')} is all zeros, for lack of an "
                "assistant's turn to learn from. Turns with `weight: 0` or the like do not count. The "
                "`messages` step removes chats that have no answer."
            )
        if others := self.unmasked_records - self.unmasked_chats - self.unanswered_chats:
            found.append(
                f"the loss mask of {counted(others, 'record')} is all zeros, as only chats have an "
                "assistant's turns. Add the `messages` step, which makes chats of instructions and removes "
                "plain text. To train on plain text, tokenize it in a run without tokenize.mask."
            )
        return found

    def _missing(self) -> str:
        kinds = {
            "turn": self.missing_turns,
            "tool call": self.missing_calls,
            "tool list": self.missing_tool_lists,
            "reasoning trace": self.missing_reasoning,
            "attachment": self.missing_attachments,
        }
        return ", ".join(counted(count, noun) for noun, count in kinds.items() if count)
