"""`tokenize` encodes ranges of a data file's records, and `join` makes that file's token files."""

import contextlib
import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from ....infra import storage
from ....infra.budget import Budget
from ....infra.formats.tables.reader import TableReader
from ....infra.output import token_files
from ....infra.output.folder import built_or_published, place_of, published_name, token_files_checksum
from ....infra.output.offsets import IndexedLines
from ....infra.shards import Extent, Job, Span, SpanResult, Stage, cache_key
from ....infra.storage.arrays import Column, Rows
from ...records.texts import TextFields
from ...write.parts import Written, stored_name
from .counts import TokenCounts
from .documents import Document, documents_of
from .encoder import encoder_for
from .spec import TokenizerSpec

# Raise this when the same records and tokenizer would give other ids.
_ALGORITHM = 2
_IDS_AT_ONCE = 1 << 20


class _Origin(NamedTuple):
    """What tokenizing must know about the source that a record came from."""

    fields: TextFields | None
    wanted_fields: tuple[str, ...]
    tabular: bool


@dataclass(frozen=True)
class DataFile:
    path: str  # Its published path, relative to the output folder.
    places: dict[str, tuple[str, str]]  # Where `data` and `offsets` were built, and where they are published.
    runs: list[tuple[int, _Origin]]  # Each run of records with the same origin: its length, and the origin.

    @property
    def records(self) -> int:
        return sum(count for count, _ in self.runs)

    def locate(self, name: str) -> str:
        return built_or_published(*self.places[name])

    def read(
        self, start: int, stop: int, fields: TextFields | None, batch_bytes: int
    ) -> Iterator[tuple[list[Any], int]]:
        uri = self.locate("data")
        if "offsets" in self.places:
            format = self.path.partition(".")[2]
            lines = IndexedLines(uri, self.locate("offsets"), self.records, format, read_once=True)
            return lines.read(start, stop, batch_bytes)
        batches = TableReader(uri).read(start, stop, batch_bytes, fields.columns if fields else None)
        return ((batch.records, batch.size) for batch in batches)


@dataclass(frozen=True)
class Tokenized:
    ids_start: int  # Where this span's bytes start in the shard's files.
    lengths_start: int
    counts: TokenCounts


def tokens_stage(
    spec: TokenizerSpec, written: Sequence[SpanResult[Written]], output: str, budget: Budget
) -> Stage[TokenCounts]:
    """Makes a `.bin`, an `.idx` and perhaps a `.mask` for each data file. Its value is their counts."""
    files: dict[str, DataFile] = {}
    sizes = Counter[str]()
    portions = ((result, split, kept) for result in written for split, kept in result.value.kept())
    for result, split, kept in portions:
        names = {
            kind: name for kind in ("data", "offsets") if (name := stored_name(kind, split)) in result.files
        }
        paths = {kind: result.files[name].published or "" for kind, name in names.items()}
        places = {kind: (result.uri(name), storage.join(output, paths[kind])) for kind, name in names.items()}
        file = files.setdefault(paths["data"], DataFile(paths["data"], places, []))
        source = result.span.extent.payload
        origin = _Origin(source.kept_fields, source.wanted_fields, source.is_padded)
        if file.runs and file.runs[-1][1] == origin:
            file.runs[-1] = (file.runs[-1][0] + kept, origin)
        else:
            file.runs.append((kept, origin))
        sizes[file.path] += result.span.size * kept // (result.span.stop - result.span.start) + 1

    def key(file: DataFile) -> str:
        runs = [
            [n, fields.cache_data if fields else None, wanted, tabular]
            for n, (fields, wanted, tabular) in file.runs
        ]
        return cache_key(_ALGORITHM, file.path, runs, spec.key)

    return Stage(
        "join",
        [Extent(key(file), path, 1, sizes[path], file) for path, file in files.items()],
        functools.partial(_join, spec.entry.dtype, bool(spec.entry.mask)),
        TokenCounts,
        # Each pair has a shard of its own, since a shard cannot be reused once any of its files is deleted.
        largest_shard=1,
        needs=functools.partial(_tokenize_stage, spec, budget),
        keep_after_publish=True,
    )


