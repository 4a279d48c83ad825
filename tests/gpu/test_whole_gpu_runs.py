"""The real command, with stand-in GPUs and with real ones."""

import json

import inline
import pytest
from corpora import mixed_texts, result, write_jsonl

from shardwise.tasks.probe import probe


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


def test_cuda_without_a_gpu_exits_2(shardwise, source):
    shardwise.environment["CUDA_VISIBLE_DEVICES"] = ""
    assert "use --device cpu" in " ".join(
        shardwise("run", source, "-o", "gpu", "--device", "cuda", status=2).split()
    )


@pytest.mark.gpu
def test_a_real_gpu_passes_the_probe(rapids):
    probe(["exact", "fuzzy"])


@pytest.mark.gpu
def test_real_gpus_give_the_output_of_the_cpu(rapids, shardwise, source, tmp_path):
    assert "with a GPU" in shardwise("run", source, "-o", "gpu", "--device", "cuda", "--shard-size", "50KB")
    assert result(tmp_path / "gpu") == result(tmp_path / "cpu")
