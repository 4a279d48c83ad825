"""Searching every file under a folder for a text, however the file stores it."""

import gzip
import io
import math
import random

import numpy as np
import pyarrow.parquet as pq

from shardwise.infra import storage
from shardwise.infra.formats.streams import zstd

VOCABULARY = 1000  # A text's words are those of `vocabularies.numbered(VOCABULARY, 1)`.
_RUN = 5


def text(seed, count=60):
    return " ".join(f"w{n}" for n in random.Random(seed).sample(range(100, VOCABULARY), count))


def near(original, word="w1"):
    return f"{original} {word}"


def files_under(folder):
    """The content of each file, by its path in the folder."""
    uris = storage.unchanged_since(str(folder), math.inf)
    return {uri.removeprefix(f"{folder}/"): storage.read_bytes(uri) for uri in uris}


def holders(folder, secret):
    """The files that hold any few words of a `text` in a row, or their token ids."""
    words = secret.split()
    runs = [words[n : n + _RUN] for n in range(len(words) - _RUN + 1)]
    needles = [" ".join(run).encode() for run in runs]
    needles += [np.array([int(word[1:]) for word in run], "<u2").tobytes() for run in runs]
    contents = {path: _decoded(content) for path, content in files_under(folder).items()}
    return sorted(path for path, content in contents.items() if any(needle in content for needle in needles))


def _decoded(content):
    if content.startswith(b"\x1f\x8b\x08"):
        return gzip.decompress(content)
    if content.startswith(b"\x28\xb5\x2f\xfd"):
        return zstd.decompress(content)
    if content.startswith(b"PAR1") and content.endswith(b"PAR1"):
        return (
            content + repr(pq.ParquetFile(io.BytesIO(content)).read(use_threads=False).to_pylist()).encode()
        )
    return content
