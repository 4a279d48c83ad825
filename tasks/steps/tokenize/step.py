"""The `tokenize` step: a Megatron pair of token files for each data file."""

from collections.abc import Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, field_validator

from ....infra.options import Location
from ....infra.shards import SpanResult
from ...step import CorpusStep, ExtraFiles, Needs, RunContext

if TYPE_CHECKING:
    from ...write.parts import Written
    from .spec import TokenizerSpec


class Tokenize(CorpusStep):
    """Write the token ids of every kept record."""

    name = "tokenize"
    stores_text = True
    reads_output = True
    caller_options = ("eos", "special_tokens", "mask")

    tokenizer: Location = Field(description="A name on the hub, a tokenizer.json, or its folder.")
    eos: str | None = Field(
        None, min_length=1, description="The token that ends a document. Default: the tokenizer's own."
    )
    special_tokens: Literal["text", "control"] = Field(
        "text", description="Whether special tokens that a record spells out stay text, or get their ids."
    )
    mask: Literal["assistant"] | None = Field(
        None, description="With `assistant`, also write a loss mask that covers the assistant's turns."
    )

    @field_validator("eos", mode="before")
    @classmethod
    def _keep_brackets(cls, given: Any) -> Any:
        """YAML reads `[SEP]` as a list."""
        return f"[{given[0]}]" if isinstance(given, list) and len(given) == 1 else given

    @cached_property
    def spec(self) -> "TokenizerSpec":
        from .spec import read_spec

        return read_spec(self.tokenizer, self.eos, control=self.special_tokens == "control", mask=self.mask)

    def removes(self) -> bool:
        return False

    def needs(self) -> Needs:
        # Where `join` must copy the ids and their masks, they are stored twice until publishing.
        return Needs(self.spec.resident, disk_per_byte=2 if self.mask else 1.5)

    def after_write(self, written: Sequence[SpanResult["Written"]], context: RunContext) -> ExtraFiles:
        from .counts import TokenCounts
        from .stages import tokens_stage

        results = context.run(tokens_stage(self.spec, written, context.output.uri, context.budget))
        counts = sum((result.value for result in results), TokenCounts())
        for warning in counts.warnings(self.spec.entry.chat_template):
            context.warn(warning)
        entry = self.spec.entry.model_copy(update=vars(counts))
        return ExtraFiles(results, {"tokenizer": entry})
