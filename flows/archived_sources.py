"""Sources that are gone but stay published. The output's own files stand in for them."""

import bisect
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from ..infra.errors import InputError, ShardwiseError
from ..infra.formats.detect import Format
from ..infra.formats.json.codec import escape_surrogates
from ..infra.formats.options import ReadOptions
from ..infra.formats.registry import FORMATS
from ..infra.key_index import MISSING, KeyIndex
from ..infra.output import offsets
from ..infra.output.archive import Archive, DataPart
from ..infra.output.audit import PLACES_SUFFIX
from ..infra.output.folder import place_of
from ..infra.output.manifest import FileEntry, Manifest, Settings
from ..infra.packed import Packed
from ..infra.sizes import GB, counted
from ..infra.storage import FileInfo
from ..tasks.read.published import published_fields
from ..tasks.read.sources import Archived, Source
from ..tasks.scan.corpus import Corpus
from ..tasks.step import wants_examples
from ..tasks.steps import Steps
from .engine.loop import ShardLoop
from .run import Run
from .settings import after_move, differences, settings_of

# Published records are read without limits: they passed them once, and steps may have enlarged them.
_NO_LIMITS = ReadOptions(max_record_size=4 * GB, max_depth=500)
_MOST_NAMED = 8


class Archives:
    """Makes a `Source` of each archived file of the plan. Call `source` for them in input order."""

    def __init__(self, run: Run) -> None:
        assert run.output.manifest
        self._output, self._manifest = run.output, run.output.manifest
        self._move, self.now = run.move, run.plan.settings()
        self._by_index: dict[int | None, Settings] = {}  # By `SourceEntry.archived`.
        self._known = enumerate(entry for entry in self._manifest.sources if not entry.damaged)
        self._files = _FilesByPlace(run.output.uri, self._manifest)
        self.settings: list[Settings] = []  # The distinct settings that the sources were published under.
        self._steps: list[Steps] = []  # The steps of each item of `settings`.
        self.records = Counter[int]()  # How many records were published under each item of `settings`.
        self.touched: dict[str, FileEntry] = {}  # The files that may no longer be as they were published.

    def source(self, file: FileInfo) -> Source:
        number, entry = next((n, entry) for n, entry in self._known if entry.name == file.name)
        manifest = self._manifest
        archive, files = self._files.archive(escape_surrogates(entry.name), number)
        self.touched |= {e.path: e for e in files if not self._output.is_untouched(e.path)}
        if entry.archived not in self._by_index:
            self._by_index[entry.archived] = self._carried_over(entry.archived)
        if (settings := self._by_index[entry.archived]) not in self.settings:
            self.settings.append(settings)
            self._steps.append(Steps.model_validate(settings.recipe["steps"]))
        settings_index = self.settings.index(settings)
        self.records[settings_index] += entry.counts.kept

        steps = self._steps[settings_index].chosen()
        archived = Archived(
            archive,
            settings_index,
            entry.counts.read,
            entry.counts.kept,
            published_fields(entry.text, steps),
            is_converted=wants_examples(steps),
            is_padded=FORMATS[entry.format or "jsonl"].is_table and not wants_examples(steps),
            has_splits=bool(manifest.splits),
        )
        is_table = manifest.output_format == "parquet" and entry.counts.kept
        format, wanted = Format("parquet" if is_table else "jsonl"), tuple(settings.recipe["text_field"])
        return Source(file, format, _NO_LIMITS, wanted, archived=archived)

    def _carried_over(self, index: int | None) -> Settings:
        """The settings under which a source was archived, as the new manifest will state them.

        They follow a move of the output. They also follow turning splits on or off, which is the one change
        that applies to archived records.
        """
        before = settings_of(self._manifest) if index is None else self._manifest.archived[index]
        settings = after_move(before, self.now, self._move)
        old, new = dict(settings.recipe["steps"]), self.now.recipe["steps"]
        for name in (step.name for step in Steps.classes() if step.makes_splits):
            if old.pop(name, None) is not None and new.get(name) is not None:
                old[name] = settings.recipe["steps"][name]
            elif name in new:
                old[name] = new[name]
        return Settings(recipe=settings.recipe | {"steps": old}, versions=settings.versions)


class _FilesByPlace:
    """Finds the published files that hold a source's records.

    A file's name says where in the input it starts, and it ends where the next file of its kind starts.
    """

    def __init__(self, output: str, manifest: Manifest) -> None:
        self._output, self._manifest = output, manifest
        self._data: dict[str | None, list[FileEntry]] = {}  # By split.
        for data in manifest.data:
            self._data.setdefault(data.split, []).append(data)
        beside = filter(None, map(manifest.beside_data, (PLACES_SUFFIX, offsets.SUFFIX)))
        # By a data file's path: its places, and its offsets unless it is Parquet.
        self._index = {data.path: index for data, *index in zip(manifest.data, *beside, strict=True)}

    def archive(self, name: str, number: int) -> tuple[Archive, list[FileEntry]]:
        """The archive of the source with this name and number, and the entries of all its files."""
        manifest, parts, entries = self._manifest, list[DataPart](), list[FileEntry]()
        for data in (data for files in self._data.values() for data in _overlapping(files, number)):
            places, *rest = index = self._index[data.path]
            parts.append(DataPart(data.path, places.path, rest[0].path if rest else None, data.records))
            entries += [data, *index]
        audit = [
            _overlapping(files, number) for files in (manifest.removed, manifest.rejected, manifest.cuts)
        ]
        removed, rejected, cuts = (tuple(entry.path for entry in files) for files in audit)
        archive = Archive(self._output, name, number, tuple(parts), removed, rejected, cuts)
        return archive, [*entries, *itertools.chain.from_iterable(audit)]


