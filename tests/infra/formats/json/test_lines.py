import codecs
import itertools
import json
import math
import pickle
import random
import tracemalloc

import numpy as np
import pytest

from shardwise.infra.errors import ShardwiseError
from shardwise.infra.formats import ranges
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.rejection import Rejection, excerpt, rejection_line

BOM = codecs.BOM_UTF8


@pytest.fixture
def lines(tmp_path):
    def make(data, **options):
        path = tmp_path / "source.jsonl"
        path.write_bytes(data)
        return ranges.reader(str(path), False, ReadOptions(**options))

    return make


def read(reader, cuts=(), batch_bytes=1 << 20, unparsed=None):
    """(absolute line number, start, stop, record) for every record, and the number of lines."""
    found, before = [], 0
    for start, stop in itertools.pairwise([0, *cuts, reader.extent()[0]]):
        batches = (
            reader.read_unparsed(start, stop, unparsed) if unparsed else reader.read(start, stop, batch_bytes)
        )
        batches = list(batches)
        for batch in batches:
            places = (batch.numbers + before).tolist(), batch.starts.tolist(), batch.stops.tolist()
            found += zip(*places, batch.records, strict=True)
        before += batches[-1].seen
    return found, before


def records(reader, **how):
    return [record for *_, record in read(reader, **how)[0]]


def outcomes(reader):
    return [record.reason if isinstance(record, Rejection) else record for record in records(reader)]


def random_file(rng):
    def line():
        good = json.dumps({"text": "é\u2028x" * rng.choice([0, 1, 5, 40, 900])}, ensure_ascii=False).encode()
        body = rng.choice(
            [good] * 6 + [b"", b" \t", b" " * 5000, b"{", b"7", good[:-1] + b"\xff}", good + b" "]
        )
        return rng.choice([b""] * 8 + [BOM]) + body + rng.choice([b"\n"] * 4 + [b"\r\n", b"\r\r\n"])

    data = b"".join(line() for _ in range(rng.randrange(25)))
    return data[:-1] if rng.random() < 0.4 else data


def parse_in_sequence(data, longest):
    found, position = [], 0
    pieces = data.removesuffix(b"\n").split(b"\n") if data else []
    for number, piece in enumerate(pieces):
        start = position + 3 * piece.startswith(BOM)
        position += len(piece) + 1
        if (body := piece.removeprefix(BOM).rstrip(b"\r")).strip():
            try:
                value = json.loads(body.decode())
            except ValueError:
                value = None
            good = isinstance(value, dict) and len(body) <= longest
            found.append((number, start, start + len(body), value if good else excerpt(body)))
    return found, len(pieces)


@pytest.mark.parametrize("seed", range(60))
def test_any_cutting_gives_the_records_of_a_sequential_parse(lines, seed):
    rng = random.Random(seed)
    data, longest = random_file(rng), rng.choice([30, 1000, 10**6])
    reader = lines(data, max_record_size=longest)
    expected, count = parse_in_sequence(data, longest)
    whole = read(reader)
    assert [(*place, getattr(record, "excerpt", record)) for *place, record in whole[0]] == expected
    assert whole[1] == count

    edges = [edge + shift for _, *place, _ in expected for edge in place for shift in range(-3, 3)]
    cuts = {*rng.choices(edges or [0], k=8), *rng.choices(range(len(data) + 1), k=4)}
    cuts = sorted(cut for cut in cuts if 0 <= cut <= len(data))
    assert read(reader, cuts, rng.choice([1, 7, 300, 5000])) == whole
    refused = [(n, a, b, Rejection("deadly", excerpt(data[a:b]))) for n, a, b, _ in expected]
    assert read(reader, cuts, unparsed="deadly") == (refused, count)
    spans = itertools.pairwise([0, *cuts, len(data)])
    assert sum(batch.size for span in spans for batch in reader.read(*span, 100)) == len(data)

    chosen = np.array([(a, b) for _, a, b, _ in expected if rng.random() < 0.7], np.int64).reshape(-1, 2)
    fetched = reader.fetch(chosen[:, 0], chosen[:, 1], rng.choice([1, 300, 10**6]))
    assert b"".join(fetched) == b"".join(data[a:b] + b"\n" for a, b in chosen)


@pytest.mark.parametrize("seed", range(30))
def test_halving_ends_with_one_record_a_range(lines, seed):
    reader = lines(random_file(random.Random(seed)))

    def counts(start, stop):
        if (cut := reader.midpoint(start, stop)) is None:
            return [sum(len(batch.records) for batch in reader.read(start, stop, 1000))]
        assert start < cut < stop
        return counts(start, cut) + counts(cut, stop)

    assert counts(0, reader.extent()[0]) == ([1] * len(records(reader)) or [0])


def test_midpoint_isolates_a_long_last_record_at_once(lines):
    reader = lines(b"{}\n" * 100 + b'{"text": "' + b"x" * 9000 + b'"}\n')
    assert reader.midpoint(0, reader.extent()[0]) == 300
    assert reader.midpoint(0, 300) == 150


