"""Reading a source by range: of bytes in JSON Lines, of rows in a table."""

from .json.lines import LineReader
from .options import ReadOptions
from .tables.reader import TableReader

Reader = LineReader | TableReader  # They have the same methods, which `LineReader` describes.


def reader(uri: str, tabular: bool, options: ReadOptions, is_copy: bool = False) -> Reader:
    """`is_copy` says that the file was written by `staging.stage`."""
    return TableReader(uri) if tabular else LineReader(uri, options, framed=is_copy)
