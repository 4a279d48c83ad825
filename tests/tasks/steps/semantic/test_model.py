"""The memory that a model is given, and its probe."""

import numpy as np
import pytest
import torch
from safetensors.torch import save_file

from shardwise.tasks.steps.semantic import encoder
from shardwise.tasks.steps.semantic.gpu_checks import model_agrees
from shardwise.tasks.steps.semantic.model import find_model


@pytest.mark.parametrize(
    ("name", "save"), [("model.safetensors", save_file), ("pytorch_model.bin", torch.save)]
)
@pytest.mark.parametrize(("dtype", "each"), [(torch.float32, 4), (torch.float16, 6), (torch.bfloat16, 6)])
def test_memory_follows_the_parameters_which_become_float32(tmp_path, name, save, dtype, each):
    (tmp_path / "config.json").write_text("{}")
    save({"a": torch.zeros(500, 1000, dtype=dtype), "b": torch.zeros(500_000, dtype=dtype)}, tmp_path / name)
    assert find_model(str(tmp_path)).size == pytest.approx(each * 1_000_000, rel=0.01)


@pytest.mark.parametrize("noise", [0, 0.1])
def test_the_probe_compares_the_devices_vectors_with_the_cpus(model, monkeypatch, noise):
    class OnDevice(encoder.Encoder):
        def encode(self, *arguments):
            return super().encode(*arguments) + np.float32(noise)

    monkeypatch.setattr(encoder, "encoder_of", lambda model, device: OnDevice(model, "cpu"))
    assert model_agrees(find_model(model), "cuda") == (not noise)