@pytest.mark.parametrize(
    "data",
    [
        b'{"a":1}\n{"a":2}',
        BOM + b'{"a":1}\r\n{"a":2}\r\n',
        b'\n{"a":1}\n\n \r\n{"a":2}\n\n',
        BOM + b'{"a":1}\r\r\n' + BOM + b'{"a":2}\r',
    ],
)
def test_marks_line_endings_and_blank_lines_change_nothing(lines, data):
    reader = lines(data)
    batches = list(reader.read(0, len(data), 1000))
    assert records(reader) == [{"a": 1}, {"a": 2}]
    starts, stops = (np.concatenate([getattr(b, side) for b in batches]) for side in ("starts", "stops"))
    assert b"".join(reader.fetch(starts, stops, 1000)) == b'{"a":1}\n{"a":2}\n'


def test_unicode_line_separators_do_not_end_a_record(lines):
    text = "a\u2028b\u2029c\u0085d"
    assert records(lines(f'{{"text": "{text}"}}\n'.encode())) == [{"text": text}]


def test_values_beyond_the_standard_are_accepted(lines):
    digits = "9" * 5000
    data = f'{{"text": "a\\ud800b", "nan": NaN, "inf": -Infinity, "big": {2**64 + 5}, "vast": {digits}}}'
    (record,) = records(lines(data.encode()))
    assert math.isnan(record.pop("nan"))
    assert str(record.pop("vast")) == digits
    assert record == {"text": "a\ud800b", "inf": -math.inf, "big": 2**64 + 5}


@pytest.mark.parametrize(
    ("bad", "reason"),
    [
        (b'{"n": 3', "broken JSON"),
        (b'{"n": 3}{"n": 3}', "broken JSON"),
        (b'{"n": "\xff"}', "invalid UTF-8 (read.encoding)"),
        (b'{"n": "\xed\xa0\x80"}', "invalid UTF-8 (read.encoding)"),
        (b"[3]", "a list, not a JSON object"),
        (b"null", "null, not a JSON object"),
        (b"\x00\x00\x00", "broken JSON"),
    ],
)
def test_one_bad_line_of_five_is_rejected_with_its_number(lines, bad, reason):
    found, count = read(lines(b'{"n": 1}\n{"n": 2}\n' + bad + b'\n{"n": 4}\n{"n": 5}\n'))
    rejection = Rejection(reason, bad.decode(errors="replace"))
    assert [record for *_, record in found] == [{"n": 1}, {"n": 2}, rejection, {"n": 4}, {"n": 5}]
    assert ([number for number, *_ in found], count) == ([0, 1, 2, 3, 4], 5)


def test_depth_is_limited_exactly_and_brackets_in_text_do_not_count(lines):
    def nested(depth):
        return b'{"a":' + b"[" * (depth - 1) + b"]" * (depth - 1) + b"}\n"

    reader = lines(nested(3) + nested(4) + nested(100_000) + b'{"a":"[[[[{{{{"}', max_depth=3)
    too_deep = "nested more than 3 levels deep (read.max_depth)"
    assert outcomes(reader) == [{"a": [[]]}, too_deep, too_deep, {"a": "[[[[{{{{"}]


def test_a_long_line_among_short_ones_is_read_once_with_small_ranges(lines):
    expected = [{"n": 1}, {"text": "x" * 5_000_000}, {"n": 3}]
    reader = lines("\n".join(map(json.dumps, expected)).encode())
    assert records(reader, cuts=range(64_000, 5_000_000, 64_000), batch_bytes=64_000) == expected


@pytest.mark.parametrize("unparsed", [None, "deadly"])
def test_a_line_that_is_not_parsed_is_never_held(lines, unparsed):
    limit = {} if unparsed else {"max_record_size": "10MB"}
    reader = lines(b'{"text": "' + b"x" * 20_000_000 + b'"}\n', **limit)
    tracemalloc.start()
    (rejection,) = records(reader, batch_bytes=1000, unparsed=unparsed)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    reason = unparsed or "larger than 10MB (read.max_record_size)"
    assert rejection == Rejection(reason, '{"text": "' + "x" * 190)
    assert peak < 5_000_000


@pytest.mark.parametrize("raw", ["a\ud800\n" * 300, b"\x01\xff" * 900, "語" * 900])
def test_a_staged_rejection_comes_back_whatever_the_size_limit(lines, raw):
    reader = lines(rejection_line("too many cells", raw), max_record_size=20)
    assert records(reader, batch_bytes=1) == [Rejection("too many cells", excerpt(raw))]
    assert len(excerpt(raw).encode().decode()) == 200


def test_fetching_from_a_file_that_shrank_fails_by_name(lines):
    reader = pickle.loads(pickle.dumps(lines(b"{}\n")))
    with pytest.raises(ShardwiseError, match=r"source\.jsonl got shorter"):
        list(reader.fetch(np.array([3]), np.array([9]), 100))
