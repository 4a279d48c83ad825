import subprocess
import sys
from collections import defaultdict

import inline
import numpy as np
import pytest
from corpora import article, mixed_texts, result, write_jsonl

from shardwise.tasks.match.grouping import ENTRY, group


@pytest.fixture(params=["stand_ins", pytest.param("rapids", marks=pytest.mark.gpu)])
def frames(request):
    """Dask DataFrames on pandas, or on cuDF."""
    request.getfixturevalue(request.param)


def listed(keys, records, sizes):
    assert (keys.dtype, records.dtype, sizes.dtype, sizes.sum()) == (
        np.uint64,
        np.int64,
        np.int64,
        len(records),
    )
    members = np.split(records, np.cumsum(sizes))[:-1]
    return [(key, sorted(some.tolist())) for key, some in zip(keys.tolist(), members, strict=True)]


@pytest.mark.parametrize(
    ("count", "distinct"), [(0, 1), (1, 1), (300, 1), (20, 10**5), (5000, 40), (5000, 6000)]
)
def test_frames_and_numpy_find_the_same_groups(frames, count, distinct):
    rng, entries = np.random.default_rng(count), np.empty(count, ENTRY)
    # Neighbours at both ends of the key space, which a float or a signed integer would confuse.
    offsets = rng.integers(distinct, size=count, dtype=np.uint64)
    entries["key"] = np.where(offsets % 2, offsets, ~offsets)
    entries["record"] = rng.permutation(count) + 2**40
    members = defaultdict(list)
    for key, record in sorted(entries.tolist()):
        members[key].append(record)
    expected = [(key, records) for key, records in members.items() if len(records) > 1]
    parts = np.array_split(entries, 3)
    assert listed(*group(parts, "cuda")) == listed(*group(parts, "cpu")) == expected


def test_a_run_on_the_device_gives_the_same_output_and_shares_its_cache(frames, tmp_path):
    crowd = [f"{article('crowd')} {n}" for n in range(150)]
    source = write_jsonl(tmp_path / "in.jsonl", [*mixed_texts(300), *crowd, "cafe\u0301 " * 20, "café " * 20])
    inline.curate([source], tmp_path / "cpu")
    inline.curate([source], tmp_path / "gpu", inline.InlinePool(device="cuda"), shard_size="100KB")
    assert result(tmp_path / "gpu") == result(tmp_path / "cpu")

    steps = {"exact": {}, "fuzzy": {"threshold": 0.6}}
    assert inline.curate([source], tmp_path / "gpu", steps=steps).run.bytes_scanned == 0
    inline.curate([source], tmp_path / "cpu", steps=steps)
    assert result(tmp_path / "gpu") == result(tmp_path / "cpu")


def test_the_cpu_path_imports_no_data_frames_or_device_libraries():
    script = (
        "import sys, numpy\n"
        "from shardwise.flows import launch\n"
        "from shardwise.tasks.match import duplicates, grouping\n"
        "from shardwise.tasks.kernels.dedup import minhash_cuda\n"
        "grouping.group([numpy.zeros(2, grouping.ENTRY)], 'cpu')\n"
        "print({'pandas', 'dask.dataframe', 'cupy', 'cudf', 'torch', 'pynvml'} & sys.modules.keys())\n"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"
