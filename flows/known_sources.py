"""Finding the sources of the published output among a run's inputs, also after they have moved with it."""

import itertools
from collections.abc import Iterator, Sequence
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


def follow_move(plan: Plan, output: Output, move: Move | None) -> None:
    """Give each file the name that the output knows it by, so that its ids and its cached work still hold.

    A name says only which source a file stands for. Whether it is still the same is judged as on any night.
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


def keep_known_order(plan: Plan, output: Output) -> None:
    """Published sources keep their places, so that new data can never displace what is already out."""
    known = output.manifest.sources if output.manifest else []
    places = KeyIndex.of(source.name for source in known).find(file.name for file in plan.files)
    missing = np.setdiff1d(np.arange(len(known)), places)
    if len(missing) and not plan.recipe.forget_missing:
        first, records = known[int(missing[0])].uri, sum(known[int(n)].counts.kept for n in missing)
        more = f" (and {len(missing) - 1:,} more)" if len(missing) > 1 else ""
        raise InputError(
            f"{output.uri} was made from {first}{more}, which is no longer among the inputs. Add it back, "
            f"or pass --forget-missing, which would drop {counted(records, 'published record')}."
        )
    places[places == MISSING] = len(known)
    if (np.diff(places) < 0).any():
        plan.files = Packed(plan.files.take(np.argsort(places, kind="stable")))
