import decimal
import gzip
import json
import math
import random
import zlib

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from shardwise.infra.errors import InputError
from shardwise.infra.formats import ranges
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.streams import zstd
from shardwise.infra.formats.tables.files import write_arrow
from shardwise.infra.formats.tables.inferred_schema import InferredSchema
from shardwise.infra.formats.tables.values import JSON_MARK, OTHERS_MARK
from shardwise.infra.output import writers
from shardwise.infra.storage import Sink

FORMATS = ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"]


def call(**arguments):
    return {"role": "assistant", "content": None, "tool_calls": [{"name": "f", "arguments": arguments}]}


AWKWARD = [
    {
        **{"id": 1, "text": "a\u2028b", "late": None, "meta": {"a": 1}, "long": 2**60 + 1, "big": 2**64 + 5},
        **{"zip": "00042", "real": 2.0, "day": "2019-04-07", "messages": [call(city="Oslo")]},
    },
    {
        **{"id": "two", "text": "", "late": [1], "meta": {"a": 0.3, "b": 2}, "long": 1, "big": 1},
        **{
            "zip": "1",
            "real": 0.3,
            "day": "2019-04-08",
            "messages": [{"role": "user", "content": "x"}, call(n=2)],
        },
    },
]
TYPED = pa.table(
    {
        "text": pa.array(["a"], pa.large_string()),
        "small": pa.array([7], pa.int8()),
        "big": pa.array([2**64 - 1], pa.uint64()),
        "price": pa.array([decimal.Decimal("0.000000010")]),
        "at": pa.array([1], pa.timestamp("ns", "UTC")),
        "raw": [b"\x00\xff"],
        "score": [math.inf],
        "tag": pa.array(["x"]).dictionary_encode(),
    },
    metadata={"origin": "test"},
)


def as_lines(records):
    return "".join(json.dumps(record) + "\n" for record in records).encode()


def write(path, format, chunks, schema=None):
    with Sink(str(path)) as sink:
        with writers.open_writer(format, sink, schema) as writer:
            for chunk in chunks:
                writer.write(chunk)
        del writer
        assert not sink.closed
    return str(path)


@pytest.fixture
def convert(tmp_path):
    """Copy lists of records and tables into one output file, as a run does."""

    def run(format, *sources):
        shape, chunks = InferredSchema(), []
        for number, source in enumerate(sources):
            path, tabular = tmp_path / f"source{number}", isinstance(source, pa.Table)
            if tabular:
                pq.write_table(source, path)
                shape.merge(InferredSchema.of_table(str(path)))
            else:
                path.write_bytes(as_lines(source))
            reader = ranges.reader(str(path), tabular, ReadOptions())
            for batch in reader.read(0, reader.extent()[0], 10**6):
                shape.add([] if tabular else batch.records)
                chunks += reader.fetch(batch.starts, batch.stops, 200)
        return write(tmp_path / f"out.{format}", format, chunks, InferredSchema.load(shape.dump()).schema())

    return run


@pytest.fixture
def load_dataset(tmp_path, monkeypatch):
    for name in ("HF_HUB_OFFLINE", "HF_DATASETS_OFFLINE", "HF_HUB_DISABLE_TELEMETRY"):
        monkeypatch.setenv(name, "1")
    monkeypatch.setenv("HF_HOME", str(tmp_path / "home"))
    import datasets

    def load(*files):
        builder = "parquet" if files[0].endswith("parquet") else "json"
        return list(
            datasets.load_dataset(builder, data_files=list(files), cache_dir=str(tmp_path / "cache"))["train"]
        )

    return load


@pytest.mark.parametrize("format", FORMATS)
@pytest.mark.parametrize("records", [AWKWARD, AWKWARD[::-1], [], [{"text": "a\ud800", "n": math.nan}]])
def test_values_come_back_unchanged_with_no_null_keys_added(convert, format, records):
    assert as_lines(writers.read_records(convert(format, records))) == as_lines(records)


def test_parquet_keeps_its_types_and_metadata(convert):
    assert pq.read_table(convert("parquet", TYPED, TYPED)).equals(
        pa.concat_tables([TYPED] * 2), check_metadata=True
    )


def test_a_table_is_spelled_exactly_in_json(convert):
    with open(convert("jsonl", TYPED)) as file:
        assert file.read() == (
            '{"text":"a","small":7,"big":18446744073709551615,"price":"0.000000010",'
            '"at":"1970-01-01T00:00:00.000000001Z","raw":"AP8=","score":Infinity,"tag":"x"}\n'
        )


