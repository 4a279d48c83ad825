"""Finding an embedding model before any work starts, without importing torch."""

from pathlib import Path

from ....infra.errors import InputError
from ...models.finding import Model, fetch_model


def find_model(name: str) -> Model:
    # A bare name is short for one of the library's own models, or is an old model with no owner.
    model = fetch_model("semantic", name, owner="sentence-transformers", nested=True)
    if not any(Path(model.folder, file).is_file() for file in ("modules.json", "config.json")):
        raise InputError(
            f"semantic.model: {model.name} has neither modules.json nor config.json, "
            "so it is not a model that sentence-transformers can load."
        )
    return model
