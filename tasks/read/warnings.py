"""What the user must be told about how sources are read."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

from ...infra.formats import staging
from ...infra.formats.doubts import WARNINGS, Doubts
from ...infra.packed import Packed
from ...infra.shards import SpanResult
from ...infra.sizes import counted
from ..scan.results import Scanned
from .paths import parallel_warnings
from .sources import Source

_MOST_DETAILS = 50


def source_warnings(sources: Sequence[Source], section: str = "read") -> list[str]:
    """All warnings about sources that no run stages, such as benchmarks. Text and CSV are read through.

    `section` is where the recipe has the options for these sources, such as "decontaminate.read".
    """
    return describe({s.uri: staging.find_doubts(s.uri, s.format, s.options) for s in sources}, section)


def scan_warnings(scanned: Iterable[SpanResult[Scanned]]) -> list[str]:
    """The warnings that take a whole scan to find. They leave out the doubts that `Source.format` has."""
    doubted: Packed[tuple[str, Doubts]] = Packed()
    line_counts: Packed[tuple[str, int]] = Packed()
    for uri, results in itertools.groupby(scanned, lambda result: result.span.extent.payload.uri):
        doubts: Doubts = {}
        lines = 0
        for result in results:
            source: Source = result.span.extent.payload
            known = dict(source.format.doubts)
            doubts |= {kind: detail for kind, detail in result.value.doubts.items() if kind not in known}
            lines += result.value.lines
        if doubts:
            doubted.append((uri, doubts))
        options = source.options
        if source.format.name == "text" and options.text_unit == "line" and not options.text_separator:
            line_counts.append((uri, lines))
    return describe(doubted) + parallel_warnings(line_counts)


def describe(doubts: Mapping[str, Doubts] | Iterable[tuple[str, Doubts]], section: str = "read") -> list[str]:
    """One warning for each kind of doubt, however many sources have it. `doubts` pairs them with sources."""
    first: dict[str, tuple[str, str]] = {}
    sources = Counter[str]()
    details: dict[str, dict[str, None]] = defaultdict(dict)
    for uri, found in doubts.items() if isinstance(doubts, Mapping) else doubts:
        for kind, detail in found.items():
            first.setdefault(kind, (uri, detail))
            sources[kind] += 1
            if len(details[kind]) < _MOST_DETAILS:
                details[kind][detail] = None
    warnings = []
    for kind, template in WARNINGS.items():
        if kind in first:
            (file, detail), distinct = first[kind], ", ".join(details[kind])
            others = f" and {counted(sources[kind] - 1, 'other file')}" if sources[kind] > 1 else ""
            warnings.append(
                template.format(file=file, others=others, detail=detail, details=distinct, read=section)
            )
    return warnings
