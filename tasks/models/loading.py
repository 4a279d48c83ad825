"""Clear errors for what can go wrong when a worker loads a model."""

import contextlib
from collections.abc import Iterator

from ...infra.errors import InputError
from .finding import INSTALL


@contextlib.contextmanager
def importing(step: str) -> Iterator[None]:
    try:
        yield
    except ImportError as error:  # For example, `tokenizers` may be too new for transformers.
        cause = str(error).strip().partition("\n")[0]
        raise InputError(f"The {step} step cannot load its libraries: {cause} {INSTALL}") from None


@contextlib.contextmanager
def loading(step: str, library: str, name: str) -> Iterator[None]:
    """Turn a failure to load the model into an `InputError`. Lack of memory is left to the shard loop."""
    try:
        yield
    except Exception as error:
        if isinstance(error, MemoryError) or "allocate memory" in str(error):
            raise
        raise InputError(f"{step}.model: {library} cannot load {name}: {str(error).strip()[:500]}") from None
