"""What `passages` cuts, and which records it leaves alone."""

from typing import NamedTuple

# Each line takes about 100 bytes while its text is worked on. The limit is fixed, so that the result does not
# depend on the budget.
MOST_LINES = 2_000_000
# The manifest counts the records that are left alone under these names.
REASONS_TO_LEAVE = EXAMPLES, TOO_LONG = "examples left alone", "texts with too many lines"


class Rule(NamedTuple):
    min_characters: int
    max_line_repeats: int | None