def test_lines_and_tables_share_one_parquet_file(convert):
    other = pa.table(
        {"small": [2**40], "at": pa.array([1], pa.timestamp("ms", "UTC")), "pair": [{"b": 1, "a": "x"}]}
    )
    path = convert(
        "parquet", [{"text": "b", "big": "many", "tag": "y", "pair": {"a": "w", "b": 0}}], TYPED, other
    )
    found = list(writers.read_records(path))
    assert {
        name: [record[name] for record in found] for name in ("text", "big", "tag", "pair", "small", "at")
    } == {
        "text": ["b", "a", None],
        "big": ["many", 2**64 - 1, None],
        "tag": ["y", "x", None],
        "pair": [{"a": "w", "b": 0}, None, {"a": "x", "b": 1}],
        "small": [None, 7, 2**40],
        "at": [None, "1970-01-01T00:00:00.000000001Z", "1970-01-01T00:00:00.001000000Z"],
    }
    assert pq.read_schema(path).field("price").type == TYPED["price"].type


def test_lines_need_not_have_a_column_of_an_unusual_type(convert):
    calls = pa.ListArray.from_arrays([0, 1], pa.array(['{"a":1}'], pa.json_()))
    path = convert("parquet", [{"text": "a"}], pa.table({"text": ["b"], "calls": calls}))
    assert [record["calls"] for record in writers.read_records(path)] == [None, [{"a": 1}]]


def test_columns_that_share_a_name_keep_their_values(convert):
    table = pa.table([pa.array(["a"]).dictionary_encode(), [1], [2]], names=["tag", "x", "x"])
    written = pq.ParquetFile(convert("parquet", table)).read()
    assert written.column_names == ["tag", "x", "x"]
    assert [column.to_pylist() for column in written.columns] == [["a"], [1], [2]]


@pytest.mark.parametrize("format", ["jsonl", "parquet"])
def test_columns_that_share_a_name_are_refused_where_only_one_would_fit(convert, format):
    table = pa.table([["a"], [1], [2]], names=["text", "x", "x"])
    with pytest.raises(InputError, match="several columns named 'x'"):
        convert(format, table, [{"text": "b", "x": 3}])


def test_too_many_distinct_keys_survive_parquet_twice(convert):
    records = [{"text": "x", f"key{n}": n} for n in range(1100)]
    once = pq.read_table(convert("parquet", records))
    assert once.column_names == ["text", "other_fields"]
    assert list(writers.read_records(convert("parquet", once, [{"text": "y"}]))) == [*records, {"text": "y"}]


def conformed(tmp_path, array, kind, metadata=None):
    batch = pa.record_batch([array], schema=pa.schema([pa.field("a", array.type, metadata=metadata)]))
    column = pq.read_table(write(tmp_path / "out", "parquet", [batch], pa.schema({"a": kind})))["a"]
    assert column.type == kind
    return column.to_pylist()


@pytest.mark.parametrize(
    ("kind", "items"),
    [
        (pa.string(), ['a "b"', "1"]),
        (pa.float64(), [0.3, 2]),
        (pa.int64(), [2**60 + 1, -1]),
        (pa.bool_(), [True, False]),
        (pa.list_(pa.string()), [["a"], []]),
        (pa.struct({"n": pa.int64()}), [{"n": 1}]),
        (pa.dictionary(pa.int8(), pa.string()), ["a", "a"]),
    ],
)
def test_a_json_column_takes_the_type_of_the_run(tmp_path, kind, items):
    texts = pa.array([*map(json.dumps, items), "null", None])
    assert conformed(tmp_path, texts, kind, JSON_MARK) == [*items, None, None]


@pytest.mark.parametrize("given", [pa.null(), pa.list_(pa.int8()), pa.timestamp("ms")])
@pytest.mark.parametrize("kind", [pa.bool_(), pa.struct({"n": pa.int64()})])
def test_a_column_of_nulls_takes_any_type(tmp_path, given, kind):
    assert conformed(tmp_path, pa.nulls(2, given), kind) == [None, None]


@pytest.mark.parametrize(
    ("array", "text"),
    [
        (pa.array([1, None], pa.timestamp("ms", "Europe/Berlin")), "1970-01-01T00:00:00.001Z"),
        (pa.array([1, None], pa.timestamp("s")).dictionary_encode(), "1970-01-01T00:00:01"),
        (pa.array([1500, None], pa.duration("ms")), "PT1.500S"),
        (pa.array([decimal.Decimal("0.000000010"), None]), "0.000000010"),
    ],
)
def test_times_and_decimals_become_strings_as_in_json(tmp_path, array, text):
    assert conformed(tmp_path, array, pa.string()) == [text, None]


