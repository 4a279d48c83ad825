import decimal
import itertools
import random
import uuid

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwise.infra.errors import DamagedSource
from shardwise.infra.formats import ranges
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.rejection import Rejection
from shardwise.infra.formats.tables.files import write_arrow
from shardwise.infra.formats.tables.values import OTHERS_MARK

KINDS = ["parquet", "arrow"]


@pytest.fixture
def saved(tmp_path):
    def save(table, kind="parquet", group=1000):
        path = str(tmp_path / "misleading.name")
        if kind == "parquet":
            pq.write_table(table, path, row_group_size=group)
        else:
            with open(path, "wb") as sink:
                empty = pa.record_batch([column.chunk(0)[:0] for column in table.columns], table.schema)
                write_arrow(sink, empty, table.to_batches(max_chunksize=group))
        return ranges.reader(path, True, ReadOptions())

    return save


def records(reader, fields=None):
    return [record for batch in reader.read(0, reader.extent()[0], 10**6, fields) for record in batch.records]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seed", range(12))
def test_any_cutting_gives_the_rows_in_sequence(saved, kind, seed):
    rng = random.Random(seed)
    count = rng.randrange(60) if seed else 0
    turns = pa.list_(pa.struct({"role": pa.string(), "n": pa.int8()}))
    table = pa.table(
        {
            "text": pa.array(["é" * rng.choice([0, 5, 3000]) for _ in range(count)], pa.string()),
            "view": pa.array([f"a string too long to be inline {n}" for n in range(count)], pa.string_view()),
            "tag": pa.array(rng.choices(["a", "b", None], k=count), pa.string()).dictionary_encode(),
            "turns": pa.array(rng.choices([None, [], [None], [{"role": "x", "n": 1}] * 2], k=count), turns),
        }
    )
    reader = saved(table, kind, rng.choice([1, 7, 1000]))
    assert reader.extent()[0] == count
    batch_bytes = rng.choice([1, 4000, 10**6])

    found = []
    for start, stop in itertools.pairwise([0, *sorted(rng.choices(range(count + 1), k=3)), count]):
        parsed, unparsed = (
            list(reader.read(start, stop, batch_bytes)),
            list(reader.read_unparsed(start, stop, "no")),
        )
        found += [record for batch in parsed for record in batch.records]
        assert [r for batch in unparsed for r in batch.records] == [Rejection("no", "")] * (stop - start)
        for batches in (parsed, unparsed):
            places = [place for b in batches for place in zip(b.numbers, b.starts, b.stops, strict=True)]
            assert places == [(row - start, row, row + 1) for row in range(start, stop)]
            assert batches[-1].seen == stop - start
        assert reader.midpoint(start, stop) == ((start + stop) // 2 if stop - start > 1 else None)
    assert found == table.to_pylist()

    rows = np.array([row for row in range(count) if rng.random() < 0.5], np.int64)
    fetched = list(reader.fetch(rows, rows + 1, batch_bytes))
    assert [record for batch in fetched for record in batch.to_pylist()] == [found[row] for row in rows]
    assert all(batch.schema == table.schema for batch in fetched)


@pytest.mark.parametrize("kind", KINDS)
def test_only_the_wanted_columns_are_read(saved, kind):
    reader = saved(pa.table({"id": [1], "other": [2.5], "a.b": ["x"], "a": [{"b": 1, "c": 2}]}), kind)
    assert records(reader, {"id", "absent"}) == [{"id": 1}]
    assert records(reader, {"a", "a.b"}) == [{"a.b": "x", "a": {"b": 1, "c": 2}}]


@pytest.mark.parametrize("kind", KINDS)
def test_a_wanted_field_may_be_among_the_other_fields(saved, kind):
    schema = pa.schema(
        [("id", pa.int8()), ("n", pa.int8()), pa.field("rest", pa.string(), True, OTHERS_MARK)]
    )
    reader = saved(pa.table([[1], [2], ['{"lang": "en"}']], schema=schema), kind)
    assert records(reader, {"id", "lang"}) == [{"id": 1, "lang": "en"}]


@pytest.mark.parametrize("kind", ["parquet", "arrow"])
def test_repeated_texts_are_sized_as_they_are_in_memory(saved, kind):
    reader = saved(pa.table({"text": ["word " * 2000] * 500}), kind)
    rows, size = reader.extent()
    assert (rows, round(size, -5)) == (500, 5_000_000)
    lengths = [len(batch.records) for batch in reader.read(0, rows, 200_000)]
    assert sum(lengths) == 500
    assert 10 <= max(lengths) <= 20


def test_a_large_row_group_is_not_held_whole(saved):
    reader = saved(pa.table({"text": [f"{n} " + "word " * 200 for n in range(40_000)]}), group=10**6)
    before = pa.total_allocated_bytes()
    assert max(pa.total_allocated_bytes() for _ in reader.read(0, 40_000, 500_000)) - before < 12_000_000


@pytest.mark.parametrize(
    ("column", "expected"),
    [
        (pa.array([1, None], pa.timestamp("ns", "Europe/Berlin")), "1970-01-01T00:00:00.000000001Z"),
        (pa.array([10**15, None], pa.timestamp("ms")), "33658-09-27T01:46:40.000"),
        (pa.array([17993, None], pa.date32()), "2019-04-07"),
        (pa.array([1, None], pa.time64("ns")), "00:00:00.000000001"),
        (pa.array([-1500, None], pa.duration("ms")), "-PT1.500S"),
        (pa.array([decimal.Decimal("1.10"), None]), decimal.Decimal("1.10")),
        (pa.array([2**64 - 1, None], pa.uint64()), 2**64 - 1),
        (pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int8())), {"a": 1}),
        (pa.array([[("a", 1), ("a", 2)], None], pa.map_(pa.string(), pa.int8())), [["a", 1], ["a", 2]]),
        (pa.array([[(1, 2)], None], pa.map_(pa.int8(), pa.int8())), [[1, 2]]),
        (
            pa.array([[{"at": 0}], None], pa.large_list(pa.struct({"at": pa.date32()}))),
            [{"at": "1970-01-01"}],
        ),
        (pa.array([[0.5, 1], None], pa.list_(pa.float32(), 2)), [0.5, 1.0]),
        (pa.array(['{"a": [1]}', None], pa.json_()), {"a": [1]}),
        (pa.array([uuid.UUID(int=1).bytes, None], pa.uuid()), str(uuid.UUID(int=1))),
    ],
)
def test_values_are_plain_and_exact(saved, column, expected):
    reader = saved(pa.table({"value": column}), "arrow")
    assert records(reader) == [{"value": expected}, {"value": None}]
    assert [batch.records for batch in reader.read(1, 2, 1)] == [[{"value": None}]]


def test_a_string_that_is_not_utf8_spoils_only_itself(saved):
    reader = saved(pa.table({"text": pa.array([b"a", b"\xff", None, b"c"]).view(pa.string())}))
    assert [record["text"] for record in records(reader)] == ["a", b"\xff", None, "c"]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(
    "damage", [lambda data: data[:-40], lambda data: data[:8] + b"\x7f" * 400 + data[408:]]
)
def test_a_damaged_table_is_named(saved, tmp_path, kind, damage):
    reader = saved(pa.table({"text": [f"text {n}" for n in range(900)]}), kind)
    path = tmp_path / "misleading.name"
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(DamagedSource, match=r"misleading\.name"):
        records(reader)
