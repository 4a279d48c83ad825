"""At a fixed shard size, the reads of a whole run grow no faster than its records."""

from inline import InlinePool, curate
from s3_requests import corpus

from shardwise.infra import storage


def test_ten_times_the_records_take_at_most_twelve_times_the_reads_and_bytes(tmp_path, monkeypatch):
    sizes, read_ranges = [], storage.read_ranges

    def counted(uri, starts, stops):
        sizes.extend(stop - start for start, stop in zip(starts, stops, strict=True))
        return read_ranges(uri, starts, stops)

    def cost(records):
        (source := tmp_path / f"{records}.jsonl").write_bytes(corpus(records, 30))
        sizes.clear()
        curate([source], tmp_path / f"out-{records}", pool := InlinePool(), shard_size="100KB")
        assert len(pool.ran("fuzzy-bucket")) >= records / 500
        return len(sizes), sum(sizes)

    monkeypatch.setattr(storage, "read_ranges", counted)
    (few_reads, few_bytes), (reads, size) = cost(3000), cost(30_000)
    assert reads <= 12 * few_reads
    assert size <= 12 * few_bytes
