"""The two kinds of step, and all that general code may know about one.

Recipes import every step, and `shardwise --help` must stay quick, so steps import heavy libraries late.
"""

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Protocol

from ..infra.errors import InputError, ShardwiseError
from ..infra.options import Options
from ..infra.shards import Json, SpanResult, Stage, T
from .records.record import Record
from .records.texts import RawInput, TextFields

if TYPE_CHECKING:
    import numpy as np
    import pyarrow as pa

    from ..infra.budget import Budget
    from ..infra.output.folder import Output
    from .read.sources import Source
    from .records.encoded import Encoded
    from .scan.corpus import Corpus
    from .scan.decisions import Decisions
    from .write.parts import Written

Tally = Counter[str]  # Whatever a step wants counted in the manifest.
# A step counts this for edits that its `redact` cannot repeat. The report then quotes no source's own text.
REWRITTEN = "texts rewritten"


@dataclass(frozen=True)
class Needs:
    """The resources that a step takes, by which the run is planned."""

    memory: int = 0  # The bytes that its libraries and models take in each worker, before any work.
    effort: int = 1  # How many times longer than the scan it takes over a byte. More work gets more workers.
    disk_per_record: int = 0
    disk_per_byte: float = 0


class Step(Options):
    """A step's pydantic fields are its options. Each run has its own copy, on which the step may cache."""

    name: ClassVar[str]
    # The options that callers of a served recipe may set. None of them may name code, a model or a file.
    caller_options: ClassVar[tuple[str, ...]] = ()
    verbatim_options: ClassVar[tuple[str, ...]] = ()  # `--set` reads these as YAML only if they are quoted.
    finds_duplicates: ClassVar[Literal["identical", "similar"] | None] = None
    # The option that the report shows beside a reason for removal, unless the reason is that option's name.
    reason_options: ClassVar[Mapping[str, str]] = {}
    hides: ClassVar[bool] = True  # False if what its `redact` replaces may be shown as an edit.
    # True if its stages store text or token ids in the work folder. A takedown then deletes their results.
    stores_text: ClassVar[bool] = False
    reads_output: ClassVar[bool] = False  # It works on the data files, so it applies to archived sources too.
    makes_splits: ClassVar[bool] = False
    missing_field_advice: ClassVar[str] = ""  # It ends the error about a field that no record has.
    taken_field_advice: ClassVar[str] = ""  # It ends the error about a field that it adds and a record has.
    # "preferred": it uses a GPU with `--device auto`. "possible": only with `--device cuda`.
    gpu: ClassVar[Literal["never", "possible", "preferred"]] = "never"

    @classmethod
    def from_objects(cls, given: Any) -> "Step | None":
        """For `curate_table`: the step, if the options hold Python objects, which no recipe can."""
        return None

    def reads(self) -> Sequence[str]:
        """The fields that it needs beside the text, as dotted paths. Some record must have each."""
        return ()

    def url_field(self) -> str | None:
        """The field in which it expects a record's URL, where `remove` and `why` then look too."""
        return None

    def adds(self) -> Mapping[str, type]:
        """The fields that it adds, each as `str`, `int`, `float` or `bool`. No record may have one yet."""
        return {}

    def removes(self) -> bool:
        return True

    def cache_data(self) -> Json:
        """All that its results depend on. It is first called before any work, so it may refuse options."""
        return self.model_dump(mode="json")

    def needs(self) -> Needs:
        """Its memory and disk. It is called before any work, so it may refuse a missing model or library."""
        return Needs()

    def check_gpu(self, device: str) -> Mapping[str, bool]:
        """On a new GPU worker: whether each of its kernels gives the CPU's result on a small input."""
        return {}

    def warnings(self, tally: Mapping[str, int]) -> list[str]:
        """What the user must be told, given its tally over all records."""
        return []

    def redact(self, excerpt: str, cut: bool) -> str:
        """Make source text fit to be shown, if the step hides something. `cut`: it may end inside a word."""
        return excerpt


def check_added_fields(steps: Sequence[Step]) -> None:
    """Refuse two steps that add one field, and a step that reads a field which the scan cannot see yet."""
    added_by: dict[str, Step] = {}
    for step in steps:
        for path in step.reads():
            if isinstance(adder := added_by.get(path), CorpusStep):
                raise InputError(
                    f"{step.name} cannot read the field {path!r}: it reads its fields in the scan, and "
                    f"{adder.name} adds this one later. Run {step.name} on the output of a run without it."
                )
        for name in step.adds():
            if (adder := added_by.setdefault(name, step)) is not step:
                advice = step.taken_field_advice or adder.taken_field_advice
                raise InputError(
                    f"{adder.name} and {step.name} both add the field {name!r}. {advice}".strip()
                )


def check_gpu(steps: Sequence[Step], device: str = "cuda") -> None:
    """Raise an error unless every step's GPU kernels give the CPU's results."""
    for step in steps:
        for kernel, agrees in step.check_gpu(device).items():
            if not agrees:
                raise ShardwiseError(f"its {kernel} kernel disagrees with the CPU's")


def redacted(steps: Sequence[Step], excerpt: str, cut: bool = False) -> str:
    for step in steps:
        excerpt = step.redact(excerpt, cut)
    return excerpt


