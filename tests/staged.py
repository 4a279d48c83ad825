"""Sources taken through recognition and staging, as a run takes them."""

import io
import json

from shardwise.infra import storage
from shardwise.infra.formats.detect import detect
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.rejection import from_line
from shardwise.infra.formats.staging import stage
from shardwise.infra.formats.streams import zstd


class WriteOnly(io.RawIOBase):
    def __init__(self):
        self.data = bytearray()

    def writable(self):
        return True

    def write(self, data):
        self.data += data
        return len(data)


def saved(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def format_of(path, **options):
    return detect(storage.info(str(path)), ReadOptions(**options))


def staged(path, **options):
    sink, consumed = WriteOnly(), []
    stage(str(path), format_of(path, **options), ReadOptions(**options), sink, consumed.append)
    assert not sink.closed
    assert sum(consumed) == path.stat().st_size
    assert min(consumed, default=0) >= 0
    return bytes(sink.data) if format_of(path, **options).tabular else zstd.decompress(sink.data)


def parsed(data):
    """A value per line: its record, its rejection, or None for a blank one."""
    *lines, rest = data.split(b"\n")
    assert not rest
    return [from_line(line) or json.loads(line) if line.strip() else None for line in lines]


def records(path, **options):
    return parsed(staged(path, **options))


def in_blocks(data, rng, longest=9):
    at = 0
    while at < len(data):
        size = rng.randint(1, longest)
        yield data[at : at + size]
        at += size
