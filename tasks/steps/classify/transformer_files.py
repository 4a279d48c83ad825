"""The labels and the memory of a transformers classifier, read from its settings without importing torch."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from ....infra import storage
from ....infra.errors import InputError
from ....infra.shards import cache_key
from ...models.finding import Model, fetch_model
from .classifier import choose_label

_DEFAULT_TOKEN_LIMIT = 512  # It applies to a model that states no limit.
_NO_LIMIT = 10**9  # transformers spells a missing limit as a huge number.
# The memory of one text on a CPU, for each token and each dimension. It matters with a long context.
_BYTES_PER_ACTIVATION = 96


@dataclass(frozen=True)
class TransformerModel:
    files: Model
    output: int  # The position of the label among the model's outputs.
    function: Literal["softmax", "sigmoid", "none"]
    memory: int

    @property
    def name(self) -> str:
        return self.files.name

    def revision(self) -> str:
        """The hub's commit, or a hash of the files that can be loaded from the user's folder.

        Sizes and times would not do: fine-tunes of one model have equal sizes, and images reset all times.
        """
        if self.files.name != self.files.folder:
            return self.files.revision
        entries = sorted(Path(self.files.folder).iterdir())
        files = (entry for entry in entries if entry.is_file() and not entry.name.startswith("."))
        return cache_key([[file.name, storage.checksum(str(file))] for file in files])


def read_transformer(name: str, label: str | None) -> TransformerModel:
    files = fetch_model("classify", name)
    if not (config := _settings(files, "config.json")):
        raise InputError(
            f"classify.model: {files.name} has no config.json, so it is not a transformers classifier. "
            "For a fastText model, give the path of its .bin or .ftz file on this machine."
        )
    kinds = config.get("architectures") or []
    if kinds and not any("SequenceClassification" in kind for kind in kinds):
        raise InputError(f"classify.model: {files.name} is a {kinds[0]}, and not a sequence classifier.")
    # A configuration with the default two labels is saved without them.
    named = config.get("id2label") or {n: f"LABEL_{n}" for n in range(config.get("num_labels", 2))}
    labels = [str(named[n]) for n in sorted(named, key=int)]
    function: Literal["softmax", "sigmoid", "none"] = "softmax"
    if config.get("problem_type") == "multi_label_classification":
        function = "sigmoid"
    elif config.get("problem_type") == "regression" or len(labels) == 1:
        function = "none"
    tokenizer = _settings(files, "tokenizer_config.json")
    tokens = token_limit(tokenizer.get("model_max_length"), config.get("max_position_embeddings"))
    activations = tokens * config.get("hidden_size", 1024) * _BYTES_PER_ACTIVATION
    return TransformerModel(
        files, choose_label(files.name, labels, label), function, files.size + activations
    )


def token_limit(*stated: float | None) -> int:
    """The smallest real limit among those that a model and its tokenizer state."""
    limits = [limit for limit in stated if limit and 0 < limit < _NO_LIMIT]
    return int(min(limits, default=_DEFAULT_TOKEN_LIMIT))


def _settings(files: Model, name: str) -> dict[str, Any]:
    path = Path(files.folder, name)
    try:
        settings = json.loads(path.read_bytes()) if path.is_file() else {}
    except ValueError as error:
        raise InputError(f"classify.model: {path} is not valid JSON: {error}.") from None
    if not isinstance(settings, dict):
        raise InputError(f"classify.model: {path} does not hold a JSON object.")
    return settings
