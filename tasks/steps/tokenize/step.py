"""The `tokenize` step: a Megatron pair of token files for each data file."""

import os
from typing import TYPE_CHECKING, Any

from pydantic import Field, field_validator

from ...step import Step

if TYPE_CHECKING:
    from .spec import TokenizerSpec


class Tokenize(Step):
    """Write the token ids of every kept record."""

    name = "tokenize"

    tokenizer: str = Field(min_length=1, description="A name on the hub, a tokenizer.json, or its folder.")
    eos: str | None = Field(
        None, min_length=1, description="The token that ends a document. Default: the tokenizer's own."
    )

    @field_validator("tokenizer", mode="before")
    @classmethod
    def _path_as_text(cls, given: Any) -> Any:
        return os.fspath(given) if isinstance(given, os.PathLike) else given

    @field_validator("eos", mode="before")
    @classmethod
    def _keep_brackets(cls, given: Any) -> Any:
        """YAML reads `[SEP]` as a list."""
        return f"[{given[0]}]" if isinstance(given, list) and len(given) == 1 else given

    def spec(self) -> "TokenizerSpec":
        """Fetch and check the tokenizer, without building it."""
        from .spec import read_spec

        return read_spec(self.tokenizer, self.eos)

    def resident(self) -> int:
        return self.spec().resident
