"""Settings for reading sources: the `read` section of a recipe."""

from typing import Literal

from pydantic import Field

from ..options import Options
from ..sizes import MB, Size

FormatName = Literal["jsonl", "json", "csv", "text", "wet", "parquet", "arrow"]
OutputFormat = Literal["jsonl", "jsonl.gz", "jsonl.zst", "parquet"]


class ReadOptions(Options):
    format: FormatName | None = Field(None, description="Read every source as this. Default: detected.")
    max_record_size: Size = Field(256 * MB, description="Larger records are rejected unread.")
    max_depth: int = Field(100, ge=1, le=500, description="Records nested deeper are rejected.")
    max_rejected: float = Field(
        0.1, ge=0, le=1, description="The share of rejected records past which the run fails."
    )
    skip_damaged: bool = Field(False, description="Leave out damaged sources instead of failing.")