def _overlapping(files: list[FileEntry], source: int) -> list[FileEntry]:
    """Of files of one kind in input order, those that may hold records of the source with this number."""

    def start(file: FileEntry) -> tuple[int, int]:
        return place_of(file.path)[:2]

    first = max(0, bisect.bisect_right(files, (source, 0), key=start) - 1)
    return files[first : bisect.bisect_left(files, (source + 1, 0), key=start)]


def archived_formats(run: Run) -> Iterator[str | None]:
    """The formats that the plan's archived files had."""
    known = iter(run.output.manifest.sources if run.output.manifest else ())
    for file in run.plan.files:
        if file.is_archived:
            yield next(entry.format for entry in known if entry.name == file.name)


def with_archived(run: Run, loop: ShardLoop, live: Sequence[Source]) -> Iterator[Source]:
    """Yield the `live` sources and the archived ones in input order.

    Afterwards, it notes the archived settings in the plan, checks that the archived files are intact, and
    warns of settings that cannot be applied.
    """
    plan, archives, sources = run.plan, Archives(run), iter(live)
    for file in plan.files:
        if file.is_archived:
            yield archives.source(file)
        elif file.uri not in plan.damaged:
            yield next(sources)
    plan.archived_settings = archives.settings
    if damaged := loop.cache.damaged_files(archives.touched.values()):
        raise ShardwiseError(
            f"{run.output.uri}/{damaged[0]} is missing or damaged, and may hold the only copy of records "
            "whose source is gone. Restore that file, or add the source back."
        )
    _warn_of_settings(run, archives)
    _warn_of_renamed(run)


def _warn_of_settings(run: Run, archives: Archives) -> None:
    changed, records = dict[str, None](), 0
    applied = [step.name for step in Steps.classes() if step.reads_output]
    for settings_index, before in enumerate(archives.settings):
        names = [name for name, _ in differences(before, archives.now, with_versions=True)]
        if names := [name for name in names if name.partition(".")[0] not in ("read", *applied)]:
            changed |= dict.fromkeys(names)
            records += archives.records[settings_index]
    if changed:
        listed = ", ".join(list(changed)[:_MOST_NAMED]) + (" and more" if len(changed) > _MOST_NAMED else "")
        run.observer.warn(
            f"{listed} cannot be applied to the sources that are gone. What was published of them "
            f"({counted(records, 'record')}) stays as it is, and what was removed stays removed. "
            "To apply every setting, add the sources back."
        )


def check_returned(run: Run, corpus: Corpus) -> None:
    """Check each input that is back at an archived source's place, as it replaces the only copy left."""
    known = run.output.manifest.sources if run.output.manifest and run.output.manifest.archived else ()
    archived = Packed(entry for entry in known if entry.archived is not None and entry.counts.kept)
    if not archived:
        return
    places = KeyIndex.of(entry.name for entry in archived).find(file.name for file in run.plan.files)
    sizes = iter(np.diff(corpus.bounds)[corpus.references :])
    for file, place in zip(run.plan.files, places, strict=True):
        records = 0 if file.uri in run.plan.damaged else next(sizes)
        if place == MISSING or file.is_archived:
            continue
        entry = archived[int(place)]
        kept = f"the {counted(entry.counts.kept, 'record')} that the output had kept of it"
        if not records and not run.recipe.forget_missing:
            raise InputError(
                f"{file.uri} is back, but {'damaged' if file.uri in run.plan.damaged else 'empty'}, and "
                f"would replace {kept}. Copy it again, or move it away."
            )
        has_samples = entry.sample and file.sample
        is_same = entry.sample == file.sample if has_samples else entry.fingerprint == file.fingerprint
        # A copy on S3 may get another ETag, so without samples only the size proves a difference.
        if run.recipe.keep_missing and (entry.size != file.size or (has_samples and not is_same)):
            raise InputError(
                f"{file.uri} is back with other content, which would replace {kept}. Give the new file "
                "another name. To replace them on purpose, first put the old file back for one run."
            )
        if entry.size != file.size or not is_same:
            run.observer.warn(f"{file.uri} is back as another file, which replaces {kept}")


def _warn_of_renamed(run: Run) -> None:
    """Warn if a renamed file is published twice: as an archived source, and as a new one."""
    if any(step.finds_duplicates for step in run.plan.steps):
        return

    def content(file: FileInfo) -> str:
        return f"{file.size} {file.sample or file.fingerprint}"

    gone = Packed(file for file in run.plan.files if file.is_archived and file.size)
    present = Packed(file for file in run.plan.files if not file.is_archived)
    places = KeyIndex.of(map(content, gone)).find(map(content, present))
    if len(found := np.flatnonzero(places != MISSING)):
        more = f" The same holds for {counted(len(found) - 1, 'other source')}." if len(found) > 1 else ""
        run.observer.warn(
            f"{present[int(found[0])].uri} has the content of {gone[int(places[found[0]])].uri}, which is "
            f"gone but stays published, so its records are published twice.{more} Give it its old name "
            "back, or add a step that removes duplicates."
        )