def test_a_column_is_taken_from_the_other_fields(tmp_path):
    others = pa.field("rest", pa.string(), metadata=OTHERS_MARK)
    batch = pa.record_batch([['{"n": 1, "x": 2}', "{}"]], schema=pa.schema([others]))
    path = write(tmp_path / "out", "parquet", [batch], pa.schema([("n", pa.int64()), others]))
    assert pq.read_table(path).to_pydict() == {"n": [1, None], "rest": ['{"x":2}', "{}"]}


def test_a_row_group_holds_only_the_dictionary_values_that_it_uses(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "ROW_GROUP_BYTES", 2000)
    texts = pa.array([f"text {n}" for n in range(1000)]).dictionary_encode()
    batch = pa.record_batch({"text": texts, "nested": pa.ListArray.from_arrays(range(1001), texts)})[100:600]
    file = pq.ParquetFile(write(tmp_path / "out", "parquet", [batch], batch.schema))
    assert file.num_row_groups > 1
    assert file.schema_arrow == batch.schema
    assert file.read().to_pylist() == batch.to_pylist()
    for group in map(file.read_row_group, range(file.num_row_groups)):
        for column in (group["text"].chunk(0), group["nested"].chunk(0).values):
            assert column.dictionary.to_pylist() == column.to_pylist()


def test_a_column_that_parquet_lacks_a_type_for_becomes_json(tmp_path):
    batch = pa.record_batch({"text": ["a"], "empty": pa.array([{}], pa.struct([]))})
    with open(tmp_path / "source", "wb") as file:
        write_arrow(file, batch[:0], [batch])
    path = write(
        tmp_path / "out", "parquet", [batch], InferredSchema.of_table(str(tmp_path / "source")).schema()
    )
    assert list(writers.read_records(path)) == [{"text": "a", "empty": {}}]


@pytest.mark.parametrize(
    ("format", "expander"),
    [("jsonl.gz", lambda: zlib.decompressobj(31)), ("jsonl.zst", zstd.ZstdDecompressor)],
)
def test_frames_hold_whole_lines_however_they_were_chunked(tmp_path, monkeypatch, format, expander):
    monkeypatch.setattr(writers, "FRAME_BYTES", 1000)
    rng = random.Random(0)
    lines = [as_lines([{"text": "x" * rng.choice([7, 87, 87, 2500])}]) for _ in range(200)]
    write(tmp_path / "single", format, lines)
    write(tmp_path / "joined", format, [b"".join(lines[:77]), b"", b"".join(lines[77:])])
    data = (tmp_path / "single").read_bytes()
    assert data == (tmp_path / "joined").read_bytes()
    frames = []
    while data:
        frame = expander()
        frames.append(frame.decompress(data).splitlines(keepends=True))
        data = frame.unused_data
    assert [line for frame in frames for line in frame] == lines
    assert all(sum(map(len, frame[:-1])) < 1000 <= sum(map(len, frame)) for frame in frames[:-1])


def test_gzip_carries_no_time_and_is_valid_when_empty(tmp_path):
    write(tmp_path / "out", "jsonl.gz", [])
    data = (tmp_path / "out").read_bytes()
    assert (data[4:8], gzip.decompress(data)) == (bytes(4), b"")


def test_parquet_is_written_in_bounded_groups_and_always_alike(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "ROW_GROUP_BYTES", 8000)
    batches = [pa.record_batch({"n": np.arange(500)})] * 5
    for name in "ab":
        write(tmp_path / name, "parquet", batches, batches[0].schema)
    metadata = pq.read_metadata(tmp_path / "a")
    assert [metadata.row_group(n).num_rows for n in range(metadata.num_row_groups)] == [1000, 1000, 500]
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


@pytest.mark.parametrize("format", FORMATS)
def test_datasets_reads_every_format(convert, load_dataset, monkeypatch, format):
    monkeypatch.setattr(writers, "FRAME_BYTES", 100)
    records = [{"id": n, "text": f"é {n}", "messages": [{"role": "user", "content": "hi"}]} for n in range(9)]
    assert load_dataset(convert(format, records)) == records


def test_datasets_reads_awkward_parquet_files_together_and_exactly(tmp_path, load_dataset):
    shape = InferredSchema()
    shape.add(AWKWARD)
    files = [
        write(tmp_path / f"{n}.parquet", "parquet", [as_lines([AWKWARD[n]])], shape.schema()) for n in (0, 1)
    ]
    # The two columns that its parser would alter or fail on reach it as text.
    found = [
        {**row, "big": json.loads(row["big"]), "meta": json.loads(row["meta"])}
        for row in load_dataset(*files)
    ]
    assert found == AWKWARD
