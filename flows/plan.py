"""What a run will read, and in which order. This is known before any process starts or any file is opened."""

import hashlib
import itertools
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import cached_property

from ..infra import storage
from ..infra.budget import Budget, FileList, most_files_listed, plan_budget, too_many_files
from ..infra.errors import InputError
from ..infra.formats.options import OutputFormat
from ..infra.output.folder import Output
from ..infra.output.manifest import Settings
from ..infra.packed import Packed
from ..infra.shards import Json, cache_key
from ..infra.storage.listing import Skipped, TooManyFiles, list_inputs
from ..tasks.step import CorpusStep, Needs, RecordStep, Step, check_added_fields, page_formats
from .recipe.model import Recipe
from .reference_files import ReferenceFiles, list_references, without_references
from .settings import settings_in

# A guess at which sources are compressed and how much they grow, good enough to choose a number of workers.
_COMPRESSED = re.compile(r"\.(gz|gzip|bgz|zstd?|bz2|bzip2|xz|parquet|pq|arrow|feather)$", re.IGNORECASE)
_INFLATION = 4
_COPIED = re.compile(r"\.(arrow|feather|ipc)$|\.(arrow|parquet)\.(gz|zstd?|bz2|xz)$", re.IGNORECASE)


@dataclass
class Plan:
    recipe: Recipe
    steps: list[Step]  # This run's own copies.
    record_steps_data: list[list[Json]]  # The `cache_data` of the record steps.
    needs: list[Needs]
    files: Packed[storage.FileInfo]  # In input order, damaged ones included.
    named: set[str]  # The files that the user named themselves.
    skipped: Packed[Skipped]
    listing_warnings: list[str]
    references: list[ReferenceFiles]
    # An error for each input without files. It is only a warning if the output has archived sources.
    without_files: list[InputError]
    # The rest is filled in by `recognising`, which also moves what is not data from `files` to `skipped`.
    format_names: Sequence[str | None] = ()  # One for each file.
    output_format: OutputFormat = "jsonl"
    archived_settings: list[Settings] = field(default_factory=list)
    damaged: dict[str, str] = field(default_factory=dict)  # The cause, by the file's address.
    # In a trial, the format of the source that each sample file was drawn from.
    sampled_formats: dict[str, str] = field(default_factory=dict)

    @property
    def corpus_steps(self) -> list[CorpusStep]:
        return [step for step in self.steps if isinstance(step, CorpusStep)]

    @property
    def effort(self) -> int:
        """How many times longer than a bare scan the slowest step takes."""
        return max((needs.effort for needs in self.needs), default=1)

    @cached_property
    def work(self) -> int:
        """An estimate of the run's work, as the number of bytes that would take as long to scan."""
        sizes = (
            file.size * (_INFLATION if _COMPRESSED.search(file.uri) else 1) for file in self._all_files()
        )
        return self.effort * sum(sizes)

    def budget(self, workers: int | None) -> Budget:
        recipe, resident = self.recipe, sum(needs.memory for needs in self.needs)
        lists: list[Packed] = [self.files, self.skipped, *(group.files for group in self.references)]
        files = FileList(
            sum(map(len, lists)),
            sum(packed.packed_bytes for packed in lists),
            sum(1 for file in self._all_files() if _COPIED.search(file.uri)),
        )
        return plan_budget(recipe.memory, workers, recipe.shard_size, self.work, resident, files)

    def settings(self) -> Settings:
        versions = {str(name): cache_key(data) for name, data in self.record_steps_data}
        files = hashlib.sha256()
        for file in itertools.chain.from_iterable(group.files for group in self.references):
            files.update(cache_key(file.name, file.fingerprint).encode())
        if self.references:
            versions["references"] = files.hexdigest()[:32]
        return settings_in(self.recipe.model_dump(mode="json"), versions)

    def _all_files(self) -> Iterator[storage.FileInfo]:
        return itertools.chain(self.files, *(group.files for group in self.references))


def make_plan(recipe: Recipe, output: Output, may_lack_files: bool = False) -> Plan:
    steps = [step.model_copy() for step in recipe.steps.chosen()]
    converting = [step.name for step in steps if isinstance(step, RecordStep) and step.converts]
    if len(converting) > 1:
        raise InputError(
            f"{' and '.join(converting)} each move the text to fields of their own, so a run can have only "
            "one of them. Use two runs, with the output of the first as the input of the second."
        )
    most, with_pages = most_files_listed(recipe.memory), bool(page_formats(steps))
    own, without_files = [output.uri, output.work], list[InputError]()
    on_no_files = without_files.append if may_lack_files else None
    try:
        listing = list_inputs(recipe.inputs, own, most=most, with_pages=with_pages, on_no_files=on_no_files)
        references = list_references(recipe, steps, output, most - len(listing.files))
    except TooManyFiles:
        raise too_many_files(recipe.memory) from None
    check_added_fields(steps)
    listing = without_references(listing, references)
    return Plan(
        recipe,
        steps,
        [[step.name, step.cache_data()] for step in steps if isinstance(step, RecordStep)],
        [step.needs() for step in steps],
        Packed(listed.info for listed in listing.files),
        {listed.info.uri for listed in listing.files if listed.named},
        Packed(listing.skipped),
        listing.warnings,
        references,
        without_files,
    )
