"""`tokenize` encodes ranges of a data file's records, and `join` makes one pair of token files of them."""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from ....infra import storage
from ....infra.formats.tables import values as columns
from ....infra.formats.tables.files import open_table
from ....infra.formats.tables.reader import TableReader
from ....infra.output import token_files
from ....infra.output.folder import published_name
from ....infra.output.offsets import IndexedLines
from ....infra.shards import Extent, Facts, Job, Span, SpanResult, Stage, cache_key
from ...records.texts import TextFields, find_fields
from .documents import Chat, document_of, documents_of, unpadded
from .encoder import encoder_for
from .spec import TokenizerSpec

# Raise this when the same records and tokenizer would give other ids.
_ALGORITHM = 1
_COPIED = 4 << 20


class _Origin(NamedTuple):
    """What tokenizing must know of a record's source."""

    fields: TextFields | None
    tabular: bool


@dataclass(frozen=True)
class DataFile:
    path: str  # as published
    places: dict[str, tuple[str, str]]  # for `data` and `offsets`: where each was built, and where it goes
    runs: list[tuple[int, _Origin]]  # so many records of this origin, one run after another

    def locate(self, name: str) -> str:
        built, published = self.places[name]
        return built if storage.info(built) else published

    def read(
        self, start: int, stop: int, fields: TextFields | None, batch_bytes: int
    ) -> Iterator[tuple[list[Any], int]]:
        uri = self.locate("data")
        if "offsets" in self.places:
            records, format = sum(count for count, _ in self.runs), self.path.partition(".")[2]
            return IndexedLines(uri, self.locate("offsets"), records, format).read(start, stop, batch_bytes)
        with open_table(uri) as table:
            others = [field.name for field in table.schema if columns.holds_others(field)]
        batches = TableReader(uri).read(
            start, stop, batch_bytes, [*fields.columns, *others] if fields else None
        )
        return ((batch.records, batch.size) for batch in batches)


def tokens_stage(
    spec: TokenizerSpec, written: Sequence[SpanResult], output: str, text_fields: Sequence[str]
) -> Stage:
    """A pair for each data file among the results of `write`. Only the pairs outlast the run."""
    files: dict[str, DataFile] = {}
    sizes = Counter[str]()
    for piece in written:
        if not (kept := piece.facts.get("kept")):
            continue
        paths: dict[str, str] = {
            name: piece.files[name].published or "" for name in ("data", "offsets") if name in piece.files
        }
        places = {name: (piece.uri(name), storage.join(output, path)) for name, path in paths.items()}
        file = files.setdefault(paths["data"], DataFile(paths["data"], places, []))
        source = piece.span.extent.payload
        origin = _Origin(source.fields, source.format.tabular)
        before = file.runs.pop()[0] if file.runs and file.runs[-1][1] == origin else 0
        file.runs.append((before + kept, origin))
        sizes[file.path] += piece.span.size * kept // (piece.span.stop - piece.span.start) + 1
    extents = [
        Extent(cache_key(_ALGORITHM, path, file.runs, text_fields, spec.key), path, 1, sizes[path], file)
        for path, file in files.items()
    ]
    return Stage(
        "join",
        extents,
        functools.partial(_join, spec.entry.dtype),
        # A shard for each pair: one whose files had partly been retired could not be reused at all.
        largest_shard=1,
        needs=functools.partial(_tokenize_stage, _Tokenize(spec, text_fields)),
        keep_after_publish=True,
    )


@dataclass(frozen=True)
class _Tokenize:
    spec: TokenizerSpec
    text_fields: Sequence[str]

    def __call__(self, job: Job) -> list[Facts]:
        encoder, dtype, facts = encoder_for(self.spec), token_files.stored(self.spec.entry.dtype), []
        with job.create("ids") as ids_file, job.create("lengths") as lengths_file:
            for span in job.spans:
                counts, starts = Counter[str](), {"ids": ids_file.size, "lengths": lengths_file.size}
                for documents, size in self._documents(span, job.batch_bytes):
                    for ids, lengths in encoder.encode(documents, counts):
                        ids_file.write(ids.astype(dtype, copy=False))
                        lengths_file.write(lengths.astype(token_files.LENGTH))
                        counts["tokens"] += len(ids)
                        job.progress(0)
                    job.progress(size)
                    del documents  # so that two huge ones are never held together
                facts.append({**starts, "counts": dict(counts)})
        return facts

    def _documents(self, span: Span, batch_bytes: int) -> Iterator[tuple[list[str | Chat], int]]:
        file: DataFile = span.extent.payload
        end = 0
        for count, (fields, tabular) in file.runs:
            start, stop, end = max(end, span.start), min(end + count, span.stop), end + count
            for records, size in file.read(start, stop, fields, batch_bytes) if start < stop else ():
                documents = documents_of(records, fields) if fields else list(map(self._unsurveyed, records))
                yield list(map(unpadded, documents)) if tabular else documents, size
                records.clear()
                del documents

    def _unsurveyed(self, record: dict[str, Any]) -> str | Chat:
        """For a source whose first records were too large or too broken to show where its text is."""
        return document_of(record, find_fields("data/", [record], self.text_fields))


def _tokenize_stage(work: _Tokenize, wanted: Sequence[Span]) -> Stage:
    extents = [
        replace(span.extent, length=sum(count for count, _ in span.extent.payload.runs)) for span in wanted
    ]
    # The older library holds about 50 bytes for each byte of a batch.
    return Stage("tokenize", extents, work, batch_bytes=1 << 20)


def _join(dtype: str, job: Job) -> list[Facts]:
    (span,) = job.spans
    pieces = [piece for piece in job.given if piece.span.extent.key == span.extent.key]
    records, counts = pieces[-1].span.stop, Counter[str]()
    with job.create("bin", durable=True) as ids:
        for piece in pieces:
            counts.update(piece.facts["counts"])
            start = piece.facts["ids"]
            stop = start + piece.facts["counts"]["tokens"] * token_files.stored(dtype).itemsize
            for at in range(start, stop, _COPIED):
                ids.write(storage.read_ranges(piece.uri("ids"), [at], [min(at + _COPIED, stop)])[0])
                job.progress(0)

    def lengths() -> Iterator[Any]:
        for piece in pieces:
            count = piece.span.stop - piece.span.start
            yield from token_files.read_lengths(piece.uri("lengths"), count, piece.facts["lengths"])

    with job.create("idx", durable=True) as index:
        token_files.write_index(index, dtype, records, lengths, "megatron")
    # The two share a name, as Megatron wants, and it starts like their data file's.
    source, record = map(int, span.extent.payload.path.partition("/")[2].split("-")[:2])
    for suffix in ("bin", "idx"):
        name = published_name(source, record, f"both:{cache_key(ids.checksum, index.checksum)}", suffix)
        job.files[suffix] = replace(job.files[suffix], published=f"tokens/{name}", records=records)
    return [dict(counts)]
