"""What a run will read, and in which order. All of this is known before any process starts."""

from dataclasses import dataclass, field

from ..infra import storage
from ..infra.errors import DamagedSource, InputError
from ..infra.formats.detect import Format, NotData, detect
from ..infra.formats.options import OutputFormat
from ..infra.output.folder import Output
from ..infra.storage.listing import list_inputs
from ..tasks.step import RecordStep
from ..tasks.steps.tokenize.spec import TokenizerSpec
from .recipe.model import Recipe

# A guess at how much a compressed source grows, good enough to choose a number of workers.
_INFLATION = 4


@dataclass
class Plan:
    files: list[storage.FileInfo] = field(default_factory=list)  # in input order, damaged ones included
    formats: dict[str, Format] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)
    skipped: dict[str, str] = field(default_factory=dict)
    identities: list[object] = field(default_factory=list)  # of the record steps
    tokenizer: TokenizerSpec | None = None

    @property
    def size(self) -> int:
        packed = {uri for uri, format in self.formats.items() if format.compression or format.tabular}
        return sum(file.size * (_INFLATION if file.uri in packed else 1) for file in self.files)

    def output_format(self, chosen: OutputFormat | None) -> OutputFormat:
        empty = {file.uri for file in self.files if not file.size}  # such as a job's marker
        names = {format.name for uri, format in self.formats.items() if uri not in empty}
        return chosen or ("parquet" if names == {"parquet"} else "jsonl")


def make_plan(recipe: Recipe, output: Output) -> Plan:
    listing = list_inputs(recipe.inputs, exclude=[output.uri, output.work])
    plan = Plan(skipped={skipped.uri: skipped.reason for skipped in listing.skipped})
    plan.identities = [step.identity() for step in recipe.steps.chosen() if isinstance(step, RecordStep)]
    plan.tokenizer = recipe.steps.tokenize.spec() if recipe.steps.tokenize else None
    for listed in listing.files:
        uri = listed.info.uri
        try:
            plan.formats[uri] = detect(listed.info, recipe.read)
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


def is_nothing_new(plan: Plan, recipe: Recipe, output: Output) -> bool:
    """Whether what is published was made of these very sources by this recipe, and is still whole."""
    return (
        (manifest := output.manifest) is not None
        and manifest.recipe == recipe.model_dump(mode="json")
        and [(s.uri, s.fingerprint) for s in manifest.sources] == [(f.uri, f.fingerprint) for f in plan.files]
        and all(output.is_untouched(entry.path) for entry in manifest.files())
    )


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
