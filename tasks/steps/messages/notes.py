"""Why the step removes a record, what it counts, and what it tells the user."""

from collections.abc import Mapping

from ....infra.sizes import counted


class Unfit(Exception):
    """The record cannot be converted. The message is the reason in the audit."""


NO_EXAMPLE = "not an example"
NO_ANSWER = "no answer"
NO_REQUEST = "no request"
NO_REJECTED = "no rejected answer"
BAD_ANSWER = "answer labelled as bad"
UNDECIDED = "neither answer is preferred"
OTHER_PROMPTS = "answers to different prompts"

CHATS = "chats"
PAIRS = "preference pairs"
SEVERAL = "with several answers"
UNRANKED = "pairs without a verdict"
NUMBERED = "with a number as the choice"
OPEN_ENDED = "with an unanswered last turn"
EMPTY_ANSWER = "with an empty answer"
OTHER_ROLES = "with other roles"
OTHER_PARTS = "with unknown parts"
# The name of a field follows each of these.
RENAMED = "with a renamed "
PARTLY_READ = "with more in "

_WARNINGS = {
    BAD_ANSWER: "removed {} whose label or kto_tag marks the answer as bad. For KTO, leave this step out",
    UNDECIDED: "removed {} whose verdict is a tie, or does not end in the letter or number of an answer",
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
