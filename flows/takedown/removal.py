"""The course of a takedown. It runs in the calling process, and needs only the output.

Nothing is changed until every name has been found. Then the cached work goes, which is harmless by itself,
and last the new files replace the old ones as those of a run do.
"""

import uuid
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from ...infra import storage
from ...infra.errors import InputError
from ...infra.output import takedowns
from ...infra.output.folder import Output
from ...infra.output.manifest import FileEntry, Manifest, published_manifest
from ...infra.sizes import counted
from ...tasks.match.step import MatchStep
from ...tasks.takedown.matching import Columns, Takedowns
from ..audit import Audit, RecordPlace, Row, name_of_row, place_of_row, url_hash
from ..observer import Observer
from ..run import plain_errors
from .accounts import Accounts
from .group import Group
from .names import find_named, is_taken_down, listed
from .purging import purge
from .reading import PublishedTexts
from .remembering import Memory
from .rewriting import Rewriting, require_intact

_MOST_COPIES = 10  # Published ones that a search may add unasked, unless more records than that are named.


@dataclass(frozen=True)
class Outcome:
    manifest: Manifest
    rows: Sequence[Row]  # Of the records that were taken down now, as the audit had them before.
    already: Sequence[str]  # The names whose records had all been taken down before.


def take_down(
    location: str,
    names: Sequence[str],
    observer: Observer,
    from_list: Collection[str] = (),
    threshold: float | None = None,
) -> Outcome:
    """`from_list` has the names that only a file gave. `threshold` is the similarity that makes a copy."""
    with plain_errors():
        output = Output(location)
        if not output.exists():
            published_manifest(output.uri)  # It fails, before the lock would make a folder.
        with output.claim():
            audit = Audit(output.uri, output.manifest or published_manifest(output.uri))
            earlier = takedowns.list_files(output.uri, audit.manifest)
            for entry in audit.manifest.files():
                if not (output.is_untouched(entry.path) or entry in audit.manifest.history):
                    require_intact(storage.join(output.uri, entry.path), entry)
            named = find_named(audit, names, from_list)
            already = [name for name, rows in named.items() if all(map(is_taken_down, rows))]
            if len(already) == len(named):
                output.retire()  # The takedown may have been killed before it deleted the old files.
                return Outcome(audit.manifest, [], already)
            new = {name: rows for name, rows in named.items() if not all(map(is_taken_down, rows))}
            rows, memory = _gather(output, audit, new, observer, threshold)
            return Outcome(
                _publish(output, audit, rows, memory, earlier, observer), list(rows.values()), already
            )


def _gather(
    output: Output,
    audit: Audit,
    named: Mapping[str, Sequence[Row]],
    observer: Observer,
    threshold: float | None,
) -> tuple[dict[RecordPlace, Row], Memory]:
    """The rows of all records that must go, and what is remembered of them."""
    wanted = [row for rows in named.values() for row in rows if not is_taken_down(row)]
    group, published = Group(audit), PublishedTexts(audit)
    group.add_with_twins(wanted)
    roots = {group.root_of(place) for place in group.rows}
    memory = Memory(audit, published, roots | set(map(place_of_row, wanted)), observer.warn, threshold)
    group.add_duplicates(group.rows)
    memory.add(group.rows.values())
    for name, rows in named.items():
        if not url_hash(name):  # A URL stands for every version of its page.
            _require_copies(name, rows, group, memory)

    # The steps have compared a record with all the published ones only if they kept it, and none is archived.
    is_compared = all(row["fate"] == "kept" for row in wanted) and not audit.manifest.archived
    if None in Columns.among(memory.columns) or not is_compared or threshold:
        observer.note("searching the published records for copies")
        copies = list(published.search(Takedowns(memory.records.values())))
        known_before = set(group.rows)
        group.add_with_twins(copies)
        group.add_duplicates(map(place_of_row, copies))
        memory.add(group.rows.values())
        if not threshold:
            _require_few(copies, known_before, memory, len(wanted))
    memory.note_shared_ids()
    if steps := [s.name for s in audit.steps if s.finds_duplicates and not isinstance(s, MatchStep)]:
        memory.add_vectors(output, group.rows.values())
        if lacking := [name_of_row(group.rows[at]) for at in sorted(roots) if not memory.records[at].vectors]:
            observer.warn(
                f"no stored vector was found for {listed(lacking)}. Identical and near copies stay out, but "
                f"later runs may publish texts that only {steps[0]} took or would take for copies."
            )
    if unread := [name_of_row(group.rows[at]) for at, record in memory.records.items() if not record.hashes]:
        observer.warn(
            f"the text of {listed(unread)} could not be read, as it is not published and its source has "
            "changed or gone. Later runs know such a record only by its id field, if it has one, or as a "
            "copy of one that was read."
        )
    known = Takedowns(memory.records.values())
    quoting = {place_of_row(row): row for row in audit.rejected() if known.is_quoted_in(row["excerpt"])}
    return group.rows | quoting, memory


