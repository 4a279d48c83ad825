"""Reading a source by range: of bytes in JSON Lines, of rows in a table."""

from .json.lines import LineReader
from .options import ReadOptions
from .tables.reader import TableReader

Reader = LineReader | TableReader  # They have the same methods, which `LineReader` describes.


def reader(uri: str, tabular: bool, options: ReadOptions) -> Reader:
    return TableReader(uri) if tabular else LineReader(uri, options)
