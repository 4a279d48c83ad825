"""The audit names each twin rightly, whether `write` looks it up or gets it through sorted files."""

import json
import random

import pytest
from corpora import removed
from inline import InlinePool, curate

from shardwise.infra.budget import Budget


@pytest.mark.parametrize("seed", range(3))
def test_twins_with_any_ids_are_named_alike_in_few_shards_and_in_many(tmp_path, monkeypatch, seed):
    rng, expected, first = random.Random(seed), [], {}
    for source in (tmp_path / f"in/{name}.jsonl" for name in "abc"):
        records = []
        for line in range(1, 301):
            name = rng.choice([None, f"{line}", "x" * 27, "y" * 54, "é漢" * rng.randrange(1, 200)])
            records.append({"text": f"text {rng.randrange(400)}"} | ({"id": name} if name else {}))
            place = name or f"{source}:{line}", str(source), line
            if (twin := first.setdefault(records[-1]["text"], place)) != place:
                expected.append((*place, *twin))
        source.parent.mkdir(exist_ok=True)
        source.write_text("".join(json.dumps(record) + "\n" for record in records))

    monkeypatch.setattr(Budget, "array_bytes", 8000)
    for shard_size, is_sorted in (None, False), (4000, True):
        out = tmp_path / f"out-{shard_size}"
        curate([tmp_path / "in"], out, pool := InlinePool(), steps="exact", shard_size=shard_size)
        columns = "id", "source", "record", "twin_id", "twin_source", "twin_record"
        assert [tuple(row[name] for name in columns) for row in removed(out)] == expected
        assert bool(pool.ran("twins-name")) == is_sorted
