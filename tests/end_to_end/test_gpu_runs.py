"""The real command, with stand-in GPUs and with real ones."""

import json

import inline
import numpy as np
import pytest
from corpora import mixed_texts, removed, result, write_jsonl

from shardwise.tasks.step import check_gpu
from shardwise.tasks.steps import Exact, Fuzzy, Semantic


@pytest.fixture
def source(tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", mixed_texts(400))
    inline.curate([source], tmp_path / "cpu")
    return source


def test_a_device_that_runs_out_of_memory_gets_smaller_shards(stand_ins, shardwise, source, tmp_path):
    shardwise.environment |= {"STAND_IN_FAULT": "crowded", "STAND_IN_GPUS": "1"}
    printed = shardwise("run", source, "-o", "gpu", "--device", "cuda", "--memory", "6GB")
    assert "1 with a GPU" in printed
    assert "scan: out of memory (cupy.OutOfMemoryError" in printed
    assert json.loads((tmp_path / "gpu/manifest.json").read_bytes())["run"]["splits"] >= 1
    assert result(tmp_path / "gpu") == result(tmp_path / "cpu")


@pytest.fixture
def vectors(tmp_path):
    """Arguments for a run of `semantic` on ready vectors, whose CPU result is in `cpu`."""
    rows = np.random.default_rng(0).normal(size=(600, 5)).tolist()
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": str(row), "vector": row} for row in rows])
    inline.curate([source], tmp_path / "cpu", steps={"semantic": {"embedding_field": "vector"}}, device="cpu")
    assert removed(tmp_path / "cpu")
    return source, "-o", "gpu", "--steps", "semantic", "--set", "semantic.embedding_field=vector"


def test_auto_finishes_on_the_cpu_when_torch_cannot_use_the_gpu(stand_ins, shardwise, vectors, tmp_path):
    shardwise.environment["CUDA_VISIBLE_DEVICES"] = "GPU-of-no-machine"
    printed = " ".join(shardwise("run", *vectors, "--memory", "6GB").split())
    assert printed.count("failed its probe") == 1
    assert "falling back" in printed
    assert result(tmp_path / "gpu") == result(tmp_path / "cpu")


def test_only_semantic_stages_ask_for_a_gpu(vectors, tmp_path):
    class Pool(inline.InlinePool):
        def idle_workers(self, prefers_gpu):
            self.wish = prefers_gpu
            return super().idle_workers(prefers_gpu)

        def submit(self, worker, attempt):
            wishes[attempt.name.split()[0]] = self.wish
            super().submit(worker, attempt)

    wishes, steps = {}, {"fuzzy": {}, "semantic": {"embedding_field": "vector"}}
    inline.curate([vectors[0]], tmp_path / "out", Pool(), steps=steps, device="cpu")
    assert wishes["semantic-compare"]
    assert {name.split("-")[0] for name, wish in wishes.items() if wish} == {"semantic"}


def test_cuda_without_a_gpu_exits_2(shardwise, source):
    shardwise.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert "use --device cpu" in " ".join(
        shardwise("run", source, "-o", "gpu", "--device", "cuda", status=2).split()
    )


@pytest.mark.gpu
def test_a_real_gpu_passes_the_probe(rapids):
    check_gpu([Exact(), Fuzzy(), Semantic()])


@pytest.mark.gpu
def test_real_gpus_give_the_output_of_the_cpu(rapids, shardwise, source, tmp_path):
    assert "with a GPU" in shardwise("run", source, "-o", "gpu", "--device", "cuda", "--shard-size", "50KB")
    assert result(tmp_path / "gpu") == result(tmp_path / "cpu")


@pytest.mark.gpu
def test_auto_runs_semantic_on_real_gpus(rapids, shardwise, vectors, tmp_path):
    printed = " ".join(shardwise("run", *vectors).split())
    assert "with a GPU" in printed
    assert "falling back" not in printed
    assert twins(tmp_path / "gpu") == twins(tmp_path / "cpu")


def twins(out):
    return [(row["record"], row["twin_record"]) for row in removed(out)]
