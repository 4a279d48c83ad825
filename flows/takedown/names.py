"""From the names that a user gives to the records that they stand for."""

from collections import defaultdict
from collections.abc import Collection, Sequence

from ...infra.errors import InputError
from ...infra.output import takedowns
from ...infra.sizes import counted
from ..audit import Audit, Query, RecordPlace, Row, place_of_row, url_hash

_MOST_NAMED = 10


def find_named(audit: Audit, names: Sequence[str], from_list: Collection[str]) -> dict[str, list[Row]]:
    """Find the audit's rows for each name. A record that was taken down and has left the audit has none.

    The names in `from_list` came from a file, which may be old. They are refused if they name the place of an
    earlier takedown that another record has moved into since.
    """
    queries = {name: audit.query(name) for name in names}
    by_key: dict[str | RecordPlace, list[Row]] = defaultdict(list)
    for row in audit.find(Query.any_of(list(queries.values()))):
        by_key[row["id"]].append(row)
        by_key[place_of_row(row)].append(row)
    remembered = {key for r in audit.taken_down for key in (r.id, r.url, (r.source, r.record)) if key}
    # An id such as URL#2 stands for one part of a page, and not for all of it.
    parts = {name for name in names if "#" in name and (name in by_key or name in remembered)}
    urls = {name: url for name in names if name not in parts and (url := url_hash(name))}
    by_url: dict[bytes, list[Row]] = defaultdict(list)
    for url, row in audit.with_urls(set(urls.values())):
        by_url[url].append(row)

    found: dict[str, list[Row]] = {}
    for name, query in queries.items():
        keys: list[str | RecordPlace] = [*query.ids, *query.places]
        rows = [row for key in keys for row in by_key.get(key, ())] + by_url.get(urls.get(name, b""), [])
        found[name] = list({place_of_row(row): row for row in rows}.values())
    unknown = [
        name
        for name, rows in found.items()
        if not rows and remembered.isdisjoint([*queries[name].ids, *queries[name].places, urls.get(name)])
    ]
    if unknown:
        of_urls = " A URL is looked for only among the published records." if urls.keys() & unknown else ""
        raise InputError(
            f"{audit.uri} has no record {listed([repr(name[:300]) for name in unknown])}, so nothing was "
            f"taken down. Give an id, SOURCE:RECORD or a URL.{of_urls}"
        )
    # A takedown that was killed may have left its file, but its records are still in their places.
    finished = {(r.source, r.record) for r in takedowns.read_files(audit.uri, audit.manifest.takedowns)}
    if reused_places := [
        repr(name)
        for name in names
        if name in from_list
        and not finished.isdisjoint(queries[name].places)
        and not all(map(is_taken_down, found[name]))
    ]:
        raise InputError(
            f"The list has {listed(reused_places)}, where a record was taken down before and another one is "
            "now, so nothing was taken down. Delete such lines from the list. If you do mean the record that "
            "is there now, give its name as an argument."
        )
    return found


def is_taken_down(row: Row) -> bool:
    return row.get("step") == takedowns.STEP


def listed(items: Sequence[str]) -> str:
    more = len(items) - _MOST_NAMED
    return ", ".join(items[:_MOST_NAMED]) + (f" and {counted(more, 'other')}" if more > 0 else "")
