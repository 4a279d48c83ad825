"""The tables of records and tokens that the report and the data card both show."""

import bisect
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

from ...infra.output.manifest import Manifest, Totals
from ...infra.sizes import counted
from ...tasks.card.census import OTHER, UNKNOWN

_LISTED = 30
_HEADINGS = {"records": "records", "tokens": "tokens", "loss_tokens": "tokens with loss"}

BySplit = Mapping[str, Totals]


@dataclass(frozen=True)
class Row:
    name: str
    numbers: list[int]
    is_given: bool = True  # Whether the name comes from the user's files.


@dataclass(frozen=True)
class Table:
    headings: list[str]
    rows: list[Row]


class Largest:
    """Holds the items with the most records, from a pass over any number of them."""

    def __init__(self, items: Iterable[tuple[str, BySplit]] = ()) -> None:
        self.items: list[tuple[int, str, BySplit]] = []
        self.count = 0
        for name, totals in items:
            self.add(name, totals)

    def add(self, name: str, totals: BySplit) -> None:
        records = sum(part.records for part in totals.values())
        bisect.insort(self.items, (records, name, totals), key=lambda item: -item[0])
        del self.items[_LISTED:]
        self.count += 1


def split_table(manifest: Manifest) -> Table:
    measures = _measures(manifest)
    rows = [
        Row(split, [getattr(totals, measure) for measure in measures], is_given=False)
        for split, totals in manifest.totals.items()
    ]
    if len(rows) > 1:
        rows.append(Row("all", [sum(n) for n in zip(*(row.numbers for row in rows), strict=True)], False))
    return Table(["split", *(_HEADINGS[measure] for measure in measures)], rows)


def source_table(manifest: Manifest, sources: Largest) -> Table:
    return _table(manifest, "source", sources, {})


def language_table(manifest: Manifest) -> Table | None:
    if not (languages := manifest.languages):
        return None
    named = Largest(item for item in languages.items() if item[0] not in (OTHER, UNKNOWN))
    last = {"unknown": languages[UNKNOWN]} if UNKNOWN in languages else {}
    return _table(manifest, "language", named, last, rest="other languages")


def _measures(manifest: Manifest) -> list[str]:
    some = next(iter(manifest.totals.values()))
    return [measure for measure in _HEADINGS if getattr(some, measure) is not None]


def _table(
    manifest: Manifest, noun: str, largest: Largest, last: Mapping[str, BySplit], rest: str = ""
) -> Table:
    """Records and tokens have a column for each split. What is not listed is summed in one row."""
    splits = [split for split, totals in manifest.totals.items() if totals.records] or list(manifest.totals)
    columns: dict[str, tuple[str, list[str]]] = {}
    for measure in _measures(manifest):
        if len(splits) == 1 or measure == "loss_tokens":
            columns[_HEADINGS[measure]] = measure, splits
        else:
            columns |= {f"{split} {measure}": (measure, [split]) for split in splits}

    def numbers(totals: BySplit) -> list[int]:
        return [
            sum(getattr(totals[split], measure) or 0 for split in some if split in totals)
            for measure, some in columns.values()
        ]

    rows = [Row(name, numbers(totals)) for _, name, totals in largest.items]
    ending = [Row(name, numbers(totals), is_given=False) for name, totals in last.items()]
    if more := largest.count - len(rows):
        listed = zip(numbers(manifest.totals), *(row.numbers for row in rows + ending), strict=True)
        left = [whole - sum(parts) for whole, *parts in listed]
        rows.append(Row(rest or counted(more, f"more {noun}"), left, is_given=False))
    return Table([noun, *columns], rows + ending)
