"""The recipe: every setting of a run, as one model."""

import itertools
import os
import re
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Field, PlainSerializer, field_validator, model_validator

from ...infra.formats.options import OutputFormat, ReadOptions
from ...infra.options import ONE_OR_MANY, Location, Options
from ...infra.sizes import Size
from ...infra.storage.addresses import refuse_secrets
from ...tasks.step import Step
from ...tasks.steps import Steps

_LONGEST_PATH = 4096


def _hide_password(url: str) -> str:
    return re.sub(r"(?i)(?<=password=)[^&]*", "***", re.sub(r"(://[^:/@]*:).*@", r"\1***@", url))


def _without_secrets(location: str) -> str:
    """Refuse an address with a secret, since a recipe is stored in the manifest and on Prefect servers."""
    refuse_secrets(location)
    return location


def _is_data(item: Any) -> bool:
    if isinstance(item, str):
        return len(item) > _LONGEST_PATH or ("\n" in item.strip() and not os.path.exists(item))
    return isinstance(item, dict | list) or hasattr(item, "column_names") or hasattr(item, "columns")


Address = Annotated[Location, AfterValidator(_without_secrets)]
Locations = Annotated[list[Address], ONE_OR_MANY]
Url = Annotated[str, Field(min_length=1), PlainSerializer(_hide_password)]


class Allow(Options):
    inputs: Locations = Field(
        [], description="Folders in which callers may choose inputs, beside the recipe's own."
    )
    outputs: Locations = Field([], description="Folders in which callers may choose an output.")


class Recipe(Options):
    """What to read, what to do to it, and where to put it."""

    inputs: Locations = Field(
        min_length=1,
        description="Files, folders or globs: local, or addresses such as s3://, hf:// and https://.",
    )
    output: Address = Field(description="The output folder.")
    references: Locations = Field(
        [],
        description="Files or outputs whose duplicates are removed from the inputs. They are not published.",
    )
    steps: Steps = Field(Steps.model_validate("exact,fuzzy"), description="The steps and their options.")
    text_field: Annotated[list[str], ONE_OR_MANY] = Field(
        [], description="The fields that hold the text, as dotted paths. Default: detected."
    )
    id_field: str = Field("id", min_length=1, description="The field that names a record in the audit.")
    output_format: OutputFormat | None = Field(
        None, description="Default: parquet if all inputs are, else jsonl."
    )
    read: ReadOptions = Field(ReadOptions(), description="How sources are read, and the limits.")
    memory: Size | None = Field(
        None, description="The budget of all processes. Default: 75% of what is free."
    )
    workers: int | None = Field(None, ge=1, description="Default: from the budget, the cores and the input.")
    shard_size: Size | None = Field(None, description="Bytes of work in a task. Default: from the input.")
    task_timeout: float = Field(
        300, gt=0, description="Seconds without progress after which a task is killed."
    )
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="Where kernels run.")
    scheduler: str | None = Field(None, description="The address of an existing Dask scheduler.")
    state_db: Url | None = Field(
        None, repr=False, description="A database URL. Default: SQLite in the output."
    )
    work_dir: Address | None = Field(None, description="Where cached work goes. Default: in the output.")
    keep_missing: bool = Field(
        False, description="Keep the published records of known sources that are no longer among the inputs."
    )
    forget_missing: bool = Field(False, description="Drop known sources that are no longer among the inputs.")
    allow: Allow = Field(Allow(), description="Where the callers of a served recipe may read and write.")

    @field_validator("inputs", "references", mode="before")
    @classmethod
    def _refuse_a_table(cls, given: Any) -> Any:
        """pydantic would take the names of a frame's columns, or its texts, for the names of files."""
        is_list = isinstance(given, list | tuple) or len(getattr(given, "shape", ())) == 1
        if any(map(_is_data, itertools.islice(given, 100) if is_list else [given])):
            raise ValueError(
                "expected the names of files, but got data. For a table in memory, use "
                "shardwise.flows.curate_table(data)"
            )
        return given

    @model_validator(mode="after")
    def _keep_or_forget(self) -> Self:
        if self.keep_missing and self.forget_missing:
            raise ValueError("keep_missing and forget_missing contradict each other. Turn one of them off.")
        return self

    def gpu_steps(self) -> list[Step]:
        """The steps whose kernels would run on a GPU."""
        wanted = {"cpu": [], "auto": ["preferred"], "cuda": ["preferred", "possible"]}[self.device]
        return [step for step in self.steps.chosen() if step.gpu in wanted]
