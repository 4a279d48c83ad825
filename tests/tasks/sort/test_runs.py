"""Sorted runs give back exactly the rows that were written, whatever the sizes of pieces and batches."""

import itertools
from collections import Counter

import numpy as np
import pytest

from shardwise.infra import storage
from shardwise.infra.shards import Job, SpanResult
from shardwise.tasks.sort.pieces import in_key_order, sorted_chunks
from shardwise.tasks.sort.runs import ALL_KEYS, WHOLE_KEY_ROWS, SortedRows, SortingWriter

ROW = np.dtype([("key", "<u8"), ("number", "<i8")])


def stored(tmp_path, rows, tasks, piece_bytes):
    results = []
    for n, part in enumerate(np.array_split(rows, tasks)):
        job = Job([], 0, str(tmp_path / str(n)))
        with SortingWriter(job, "rows", piece_bytes) as writer:
            for some in np.array_split(part, 7):
                writer.write(some)
        results.append(SpanResult(None, writer.pieces, job.folder, job.files))
    return SortedRows.of(ROW, results)


def random_rows(rng):
    rows = np.empty(rng.choice([0, 1, 500, 20_000]), ROW)
    # Neighbours at both ends of the key space, which a float or a signed integer would confuse.
    offsets = rng.integers(rng.choice([1, 5, 3000, 2**62]), size=len(rows), dtype=np.uint64)
    rows["key"], rows["number"] = np.where(offsets % 2, offsets, ~offsets), np.arange(len(rows))
    return np.sort(rows) if rng.random() < 0.2 else rows


@pytest.mark.parametrize("seed", range(40))
def test_any_range_of_keys_comes_back_whole_and_in_order(tmp_path, seed):
    rng = np.random.default_rng(seed)
    rows = random_rows(rng)
    found = stored(tmp_path, rows, rng.choice([1, 6]), rng.choice([1, 1 << 20]))
    cuts = sorted([0, ALL_KEYS, *(rng.choice(rows["key"], 3).tolist() if len(rows) else [])])
    batch_bytes = rng.choice([1, 50_000])
    for start, stop in itertools.pairwise(cuts):
        expected = sorted(row for row in rows.tolist() if start <= row[0] < stop)
        batches = [batch.tolist() for batch in found.batches(start, stop, batch_bytes)]
        for got in found.between(start, stop).tolist(), list(itertools.chain(*batches)):
            assert sorted(got) == expected
            assert [key for key, _ in got] == [key for key, _ in expected]
        assert all(a[-1][0] < b[0][0] for a, b in itertools.pairwise(batches))

        batches = [sorted(b.tolist()) for b in found.unsorted_batches(start, stop, batch_bytes, False)]
        assert sorted(itertools.chain(*batches)) == expected
        seen = Counter()
        for batch in batches:
            assert min(batch)[0] >= max(seen, default=0)
            assert batch[0][0] not in seen or seen[batch[0][0]] > WHOLE_KEY_ROWS
            seen.update(key for key, _ in batch)


def test_one_huge_key_need_not_fit_a_batch(tmp_path):
    found = stored(tmp_path, np.zeros(50_000, ROW), 5, 1 << 20)
    sizes = [batch.nbytes for batch in found.unsorted_batches(0, ALL_KEYS, 16_000, whole_keys=False)]
    assert sum(sizes) == found.size
    assert max(sizes) <= 2 * 16_000


def test_a_narrow_range_reads_only_the_blocks_around_it(tmp_path, monkeypatch):
    rows = np.zeros(200_000, ROW)
    rows["key"] = np.arange(len(rows))
    found, read, read_ranges = stored(tmp_path, rows, 1, 1 << 30), [], storage.read_ranges

    def counted(uri, starts, stops):
        read.append(sum(stops) - sum(starts))
        return read_ranges(uri, starts, stops)

    monkeypatch.setattr(storage, "read_ranges", counted)
    assert found.between(70_000, 70_010)["key"].tolist() == list(range(70_000, 70_010))
    assert len(read) == 2
    assert sum(read) < 20_000


@pytest.mark.parametrize("highest", [1, 50, 2**40, 2**64 - 4])
@pytest.mark.parametrize("count", [0, 1, 2, 1024, 1025])
def test_rows_are_put_in_order_even_if_their_keys_differ_only_in_the_lowest_bits(highest, count):
    rng, rows = np.random.default_rng(count), np.zeros(count, [("key", "<u8"), ("place", "<i8")])
    rows["key"] = rng.choice(rng.integers(highest, size=9, dtype=np.uint64), count)
    rows["key"] += rng.integers(4, size=count, dtype=np.uint64)
    rows["place"] = np.arange(count)
    in_chunks = [np.concatenate(list(sorted_chunks(rows, at_once))) for at_once in (1, 7, 300) if count]
    for ordered in in_key_order(rows), *in_chunks:
        assert ordered["key"].tolist() == sorted(rows["key"].tolist())
        assert sorted(ordered.tolist()) == sorted(rows.tolist())
