"""The `semantic` step: cosine similarity of embeddings."""

import importlib.metadata
import importlib.util
import sys
from typing import ClassVar

from pydantic import Field

from ....infra.errors import InputError
from ....infra.sizes import MB
from ...step import Step
from .model import INSTALL, find_model

_CPU_TORCH = 220 * MB
_CUDA_TORCH = 500 * MB
_TRANSFORMERS = 350 * MB
# A model takes thousands of times longer over a byte than the scan does.
_EMBEDDING_EFFORT = 64


class Semantic(Step):
    """Remove records that mean nearly the same as an earlier one."""

    name = "semantic"
    reason: ClassVar[str] = "similar meaning"

    threshold: float = Field(0.95, gt=0, le=1, description="The cosine similarity that makes a duplicate.")
    model: str = Field(
        "sentence-transformers/all-MiniLM-L6-v2",
        min_length=1,
        description="A sentence-transformers model: its hub name or its folder.",
    )
    embedding_field: str | None = Field(
        None, min_length=1, description="A field that holds ready vectors, to use instead of the model."
    )
    clusters: int | None = Field(
        None, ge=1, description="1 compares all pairs; more is quicker. Default: from the number of records."
    )
    overlap: int = Field(
        6, ge=1, le=32, description="The most clusters that a record near their borders joins."
    )
    windows: int = Field(8, ge=2, le=256, description="The most parts of a long text that the model sees.")

    def resident(self) -> int:
        """Called before any work, so this is also where a missing extra or model is refused."""
        for package in ["torch"] if self.embedding_field else ["torch", "sentence_transformers"]:
            if importlib.util.find_spec(package) is None:
                raise InputError(f"The semantic step needs {package}, which is not installed. {INSTALL}")
        cpu_only = sys.platform != "linux" or importlib.metadata.version("torch").endswith("+cpu")
        torch = _CPU_TORCH if cpu_only else _CUDA_TORCH
        return torch if self.embedding_field else torch + _TRANSFORMERS + find_model(self.model).size

    def effort(self) -> int:
        return 1 if self.embedding_field else _EMBEDDING_EFFORT
