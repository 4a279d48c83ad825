"""The labels and the memory of a fastText model, read from its file without loading it.

This also finds a file that was cut short. fastText itself would hang on one, or score with what is there.
"""

import os
import re
import struct
from dataclasses import dataclass
from typing import Any, BinaryIO

from ....infra import storage
from ....infra.errors import InputError
from ....infra.sizes import MB
from .classifier import choose_label

# fastText holds an id for every n-gram of a text, which takes many times the text's own size.
LONGEST_TEXT = 4_000_000

_PREFIX = "__label__"
_MAGIC = 793712314
_SUPERVISED = 3
_CENTROIDS = 256
# An entry of the dictionary is a word, a zero byte, a count of eight bytes, and a type.
_ENTRY = re.compile(rb"([^\0]*+)\0.{9}", re.DOTALL)
_WORDS_AT_ONCE = 1000
_ENTRIES = re.compile(rb"(?:[^\0]*+\0.{9}){%d}" % _WORDS_AT_ONCE, re.DOTALL)
_LONGEST_ENTRY = 16 * MB

# What a loaded model takes beside the size of its file.
_BYTES_PER_WORD = 140
_BYTES_PER_SUBWORD_LENGTH = 64  # For each word, and each length of the character n-grams that the model uses.
_BYTES_PER_KEPT_BUCKET = 48
_TEXT_MEMORY = 60 * MB  # For a text of `LONGEST_TEXT` characters.
_TEXT_MEMORY_WITH_SUBWORDS = 135 * MB


@dataclass(frozen=True)
class FastTextModel:
    name: str  # Its absolute path.
    label: str
    memory: int

    def revision(self) -> str:
        """A hash of its content, so that a fresh download of the same model scores nothing again."""
        return storage.checksum(self.name)


def read_fasttext(path: str, label: str | None) -> FastTextModel:
    try:
        with open(path, "rb") as file:
            labels, memory = _read(file)
    except OSError as error:
        raise InputError(f"classify.model: cannot read {path}: {error.strerror}.") from None
    except (EOFError, struct.error):
        raise InputError(f"classify.model: {path} is cut short or damaged. Download it again.") from None
    except ValueError as error:
        raise InputError(f"classify.model: {path} {error}") from None
    return FastTextModel(path, labels[choose_label(path, labels, label, _PREFIX)], memory)


def _read(file: BinaryIO) -> tuple[list[str], int]:
    """The model's labels, and the memory that a worker needs to score with it."""
    if file.read(4) != _MAGIC.to_bytes(4, "little"):
        raise ValueError(
            "is not a fastText model (.bin or .ftz). "
            "For a transformers classifier, give its folder or hub name."
        )
    # Of the settings, only the kind of model and the shortest and longest character n-gram matter here.
    kind, shortest, longest = _unpack(file, "<32xi4xii12x")
    words, labels, kept_buckets = _unpack(file, "<4xII8xq")
    if kind != _SUPERVISED or not labels:
        raise ValueError("holds word vectors, and has no labels. Give a fastText classifier.")
    names = _labels(file, words, labels)
    _skip(file, 8 * max(0, kept_buckets))
    (is_quantized,) = _unpack(file, "?")
    _skip_matrix(file, is_quantized)
    (is_output_quantized,) = _unpack(file, "?")
    _skip_matrix(file, is_quantized and is_output_quantized)
    subword_lengths = max(0, longest - shortest + 1) if longest else 0
    per_word = _BYTES_PER_WORD + _BYTES_PER_SUBWORD_LENGTH * subword_lengths
    tables = (words + labels) * per_word + max(0, kept_buckets) * _BYTES_PER_KEPT_BUCKET
    return names, file.tell() + tables + (_TEXT_MEMORY_WITH_SUBWORDS if longest else _TEXT_MEMORY)


def _labels(file: BinaryIO, words: int, labels: int) -> list[str]:
    """Read the labels at the end of the dictionary, and leave the file there.

    The words come first. There may be millions, so they are skipped many at a time.
    """
    names: list[str] = []
    buffer, offset = b"", 0
    while len(names) < labels:
        if words >= _WORDS_AT_ONCE and (found := _ENTRIES.match(buffer, offset)):
            words -= _WORDS_AT_ONCE
        elif not (found := _ENTRY.match(buffer, offset)):
            if len(buffer) - offset > _LONGEST_ENTRY or not (more := file.read(MB)):
                raise EOFError
            buffer, offset = buffer[offset:] + more, 0
            continue
        elif words:
            words -= 1
        else:
            names.append(found[1].decode(errors="replace"))
        offset = found.end()
    file.seek(offset - len(buffer), os.SEEK_CUR)
    return names


def _skip_matrix(file: BinaryIO, is_quantized: bool) -> None:
    if not is_quantized:
        rows, columns = _unpack(file, "<QQ")
        _skip(file, 4 * rows * columns)
        return
    has_norms, rows, codes = _unpack(file, "<?Q8xI")
    # Codes and their centroids, first for the rows and then for their norms.
    for size in [codes, rows] if has_norms else [codes]:
        _skip(file, size)
        (width,) = _unpack(file, "<I12x")
        _skip(file, 4 * width * _CENTROIDS)


def _skip(file: BinaryIO, size: int) -> None:
    if file.tell() + size > os.fstat(file.fileno()).st_size:
        raise EOFError
    file.seek(size, os.SEEK_CUR)


def _unpack(file: BinaryIO, layout: str) -> tuple[Any, ...]:
    return struct.unpack(layout, file.read(struct.calcsize(layout)))
