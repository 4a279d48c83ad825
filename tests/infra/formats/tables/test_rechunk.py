import datetime
import decimal
import errno
import gzip
import os
import subprocess
import sys

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from staged import WriteOnly, format_of, saved, staged

from shardwise.infra.cluster.services import _WORKER_ENVIRONMENT
from shardwise.infra.errors import DamagedSource, InputError
from shardwise.infra.formats.options import ReadOptions
from shardwise.infra.formats.staging import stage
from shardwise.infra.formats.tables import files, rechunk
from shardwise.infra.formats.tables.inferred_schema import InferredSchema

LABEL = pa.dictionary(pa.int16(), pa.string())
SCHEMA = pa.schema(
    {
        "text": pa.large_string(),
        "view": pa.string_view(),
        "n": pa.uint64(),
        "price": pa.decimal128(5, 2),
        "when": pa.timestamp("ns", "Europe/Paris"),
        "label": LABEL,
        "turns": pa.list_(pa.struct({"role": LABEL, "content": pa.string()})),
        "pair": pa.list_(LABEL, 2),
        "tags": pa.map_(pa.string(), LABEL),
    },
    metadata={"origin": "test"},
)


def row(n):
    label = f"label {n // 70}"
    rest = {"label": label, "turns": [{"role": label, "content": "c" * n}, None], "tags": [("k", label)]}
    return {
        "text": f"{n} " * 20,
        "view": f"a text too long to inline {n}",
        "n": 2**63 + n,
        "price": decimal.Decimal("1.50"),
        "when": datetime.datetime(2019, 4, 7, tzinfo=datetime.UTC),
        "pair": [label, "x"],
        **(rest if n >= 300 and n % 7 else {}),
    }


TABLE = pa.Table.from_batches(
    [pa.RecordBatch.from_pylist([row(n) for n in range(at, at + 300)], SCHEMA) for at in (0, 300, 600)]
)
PLAIN = TABLE.select(["text", "view", "n"])


def save(path, table, kind, **options):
    if kind == "parquet":
        pq.write_table(table, path, **{"row_group_size": 300, **options})
    else:
        start = pa.ipc.new_file if kind == "file" else pa.ipc.new_stream
        with start(path, table.schema, options=pa.ipc.IpcWriteOptions(**options)) as writer:
            writer.write_table(table)
    return path


@pytest.mark.parametrize("packed", [False, True])
@pytest.mark.parametrize(
    ("kind", "table"), [("parquet", TABLE), ("stream", TABLE), ("file", PLAIN), ("stream", TABLE[:0])]
)
def test_values_types_and_metadata_are_unchanged(tmp_path, monkeypatch, kind, table, packed):
    monkeypatch.setattr(rechunk, "_BATCH", 20_000)
    path = save(tmp_path / "a", table, kind)
    schema = pq.read_schema(path) if kind == "parquet" else table.schema
    if packed:
        saved(path, gzip.compress(path.read_bytes()))
    saved(copy := tmp_path / "staged", staged(path))
    reader = pa.ipc.open_file(copy)
    found = InferredSchema.of_table(str(copy)).schema()
    assert (found, found.metadata) == (schema, {b"origin": b"test"})
    assert reader.read_all().to_pylist() == table.to_pylist()
    assert reader.num_record_batches >= len(table) // 300


def test_slices_of_views_do_not_repeat_their_parent(tmp_path):
    path = save(tmp_path / "a", pa.table({"text": pa.array(["x" * 100] * 5000, pa.string_view())}), "stream")
    assert len(staged(path)) < 1.1 * path.stat().st_size


def test_parquet_is_read_in_place_unless_it_is_inside_an_archive(tmp_path):
    path = save(tmp_path / "a.jsonl", PLAIN, "parquet")
    found = format_of(path)
    assert (found.name, found.tabular, found.direct) == ("parquet", True, True)
    assert not format_of(saved(path, gzip.compress(path.read_bytes()))).direct


def test_every_arrow_source_is_staged(tmp_path):
    for kind in ("stream", "file"):
        found = format_of(save(tmp_path / "a.jsonl", PLAIN, kind))
        assert (found.name, found.tabular, found.direct) == ("arrow", True, False)
    path = save(tmp_path / "b", PLAIN, "file", compression="zstd")
    assert not format_of(path).direct
    assert pa.ipc.open_file(staged(path)).read_all().equals(PLAIN)


