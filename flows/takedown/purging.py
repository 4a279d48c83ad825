"""Deleting the cached work that may hold the text of a record which is taken down.

A run redoes any work whose folder is missing. So the state database needs no change, and it is safe to
interrupt this at any moment.
"""

import json
import math
from collections import defaultdict
from collections.abc import Collection, Iterator

import numpy as np

from ...infra import storage
from ...infra.output.folder import Output
from ...infra.state import database
from ...tasks.kernels.dedup import minhash
from ...tasks.match.signatures import HASH_LANES
from ...tasks.scan.results import SOURCE_NAMES
from ...tasks.steps import Steps
from ...tasks.takedown.matching import Columns, Takedowns
from ...tasks.write.parts import NUMBERS
from ..audit import Audit, audit_name


def purge(
    output: Output, audit: Audit, sources: Collection[str], takedowns: Takedowns, columns: Columns
) -> None:
    """Delete the cached work that may hold a text of the `takedowns`, whose records are in `sources`.

    The scans of other sources stay if the signatures in their `columns` show no copy.
    """
    others = {audit_name(entry.name) for entry in audit.manifest.sources} - set(sources)
    harmless = tuple(f"{step.name}-" for step in Steps.classes() if not step.stores_text)

    def may_stay(folder: str, files: dict[str, int]) -> bool:
        """Only what is known to hold no text stays."""
        stage = storage.name_of(folder)
        if not stage.startswith("scan-"):
            is_published = stage.startswith("write-") and all(name.endswith(NUMBERS) for name in files)
            return is_published or stage.startswith(harmless)
        if files.get("notes") == 0:  # The scan stored no edits and no excerpts.
            return True
        if not (files.keys() >= set(columns) and others.issuperset(_source_names(folder) or [None])):
            return False
        checks = zip(
            columns, (HASH_LANES, minhash.HASHES), (takedowns.has_hashes, takedowns.has_similar), strict=True
        )
        return not any(
            check(np.frombuffer(block, (np.uint16, lanes))).any()
            for name, lanes, check in checks
            for block in storage.read_blocks(storage.join(folder, str(name)))
        )

    for work in dict.fromkeys([output.work, *_given_work_folders(audit)]):
        folders: dict[str, dict[str, int]] = defaultdict(dict)
        for uri, size in storage.unchanged_since(work, math.inf).items():
            name, _, file = uri.removeprefix(f"{work}/").partition("/")
            if file:
                folders[storage.join(work, name)][file] = size
        for folder, files in folders.items():
            if not may_stay(folder, files):
                storage.remove_folder(folder)
    output.remove_leftovers()
    database.erase_errors(output)


def _source_names(folder: str) -> list[str] | None:
    """The sources of a scanned shard, or None if it was killed or scanned by an earlier release."""
    try:
        return list(map(audit_name, json.loads(storage.read_bytes(storage.join(folder, SOURCE_NAMES)))))
    except (FileNotFoundError, ValueError):
        return None


def _given_work_folders(audit: Audit) -> Iterator[str]:
    """Where the work of the last run may be, if that run had a `--work-dir`."""
    manifest, move = audit.manifest, audit.move
    if not (typed := manifest.recipe.get("work_dir")):
        return
    origin = move.origin if move else audit.uri
    found = [manifest.run.work] if manifest.run.work else []
    # An earlier release stored only what was typed, which may be relative to a folder above the output.
    above: str | None = origin
    while not manifest.run.work and above:
        is_relative = storage.is_local(typed) and not typed.startswith(("/", "~")) and storage.is_local(above)
        found.append(Output(origin, storage.join(above, typed) if is_relative else typed).work)
        above = storage.parent(above) if is_relative else None
    # If an output is still at the old address, ours is a copy, and the work that stayed is not ours.
    is_copy = move is not None and Output(origin).exists()
    for work in found:
        if not is_copy:
            yield work
        if move and move.place_of(work) != work:
            yield move.place_of(work)
