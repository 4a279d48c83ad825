"""A stream and a staged copy must give the records and places that the same bytes give as a plain file."""

import io
import itertools
import random

import numpy as np
import pytest
from staged import in_blocks, saved

from shardwise.infra.errors import DamagedSource, ShardwiseError
from shardwise.infra.formats.frames import open_frames, write_frames
from shardwise.infra.formats.json import line_stream
from shardwise.infra.formats.json.line_stream import Stream, StreamReader
from shardwise.infra.formats.json.lines import LineReader
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.streams import zstd


def odd_lines(rng):
    def line(n):
        record = b'{"n": %d, "text": "%b"}' % (n, b"x" * rng.choice([0, 10, 200, 6000]))
        body = rng.choice([record] * 4 + [b"", b" \t", b" " * 5000, record[:-1], b"[1]", b" " + record])
        return rng.choice([b"", b"", b"\xef\xbb\xbf"]) + body + rng.choice([b"", b"", b"\r", b"\r\r"])

    return b"\n".join(map(line, range(rng.randrange(40)))) + rng.choice([b"\n", b""])


def framed(path, data, frame_bytes):
    with path.open("wb") as sink:
        assert write_frames(iter([data]), sink, frame_bytes) == len(data)
    return str(path)


def found(reader, start, stop, batch_bytes):
    batches = list(reader.read(start, stop, batch_bytes))
    rows = [row for b in batches for row in zip(b.starts, b.stops, b.numbers, b.records, strict=True)]
    return rows, batches[-1].seen, sum(batch.size for batch in batches)


@pytest.mark.parametrize("seed", range(60))
def test_any_range_of_a_stream_or_a_copy_equals_that_of_the_file(tmp_path, monkeypatch, seed):
    rng = random.Random(seed)
    monkeypatch.setattr(line_stream, "STEP", rng.choice([4, 100, 1 << 20]))
    data, options = odd_lines(rng), ReadOptions(max_record_size=rng.choice([100, 5000, 10**6]))
    plain = LineReader(str(saved(tmp_path / "a", data)), options)
    stream = StreamReader("a", options, stream=Stream(lambda: in_blocks(data, rng, 3000)))
    copy = LineReader(framed(tmp_path / "b", data, rng.choice([50, 4000, 10**6])), options, framed=True)
    cuts = [0, *sorted(rng.choices(range(len(data) + 1), k=3)), 1 << 50]

    for start, stop in [(0, 1 << 50), *itertools.pairwise(cuts)]:
        expected = found(plain, start, stop, 10**6)
        assert found(stream, start, stop, rng.choice([1, 300, 10**6])) == expected
        assert found(copy, start, stop, rng.choice([1, 300, 10**6])) == expected
        assert copy.midpoint(start, min(stop, len(data))) == plain.midpoint(start, min(stop, len(data)))

    places = [row[:2] for row in found(plain, 0, len(data), 10**6)[0] if rng.random() < 0.5]
    starts, stops = np.array(places, np.int64).reshape(-1, 2).T
    for reader in (stream, copy):
        assert b"".join(reader.fetch(starts, stops, 500)) == b"".join(data[a:b] + b"\n" for a, b in places)


def test_a_copy_is_a_zstd_file(tmp_path):
    data = b"".join(b"line %d\n" % n for n in range(10_000))
    framed(tmp_path / "a", data, 10_000)
    assert zstd.decompress((tmp_path / "a").read_bytes()) == data
    with open_frames(str(tmp_path / "a")) as file:
        assert file.seek(0, io.SEEK_END) == len(data)
        file.seek(19_990)
        assert file.read(25_000) == data[19_990:44_990]


@pytest.mark.parametrize("damage", [lambda d: d[:-3], lambda d: b"", lambda d: d[:50] + b"oops" + d[54:]])
def test_a_damaged_copy_stops_the_run_and_does_not_blame_its_source(tmp_path, damage):
    framed(path := tmp_path / "a", b"".join(b"line %d\n" % n for n in range(10_000)), 10_000)
    with (
        pytest.raises(ShardwiseError, match="copy") as raised,
        open_frames(str(saved(path, damage(path.read_bytes())))) as file,
    ):
        file.read(10**6)
    assert not isinstance(raised.value, DamagedSource)
