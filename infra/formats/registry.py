"""The input formats. To add one, write its module and add a row to `FORMATS`.

A format that is not a table names a module of this package with these functions:

- `record_lines(uri, blocks, layout, options)` turns the source's UTF-8 blocks into JSON Lines.
  `layout` is what detection found out about a JSON or CSV file, and None for other formats.
  Between the lines it may yield a `Doubt`, of which the run then warns.
- `recognises(head)`, if the format `has_signature`, says whether a file with this start is in the format.

A format that `holds_pages` is read only in a run with a step that asks for it. Its module gets the bytes as
they are, since each page has an encoding of its own, and it always has `recognises`.

The module is imported on first use, so that reading this table loads neither pyarrow nor Numba.
"""

import importlib
from dataclasses import dataclass
from types import ModuleType

PAGE_FIELD = "html"


@dataclass(frozen=True)
class InputFormat:
    suffixes: str  # a regular expression; empty if no file name claims the format
    module: str = ""
    is_table: bool = False  # pyarrow reads it, and it is staged as an Arrow file
    has_signature: bool = False  # its first characters identify it, whatever the file is called
    wants_lf: bool = False  # line endings are turned into LF before its module sees them
    holds_text: bool = False  # its records have their text in `text`, whatever the file holds
    holds_pages: bool = False  # its records have HTML in `PAGE_FIELD`, and no other prose

    def load(self) -> ModuleType:
        return importlib.import_module(f".{self.module}", __package__)


FORMATS = {
    "jsonl": InputFormat("jsonl|ndjson|jsonlines|jl|ldjson", "json.lines", wants_lf=True),
    "json": InputFormat("json", "json.arrays"),
    "csv": InputFormat("csv|tsv|tab|psv", "text.delimited"),
    "text": InputFormat("txt|text", "text.plain_text", wants_lf=True, holds_text=True),
    "doc": InputFormat("", "text.articles", has_signature=True, wants_lf=True, holds_text=True),
    "wet": InputFormat("wet", "text.wet", has_signature=True, holds_text=True),
    "warc": InputFormat("warc", "pages.warc", holds_pages=True),
    "html": InputFormat("x?html?", "pages.html", holds_pages=True),
    "parquet": InputFormat("parquet|parq|pq", is_table=True),
    "arrow": InputFormat("arrows?|feather|ipc", is_table=True),
}
