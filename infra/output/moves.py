"""Following an output that was moved or copied together with its sources."""

import itertools
import os
from dataclasses import dataclass

from .. import storage
from ..storage.sampling import sample_hash
from .manifest import Manifest, SourceEntry

_SOURCES_TRIED = 20


@dataclass(frozen=True)
class Move:
    """Where an output was when it was last published, and where it is now."""

    origin: str
    target: str

    def place_of(self, uri: str) -> str:
        """Where `uri` is now, if it has kept its path relative to the output.

        If that path would lead above the root, the result is `uri` itself.
        """
        origin, target, parts = (location.split("/") for location in (self.origin, self.target, uri))
        shared = len(os.path.commonprefix([origin, parts]))  # noqa: RUF071
        kept = len(target) - (len(origin) - shared)
        # The root of a disk is one part, and that of an address is its scheme and an empty part.
        if not shared or kept < (1 if storage.is_local(self.target) else 2):
            return uri
        return "/".join([*target[:kept], *parts[shared:]])


def find_move(manifest: Manifest | None, output: str) -> Move | None:
    """The move that has brought the manifest to `output`, or None if it was published there."""
    if manifest is None:
        return None
    origin = manifest.run.output or _inferred_origin(manifest, output)
    return None if origin == output else Move(origin, output)


def unchanged_source(source: SourceEntry, move: Move | None) -> storage.FileInfo | None:
    """The file that a published source is now, unless it has changed or gone."""
    for uri in dict.fromkeys([move.place_of(source.uri) if move else source.uri, source.uri]):
        file = storage.info(uri)
        if file and file.fingerprint == source.fingerprint and source.sample in (None, sample_hash(file)):
            return file
    return None


def _inferred_origin(manifest: Manifest, output: str) -> str:
    """Version 0.1 stored the output only as it was typed, which may be relative to an unknown folder.

    That folder is looked for among those that held a source. It is accepted if it is the only one by which
    a file of the source's size has moved along. Otherwise the output counts as not moved.
    """
    typed = str(manifest.recipe.get("output") or output)
    if "://" in typed or typed.startswith(("/", "~")):
        return storage.absolute(typed)
    for source in itertools.islice(manifest.sources, _SOURCES_TRIED):
        origins, folder = set[str](), source.uri
        while storage.is_local(folder) and (above := storage.parent(folder)):
            folder = above
            origins.add(os.path.normpath(os.path.join(folder, typed)))
        if output in origins:
            break
        if len(found := [origin for origin in origins if _came_along(source, Move(origin, output))]) == 1:
            return found[0]
    return output


def _came_along(source: SourceEntry, move: Move) -> bool:
    try:
        file = storage.info(move.place_of(source.uri))
    except PermissionError:  # The place is only a guess, and may be in someone else's folder.
        return False
    return file is not None and file.uri != source.uri and file.size == source.size
