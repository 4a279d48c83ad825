"""The probe of the torch kernels, on a stand-in device: the CPU, in a GPU's half precision."""

import pytest
import torch

from shardwise.infra.errors import ShardwiseError
from shardwise.tasks.kernels.vectors.tiles import Tiling
from shardwise.tasks.step import check_gpu
from shardwise.tasks.steps import Semantic


def use(monkeypatch, kind):
    of = Tiling.of
    stand_in = kind("cpu", 64, 128, torch.float16)
    monkeypatch.setattr(Tiling, "of", lambda device: stand_in if device == "cuda" else of(device))


def test_half_precision_tiles_pass(monkeypatch):
    use(monkeypatch, Tiling)
    check_gpu([Semantic(embedding_field="vector")])


def test_a_device_that_rechecks_in_less_than_float32_fails(monkeypatch):
    class Rounding(Tiling):
        def load(self, vectors):
            loaded = super().load(vectors)
            return loaded.half().float() if loaded.is_floating_point() else loaded

    use(monkeypatch, Rounding)
    with pytest.raises(ShardwiseError, match="similarity kernel disagrees"):
        check_gpu([Semantic(embedding_field="vector")])


def test_a_device_that_ranks_wrongly_fails(monkeypatch):
    topk = torch.Tensor.topk
    use(monkeypatch, Tiling)
    monkeypatch.setattr(
        torch.Tensor,
        "topk",
        lambda scores, count, **options: topk(
            scores, count, largest=scores.dtype != torch.float16, **options
        ),
    )
    with pytest.raises(ShardwiseError, match="k-means kernel disagrees"):
        check_gpu([Semantic(embedding_field="vector")])
