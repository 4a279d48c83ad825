import random

import pytest

from shardwise.flows.engine.coverage import Coverage
from shardwise.infra.shards import Extent, ShardResult, Stage
from shardwise.infra.state.ledger import Finished


def finished(number, shard):
    spans = [(span.extent.key, span.start, span.stop) for span in shard.spans]
    return Finished(number, spans, ShardResult(f"folder-{number}", {}, [{"value": None} for _ in spans]))


def units(spans):
    return [(span.extent.key, at) for span in spans for at in range(span.start, span.stop)]


@pytest.mark.parametrize("reuse_whole_shard_only", [False, True])
@pytest.mark.parametrize("seed", range(50))
def test_reused_and_new_work_cover_everything_exactly_once(seed, reuse_whole_shard_only):
    rng = random.Random(seed)
    lengths = [rng.choice([0, 1, 5, 200]) for _ in range(8)]
    extents = [Extent(str(n), str(n), length, 10 * length) for n, length in enumerate(lengths)]
    earlier = []
    for _ in range(3):  # runs with other sources and shard sizes, each stopped part-way
        stage = Stage(
            "s",
            [extent for extent in extents if rng.random() < 0.8],
            None,
            reuse_whole_shard_only=reuse_whole_shard_only,
        )
        shards = Coverage(stage).plan_shards(rng.choice([7, 300, 5000]))
        earlier += [shard for shard in shards if rng.random() < 0.5]
    stage = Stage(
        "s",
        [extent for extent in extents if rng.random() < 0.9],
        None,
        reuse_whole_shard_only=reuse_whole_shard_only,
    )

    coverage = Coverage(stage)
    everything = units(coverage.gaps())
    for n, shard in enumerate(earlier):
        coverage.reuse(finished(n, shard))
    coverage.drop([shard for shard in coverage.results.shards if rng.random() < 0.2])
    new = coverage.plan_shards(300)

    assert everything == [(extent.key, at) for extent in stage.extents for at in range(extent.length)]
    folders = [result.folder for result in coverage.results.shards.values()]
    results = list(coverage.results)
    groups = [[result.span for result in results if result.folder == folder] for folder in folders]
    groups += [shard.spans for shard in new]
    assert sorted(unit for spans in groups for unit in units(spans)) == everything
    assert all(shard.size <= 310 for shard in new)
    for held in map(units, groups) if reuse_whole_shard_only else ():
        assert held == everything[everything.index(held[0]) :][: len(held)]