@pytest.mark.parametrize("length", [1000, 10_000])
def test_a_row_group_of_duplicates_counts_at_its_decoded_size(tmp_path, length):
    path = save(tmp_path / "a", pa.table({"text": ["x" * length] * 300}), "parquet")
    assert files.decoded_size(pq.read_metadata(path).row_group(0)) >= 300_000


@pytest.mark.parametrize("kind", ["parquet", "file", "stream"])
@pytest.mark.parametrize("missing", [1, 8, 5000])
def test_a_table_cut_short_is_damaged(tmp_path, kind, missing):
    path = save(tmp_path / "a", PLAIN, kind)
    with pytest.raises(DamagedSource):
        staged(saved(path, path.read_bytes()[:-missing]))


def test_slices_of_nested_views_and_dictionaries_of_views_are_staged(tmp_path):
    views = pa.array([f"{n:100}" for n in range(5000)], pa.string_view())
    lists = pa.ListArray.from_arrays(range(5001), views)
    table = pa.table({"lists": lists, "label": pa.DictionaryArray.from_arrays(range(5000), views)})
    data = staged(path := save(tmp_path / "a", table, "stream"))
    assert len(data) < 1.1 * path.stat().st_size
    assert pa.ipc.open_file(data).read_all().to_pylist() == table.to_pylist()


def test_a_large_dictionary_is_not_held_once_for_each_read(tmp_path):
    groups = ([f"category {group} {n % 30_000}" for n in range(100_000)] for group in "ab")
    labels = pa.chunked_array([pa.array(group).dictionary_encode() for group in groups])
    table = pa.table({"text": ["x" * 5000] + ["y"] * 199_999, "label": labels})
    path = save(tmp_path / "a", table, "parquet", row_group_size=100_000)
    # Only a process with a worker's allocator shows the gaps that freed dictionaries leave.
    code = (
        "import os, sys, psutil; from shardwise.infra.formats.tables.rechunk import rechunk\n"
        "process, used = psutil.Process(), []\n"
        "with open(os.devnull, 'wb') as sink:\n"
        "    rechunk(sys.argv[1], True, (), sink, lambda _: used.append(process.memory_info().rss))\n"
        "print(max(used) - used[0])"
    )
    growth = subprocess.check_output([sys.executable, "-c", code, path], env=os.environ | _WORKER_ENVIRONMENT)
    assert int(growth) < 40 << 20


def test_ordered_categories_that_differ_between_batches_are_joined_in_order(tmp_path):
    def batch(levels):
        level = pa.DictionaryArray.from_arrays([len(levels) - 1], levels, ordered=True)
        return pa.record_batch({"levels": pa.ListArray.from_arrays([0, 1], level)})

    table = pa.Table.from_batches([batch(["low", "mid"]), batch(["low", "mid", "high"])])
    found = pa.ipc.open_file(staged(save(tmp_path / "a", table, "stream"))).read_all()
    assert (found.schema, found.to_pylist()) == (table.schema, table.to_pylist())
    assert found["levels"].chunk(0).values.dictionary.to_pylist() == ["low", "mid", "high"]


def test_too_many_ordered_categories_for_the_index_type_are_explained(tmp_path):
    kind = pa.dictionary(pa.int8(), pa.string(), ordered=True)
    column = pa.chunked_array([pa.array([f"{part}{n}" for n in range(100)], kind) for part in "ab"])
    with pytest.raises(InputError, match=r"'label'.*int8"):
        staged(save(tmp_path / "a", pa.table({"label": column}), "stream"))


def test_a_full_disk_is_not_damage(tmp_path):
    class Full(WriteOnly):
        def write(self, data):
            raise OSError(errno.ENOSPC, "No space left on device")

    path = save(tmp_path / "a", PLAIN, "parquet")
    with pytest.raises(OSError, match="No space") as caught:
        stage(str(path), format_of(path), ReadOptions(), Full(), lambda size: None)
    assert caught.value.errno == errno.ENOSPC