@dataclass(frozen=True)
class BatchContext:
    """What the scan gives a record step beside the records."""

    tally: Tally = field(default_factory=Counter)
    # A task that does not call `alive` within `timeout` seconds is killed. The scan calls it after each step.
    alive: Callable[[], None] = lambda: None
    timeout: float = 300
    read_later: Collection[str] = ()  # The fields that the steps after this one read beside the text.
    table: "pa.Schema | None" = None  # The source's schema, if it is a table and a step `converts`.


class RecordStep(Step):
    """A step that runs inside the scan, and decides on each record alone."""

    # The fields into which it moves the text. All that follows the step reads it from `converted_fields`.
    # Unless it has a `raw_input`, they hold lists of objects, and sources are read as examples if possible.
    converts: ClassVar[tuple[str, ...]] = ()

    def raw_input(self) -> RawInput | None:
        """For a step that `converts` something that is not yet text: where sources have that."""
        return None

    def raw_to_text(self, raw: str) -> str:
        """For a step with a `raw_input`: convert one input, to show a removed record's unstored text."""
        raise NotImplementedError

    def converted_fields(self, fields: TextFields | None) -> TextFields:
        """For a step that `converts`: where the text is afterwards, if it was in `fields` before."""
        raise NotImplementedError

    def edits(self) -> Literal["nothing", "text", "any field"]:
        """What it may change. With "any field", it is given every column of a table."""
        return "nothing"

    def prepare(self, context: "RunContext") -> None:
        """The driver calls this before the scan, so that the step can run a stage of its own."""

    def load(self) -> dict[str, int]:
        """Load its models on a worker. Returns counts for the manifest that do not add up over records."""
        return {}

    @abstractmethod
    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        """Remove, edit or add to the records of a batch, through their methods."""


def edits_any_field(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, RecordStep) and step.edits() == "any field" for step in steps)


def converter(steps: Sequence[Step]) -> RecordStep | None:
    """The step that moves the text into other fields, if there is one."""
    return next((step for step in steps if isinstance(step, RecordStep) and step.converts), None)


def raw_input(steps: Sequence[Step]) -> RawInput | None:
    return step.raw_input() if (step := converter(steps)) else None


def page_formats(steps: Sequence[Step]) -> tuple[str, ...]:
    return raw.formats if (raw := raw_input(steps)) else ()


def wants_examples(steps: Sequence[Step]) -> bool:
    return converter(steps) is not None and raw_input(steps) is None


class TextEditStep(RecordStep):
    """A record step that rewrites each string of a record's text, and removes nothing."""

    @abstractmethod
    def edit(self, text: str, tally: Tally) -> str: ...

    def removes(self) -> bool:
        return False

    def edits(self) -> Literal["text"]:
        return "text"

    def apply(self, records: Sequence[Record], context: BatchContext) -> None:
        for record in records:
            record.rewrite(lambda text: self.edit(text, context.tally))

    def redact(self, excerpt: str, cut: bool) -> str:
        return self.edit(excerpt, Counter())


class RunContext(Protocol):
    """What the driver offers a step."""

    budget: "Budget"
    output: "Output"

    def run(self, stage: Stage[T]) -> Sequence[SpanResult[T]]: ...
    def cached(self, stage: Stage[T]) -> Sequence[SpanResult[T]]: ...
    def warn(self, text: str) -> None: ...

    def stored(self, name: str, value_type: type[T]) -> list[T]:
        """The values that a stage of this name has stored under any key. They tell which keys to look for."""

    def discard(self, names: Collection[str], keep: Iterable[SpanResult[Any]] = ()) -> None:
        """Free the disk of all results of the stages with these names, except for those to `keep`."""


@dataclass(frozen=True)
class ScanColumn:
    """A row of numbers that the scan stores for each record, so that a corpus step need not read it again.

    It has one of the two functions. Records that are not kept get zeros.
    """

    name: str
    dtype: Any  # The type of a row, in any form that NumPy accepts.
    cache_data: Json
    from_texts: Callable[["Encoded", str], "np.ndarray"] | None = None  # It takes the texts and the device.
    from_records: Callable[[Sequence[Record]], "np.ndarray"] | None = None  # It may reject records.


@dataclass(frozen=True)
class ExtraFiles:
    """Files that a step publishes beside the data, and the entries of the manifest that describe them."""

    results: Sequence[SpanResult[Any]] = ()
    manifest: Mapping[str, Any] = field(default_factory=dict)


class CorpusStep(Step):
    """A step with stages of its own. The driver calls these methods in order, and each is optional."""

    def scan_columns(self, sources: Sequence["Source"], context: RunContext) -> list[ScanColumn]:
        """The numbers that the scan must store for each record."""
        return []

    def decide(self, corpus: "Corpus", context: RunContext) -> "Decisions | None":
        """Remove, edit or add to the records that earlier steps kept. The corpus is never empty."""
        return None

    def after_write(self, written: Sequence[SpanResult["Written"]], context: RunContext) -> ExtraFiles:
        """Make files from the finished data files, to be published beside them."""
        return ExtraFiles()