def _tokenize_stage(spec: TokenizerSpec, budget: Budget, wanted: Sequence[Span]) -> Stage[Tokenized]:
    extents = [replace(span.extent, length=span.extent.payload.records) for span in wanted]
    # A data file of about a shard's size is tokenized whole and alone, so that `join` need not copy its ids.
    usual = budget.shard_bytes(sum(extent.size for extent in extents))
    whole = [[Span(e, 0, e.length)] for e in extents if usual / 4 <= e.size <= usual * 1.25]
    return Stage(
        "tokenize",
        extents,
        functools.partial(_tokenize, spec),
        Tokenized,
        batch_bytes=1 << 20,  # `tokenizers` 0.x needs about 50 bytes of memory for each byte of a batch.
        preferred_shards=whole,
    )


def _tokenize(spec: TokenizerSpec, job: Job) -> list[Tokenized]:
    encoder, dtype, values = encoder_for(spec), token_files.stored(spec.entry.dtype), []
    encode = encoder.encode_with_masks if spec.entry.mask else encoder.encode
    # The ids and the masks are synced to disk, because `join` may publish these very files.
    with (
        job.create("ids", durable=True) as ids_file,
        job.create("lengths") as lengths_file,
        job.create("masks", durable=True) if spec.entry.mask else contextlib.nullcontext() as masks_file,
    ):
        for span in job.spans:
            values.append(Tokenized(ids_file.size, lengths_file.size, counts := TokenCounts()))
            for documents, size in _documents(span, job.batch_bytes):
                for ids, lengths, *mask in encode(documents, counts):
                    ids_file.write(ids.astype(dtype, copy=False))
                    lengths_file.write(lengths.astype(token_files.LENGTH))
                    if masks_file is not None:
                        masks_file.write(*mask)
                    counts.tokens += len(ids)
                    job.progress(0)
                job.progress(size)
                del documents  # Free this batch before the next is read, since both may be huge.
    return values


def _documents(span: Span, batch_bytes: int) -> Iterator[tuple[list[Document], int]]:
    file: DataFile = span.extent.payload
    end = 0
    for count, (fields, wanted, tabular) in file.runs:
        start, stop = max(end, span.start), min(end + count, span.stop)
        end += count
        if start >= stop:
            continue
        for records, size in file.read(start, stop, fields, batch_bytes):
            yield documents_of(records, fields, wanted, tabular), size
            records.clear()  # The reader still refers to the list, which would keep this batch in memory.


def _join(dtype: str, has_masks: bool, job: Job) -> list[TokenCounts]:
    (span,) = job.spans
    parts: list[SpanResult[Tokenized]] = [p for p in job.inputs if p.span.extent.key == span.extent.key]
    records, stored = parts[-1].span.stop, token_files.stored(dtype)
    tokens = sum(part.value.counts.tokens for part in parts)

    def link_or_copy(name: str, item: np.dtype, suffix: str) -> str:
        """Join the parts' files `name`, which have an item for each token, and return the checksum."""
        is_whole_file = len(parts) == 1 and parts[0].files[name].size == tokens * item.itemsize
        if is_whole_file and job.link(suffix, parts[0], name):
            return job.files[suffix].checksum
        rows = [Rows(p.uri(name), p.value.ids_start // stored.itemsize, p.value.counts.tokens) for p in parts]
        column = Column(item, rows)
        with job.create(suffix, durable=True) as file:
            for first in range(0, len(column), _IDS_AT_ONCE):
                file.write(column.read(first, first + _IDS_AT_ONCE))
                job.progress(0)
        return file.checksum

    def lengths() -> Iterator[Any]:
        for part in parts:
            count = part.span.stop - part.span.start
            yield from token_files.read_lengths(part.uri("lengths"), count, part.value.lengths_start)

    checksums = {"bin": link_or_copy("ids", stored, "bin")}
    with job.create("idx", durable=True) as index:
        token_files.write_index(index, dtype, records, lengths, "megatron")
    checksums["idx"] = index.checksum
    if has_masks:
        checksums["mask"] = link_or_copy("masks", token_files.MASK, "mask")
    checksum = token_files_checksum(checksums.values())
    for suffix in checksums:
        name = published_name(place_of(span.extent.payload.path), checksum, suffix)
        job.files[suffix] = replace(job.files[suffix], published=f"tokens/{name}", records=records)
    return [sum((part.value.counts for part in parts), TokenCounts())]
