"""What the user must be told about how sources are read."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from ...infra.formats import staging
from ...infra.formats.doubts import WARNINGS, Doubts
from ...infra.shards import SpanResult
from ...infra.sizes import counted
from ..scan.results import Scanned
from .paths import parallel_warnings
from .sources import Source


def source_warnings(sources: Sequence[Source], section: str = "read") -> list[str]:
    """All warnings about sources that no run stages, such as benchmarks. Text and CSV are read through.

    `section` is where the recipe has the options for these sources, such as "decontaminate.read".
    """
    return describe({s.uri: staging.find_doubts(s.uri, s.format, s.options) for s in sources}, section)


def scan_warnings(scanned: Sequence[SpanResult[Scanned]]) -> list[str]:
    """What shows only once the sources are read whole. The doubts of `Source.format` are left out."""
    doubts: dict[str, Doubts] = defaultdict(dict)
    lines = Counter[str]()
    for result in scanned:
        source: Source = result.span.extent.payload
        known = dict(source.format.doubts)
        for kind, detail in result.value.doubts.items():
            if kind not in known:
                doubts[source.uri][kind] = detail
        options = source.options
        if source.format.name == "text" and options.text_unit == "line" and not options.text_separator:
            lines[source.uri] += result.value.lines
    return describe(doubts) + parallel_warnings(lines)


def describe(doubts: Mapping[str, Doubts], section: str = "read") -> list[str]:
    """One warning for each kind of doubt, however many sources have it. `doubts` is keyed by source."""
    details: dict[str, dict[str, str]] = defaultdict(dict)
    for uri, found in doubts.items():
        for kind, detail in found.items():
            details[kind][uri] = detail
    warnings = []
    for kind, template in WARNINGS.items():
        if by_source := details.get(kind):
            file, detail = next(iter(by_source.items()))
            distinct = ", ".join(dict.fromkeys(by_source.values()))
            others = f" and {counted(len(by_source) - 1, 'other file')}" if len(by_source) > 1 else ""
            warnings.append(
                template.format(file=file, others=others, detail=detail, details=distinct, read=section)
            )
    return warnings
