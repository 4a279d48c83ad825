"""The `semantic` step: cosine similarity of embeddings."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from pydantic import Field, model_validator

from ....infra.by_reference import ByReference
from ....infra.errors import InputError
from ...match.parts import PartOption, warn_of_plain_text
from ...models.finding import TRANSFORMER_EFFORT, Model, require_libraries
from ...step import CorpusStep, Needs, RunContext, ScanColumn
from .model import find_model

if TYPE_CHECKING:
    from ...read.sources import Source
    from ...scan.corpus import Corpus
    from ...scan.decisions import Decisions

_VECTOR_BYTES = 4 * 384  # The disk estimate assumes the vectors of the default model.


class Semantic(CorpusStep):
    """Remove records that mean nearly the same as an earlier one."""

    name = "semantic"
    caller_options = ("threshold", "clusters")
    finds_duplicates = "similar"
    gpu = "preferred"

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
    part: PartOption = "all"

    _vectors: ByReference[Any] | None = None  # The array that was given to `curate_table`.

    @classmethod
    def from_objects(cls, given: Any) -> "Semantic | None":
        if isinstance(given, str | int | float):
            return None
        options = dict(given) if isinstance(given, dict) else {"vectors": given}
        for name in options.keys() - {"vectors"}:
            if getattr(options[name], "ndim", 0) or isinstance(options[name], list):
                raise InputError(f"semantic.{name} takes no array. Give ready vectors as semantic.vectors.")
        if (vectors := options.pop("vectors", None)) is None:
            return cls.model_validate(options)
        from .given import as_matrix

        step = cls.model_validate(options)
        for name in "model", "embedding_field", "windows", "part":
            if getattr(step, name) != cls.model_fields[name].default:
                raise InputError(f"semantic.{name} has no effect beside semantic.vectors. Leave one out.")
        step._vectors = ByReference(as_matrix(vectors))
        return step

    @model_validator(mode="after")
    def _refuse_part_of_ready_vectors(self) -> Self:
        if self.embedding_field and self.part != "all":
            raise ValueError("part cannot be used with embedding_field, since a ready vector has no parts")
        return self

    def reads(self) -> Sequence[str]:
        return [self.embedding_field] if self.embedding_field else []

    def needs(self) -> Needs:
        # Beside the vectors, there is one group's copy in the order of clusters, and that copy merged.
        disk = _VECTOR_BYTES * (1 if self.clusters == 1 else 3)
        if self.embedding_field or self._vectors:
            return Needs(require_libraries(self.name), disk_per_record=disk)
        libraries = require_libraries(self.name, "sentence_transformers")
        return Needs(libraries + self._model.size, TRANSFORMER_EFFORT, disk)

    def check_gpu(self, device: str) -> dict[str, bool]:
        from .gpu_checks import kmeans_agrees, model_agrees, tiles_agree

        kernels = {"similarity": tiles_agree(device), "k-means": kmeans_agrees(device)}
        return kernels if self.embedding_field else kernels | {"embedding": model_agrees(self._model, device)}

    def scan_columns(self, sources: Sequence["Source"], context: RunContext) -> list[ScanColumn]:
        from .ready import ready_column

        warn_of_plain_text(self.name, self.part, sources, context)
        return [ready_column(self.embedding_field, sources, context)] if self.embedding_field else []

    def decide(self, corpus: "Corpus", context: RunContext) -> "Decisions":
        from ...scan.signature_list import rows_key
        from .embed import embed
        from .given import store_vectors
        from .search import VECTORS, Search
        from .settle import find_similar

        if self.embedding_field:
            vectors, embedding = corpus.column(VECTORS), None
        elif self._vectors:
            vectors, embedding = store_vectors(corpus, self._vectors, context)
        else:
            vectors, embedding = embed(corpus, self._model, self.windows, self.part, context)
        array_bytes = context.budget.array_bytes
        search = Search(corpus, vectors, embedding, self.threshold, self.clusters, self.overlap, array_bytes)
        reusable = {rows_key(VECTORS, embedding): vectors} if embedding else {}
        return replace(find_similar(search, context), reusable=reusable)

    @cached_property
    def _model(self) -> Model:
        return find_model(self.model)
