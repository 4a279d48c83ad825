import numpy as np
import pytest

from shardwise.infra.storage import arrays
from shardwise.infra.storage.arrays import Column, Rows

ROW = np.dtype([("key", "<i8"), ("value", "<i8")])


def sorted_rows(rng, count):
    rows = np.zeros(count, ROW)
    rows["key"], rows["value"] = np.sort(rng.integers(0, 300, count)), rng.integers(0, 1 << 60, count)
    return rows


def stored(folder, rows, rng):
    """Spread over several files, each of which starts with rows that are not the column's."""
    folder.mkdir(exist_ok=True)
    parts = []
    for n, part in enumerate(np.split(rows, np.sort(rng.integers(0, len(rows) + 1, 4)))):
        (folder / str(n)).write_bytes(bytes(n * ROW.itemsize) + part.tobytes())
        parts.append(Rows(str(folder / str(n)), n, len(part)))
    return Column(ROW, parts)


@pytest.mark.parametrize("seed", range(10))
def test_a_column_reads_like_the_array(tmp_path, monkeypatch, seed):
    monkeypatch.setattr(arrays, "_GATHER_BYTES", 20_000)
    rng = np.random.default_rng(seed)
    rows = sorted_rows(rng, int(rng.choice([1, 50, 20_000])))
    column = stored(tmp_path, rows, rng)
    start, stop = sorted(rng.integers(0, len(rows) + 5, 2).tolist())
    least = int(rng.integers(0, 320))
    some = np.flatnonzero(rng.random(len(rows)) < rng.choice([0.001, 0.5]))

    assert np.array_equal(column.read(start, stop), rows[start:stop])
    assert np.array_equal(column.take(some), rows[some])
    assert column.search("key", least) == np.count_nonzero(rows["key"] < least)
