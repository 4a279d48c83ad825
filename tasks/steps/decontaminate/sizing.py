"""How many words the benchmarks hold, since that decides the memory of their index.

Bytes are no guide. An English word takes about six, and a Chinese character, which is a word, takes three.
"""

import codecs
import contextlib
from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ....infra import storage
from ....infra.errors import DamagedSource
from ....infra.formats import streams
from ...kernels.text.characters import ALONE, KIND_BITS, LETTER, tables
from ...read.sources import Source

_SAMPLED_GROUPS = 16
_SAMPLED_ROWS = 256


def estimate_words(source: Source, most_bytes: int) -> int:
    """The words in a file. Field names and unused fields count too, so it errs high. It takes 20 MB."""
    words = 0
    with contextlib.suppress(DamagedSource, pa.ArrowException):  # Reading the items reports that.
        if source.format.name == "parquet" and not source.format.compression:
            return _words_of_parquet(source.uri)
        for text in _texts(source, most_bytes):
            words += count_words(text)
    return words


def count_words(text: str) -> int:
    codes = np.frombuffer(text.encode("utf-32-le", "replace"), np.uint32)
    kinds = tables().folds[codes] % (1 << KIND_BITS)
    letters = kinds == LETTER
    return int(np.count_nonzero(kinds == ALONE) + letters[:1].sum() + np.sum(letters[1:] > letters[:-1]))


def _texts(source: Source, most_bytes: int) -> Iterator[str]:
    decoder = codecs.getincrementaldecoder(source.format.encoding)("replace")
    for block in streams.read_blocks(source.uri, source.format.compression):
        yield decoder.decode(block)
        if (most_bytes := most_bytes - len(block)) < 0:
            return


def _words_of_parquet(uri: str) -> int:
    """Judge by the first rows of some row groups, which are read without loading the groups whole."""
    words = rows = 0
    with storage.open_read(uri) as file:
        table = pq.ParquetFile(file, buffer_size=1 << 20, pre_buffer=False)
        for group in range(0, table.num_row_groups, table.num_row_groups // _SAMPLED_GROUPS + 1):
            if batch := next(table.iter_batches(_SAMPLED_ROWS, [group], use_threads=False), None):
                words += sum(count_words(text) for column in batch.columns for text in _strings(column))
                rows += len(batch)
        return words * table.metadata.num_rows // max(rows, 1)


def _strings(values: pa.Array) -> Iterator[str]:
    kind = values.type
    if pa.types.is_dictionary(kind):
        yield from _strings(values.dictionary_decode())
    elif pa.types.is_struct(kind):
        for field in values.flatten():
            yield from _strings(field)
    elif pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        yield from _strings(values.flatten())
    elif pa.types.is_string(kind) or pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        for text in values.drop_null().cast(pa.large_binary()).to_pylist():
            yield text.decode(errors="replace")
