"""What a run changes in the published records, source by source.

If a run only adds data files, comparing the manifests is enough. Only files that replace others are read.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from ..infra.formats.json.codec import escape_surrogates
from ..infra.key_index import MISSING, KeyIndex
from ..infra.output.audit import PLACES_SUFFIX
from ..infra.output.manifest import Counts, FileEntry, Manifest, SourceEntry
from ..infra.output.run_log import SourceChange, State
from ..infra.packed import Packed
from ..tasks.step import RunContext
from ..tasks.write.changes import Comparison, DataFile, KnownBy, count_changes

_STATES: tuple[State, ...] = ("new", "changed", "gone", "archived", "unchanged")
_NEW, _CHANGED, _GONE, _ARCHIVED, _UNCHANGED = range(5)


class Changes:
    """Counts the records that each source added, dropped and changed.

    Its arrays have an item for each source of the new manifest, followed by one for each source that is gone.
    """

    def __init__(self, manifest: Manifest, built: Mapping[str, str], context: RunContext) -> None:
        """`manifest` is about to replace that of the output. `built` is as in `Output.publish`."""
        before = context.output.manifest
        known: Sequence[SourceEntry] = before.sources if before else []
        places = KeyIndex.of(s.name for s in known).find(s.name for s in manifest.sources)
        self._present = manifest.sources
        self._gone = Packed(known[int(n)] for n in np.setdiff1d(np.arange(len(known)), places))
        # Known sources keep their order, so `known` is read from its start to its end.
        pairs = itertools.chain(
            (
                (None if n == MISSING else known[int(n)], s)
                for n, s in zip(places, self._present, strict=True)
            ),
            ((source, None) for source in self._gone),
        )
        rows = np.fromiter(itertools.starmap(_compared, pairs), np.dtype((np.int64, 3)))
        self._states, self._kept_before, self._kept = rows.T
        gain = self._kept - self._kept_before
        # The columns are the records added, dropped and changed.
        self._counts = np.column_stack([gain.clip(min=0), (-gain).clip(min=0), np.zeros_like(gain)])
        self._is_unknown = np.zeros(len(gain), bool)
        # Only a source with records both before and after needs its files compared.
        has_both = (self._kept > 0) & (self._kept_before > 0)
        if before and has_both.any() and (files := _differing_files(before, manifest, built, context)):
            found = count_changes(self._comparison(before, manifest, has_both, context), files, context)
            if found is None:
                self._is_unknown = has_both
            elif (found[:, 0] - found[:, 1] != gain)[has_both].any():
                raise AssertionError("the records that were added and dropped do not explain the new counts")
            else:
                self._counts[has_both] = found[has_both]

    def totals(self) -> Sequence[int | None]:
        """The records added, dropped and changed. They are None if an old data file was damaged."""
        return [None] * 3 if self._is_unknown.any() else self._counts.sum(axis=0).tolist()

    def states(self) -> dict[State, int]:
        """How many of `sources` have each state."""
        counts = np.bincount(self._states[self._is_listed()], minlength=len(_STATES))
        return dict(zip(_STATES, counts.tolist(), strict=True))

    def sources(self) -> Iterator[SourceChange]:
        """The sources that are new, changed, gone or archived, or whose published records have changed."""
        for n in map(int, np.flatnonzero(self._is_listed())):
            is_gone = n >= len(self._present)
            source = self._gone[n - len(self._present)] if is_gone else self._present[n]
            added, dropped, changed = [None] * 3 if self._is_unknown[n] else self._counts[n].tolist()
            yield SourceChange(
                uri=source.uri,
                state=_STATES[self._states[n]],
                counts=Counts() if is_gone else source.counts,
                added=added,
                dropped=dropped,
                changed=changed,
            )

    def _is_listed(self) -> np.ndarray:
        return (self._states != _UNCHANGED) | self._counts.any(axis=1) | self._is_unknown

    def _comparison(
        self, before: Manifest, manifest: Manifest, has_both: np.ndarray, context: RunContext
    ) -> Comparison:
        same_ids = before.recipe.get("id_field") == manifest.recipe["id_field"]
        in_changed = KnownBy.ID if same_ids else KnownBy.CONTENT
        known_by = np.where(np.isin(self._states, [_UNCHANGED, _ARCHIVED]), KnownBy.PLACE, in_changed)
        sources = itertools.chain(self._present, self._gone)
        return Comparison(
            context.output.uri,
            KeyIndex.of(escape_surrogates(source.name) for source in sources),
            np.where(has_both, known_by, KnownBy.NOTHING).astype(np.uint8),
            np.concatenate([[0], np.cumsum(np.where(has_both, self._kept + self._kept_before, 1))]),
            by_value="parquet" in (before.output_format, manifest.output_format),
        )


def _compared(old: SourceEntry | None, new: SourceEntry | None) -> tuple[int, int, int]:
    """The source's state, and how many of its records were published before and are now."""
    state = _GONE if old else _NEW
    if old and new:
        is_same = (old.fingerprint, old.counts.read) == (new.fingerprint, new.counts.read)
        is_same &= None in (old.sample, new.sample) or old.sample == new.sample
        state = _UNCHANGED if is_same else _CHANGED
        if old.archived is None and new.archived is not None:
            state = _ARCHIVED
    return state, old.counts.kept if old else 0, new.counts.kept if new else 0


def _differing_files(
    before: Manifest, manifest: Manifest, built: Mapping[str, str], context: RunContext
) -> list[DataFile]:
    """The data files that only one of the manifests has. The list is empty unless each has some."""

    def only_in(one: Manifest, other: Manifest) -> list[tuple[FileEntry, FileEntry]]:
        shared = set(itertools.starmap(_content, _with_places(other)))
        return [entries for entries in _with_places(one) if _content(*entries) not in shared]

    old, new = only_in(before, manifest), only_in(manifest, before)
    if not (old and new):
        return []
    files = []
    for entries in old:
        is_suspect = not all(context.output.is_untouched(entry.path) for entry in entries)
        files.append(DataFile(*entries, before.output_format, -1, {}, is_suspect))
    for entries in new:
        places = {entry.path: built[entry.path] for entry in entries}
        files.append(DataFile(*entries, manifest.output_format, 1, places, is_suspect=False))
    return files


def _with_places(manifest: Manifest) -> Iterator[tuple[FileEntry, FileEntry]]:
    return zip(manifest.data, manifest.beside_data(PLACES_SUFFIX), strict=True)


def _content(data: FileEntry, places: FileEntry) -> tuple[str | None, ...]:
    return data.split, data.checksum, places.checksum
