"""From the names that a user gives to the records that they stand for."""

from collections import defaultdict
from collections.abc import Sequence

from ...infra.errors import InputError
from ...infra.output import takedowns
from ...infra.sizes import counted
from ..audit import Audit, Query, RecordPlace, Row, place_of_row, url_hash

_MOST_NAMED = 10


def find_named(audit: Audit, names: Sequence[str]) -> dict[str, list[Row]]:
    """The rows of each name. It has none if its record was taken down, and has left the audit since."""
    queries = {name: audit.query(name) for name in names}
    by_key: dict[str | RecordPlace, list[Row]] = defaultdict(list)
    for row in audit.find(Query.any_of(list(queries.values()))):
        by_key[row["id"]].append(row)
        by_key[place_of_row(row)].append(row)
    urls = {name: url for name in names if (url := url_hash(name))}
    by_url: dict[bytes, list[Row]] = defaultdict(list)
    for url, row in audit.with_urls(set(urls.values())):
        by_url[url].append(row)

    found: dict[str, list[Row]] = {}
    for name, query in queries.items():
        keys: list[str | RecordPlace] = [*query.ids, *query.places]
        rows = [row for key in keys for row in by_key.get(key, ())] + by_url.get(urls.get(name, b""), [])
        found[name] = list({place_of_row(row): row for row in rows}.values())
    remembered = {key for record in audit.taken_down for key in (record.id, record.url) if key}
    unknown = [
        name
        for name, rows in found.items()
        if not rows and remembered.isdisjoint([*queries[name].ids, urls.get(name)])
    ]
    if unknown:
        of_urls = " A URL is looked for only among the published records." if urls.keys() & unknown else ""
        raise InputError(
            f"{audit.uri} has no record {listed([repr(name[:300]) for name in unknown])}, so nothing was "
            f"taken down. Give an id, SOURCE:RECORD or a URL.{of_urls}"
        )
    return found


def is_taken_down(row: Row) -> bool:
    return row.get("step") == takedowns.STEP


def listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {counted(more, 'other')}" if more > 0 else "")
