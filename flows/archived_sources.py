"""Sources that are gone but stay published. The output's own files stand in for them."""

import bisect
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from ..infra.errors import ShardwiseError
from ..infra.formats.detect import Format
from ..infra.formats.options import ReadOptions
from ..infra.formats.registry import FORMATS
from ..infra.output import offsets
from ..infra.output.archive import Archive, DataPart
from ..infra.output.audit import PLACES_SUFFIX
from ..infra.output.folder import Output, place_of
from ..infra.output.manifest import FileEntry, Manifest, Settings
from ..infra.sizes import GB, counted
from ..infra.storage import FileInfo
from ..tasks.read.published import published_fields
from ..tasks.read.sources import Archived, Source
from ..tasks.step import wants_examples
from ..tasks.steps import Steps
from .engine.loop import ShardLoop
from .plan import Plan
from .run import Run
from .settings import differences, settings_of

# What was published has passed the run's limits, and its steps may have made it larger since.
_NO_LIMITS = ReadOptions(max_record_size=4 * GB, max_depth=500)
_NAMED = 8


class Archives:
    """Makes a `Source` of each file of the plan that `is_archived`. They must come in input order."""

    def __init__(self, output: Output) -> None:
        assert output.manifest
        self._output, self._manifest = output, output.manifest
        self._known = enumerate(entry for entry in self._manifest.sources if not entry.damaged)
        self._files = _FilesByPlace(self._manifest)
        self.settings: list[Settings] = []  # Those under which the sources so far were published.
        self._steps: list[Steps] = []
        self.records = Counter[int]()  # By their place in `settings`.
        self.touched: dict[str, FileEntry] = {}  # The files that may no longer be as they were published.

    def source(self, file: FileInfo) -> Source:
        number, entry = next((n, entry) for n, entry in self._known if entry.name == file.name)
        manifest, files = self._manifest, self._files.of(number)
        self.touched |= {e.path: e for e in files.entries if not self._output.is_untouched(e.path)}
        settings = settings_of(manifest) if entry.archived is None else manifest.archived[entry.archived]
        if settings not in self.settings:
            self.settings.append(settings)
            self._steps.append(Steps.model_validate(settings.recipe["steps"]))
        self.records[which := self.settings.index(settings)] += entry.counts.kept

        steps, name = self._steps[which].chosen(), entry.name.encode(errors="backslashreplace").decode()
        archived = Archived(
            Archive(self._output.uri, name, number, *files.paths),
            which,
            entry.counts.read,
            entry.counts.kept,
            published_fields(entry.text, steps),
            is_converted=wants_examples(steps),
            is_padded=FORMATS[entry.format or "jsonl"].is_table and not wants_examples(steps),
        )
        is_table = manifest.output_format == "parquet" and entry.counts.kept
        format, wanted = Format("parquet" if is_table else "jsonl"), tuple(settings.recipe["text_field"])
        return Source(file, format, _NO_LIMITS, wanted, archived=archived)


class _Found:
    def __init__(self, parts: list[tuple[FileEntry, ...]], audit: list[list[FileEntry]]) -> None:
        self.entries = [entry for listed in (*parts, *audit) for entry in listed]
        described = (
            DataPart(data.path, places.path, rest[0].path if rest else None, data.records)
            for data, places, *rest in parts
        )
        self.paths: tuple[Any, ...] = tuple(described), *(tuple(e.path for e in listed) for listed in audit)


class _FilesByPlace:
    """A file's name says where in the input it starts, and it ends before the next one of its kind does."""

    def __init__(self, manifest: Manifest) -> None:
        beside = filter(None, map(manifest.beside_data, (PLACES_SUFFIX, offsets.SUFFIX)))
        self._parts: dict[str | None, list[tuple[FileEntry, ...]]] = {}
        for part in zip(manifest.data, *beside, strict=True):
            self._parts.setdefault(part[0].split, []).append(part)
        self._audit: list[list[tuple[FileEntry, ...]]] = [
            [(e,) for e in listed] for listed in (manifest.removed, manifest.rejected, manifest.cuts)
        ]

    def of(self, source: int) -> _Found:
        def overlapping(files: list[tuple[FileEntry, ...]]) -> list[tuple[FileEntry, ...]]:
            def start(file: tuple[FileEntry, ...]) -> tuple[int, int]:
                return place_of(file[0].path)[:2]

            first = max(0, bisect.bisect_right(files, (source, 0), key=start) - 1)
            return files[first : bisect.bisect_left(files, (source + 1, 0), key=start)]

        parts = [part for parts in self._parts.values() for part in overlapping(parts)]
        return _Found(parts, [[entry for (entry,) in overlapping(files)] for files in self._audit])


def archived_formats(run: Run) -> Iterator[str | None]:
    """The formats that the plan's archived files had."""
    known = iter(run.output.manifest.sources if run.output.manifest else ())
    for file in run.plan.files:
        if file.is_archived:
            yield next(entry.format for entry in known if entry.name == file.name)


def with_archived(run: Run, loop: ShardLoop, live: Sequence[Source]) -> Iterator[Source]:
    """All sound sources in input order. This completes the plan, and tells the user what they must know."""
    plan, archives, sources = run.plan, Archives(run.output), iter(live)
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
    _warn_of_settings(run, plan, archives)


def _warn_of_settings(run: Run, plan: Plan, archives: Archives) -> None:
    now, changed, records = plan.settings(), dict[str, None](), 0
    applied = [step.name for step in Steps.classes() if step.reads_output]
    for which, before in enumerate(archives.settings):
        names = [name for name, _ in differences(before, now, with_versions=True)]
        if names := [name for name in names if name.partition(".")[0] not in ("read", *applied)]:
            changed, records = changed | dict.fromkeys(names), records + archives.records[which]
    if changed:
        listed = ", ".join(list(changed)[:_NAMED]) + (" and more" if len(changed) > _NAMED else "")
        run.observer.warn(
            f"{listed} cannot be applied to the sources that are gone. Their {counted(records, 'record')} "
            "stay as they were published, and those that were removed stay removed. To apply every "
            "setting, add the sources back."
        )
