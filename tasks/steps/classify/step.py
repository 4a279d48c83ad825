"""The `classify` step: a model's score for each record."""

import os
from collections.abc import Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal

from pydantic import Field, field_validator

from ....infra.errors import InputError
from ....infra.options import Location
from ....infra.sizes import counted
from ...models.finding import TRANSFORMER_EFFORT, looks_like_path, require_libraries
from ...step import CorpusStep, Needs, RunContext
from .fasttext_file import LONGEST_TEXT, FastTextModel, read_fasttext
from .transformer_files import TransformerModel, read_transformer

if TYPE_CHECKING:
    from ...scan.corpus import Corpus
    from ...scan.decisions import Decisions

_FASTTEXT_EFFORT = 8
_SCORE_BYTES = 4


class Classify(CorpusStep):
    """Add a classifier's score to each record, and remove the records that score too low."""

    name = "classify"
    caller_options = ("label", "min_score", "column")
    verbatim_options = ("label", "column")
    taken_field_advice = "Set classify.column to another name."

    model: Location = Field(
        description="A fastText file (.bin or .ftz), or a transformers classifier's hub name or folder."
    )
    label: str | None = Field(
        None, min_length=1, description="The label whose probability is the score, if there are several."
    )
    min_score: float | None = Field(
        None, allow_inf_nan=False, description="Records that score less are removed. Default: none are."
    )
    column: str = Field("score", min_length=1, description="The field that gets the score.")

    @field_validator("label", mode="before")
    @classmethod
    def _read_label(cls, given: Any) -> Any:
        if isinstance(given, bool):
            raise ValueError("put the label in quotes, since YAML reads yes, no, true and false as switches")
        return str(given) if isinstance(given, int) else given

    @property
    def gpu(self) -> Literal["never", "preferred"]:  # type: ignore[override]
        return "never" if self._is_fasttext else "preferred"

    def adds(self) -> Mapping[str, type]:
        return {self.column: float}

    def removes(self) -> bool:
        return self.min_score is not None

    def needs(self) -> Needs:
        if self._is_fasttext:
            return Needs(self._model.memory, _FASTTEXT_EFFORT, _SCORE_BYTES)
        if looks_like_path(self.model) and not os.path.isdir(self._path):
            raise InputError(
                f"classify.model: there is no {self._path}. "
                "Give a fastText file on this machine, or a transformers classifier's folder or hub name."
            )
        libraries = require_libraries(self.name, "transformers")
        return Needs(libraries + self._model.memory, TRANSFORMER_EFFORT, _SCORE_BYTES)

    def check_gpu(self, device: str) -> dict[str, bool]:
        if not isinstance(model := self._model, TransformerModel):
            return {}
        from .scoring import scorer_of
        from .transformer_scorer import agrees_with_cpu

        return {"classifier": agrees_with_cpu(model, lambda: scorer_of(model, model.revision(), device))}

    def decide(self, corpus: "Corpus", context: RunContext) -> "Decisions":
        from ...scan.decisions import Decisions
        from ...scan.scores import Scores
        from .scoring import score_corpus

        self._refuse_text_column(corpus)
        values, hashes, counts = score_corpus(corpus, self._model, context)
        if counts["unread"]:
            outcome = "classify.min_score removes them" if self.removes() else f"Their {self.column} is null"
            context.warn(
                f"classify has no score for {counted(counts['unread'], 'record')}, in which the model finds "
                f"nothing to read. {outcome}; see classify.model."
            )
        if counts["shortened"] and self._is_fasttext:
            context.warn(
                f"classify scored {counted(counts['shortened'], 'record')} on the first {LONGEST_TEXT:,} "
                "characters only. To leave such records out, lower read.max_record_size."
            )
        scores = Scores(self.column, values, self.min_score, hashes, self.taken_field_advice)
        tally = {"scored in part": counts["shortened"], "without a score": counts["unread"]}
        tally = {what: count for what, count in tally.items() if count}
        return Decisions(self.name, "min_score", (), scores=scores, tally=tally)

    def _refuse_text_column(self, corpus: "Corpus") -> None:
        """Refuse a name such as `reasoning` that belongs to an example, or the score would be tokenized."""
        for source in corpus.inputs:
            if source.kept_fields and self.column in source.kept_fields.columns:
                raise InputError(
                    f"classify cannot add the field {self.column!r}: in the records of {source.uri}, a field "
                    f"of that name is read as part of the text. {self.taken_field_advice}"
                )

    @property
    def _path(self) -> str:
        return os.path.abspath(os.path.expanduser(self.model))

    @property
    def _is_fasttext(self) -> bool:
        has_fasttext_suffix = self.model.endswith((".bin", ".ftz")) and not os.path.isdir(self._path)
        return has_fasttext_suffix or os.path.isfile(self._path)

    @cached_property
    def _model(self) -> FastTextModel | TransformerModel:
        model = (
            read_fasttext(self._path, self.label)
            if self._is_fasttext
            else read_transformer(self.model, self.label)
        )
        is_regression = isinstance(model, TransformerModel) and model.function == "none"
        if not is_regression and (self.min_score or 0) > 1:
            raise InputError(
                f"classify.min_score: {self.min_score:g} would remove every record, since the scores of "
                f"{model.name} are probabilities from 0 to 1."
            )
        return model
