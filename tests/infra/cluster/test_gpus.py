"""Which GPUs a run takes, and what that does to the budget."""

import random
import sys
from types import SimpleNamespace

import inline
import pytest
from corpora import write_jsonl

from shardwise.infra.budget import floor, plan_budget
from shardwise.infra.cluster import gpus
from shardwise.infra.errors import InputError
from shardwise.infra.sizes import MB

GB = 1000 * MB


@pytest.fixture(autouse=True)
def machine(stand_ins, monkeypatch):
    monkeypatch.setattr("shardwise.infra.budget.usable_cores", lambda: 16)


def plan(memory=64 * GB, required=False, workers=None, size=100 * GB, resident=0):
    warnings = []
    budget = plan_budget(memory, workers, None, size, resident)
    return gpus.with_gpus(budget, required, workers, size, warnings.append), warnings


@pytest.mark.parametrize(
    ("options", "workers", "taken"),
    [
        ({}, 16, ("0", "1")),
        ({"size": 1}, 2, ("0", "1")),
        ({"workers": 1}, 1, ("0",)),
        ({"workers": 5}, 5, ("0", "1")),
        ({"required": True}, 2, ("0", "1")),
        ({"required": True, "workers": 5}, 2, ("0", "1")),
    ],
)
def test_auto_keeps_a_worker_for_each_core_and_cuda_one_for_each_gpu(options, workers, taken):
    budget, warnings = plan(**options)
    assert (budget.workers, budget.gpus, budget.memory, warnings) == (workers, taken, 64 * GB, [])


@pytest.mark.parametrize(
    ("setting", "taken"),
    [("1", ("1",)), ("1, 0", ("1", "0")), ("0,7,1", ("0",)), ("GPU-1f", ("GPU-1f",)), ("", ()), ("-1", ())],
)
def test_only_visible_gpus_are_taken(monkeypatch, setting, taken):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", setting)
    assert plan()[0].gpus == taken


def test_all_workers_together_fit_the_budget(monkeypatch):
    rng, taken = random.Random(0), set()
    monkeypatch.setenv("STAND_IN_GPUS", "4")
    for _ in range(300):
        workers, resident = rng.choice([None, 1, 3, 9]), rng.choice([0, 700 * MB])
        memory = floor(workers or 1, resident) + rng.randrange(20 * GB)
        budget, warnings = plan(memory, False, workers, rng.choice([1, 100 * GB]), resident)
        alone = plan_budget(memory - len(budget.gpus) * gpus.GPU_RESIDENT, budget.workers, None, 1, resident)
        assert budget.worker_memory <= alone.worker_memory
        assert len(budget.gpus) <= budget.workers == (workers or budget.workers)
        assert bool(warnings) == (len(budget.gpus) < min(workers or 4, 4))
        taken.add(len(budget.gpus))
    assert taken == {0, 1, 2, 3, 4}


def test_a_small_budget_names_one_that_is_enough():
    with pytest.raises(InputError, match="room for 0 of 2 GPU workers") as raised:
        plan(2 * GB, required=True)
    enough = round(float(str(raised.value).split("--memory to ")[1].split("GB")[0]) * GB)
    assert plan(enough, required=True)[0].gpus == ("0", "1")
    budget, (warning,) = plan(enough - 200 * MB, required=True)
    assert (budget.gpus, budget.workers) == (("0",), 1)
    assert "room for 1 of 2" in warning


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (
            lambda patch: patch.setattr(gpus, "_PACKAGES", ["no_such_cuda"]),
            "needs no_such_cuda.*cuda13 extra",
        ),
        (lambda patch: patch.delenv("STAND_IN_GPUS"), "Driver Not Loaded.*nvidia-smi"),
        (lambda patch: patch.setenv("STAND_IN_GPUS", "0"), "driver sees none"),
        (lambda patch: patch.setenv("CUDA_VISIBLE_DEVICES", ""), "CUDA_VISIBLE_DEVICES hides"),
    ],
    ids=["extra", "driver", "none", "hidden"],
)
def test_without_a_gpu_cuda_is_refused_before_any_work_and_auto_is_quiet(monkeypatch, tmp_path, spoil, words):
    spoil(monkeypatch)
    monkeypatch.setattr(gpus, "_DRIVER_FILES", [])
    with pytest.raises(InputError, match=f"{words}.*--device cpu"):
        inline.curate([write_jsonl(tmp_path / "in.jsonl", ["a"])], tmp_path / "out", device="cuda")
    assert not (tmp_path / "out").exists()
    assert plan() == (plan_budget(64 * GB, None, None, 100 * GB), [])


def test_auto_mentions_a_gpu_that_only_lacks_the_extra(monkeypatch):
    monkeypatch.setattr(gpus, "_PACKAGES", ["no_such_cuda"])
    monkeypatch.setattr(gpus, "_DRIVER_FILES", [__file__])
    budget, (warning,) = plan()
    assert not budget.gpus
    assert "cuda13 extra, or with cuda12 for a V100" in warning


def test_auto_leaves_gpus_alone_when_no_step_prefers_one(monkeypatch, tmp_path):
    monkeypatch.setattr(gpus, "_usable", lambda *arguments: pytest.fail("looked for GPUs"))
    assert inline.curate([write_jsonl(tmp_path / "in.jsonl", ["a"])], tmp_path / "out").counts.kept == 1


def test_freeing_the_pools_reaches_arrays_that_only_a_cycle_holds_and_both_caches(monkeypatch):
    import cupy

    freed = []
    pool = SimpleNamespace(free_all_blocks=lambda: freed.append(("cupy", cupy.memory.used)))
    torch = SimpleNamespace(
        cuda=SimpleNamespace(empty_cache=lambda: freed.append(("torch", cupy.memory.used)))
    )
    monkeypatch.setattr(cupy, "get_default_memory_pool", lambda: pool, raising=False)
    monkeypatch.setitem(sys.modules, "torch", torch)
    cycle = [cupy.zeros(1000, "u1")]
    cycle.append(cycle)
    del cycle
    gpus.free_pools()
    assert freed == [("cupy", 0), ("torch", 0)]
