"""The order of the stages that search for similar vectors, and what a later night reuses of them."""

from ....infra.shards import cache_key
from ...scan.corpus import Corpus
from ...scan.decisions import Decisions
from ...step import RunContext
from .cluster import centroids_stage, list_stage
from .search import Search, Settings
from .settle import settle_stage
from .vectors import Vectors

# Raise this when the same vectors would give other twins.
_VERSION = 1
_STEP, _REASON = "semantic", "similar meaning"


def find_similar(corpus: Corpus, vectors: Vectors, settings: Settings, context: RunContext) -> Decisions:
    def key(sources: int) -> str:
        return cache_key(_VERSION, settings, vectors.keys[:sources])

    def cached(sources: int) -> Decisions | None:
        found = context.cached(
            corpus.decision_stage("semantic-settle", key(sources), lambda job, writer: None)
        )
        return Decisions(_STEP, _REASON, *found) if found else None

    if whole := cached(len(corpus.sources)):
        return whole
    # New records would move the centroids, which could change what was published. So old decisions stand.
    manifest = context.output.manifest
    published = {entry.uri for entry in manifest.sources} if manifest else set()
    known = sum(source.uri in published for source in corpus.sources)
    settled = cached(known) if known else None
    first_new = int(corpus.bounds[known]) if settled else 0

    whole_key = key(len(corpus.sources))
    search = Search(
        settings, corpus, vectors.column, whole_key, context.budget.array_bytes, settled, first_new
    )
    (centroids,) = context.run(centroids_stage(search))
    (listed,) = context.run(list_stage(search, centroids))
    return Decisions(_STEP, _REASON, *context.run(settle_stage(search, listed)))
