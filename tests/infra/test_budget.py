import random
import re

import pytest

from shardwise.infra import budget
from shardwise.infra.errors import InputError
from shardwise.infra.sizes import MB, format_at_least, format_at_most, parse_size

GB = 1000 * MB


def machine(root, files):
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(f"{content}\n")
    return root


def test_a_limit_on_a_parent_group_counts_and_its_file_cache_is_free(tmp_path):
    files = {
        "proc/self/cgroup": "0::/pod/box",
        "sys/fs/cgroup/pod/box/memory.max": "max",
        "sys/fs/cgroup/pod/box/cpu.max": "max 100000",
        "sys/fs/cgroup/pod/memory.max": 5000,
        "sys/fs/cgroup/pod/memory.current": 3000,
        "sys/fs/cgroup/pod/memory.stat": "anon 2000\nactive_file 300\ninactive_file 700",
        "sys/fs/cgroup/pod/cpu.max": "50000 100000",
    }
    assert budget.free_memory(machine(tmp_path, files)) == 3000
    assert budget.usable_cores(tmp_path) == 1


def test_version_1_groups_count_too(tmp_path):
    files = {
        "proc/self/cgroup": "4:memory:/docker/abc\n3:cpu,cpuacct:/docker/abc",
        "sys/fs/cgroup/memory/memory.limit_in_bytes": 5000,
        "sys/fs/cgroup/memory/memory.usage_in_bytes": 1000,
        "sys/fs/cgroup/memory/memory.stat": "total_inactive_file 500",
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": 100000,
        "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": 100000,
    }
    assert budget.free_memory(machine(tmp_path, files)) == 4500
    assert budget.usable_cores(tmp_path) == 1


def test_the_default_is_three_quarters_of_what_is_free(monkeypatch):
    monkeypatch.setattr(budget, "free_memory", lambda: 8 * GB)
    assert budget.plan_budget(None, None, None, GB).memory == 6 * GB


@pytest.mark.parametrize("resident", [0, 500 * MB])
@pytest.mark.parametrize("memory", [2 * GB, 3 * GB, 16 * GB, 500 * GB])
def test_workers_fit_the_budget_however_many_cores_there_are(monkeypatch, memory, resident):
    monkeypatch.setattr(budget, "usable_cores", lambda: 128)
    planned = budget.plan_budget(memory, None, None, 1000 * GB, resident)
    assert budget.floor(planned.workers, resident) <= memory
    assert planned.workers * planned.worker_memory < memory
    assert resident + 4 * planned.array_bytes < planned.worker_memory


def test_a_small_input_gets_one_worker():
    assert budget.plan_budget(64 * GB, None, None, MB).workers == 1


def test_the_floor_itself_is_enough():
    assert budget.plan_budget(budget.floor(1), None, None, GB).workers == 1
    with pytest.raises(InputError, match="below the floor"):
        budget.plan_budget(budget.floor(1) - 1, None, None, GB)


def floor_named(*arguments, **options):
    with pytest.raises(InputError, match="below the floor") as raised:
        budget.plan_budget(*arguments, **options)
    given, named = re.search(r"is (\S+), below the floor of (\S+)", str(raised.value)).groups()
    assert parse_size(given) < parse_size(named)
    return parse_size(named)


@pytest.mark.parametrize("resident", [90_400_000, 90_000_000, 1, 9_400 * MB])
@pytest.mark.parametrize("workers", [None, 3])
def test_the_floor_that_is_named_is_accepted(resident, workers):
    named = floor_named(budget.floor(workers or 1, resident) - 1, workers, None, GB, resident)
    assert budget.plan_budget(named, workers, None, GB, resident).memory == named


def test_sizes_are_rounded_the_way_that_their_advice_needs():
    rng = random.Random(0)
    for size in (rng.randrange(10 ** rng.randrange(1, 15)) for _ in range(2000)):
        assert size * 0.9 <= parse_size(format_at_most(size)) <= size
        assert size <= parse_size(format_at_least(size)) <= size * 1.1
    assert {format_at_least(1090 * MB), format_at_most(1090 * MB)} == {"1.09GB"}


def test_files_take_their_memory_from_the_workers_and_then_raise_the_floor():
    def files(count):
        return budget.FileList(count, 35 * count)

    usual = budget.plan_budget(GB, None, None, GB)
    assert budget.plan_budget(GB, None, None, GB, files=files(23_000)) == usual
    squeezed = budget.plan_budget(GB, None, None, GB, files=files(200_000))
    assert 0 < squeezed.driver == usual.worker_memory - squeezed.worker_memory

    named = floor_named(GB, None, None, GB, files=files(3_000_000))
    planned = budget.plan_budget(named, None, None, GB, files=files(3_000_000))
    assert named < 6 * GB
    assert planned.driver > 900 * MB
    assert planned.worker_memory - planned.resident >= 315 * MB
