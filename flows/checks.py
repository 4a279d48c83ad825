"""What the pipeline looks at between stages, to warn or to stop."""

import shlex
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

import pyarrow as pa

from ..infra.errors import InputError, ShardwiseError
from ..infra.formats.tables.values import is_json
from ..infra.options import nearest, unknown
from ..infra.shards import SpanResult
from ..infra.sizes import counted
from ..tasks.read.sources import Source
from ..tasks.read.survey import field_names
from ..tasks.records.other_fields import is_in_turns
from ..tasks.scan.corpus import Corpus
from ..tasks.scan.results import Scanned
from ..tasks.step import converter, wants_examples
from .engine.loop import ShardLoop
from .run import Run

# This many rejected records never fail a run, however small its input, unless `max_rejected` is 0.
_FEW_REJECTED = 20
_COLUMNS_NAMED = 10
_RECORDS_CHECKED_FOR_IDS = 100_000


def announce(run: Run, sources: Sequence[Source]) -> None:
    """Say which fields were taken as the text and which were not."""
    choices = Counter(source.fields.names for source in sources if source.fields)
    for names, count in choices.most_common(10):
        noun = "field" if len(names) == 1 else "fields"
        where = f" in {count:,} of the sources" if len(choices) > 1 else ""
        run.observer.note(f"the text is read from the {noun} {', '.join(map(repr, names))}{where}")
    _warn_of_prose(run, ((source.fields.names, source.fields.unread) for source in sources if source.fields))


def warn_of_late_prose(run: Run, scanned: Sequence[SpanResult[Scanned]]) -> None:
    """Warn of fields with unread prose that the scan found and the survey had not."""
    named: dict[tuple[str, ...], set[str]] = defaultdict(set)
    late: dict[tuple[str, ...], set[str]] = defaultdict(set)
    for result in scanned:
        if fields := result.span.extent.payload.fields:
            named[fields.names].update(fields.unread)
            late[fields.names].update(result.value.late_prose)
    _warn_of_prose(run, ((names, sorted(late[names] - named[names])) for names in sorted(late)))


def _warn_of_prose(run: Run, found: Iterable[tuple[tuple[str, ...], Sequence[str]]]) -> None:
    """`found` pairs the text fields of sources with their fields of unread prose.

    There is one warning for each choice of text fields, since the remedy has to repeat that choice.
    """
    read_by_steps = {path for step in run.plan.steps for path in step.reads()}
    if converting := converter(run.plan.steps):  # It reads these fields of any record, whatever its source.
        read_by_steps.update(converting.converts)
    unread: dict[tuple[str, ...], dict[str, None]] = defaultdict(dict)
    for names, prose in found:
        unread[names] |= dict.fromkeys(path for path in prose if path not in read_by_steps)
    purpose = (
        "It stays beside the turns, where a trainer does not look. To join it to the request or the answer"
        if wants_examples(run.plan.steps)
        else "To have it compared, masked and tokenized as part of the text"
    )
    for names, paths in [entry for entry in unread.items() if entry[1]][:_COLUMNS_NAMED]:
        if beside := [path for path in paths if not is_in_turns(path)]:
            named = (*names, *beside[:_COLUMNS_NAMED])
            options = " ".join(f"--text-field {shlex.quote(path[:80])}" for path in named)
            # The option applies to every source, and one that lacks a named field is refused.
            how = "give its sources a run of their own, with" if len(unread) > 1 else "use"
            run.observer.warn(
                f"no step reads the prose in {_listed(beside)}, so it is published unchecked. "
                f"{purpose}, {how} {options}"
            )
        if inside := list(filter(is_in_turns, paths)):
            run.observer.warn(
                f"the prose in {_listed(inside)} is no part of what its turn says, so it is masked, but not "
                "filtered or tokenized. A function can move it into the turn's content: see custom.takes."
            )


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _COLUMNS_NAMED:,} more" if len(names) > _COLUMNS_NAMED else ""
    return ", ".join(name[:80] for name in names[:_COLUMNS_NAMED]) + more


def require_fields(run: Run, loop: ShardLoop, corpus: Corpus) -> None:
    """Refuse a field that a step reads and that none of the records which reached it had."""
    for step in run.plan.steps:
        for path, found in corpus.step_counts[step.name].found.items():
            if not found:
                problem = unknown("field", path, field_names(corpus.inputs, loop.run))[:2000].rstrip(".")
                if not problem.endswith("?"):
                    problem += "."
                raise InputError(
                    f"{step.name}: {problem} No record has it. {step.missing_field_advice}".strip()
                )


def warn_of_missing_ids(run: Run, loop: ShardLoop, corpus: Corpus) -> None:
    """Warn if the user has named an id field that the first records lack."""
    field, start = run.recipe.id_field, corpus.first_input
    if field == type(run.recipe).model_fields["id_field"].default or start == len(corpus):
        return
    rows = corpus.rows.read(start, min(start + _RECORDS_CHECKED_FOR_IDS, len(corpus)))
    if not rows["has_id"].any():
        meant = nearest(field, field_names(corpus.inputs, loop.run))
        advice = f"Did you mean {meant!r}?" if meant else "Check --id-field."
        run.observer.warn(
            f"The id field {field[:80]!r} is not in the first {counted(len(rows), 'record')}, so the audit "
            f"names them as SOURCE:RECORD. {advice}"
        )


def mention_column_types(run: Run, schema: pa.Schema, sources: Sequence[Source]) -> None:
    """Warn of columns of the published Parquet files that hold JSON text or the texts of removed records."""
    if names := [field.name for field in schema if is_json(field)]:
        run.observer.warn(
            "Parquet has no plain type for the values of these columns, which hold JSON text: "
            f"{_listed(names)}. --output-format jsonl keeps plain values."
        )
    with_text = {name for source in sources if source.fields for name in source.fields.columns}
    ordered = [field.name for field in schema if pa.types.is_dictionary(field.type) and field.type.ordered]
    if names := [name for name in ordered if name in with_text]:
        run.observer.warn(
            "These columns are ordered categoricals, whose categories still hold the texts of removed "
            f"records: {_listed(names)}. Save them unordered, or use --output-format jsonl."
        )


def limit_rejections(corpus: Corpus, share: float) -> None:
    """Stop the run if more than this share of the records were rejected."""
    rejected, read = corpus.rejected, len(corpus) - corpus.first_input
    if rejected <= share * read:
        return
    if rejected == read:
        raise InputError(f"All {read:,} records were rejected. The first: {corpus.first_rejected}.")
    if rejected > _FEW_REJECTED or not share:
        raise ShardwiseError(
            f"{rejected:,} of {read:,} records were rejected, so nothing was published. The first: "
            f"{corpus.first_rejected}. Mend the input, or allow more than {100 * share:g}% "
            "with --set read.max_rejected=1."
        )
