"""Signs that a source may have been read wrongly, and the warning for each."""

from typing import NamedTuple

from .rejection import BROKEN_JSON, INVALID_UTF8, UNDECODABLE

# The doubts about one source: the detail of the first of each kind.
Doubts = dict[str, str]


class Doubt(NamedTuple):
    kind: str  # a key of `WARNINGS`
    detail: str = ""


_COUNT = "count of "


def count_doubt(name: str, count: int) -> Doubt:
    """A count that a reader made over a whole source, such as of the responses that were not web pages.

    It is not a warning. It is passed on among the doubts, and `counts_in` takes it out for a step's tally.
    """
    return Doubt(_COUNT + name, str(count))


def counts_in(doubts: Doubts) -> dict[str, int]:
    return {kind.removeprefix(_COUNT): int(n) for kind, n in doubts.items() if kind.startswith(_COUNT)}


# The kinds of doubt that a single rejected record raises about its source, by the reason for the rejection.
OF_REJECTION = {
    UNDECODABLE: "invalid bytes",
    INVALID_UTF8: "invalid bytes",
    BROKEN_JSON: "broken JSON",
}

# In these templates, `file` is the first source with that doubt, and `read` is the recipe's section of
# options.
WARNINGS = {
    "guessed encoding": (
        "Reading {file}{others} as {details}. Check the text: a wrong guess garbles it, and UTF-8 with one "
        "damaged byte is guessed wrongly. If so, name the right encoding, as in --set {read}.encoding=utf-8."
    ),
    "other encoding": (
        "The text of {file}{others} seems to be {detail}, so the encoding that {read}.encoding names garbles "
        "it. That option applies to every file: leave it out, or save all files in one encoding."
    ),
    "invalid bytes": (
        "Records of {file}{others} were rejected for bytes that are invalid in the encoding used. "
        "If the file has another encoding, name it, as in --set {read}.encoding=cp1252."
    ),
    "markers": (
        "In {file}{others}, what lies between marker lines such as {detail} is not read as one "
        "record, so a step can cut lines out of a document. To split at the markers, use "
        "--set '{read}.text_separator={detail}'."
    ),
    "no markers": (
        "No line of {file}{others} equals {read}.text_separator, so the whole file is one record."
    ),
    "marker inside a line": (
        "In {file}{others}, {read}.text_separator also stands inside a line, where it does not end a record. "
        "If it should, put it on a line of its own."
    ),
    "rows in a cell": (
        "In {file}{others}, the quoted cell that starts on line {detail} holds lines that look like rows, "
        "and they are counted as one record. If the quote is a stray one, remove it. If quotes are ordinary "
        "characters, use --set {read}.quoting=none. If the cell is right, {read}.quoting=double says so."
    ),
    "plain quotes": (
        "In {file}{others}, the quote on line {detail} is read as an ordinary character, since the lines "
        "from there on are whole rows. Settle it with --set {read}.quoting=none, or with "
        "{read}.quoting=double if they are one cell."
    ),
    "lines in a rejected row": (
        "In {file}{others}, lines {detail} were rejected as one row. If a stray quote joined them, they were "
        "several: remove it, or use --set {read}.quoting=none if quotes are ordinary characters."
    ),
    "rows above the header": (
        "In {file}{others}, line {detail} is taken for the header, and lines above it that look like rows "
        "are not read. Move the header to the top, or confirm it with --set {read}.header_line={detail}."
    ),
    "reordered header": (
        "In {file}{others}, a row has the header's names in another order. It is taken for a new header, and "
        "the rows below it are read in its order. If it is data, remove the first header and name the "
        "columns with {read}.columns."
    ),
    "broken JSON": (
        "In {file}{others}, broken JSON was rejected. A lost quote, bracket or line break can join many "
        "records, which then count as one. The files in rejected/ say where to look."
    ),
    "prose in a wrapper": (
        "The records of {file}{others} are the items of a list, so the text under the key {detail} beside "
        "that list is left out. If that is the text to keep, name it with --text-field. If not, confirm the "
        "list with {read}.records_key."
    ),
}
