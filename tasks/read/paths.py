"""What the paths of sources say that their records do not: partition columns, and parallel text."""

import contextlib
import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from ...infra.errors import ShardwiseError
from ...infra.formats import streams
from ...infra.formats.tables.files import open_table
from .sources import Source

_PARTITION = re.compile(r"/([^\W\d]\w*)=[^/]*(?=/)")
_SIDE = re.compile(
    r"(?<![^/._-])"
    r"([a-z]{2}([-_][A-Z]{2})?|[a-z]{3}_[A-Z][a-z]{3}|src|tgt|trg|ref|source|target|complex|simple"
    r"|eng|deu|ger|fra|fre|spa|ita|por|nld|rus|ukr|pol|ces|tur|ara|hin|zho|cmn|jpn|kor|vie|ind|swe|fin|ron"
    r"|english|german|french|spanish|italian|portuguese|russian|arabic|hindi|chinese|japanese|korean)"
    r"(?![^/._-])"
)


def partition_warnings(sources: Sequence[Source]) -> list[str]:
    """Tools such as Spark take a column out of the files, and spell its values in folders like `lang=en`."""
    first: dict[str, Source] = {}
    for source in sources:
        for column in _PARTITION.findall(source.uri):
            if source.file.size:
                first.setdefault(column, source)
    if not (lost := [column for column, source in first.items() if not _has_column(source, column)]):
        return []
    return [
        f"The values of {', '.join(lost)} are only in the names of folders, as in {first[lost[0]].uri}. They "
        "are not added to the records, so no step sees them and the output lacks them. To keep them, write "
        "them into the files, or make one run for each folder."
    ]


def _has_column(source: Source, name: str) -> bool:
    with contextlib.suppress(ShardwiseError):  # The run reports a damaged file when it comes to read it.
        if source.format.name == "parquet" and not source.format.compression:
            with open_table(source.uri) as table:
                return name in table.schema.names
        head = streams.read_head(source.uri, source.format.compression, 1 << 16)
        if source.format.csv:
            return name in re.findall(r"\w+", head.partition(b"\n")[0].decode(errors="replace"))
        return bool(re.search(rb'"%b"\s*:' % re.escape(name.encode(errors="replace")), head))
    return False


def parallel_warnings(lines: Mapping[str, int]) -> list[str]:
    """`lines` has the line count of each source that is read as one text for each line."""
    families: dict[tuple[str, int], list[str]] = defaultdict(list)
    for uri, count in lines.items():
        if count > 1:
            families[_SIDE.sub("*", uri), count].append(uri)
    for (_, count), uris in families.items():
        # The `split` command names its equal parts aa, ab and so on.
        if len(uris) > 1 and "aa" not in _sides(uris[0]) ^ _sides(uris[1]):
            return [
                f"{uris[0]} and {uris[1]} both have {count:,} lines, and look like the sides of a parallel "
                "corpus. Each line is read as a record of its own, so a line can be removed from one side "
                "alone, and the output does not pair them. To keep the pairs, join them into one file with a "
                "column for each side, and name both with --text-field."
            ]
    return []


def _sides(uri: str) -> set[str]:
    return {found[0] for found in _SIDE.finditer(uri)}
