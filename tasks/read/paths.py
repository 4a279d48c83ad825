"""What the paths of sources say that their records do not: partition columns, and parallel text."""

import contextlib
import re
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from ...infra import storage
from ...infra.errors import ShardwiseError
from ...infra.formats import streams
from ...infra.formats.tables.files import open_table
from ...infra.key_index import KeyIndex
from ...infra.shards import Extent, Job, SpanResult, Stage, cache_key
from .sources import Source

_PARTITION = re.compile(r"/(([^\W\d][\w-]*)=[^/]*)(?=/)")
# The part of a path that may tell the sides of a parallel corpus apart: a language, or a word such as `src`.
_SIDE = re.compile(
    r"(?<![^/._-])"
    r"([a-z]{2}([-_]([a-z]{2}|han[st]))?|[a-z]{3}_(?-i:[A-Z][a-z]{3})"
    r"|src|tgt|trg|dst|ref|(source|target|input|output|question|answer)s?|complex|simple"
    r"|eng|deu|ger|fra|fre|spa|ita|por|nld|rus|ukr|pol|ces|tur|ara|hin|zho|cmn|jpn|kor|vie|ind|swe|fin|ron"
    r"|english|german|french|spanish|italian|portuguese|russian|arabic|hindi|chinese|japanese|korean)"
    r"(?![^/._-])"
    # Any other word counts as the name's ending, as in train.article and train.summary.
    r"|(?<=\.)(?!train|test|dev|val|eval|part)[a-z]{3,}[12]?(?=(\.(gz|zst|bz2|xz))?$)",
    re.IGNORECASE,
)


def partition_warnings(
    sources: Iterable[Source], inputs: Sequence[str], run: Callable[[Stage[bool]], Iterable[SpanResult[bool]]]
) -> list[str]:
    """Tools such as Spark take a column out of the files, and spell its values in folders like `lang=en`."""
    first: dict[str, Source] = {}
    # The user knows of a folder that every input names, as in a run for one partition.
    named = set.intersection(*(set(_PARTITION.findall(f"{storage.absolute(given)}/")) for given in inputs))
    for source in sources:
        for folder, column in _PARTITION.findall(source.uri):
            if source.file.size and not source.archived and (folder, column) not in named:
                first.setdefault(column, source)
    extents = [Extent(cache_key(s.key, column), s.uri, 1, 1, (s, column)) for column, s in first.items()]
    found = run(Stage("partitions", extents, _have_columns, bool, keep_after_publish=True))
    if not (lost := [result.span.extent.payload[1] for result in found if not result.value]):
        return []
    return [
        f"The values of {', '.join(lost)} are only in the names of folders, as in {first[lost[0]].uri}. They "
        "are not added to the records, so no step sees them and the output lacks them. To keep them, write "
        "them into the files, or make one run for each folder."
    ]


def _have_columns(job: Job) -> list[bool]:
    return [_has_column(*span.extent.payload) for span in job.spans]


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


def parallel_warnings(lines: Sequence[tuple[str, int]]) -> list[str]:
    """`lines` has the name and line count of each source that is read as one text for each line."""
    families = KeyIndex.of(_family(*source) for source in lines).find(_family(*source) for source in lines)
    # Each source now has the position of its family's first member. Find the second members too.
    later = np.flatnonzero(families != np.arange(len(lines)))
    firsts, seconds = np.unique(families[later], return_index=True)
    for first, second in zip(firsts.tolist(), later[seconds].tolist(), strict=True):
        uris, count = (lines[first][0], lines[second][0]), lines[first][1]
        # The `split` command names its equal parts aa, ab and so on.
        if "aa" not in _side_endings(uris[0]) ^ _side_endings(uris[1]):
            return [
                f"{uris[0]} and {uris[1]} both have {count:,} lines, and look like the sides of a parallel "
                "corpus. Each line is read as a record of its own, so a line can be removed from one side "
                "alone, and the output does not pair them. To keep the pairs, join them into one file with a "
                "column for each side, and name both with --text-field."
            ]
    return []


def _family(uri: str, lines: int) -> str:
    """A key that the sides of a parallel corpus share: the line count, and the path without its side."""
    return f"{lines} {_SIDE.sub('*', uri) if lines > 1 else uri}"


def _side_endings(uri: str) -> set[str]:
    return {found[0].lower()[-2:] for found in _SIDE.finditer(uri)}
