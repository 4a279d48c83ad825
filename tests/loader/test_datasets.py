import pickle
import random
import subprocess
import sys

import numpy as np
import psutil
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from corpora import article, write_jsonl
from inline import curate
from vocabularies import sequences

from shardwise.infra.output import offsets, writers
from shardwise.loader import InputError, Records, Tokens, Windows


@pytest.mark.parametrize("format", ["jsonl", "jsonl.gz", "jsonl.zst", "parquet"])
def test_records_of_every_format_in_any_order(tmp_path, monkeypatch, format):
    monkeypatch.setattr(writers, "FRAME_BYTES", 700)
    monkeypatch.setattr(writers, "ROW_GROUP_BYTES", 3000)
    monkeypatch.setattr(offsets, "_HELD", 2000)
    rng = random.Random(0)
    given = [
        {"id": 2**60 + n, "text": f"é\u2028{article(n, rng.choice([1, 5, 300]))}", "tags": ["a"] * (n % 3)}
        for n in range(200)
    ]
    source = write_jsonl(tmp_path / "in.jsonl", given + given[:20])
    manifest = curate(source, tmp_path / "out", steps="exact", output_format=format, shard_size="70KB")
    records, open_before = Records(tmp_path / "out"), psutil.Process().num_fds()
    assert len(manifest.data) > 2
    assert list(records) == [records[n] for n in range(len(records))] == given
    for count in (0, 1, 7, 300):
        indices = [rng.randrange(-200, 200) for _ in range(count)]
        assert records.__getitems__(indices) == [given[n] for n in indices]
    assert (records[-1], records[np.int32(3)], records[150:10:-7]) == (given[-1], given[3], given[150:10:-7])
    assert psutil.Process().num_fds() <= open_before


def test_a_large_batch_of_a_table_is_written_in_small_row_groups(tmp_path, monkeypatch):
    monkeypatch.setattr(writers, "ROW_GROUP_BYTES", 10_000)
    table = pa.table({"text": [article(n) for n in range(100)]})
    pq.write_table(table, tmp_path / "in.parquet")
    curate(tmp_path / "in.parquet", tmp_path / "out", steps={})
    assert pq.read_metadata(next(tmp_path.glob("out/data/*"))).num_row_groups >= 7
    assert list(Records(tmp_path / "out")) == table.to_pylist()


def test_indices_out_of_range(tokenized):
    records = Records(tokenized)
    for index in (103, -104, 2**70):
        with pytest.raises(IndexError):
            records[index]
    with pytest.raises(IndexError):
        records.__getitems__([0, 103])
    with pytest.raises(TypeError):
        records.__getitems__([0.5])


def test_tokens_are_those_of_the_files(tokenized):
    tokens, stored = Tokens(tokenized), sequences(tokenized)
    assert [ids.tolist() for ids in tokens] == [tokens[n].tolist() for n in range(len(tokens))] == stored
    assert [ids.tolist() for ids in tokens[::-9]] == stored[::-9]
    assert (tokens[0].dtype, tokens[0].flags.writeable) == (np.int64, True)


@pytest.mark.parametrize("length", [1, 7, 512, 15_000, 10**6])
def test_windows_pack_documents_end_to_end_across_files(tokenized, length):
    flat = [id for ids in sequences(tokenized) for id in ids]
    packed = [flat[start : start + length] for start in range(0, len(flat) - length + 1, length)]
    windows = Windows(Tokens(tokenized), length=length)
    assert [ids.tolist() for ids in windows] == packed
    assert [ids.tolist() for ids in windows[::-3]] == packed[::-3]


def test_a_data_set_stays_with_the_manifest_that_it_opened(tmp_path):
    write_jsonl(tmp_path / "in/a.jsonl", ["one", "two"])
    curate(tmp_path / "in", tmp_path / "out", steps={})
    pickled = pickle.dumps(Records(tmp_path / "out"))
    write_jsonl(tmp_path / "in/b.jsonl", ["three"])
    curate(tmp_path / "in", tmp_path / "out", steps={})
    assert [record["text"] for record in pickle.loads(pickled)] == ["one", "two"]
    write_jsonl(tmp_path / "in/a.jsonl", ["uno", "dos!"])
    curate(tmp_path / "in", tmp_path / "out", steps={})
    with pytest.raises(InputError, match="open the data set again"):
        pickle.loads(pickled)[0]


def test_an_empty_output_has_no_records_and_one_without_tokens_is_refused(tmp_path):
    curate(write_jsonl(tmp_path / "in.jsonl", []), tmp_path / "out", steps={})
    assert list(Records(tmp_path / "out")) == []
    with pytest.raises(InputError, match="tokenize step"):
        Tokens(tmp_path / "out")


def test_the_loader_imports_nothing_heavy(tokenized):
    code = f"""
import sys
from shardwise.loader import *
Mixture({{"a": Denoising(Windows(Tokens({str(tokenized)!r}), 8), 0)}}, 2)[0]
Mixture({{"a": {str(tokenized)!r}}}, 2)[0]
Packed(Tokens({str(tokenized)!r}))[0]
print(*sys.modules)"""
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    heavy = {"prefect", "dask", "distributed", "numba", "torch", "sqlalchemy", "tokenizers", "pandas"}
    assert not heavy & set(loaded.split())
