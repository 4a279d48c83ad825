import pytest

from shardwise.infra import budget
from shardwise.infra.errors import InputError
from shardwise.infra.sizes import MB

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
