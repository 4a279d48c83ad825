"""Choosing one split of an output."""

from ..errors import InputError
from .manifest import Manifest

FAIRSEQ_NAMES = {"train": "train", "validation": "valid", "test": "test"}


def split_named(name: str, manifest: Manifest, output: str) -> str:
    """The manifest's name for a split that a user asks for, by that name or by fairseq's."""
    if not manifest.splits:
        raise InputError(
            f"{output} has no splits, so it has no split {name!r}. "
            "Name none to get all records, or run again with the split step."
        )
    for split in manifest.splits:
        if name in (split, FAIRSEQ_NAMES.get(split)):
            return split
    raise InputError(f"{output} has no split {name!r}. Its splits are {', '.join(manifest.splits)}.")


def files_of_split(name: str | None, manifest: Manifest, output: str) -> Manifest:
    """A manifest that lists only that split's files, or all with no name. Its totals are still of all."""
    if name is None:
        return manifest
    split = split_named(name, manifest, output)
    chosen = {
        folder: [entry for entry in getattr(manifest, folder) if entry.split == split]
        for folder in ("data", "index", "tokens")
    }
    return manifest.model_copy(update=chosen)
