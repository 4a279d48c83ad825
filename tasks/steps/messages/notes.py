"""Why the step removes a record, what it counts, and what it tells the user."""

from collections.abc import Mapping

from ....infra.sizes import counted


class NotConvertible(Exception):
    """The record cannot be converted. `reason` goes to the audit, and `note` is counted for a warning."""

    def __init__(self, reason: str, note: str | None = None) -> None:
        super().__init__(reason)
        self.reason, self.note = reason, note


# These are the reasons for removal that the audit gives.
NO_EXAMPLE = "not an example"
NO_ANSWER = "no answer"
NO_REQUEST = "no request"
NO_REJECTED = "no rejected answer"
BAD_ANSWER = "answer labelled as bad"
UNDECIDED = "neither answer is preferred"
OTHER_PROMPTS = "answers to different prompts"

# These are counted in the manifest, and most of them lead to a warning.
CHATS = "chats"
PAIRS = "preference pairs"
SEVERAL = "with several answers"
UNRANKED = "pairs without a verdict"
NUMBERED = "with a number as the choice"
OPEN_ENDED = "with an unanswered last turn"
EMPTY_ANSWER = "with an empty answer"
OTHER_ROLES = "with other roles"
OTHER_PARTS = "with unknown parts"
UNKNOWN_SPEAKERS = "without a known assistant"
SAME_ANSWERS = "with equal answers"
SPELLED_CALLS = "with calls in the text"
TEMPLATE_OPTIONS = "with chat_template_kwargs"
# The name of a field follows each of these.
RENAMED = "with a renamed "
PARTLY_READ = "with more in "

_WARNINGS = {
    BAD_ANSWER: "removed {} whose label or kto_tag marks the answer as bad. For KTO, leave this step out",
    UNDECIDED: "removed {} whose verdict is a tie, or does not end in the letter or number of an answer",
    UNKNOWN_SPEAKERS: "removed {} with speakers of unknown names and no answer by an assistant. If one of "
    "them answers, rename it to assistant in the source",
    SAME_ANSWERS: "kept {} whose chosen and rejected answers are equal. A custom function can remove them",
    SPELLED_CALLS: "kept {} whose calls are text between <tool_call> tags, as in Hermes. A chat template "
    "with tools may then list the tools and wrap the results a second time, so take one without",
    SEVERAL: "took the first of several answers or negatives in {}. The others stay in their fields",
    UNRANKED: "took the first answer as the chosen one in {} without a verdict. If the order means "
    "nothing, name one answer with --text-field",
    NUMBERED: "kept {} whose answer is only a number beside a list of choices. If that is the place of a "
    "choice, put the choice itself into the source",
    OPEN_ENDED: "kept {} in which the user has the last word. Use a loss on the assistant's turns only",
    EMPTY_ANSWER: "kept {} in which one of several answers is empty. A custom function can remove them",
    OTHER_ROLES: "kept {} with a role other than system, user, assistant and tool, which chat templates may "
    "leave out. A custom function can rename it",
    OTHER_PARTS: "kept {} with parts of an unknown type, which chat templates may leave out. A custom "
    "function can turn them into text",
}


def warnings(tally: Mapping[str, int]) -> list[str]:
    found = [text.format(counted(tally[note], "record")) for note, text in _WARNINGS.items() if note in tally]
    if CHATS in tally and PAIRS in tally:
        found.append(
            f"wrote {counted(tally[CHATS], 'chat')} and {counted(tally[PAIRS], 'preference pair')}, and "
            "neither SFTTrainer nor DPOTrainer takes such a mix. Give the pairs an output of their own"
        )
    if having := tally.get(TEMPLATE_OPTIONS, 0):
        text = f"kept chat_template_kwargs in {counted(having, 'record')}, which `tokenize` does not apply"
        if having < tally.get(CHATS, 0) + tally.get(PAIRS, 0):
            text += (
                ". TRL fails on the null that the other records get in that column. A custom function can "
                "delete the field"
            )
        found.append(text)
    for note, count in tally.items():
        records = counted(count, "record")
        if note.startswith(RENAMED):
            name = note.removeprefix(RENAMED)
            advice = ". If it marks bad answers, remove those with `where`" if name == "label" else ""
            found.append(
                f"renamed the field {name} to source_{name} in {records}, since TRL gives that name a "
                f"meaning{advice}"
            )
        elif note.startswith(PARTLY_READ):
            found.append(
                f"has no place for some of what {note.removeprefix(PARTLY_READ)} holds in {records}, so "
                "that field is kept beside the turns"
            )
    return [f"messages {text}" for text in found]
