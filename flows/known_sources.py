"""Finding the sources of the published output among a run's inputs, also after they have moved with it."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from ..infra.errors import InputError
from ..infra.key_index import MISSING, KeyIndex
from ..infra.output.folder import Output
from ..infra.output.manifest import SourceEntry
from ..infra.output.moves import Move
from ..infra.packed import Packed
from ..infra.sizes import counted
from ..infra.storage import FileInfo
from .plan import Plan
from .reference_files import IS_REFERENCE


def follow_move(plan: Plan, output: Output, move: Move | None) -> None:
    """Give each file the name that the output knows it by, so that its ids and its cached work still hold.

    A name only says which source a file stands for. Whether its content has changed is checked later.
    """
    if before := output.manifest:
        plan.files = _with_known_names(plan.files, before.sources, move)
        for group in plan.references:
            group.files = _with_known_names(group.files, before.references, move)


def _with_known_names(
    files: Packed[FileInfo], known: Sequence[SourceEntry], move: Move | None
) -> Packed[FileInfo]:
    if not (move or any(source.known_as for source in known)):
        return files
    places = _known_places(files, known, move)
    names = Packed(source.name for source in known).take(places[places != MISSING])
    taken = KeyIndex.of(itertools.chain((s.name for s in known), (file.uri for file in files)))
    is_taken = taken.find(file.uri for file in files) < len(known)

    def named() -> Iterator[FileInfo]:
        for file, place, has_namesake in zip(files, places, is_taken, strict=True):
            name = file.uri
            if place != MISSING:
                name = next(names)
            elif has_namesake:  # It lies where a known source lay before a move.
                numbered = (f"{file.uri} ({n})" for n in itertools.count(2))
                name = next(other for other in numbered if taken.find([other])[0] == MISSING)
            yield replace(file, known_as=None if name == file.uri else name)

    return Packed(named())


def _known_places(files: Sequence[FileInfo], known: Sequence[SourceEntry], move: Move | None) -> np.ndarray:
    """For each file, the position of the known source that it stands for, or MISSING.

    A source may have stayed or moved along. Where both places hold an input, an unchanged one is preferred.
    """
    # Each try names the move to assume, if any, and whether the fingerprint must be unchanged.
    tries = [(None, True), (move, True), (move, False), (None, False)] if move else [(None, False)]
    places, is_found = np.full(len(files), MISSING), np.zeros(len(known), bool)
    for tried, unchanged in tries:
        index = KeyIndex.of(
            f"{tried.place_of(s.uri) if tried else s.uri} {s.fingerprint if unchanged else ''}" for s in known
        )
        found = index.find(f"{file.uri} {file.fingerprint if unchanged else ''}" for file in files)
        free = np.flatnonzero((places == MISSING) & (found != MISSING))
        free = free[~is_found[found[free]]]
        places[free], is_found[found[free]] = found[free], True
    return places


def keep_known_order(plan: Plan, output: Output, move: Move | None, warn: Callable[[str], None]) -> None:
    """Put the published sources first, in their old order, so that new data never displaces their records.

    A published source that is missing is an error, unless the recipe says to archive or to forget it.
    """
    known = output.manifest.sources if output.manifest else []
    places = KeyIndex.of(source.name for source in known).find(file.name for file in plan.files)
    missing = np.setdiff1d(np.arange(len(known)), places)
    if len(turned := _turned_references(plan, known, missing, move)):
        missing = np.setdiff1d(missing, turned)
        warn(f"{_described(known, turned)} is now a reference, so this run drops {_published(known, turned)}")
    if len(missing) and not (plan.recipe.forget_missing or plan.recipe.keep_missing):
        raise InputError(
            f"{output.uri} was made from {_described(known, missing)}, which is no longer among the inputs. "
            "Pass --keep-missing to keep what was published of it, or add it back. Otherwise pass "
            f"--forget-missing, which would drop {_published(known, missing)}."
        )
    archived = [n for n in missing.tolist() if not known[n].damaged] if plan.recipe.keep_missing else []
    while plan.without_files:
        if not archived:
            raise plan.without_files[0]
        warn(str(plan.without_files.pop(0)).partition(". Check the path")[0])

    places[places == MISSING] = len(known)
    if archived:
        stand_ins = (_stand_in(known[n], move) for n in archived)
        plan.files, places = Packed(itertools.chain(plan.files, stand_ins)), np.append(places, archived)
    order = np.argsort(places, kind="stable")
    if plan.recipe.keep_missing:
        order = _with_archived_before_changes(order, plan.files, places, known)
    if (np.diff(order) < 0).any():
        plan.files = Packed(plan.files.take(order))


def _described(known: Sequence[SourceEntry], which: np.ndarray) -> str:
    return known[int(which[0])].uri + (f" (and {len(which) - 1:,} more)" if len(which) > 1 else "")


def _published(known: Sequence[SourceEntry], which: np.ndarray) -> str:
    return counted(sum(known[n].counts.kept for n in which.tolist()), "published record")


def _turned_references(
    plan: Plan, known: Sequence[SourceEntry], missing: np.ndarray, move: Move | None
) -> np.ndarray:
    """Of the missing sources, those that are still among the inputs, but are now references too."""
    both = KeyIndex.of(item.uri for item in plan.skipped if item.reason == IS_REFERENCE)
    found = both.find(known[n].uri for n in missing.tolist()) != MISSING
    if move:
        found |= both.find(move.place_of(known[n].uri) for n in missing.tolist()) != MISSING
    return np.array([n for n in missing[found].tolist() if known[n].archived is None], np.int64)


def _with_archived_before_changes(
    order: np.ndarray, files: Sequence[FileInfo], places: np.ndarray, known: Sequence[SourceEntry]
) -> np.ndarray:
    """Move the archived sources before the first changed source.

    Archived records cannot be removed, so they must come before any new record that may duplicate them. The
    other sources keep their order, so a file that was only touched or copied loses no record to a later one.
    """
    fingerprints = Packed(source.fingerprint for source in known).take(places[places < len(known)])
    states = (
        (file.is_archived, place < len(known) and next(fingerprints) != file.fingerprint)
        for file, place in zip(files, places, strict=True)
    )
    is_archived, is_changed = np.fromiter(states, np.dtype((bool, 2)))[order].T
    return order[np.argsort(np.logical_or.accumulate(is_changed) & ~is_archived, kind="stable")]


def _stand_in(entry: SourceEntry, move: Move | None) -> FileInfo:
    """The file that represents an archived source in the plan."""
    uri = move.place_of(entry.uri) if move else entry.uri
    known_as = None if uri == entry.name else entry.name
    return FileInfo(uri, entry.size, entry.fingerprint, 0, known_as, entry.sample, is_archived=True)
