"""The `passages` step: its options and its warnings. Its work starts in `stages`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from pydantic import Field

from ....infra.sizes import counted
from ...step import CorpusStep, Needs, RunContext
from .rule import EXAMPLES, MOST_LINES, TOO_LONG, Rule

if TYPE_CHECKING:
    from ...scan.corpus import Corpus
    from ...scan.decisions import Decisions


class Passages(CorpusStep):
    """Cut the lines that repeat a passage of an earlier record."""

    name = "passages"
    stores_text = True
    caller_options = ("min_characters", "max_line_repeats")

    min_characters: int = Field(
        200, ge=1, lt=1 << 31, description="The characters that consecutive lines need to be a passage."
    )
    max_line_repeats: int | None = Field(
        None, ge=1, le=100_000, description="Also cut any line that this many earlier records have."
    )

    def needs(self) -> Needs:
        # The texts are stored once. A line has about 50 bytes, and each of its keys takes 16 in three files.
        return Needs(effort=2, disk_per_byte=3 if self.max_line_repeats else 2)

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        warnings = []
        if count := tally.get(TOO_LONG):
            warnings.append(
                f"passages left alone {counted(count, 'text')} of over {MOST_LINES:,} lines. Split such "
                "texts into several records, as read.text_separator does for plain text."
            )
        if count := tally.get(EXAMPLES):
            warnings.append(
                f"passages left alone {counted(count, 'record')} with chats, other examples or lists of "
                "objects, since it cuts only plain text. To treat one field as plain text, name it with "
                "--text-field."
            )
        return warnings

    def decide(self, corpus: "Corpus", context: RunContext) -> "Decisions":
        from .stages import cut_passages

        return cut_passages(self.name, Rule(self.min_characters, self.max_line_repeats), corpus, context)
