"""What a run will read, and in which order. All of this is known before any process starts."""

from dataclasses import dataclass, field

from ..infra import storage
from ..infra.budget import Budget, plan_budget
from ..infra.errors import DamagedSource, InputError
from ..infra.formats.detect import Format, NotData, detect
from ..infra.formats.options import OutputFormat
from ..infra.output.folder import Output
from ..infra.shards import Json
from ..infra.storage.listing import list_inputs
from ..tasks.read.paths import partition_warnings
from ..tasks.read.sources import Source
from ..tasks.read.warnings import describe
from ..tasks.step import Needs, RecordStep, Step
from .recipe.model import Recipe

# A guess at how much a compressed source grows, good enough to choose a number of workers.
_INFLATION = 4


@dataclass
class Plan:
    recipe: Recipe
    steps: list[Step]  # This run's own copies.
    record_steps_data: Json  # The `cache_data` of the record steps.
    needs: list[Needs]
    skipped: dict[str, str]
    listing_warnings: list[str] = field(default_factory=list)
    files: list[storage.FileInfo] = field(default_factory=list)  # In input order, damaged ones included.
    formats: dict[str, Format] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)

    @property
    def sources(self) -> list[Source]:
        options, wanted = self.recipe.read, tuple(self.recipe.text_field)
        return [Source(f, self.formats[f.uri], options, wanted) for f in self.files if f.uri in self.formats]

    @property
    def effort(self) -> int:
        return max((needs.effort for needs in self.needs), default=1)

    @property
    def work(self) -> int:
        """An estimate of the run's work, as the number of bytes that would take as long to scan."""
        packed = {uri for uri, format in self.formats.items() if format.compression or format.tabular}
        return self.effort * sum(file.size * (_INFLATION if file.uri in packed else 1) for file in self.files)

    @property
    def output_format(self) -> OutputFormat:
        # Empty files do not count, since jobs leave them beside their data as markers.
        names = {source.format.name for source in self.sources if source.file.size}
        return self.recipe.output_format or ("parquet" if names == {"parquet"} else "jsonl")

    def warnings(self) -> list[str]:
        """What the sources' names and first bytes give cause for."""
        doubts = {uri: dict(found.doubts) for uri, found in self.formats.items() if found.doubts}
        partitions = partition_warnings(self.sources, self.recipe.inputs)
        return [*self.listing_warnings, *describe(doubts), *partitions]

    def budget(self, workers: int | None) -> Budget:
        resident = sum(needs.memory for needs in self.needs)
        return plan_budget(self.recipe.memory, workers, self.recipe.shard_size, self.work, resident)


def make_plan(recipe: Recipe, output: Output) -> Plan:
    listing = list_inputs(recipe.inputs, exclude=[output.uri, output.work])
    steps = [step.model_copy() for step in recipe.steps.chosen()]
    plan = Plan(
        recipe,
        steps,
        [[step.name, step.cache_data()] for step in steps if isinstance(step, RecordStep)],
        [step.needs() for step in steps],
        {skipped.uri: skipped.reason for skipped in listing.skipped},
        listing.warnings,
    )
    for listed in listing.files:
        uri = listed.info.uri
        try:
            plan.formats[uri] = detect(listed.info, recipe.read, recipe.text_field)
        except NotData as error:
            if listed.named:
                raise
            plan.skipped[uri] = error.reason
            continue
        except DamagedSource as error:
            if not recipe.read.skip_damaged:
                raise
            plan.damaged[uri] = error.cause
        plan.files.append(listed.info)
    if not plan.files:
        example = "".join(f" {uri} was skipped: {reason}." for uri, reason in list(plan.skipped.items())[:3])
        raise InputError(f"The inputs hold no data files.{example}")
    return plan


def keep_known_order(plan: Plan, output: Output, forget_missing: bool) -> None:
    """Published sources keep their places, so that new data can never displace what is already out."""
    known = {source.uri: n for n, source in enumerate(output.manifest.sources if output.manifest else [])}
    present = {file.uri for file in plan.files}
    if (missing := [uri for uri in known if uri not in present]) and not forget_missing:
        more = f" (and {len(missing) - 1} more)" if len(missing) > 1 else ""
        raise InputError(
            f"{output.uri} was made from {missing[0]}{more}, which is no longer among the inputs. "
            "Add it back, or pass --forget-missing to drop its records."
        )
    plan.files.sort(key=lambda file: known.get(file.uri, len(known)))
