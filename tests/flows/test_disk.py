"""The estimate of disk space. The free space and the disks are pretended."""

import gzip
import re
import shutil
import tempfile
from types import SimpleNamespace

import inline
import pyarrow as pa
import pytest
from corpora import article, write_jsonl

from shardwise.flows import disk
from shardwise.flows.observer import Observer


def warnings(tmp_path, monkeypatch, source, free, **settings):
    """Each warning about a disk, with the stages that had begun by then. `free` is by folder name."""
    pool, found = inline.InlinePool(), []

    def name_of(folder):
        return next((name for name in free if str(folder).startswith(str(tmp_path / name))), "")

    class Watching(Observer):
        def warn(self, text):
            if "of disk" in text:
                found.append((text, {attempt.name.split()[0] for attempt in pool.attempts}))

    monkeypatch.setattr(shutil, "disk_usage", lambda f: SimpleNamespace(free=free.get(name_of(f), 10**12)))
    monkeypatch.setattr(disk, "_disk_of", name_of)
    inline.curate([source], tmp_path / "out", pool, Watching(), **{"steps": "exact", **settings})
    return found


@pytest.fixture
def source(tmp_path):
    """900 KB of text in 340 KB."""
    plain = write_jsonl(tmp_path / "a.jsonl", [article(n, 500) for n in range(225)])
    (packed := tmp_path / "a.jsonl.gz").write_bytes(gzip.compress(plain.read_bytes()))
    return packed


def test_a_compressed_source_runs_on_a_disk_that_could_not_hold_it_unpacked(tmp_path, monkeypatch, source):
    assert not warnings(tmp_path, monkeypatch, source, {"out": 600_000}, output_format="jsonl.zst")
    # Nothing is deleted here, so this is the most that the run held.
    monkeypatch.setattr("shardwise.infra.storage.remove_folder", lambda folder: None)
    inline.curate([source], out := tmp_path / "again", steps="exact", output_format="jsonl.zst")
    assert sum(f.stat().st_size for f in out.rglob("*") if not f.name.startswith("state.db")) < 700_000


def test_the_warning_comes_before_the_scan_and_before_any_copy(tmp_path, monkeypatch, source):
    ((text, begun),) = warnings(tmp_path, monkeypatch, source, {"out": 600_000}, shard_size="200KB")
    assert re.search(r"where 600KB is free \(\d+KB for copies of sources, .* 89\dKB for the output\)", text)
    assert begun == {"recognise", "survey"}
    assert not warnings(tmp_path, monkeypatch, source, {"out": 1}, shard_size="200KB")  # Nothing is new.


@pytest.mark.parametrize("small", ["out", "work"])
def test_the_output_must_fit_both_the_work_disk_and_its_own(tmp_path, monkeypatch, source, small):
    free = {"out": 10**9, "work": 10**9, small: 600_000}
    ((text, _),) = warnings(tmp_path, monkeypatch, source, free, work_dir=str(tmp_path / "work"))
    assert f"under {tmp_path / small}" in text


def test_a_compressed_table_is_warned_of_before_it_passes_through_the_temporary_folder(tmp_path, monkeypatch):
    table, sink = pa.table({"text": [*map(article, range(100))]}), pa.BufferOutputStream()
    with pa.ipc.new_stream(sink, table.schema) as writer:
        writer.write_table(table)
    (source := tmp_path / "a.arrow.gz").write_bytes(gzip.compress(sink.getvalue()))
    (tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "temporary"))
    ((text, begun),) = warnings(tmp_path, monkeypatch, source, {"temporary": 1000})
    assert "see TMPDIR" in text
    assert begun == {"recognise"}