def _require_copies(name: str, rows: Sequence[Row], group: Group, memory: Memory) -> None:
    """Refuse a name that stands for several records, unless they are copies of each other."""
    places = [place_of_row(row) for row in rows]
    if not any(map(is_taken_down, rows)):
        first, *others = dict.fromkeys(map(group.root_of, places))
        hashes = set(memory.records[first].hashes)
        if not any(hashes.isdisjoint(memory.records[other].hashes) for other in others):
            return
    raise InputError(
        f"{name!r} stands for {counted(len(rows), 'record')} with different texts, so nothing was taken "
        f"down. Name those that you mean by their places: {listed([f'{s}:{n}' for s, n in places])}. "
        "`shardwise why` shows them."
    )


def _require_few(found: Sequence[Row], first: Collection[RecordPlace], memory: Memory, named: int) -> None:
    """Refuse many copies that are only near the `first` records. They may share no more than a template."""
    hashes = {digest for place in first for digest in memory.records[place].hashes}
    near = [name_of_row(row) for row in found if hashes.isdisjoint(memory.records[place_of_row(row)].hashes)]
    if len(near) > max(_MOST_COPIES, named):
        raise InputError(
            f"{len(near):,} other published records are near copies of what you named, so nothing was taken "
            f"down. They may only share a template: {listed(near)}. `shardwise why` shows them. Pass "
            f"--threshold 1 to leave them, or --threshold {memory.threshold:g} to take them down too."
        )


def _publish(
    output: Output,
    audit: Audit,
    rows: Mapping[RecordPlace, Row],
    memory: Memory,
    earlier: Sequence[FileEntry],
    observer: Observer,
) -> Manifest:
    records, sources = list(memory.records.values()), {source for source, _ in rows}
    purge(output, audit, sources, Takedowns(records), Columns.among(memory.columns))
    folder = storage.join(output.work, f"takedown-{uuid.uuid4().hex[:16]}")
    files = Rewriting(audit, rows, folder)
    files.write()
    accounts = Accounts(audit, rows.values(), files, memory.languages)
    manifest, built = accounts.manifest, files.built | accounts.add_to_history(output, observer.warn)
    file = takedowns.write_file(uri := storage.join(folder, "records"), manifest.run.number, records)
    manifest.takedowns = [*(entry for entry in earlier if entry.path != file.path), file]
    manifest.format_version = manifest.lowest_format_version()
    accounts.stage_pages(output)
    output.publish(manifest, built | {file.path: uri})
    if files.sharing:
        observer.warn(
            f"lines of these records were cut from {counted(len(files.sharing), 'other record')} as repeats. "
            "The next run publishes such lines in the first other record that has them, unless you take that "
            f"down too: {listed([f'{source}:{number}' for source, number in sorted(files.sharing)])}"
        )
    if saved := output.saved_card:
        observer.warn(f"README.md was written or changed by hand, and is now {saved}.")
    return manifest
