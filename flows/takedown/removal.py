"""The course of a takedown. It runs in the calling process, and needs only the output.

Nothing is changed until every name has been found. Then the cached work is deleted, which is harmless by
itself. Last, the new files are published in the same way as a run's.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ...infra import storage
from ...infra.errors import InputError
from ...infra.output import takedowns
from ...infra.output.card_file import CARD
from ...infra.output.folder import Output
from ...infra.output.manifest import FileEntry, Manifest, published_manifest
from ...infra.sizes import counted
from ...tasks.match.step import MatchStep
from ...tasks.takedown.matching import Columns, Takedowns
from ..audit import Audit, RecordPlace, Row, name_of_row, place_of_row, url_hash
from ..observer import Observer
from ..run import plain_errors
from .accounts import ManifestUpdate
from .group import DuplicateGroup
from .names import find_named, is_taken_down, listed
from .purging import purge
from .reading import PublishedTexts
from .remembering import RememberedRecords
from .rewriting import PartRewriter, require_intact

# A search may add this many near copies without `--threshold`, or as many as there are named records.
_MOST_COPIES = 10


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    rows: Sequence[Row]  # The audit's old rows of the records that were taken down now.
    already: Sequence[str]  # The names whose records had all been taken down before.


def take_down(
    location: str,
    names: Sequence[str],
    observer: Observer,
    from_list: Collection[str] = (),
    threshold: float | None = None,
) -> Outcome:
    """Take the named records and their copies out of the output at `location`.

    `from_list` has the names that came only from a file. `threshold` is the similarity that makes a copy.
    """
    with plain_errors():
        output = Output(location)
        if not output.exists():
            published_manifest(output.uri)  # This raises the error before the lock creates a folder.
        with output.claim():
            audit = Audit(output.uri, output.manifest or published_manifest(output.uri))
            earlier = takedowns.list_files(output.uri, audit.manifest)
            for entry in audit.manifest.files():
                if not (output.is_untouched(entry.path) or entry in audit.manifest.history):
                    require_intact(output.uri, entry)
            named = find_named(audit, names, from_list)
            already = [name for name, rows in named.items() if all(map(is_taken_down, rows))]
            if len(already) == len(named):
                output.retire()  # The takedown may have been killed before it deleted the old files.
                return Outcome(audit.manifest, [], already)
            new = {name: rows for name, rows in named.items() if not all(map(is_taken_down, rows))}
            rows, remembered = _gather(output, audit, new, observer, threshold)
            manifest = _publish(output, audit, rows, remembered, earlier, observer)
            return Outcome(manifest, list(rows.values()), already)


def _gather(
    output: Output,
    audit: Audit,
    named: Mapping[str, Sequence[Row]],
    observer: Observer,
    threshold: float | None,
) -> tuple[dict[RecordPlace, Row], RememberedRecords]:
    """The rows of all records that must go, and what is remembered of them."""
    wanted = [row for rows in named.values() for row in rows if not is_taken_down(row)]
    group, published = DuplicateGroup(audit), PublishedTexts(audit)
    group.add_with_twins(wanted)
    roots = {group.root_of(place) for place in group.rows}
    central = roots | set(map(place_of_row, wanted))
    remembered = RememberedRecords(audit, published, central, observer.warn, threshold)
    group.add_duplicates(group.rows)
    remembered.add(group.rows.values())
    for name, rows in named.items():
        if not url_hash(name):  # A URL stands for every version of its page.
            _require_copies(name, rows, group, remembered)

    # The steps have compared a record with all published ones only if they kept it and no source is archived.
    is_compared = all(row["fate"] == "kept" for row in wanted) and not audit.manifest.archived
    if None in Columns.among(remembered.columns) or not is_compared or threshold:
        observer.note("searching the published records for copies")
        copies = list(published.search(Takedowns(remembered.records.values())))
        known_before = set(group.rows)
        group.add_with_twins(copies)
        group.add_duplicates(map(place_of_row, copies))
        remembered.add(group.rows.values())
        if not threshold:
            _require_few(copies, known_before, remembered, len(wanted))
    remembered.note_shared_ids()
    if steps := [s.name for s in audit.steps if s.finds_duplicates and not isinstance(s, MatchStep)]:
        remembered.add_vectors(output, group.rows.values())
        if lacking := [place for place in sorted(roots) if not remembered.records[place].vectors]:
            observer.warn(
                f"no stored vector was found for {_names(lacking, group)}. Identical and near copies stay "
                f"out, but later runs may publish texts that only {steps[0]} took or would take for copies."
            )
    if unread := [place for place, record in remembered.records.items() if not record.hashes]:
        observer.warn(
            f"the text of {_names(unread, group)} could not be read, as it is not published and its source "
            "has changed or gone. Later runs know such a record only by its id field, if it has one, or as "
            "a copy of one that was read."
        )
    known = Takedowns(remembered.records.values())
    quoting = {place_of_row(row): row for row in audit.rejected() if known.is_quoted_in(row["excerpt"])}
    return group.rows | quoting, remembered


def _names(places: Sequence[RecordPlace], group: DuplicateGroup) -> str:
    return listed([name_of_row(group.rows[place]) for place in places])


def _require_copies(
    name: str, rows: Sequence[Row], group: DuplicateGroup, remembered: RememberedRecords
) -> None:
    """Refuse a name that stands for several records, unless they are copies of each other."""
    places = [place_of_row(row) for row in rows]
    if not any(map(is_taken_down, rows)):
        first, *others = dict.fromkeys(map(group.root_of, places))
        hashes = set(remembered.records[first].hashes)
        if not any(hashes.isdisjoint(remembered.records[other].hashes) for other in others):
            return
    raise InputError(
        f"{name!r} stands for {counted(len(rows), 'record')} with different texts, so nothing was taken "
        f"down. Name those that you mean by their places: {listed([f'{s}:{n}' for s, n in places])}. "
        "`shardwise why` shows them."
    )


def _require_few(
    found: Sequence[Row], first: Collection[RecordPlace], remembered: RememberedRecords, named: int
) -> None:
    """Refuse many copies that are only near the `first` records. They may share no more than a template."""
    records = remembered.records
    hashes = {digest for place in first for digest in records[place].hashes}
    near = [name_of_row(row) for row in found if hashes.isdisjoint(records[place_of_row(row)].hashes)]
    if len(near) > max(_MOST_COPIES, named):
        raise InputError(
            f"{len(near):,} other published records are near copies of what you named, so nothing was taken "
            f"down. They may only share a template: {listed(near)}. `shardwise why` shows them. Pass "
            f"--threshold 1 to leave them, or --threshold {remembered.threshold:g} to take them down too."
        )


def _publish(
    output: Output,
    audit: Audit,
    rows: Mapping[RecordPlace, Row],
    remembered: RememberedRecords,
    earlier: Sequence[FileEntry],
    observer: Observer,
) -> Manifest:
    records, sources = list(remembered.records.values()), {source for source, _ in rows}
    purge(output, audit, sources, Takedowns(records), Columns.among(remembered.columns))
    folder = storage.join(output.work, f"takedown-{uuid.uuid4().hex[:16]}")
    files = PartRewriter(audit, rows, folder)
    files.write()
    update = ManifestUpdate(audit, rows.values(), files, remembered.languages)
    manifest, built = update.manifest, files.built | update.add_to_history(output, observer.warn)
    file = takedowns.write_file(uri := storage.join(folder, "records"), manifest.run.number, records)
    manifest.takedowns = [*(entry for entry in earlier if entry.path != file.path), file]
    manifest.format_version = manifest.lowest_format_version()
    update.stage_pages(output)
    output.publish(manifest, built | {file.path: uri})
    if files.sharing:
        observer.warn(
            f"lines of these records were cut from {counted(len(files.sharing), 'other record')} as repeats. "
            "The next run publishes such lines in the first other record that has them, unless you take that "
            f"down too: {listed([f'{source}:{number}' for source, number in sorted(files.sharing)])}"
        )
    if saved := output.saved_card:
        observer.warn(f"{CARD} was written or changed by hand, and is now {saved}.")
    return manifest
